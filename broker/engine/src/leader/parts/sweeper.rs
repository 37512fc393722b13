//! How far retention has come. The code that does the work is in `leader/retention`.

use std::collections::BTreeMap;

use reentry_store::Walk;

use super::room::{Admitted, Holders, Waiting};
use crate::model::{Address, Time, TopicId};

#[derive(Default)]
pub(crate) struct Sweeper {
    pub space: Space,
    pub rounds: Rounds,
    pub removals: Removals,
    pub shedding: Shedding,
    /// The messages that may go once their dead letters have, or a part of their history. Each is
    /// listed with whether it may go early.
    pub second_looks: Vec<(Address, bool)>,
    pub waiting: Waiting,
    pub holders: Holders,
}

impl Sweeper {
    /// Learns that a second has passed since the room was measured.
    pub fn note_second(&mut self, now: Time) {
        self.space.measured_at = now;
        if let Some(wanted) = &mut self.space.wanted {
            wanted.seconds_left -= 1;
        }
        self.space.wanted.take_if(|wanted| wanted.seconds_left == 0);
        self.space.admitted.note_second();
        self.waiting.note_second();
        self.holders.note_second();
    }
}

/// What is known of the room on the disk.
#[derive(Default)]
pub(crate) struct Space {
    pub measured_at: Time,
    /// In a cluster: how much smaller the smallest voter's capacity is than that which limits this node.
    pub shortfall: u64,
    pub wanted: Option<WantedRoom>,
    /// Set after a round for lack of space that found nothing more to free.
    pub exhausted: Option<Exhausted>,
    /// Whether such a round has left large topics no room, and space has been short ever since.
    pub was_full: bool,
    /// How many records this term has logged.
    pub records: u64,
    pub admitted: Admitted,
    pub full_disk_logged_at: Option<Time>,
    /// Whether the error for a full disk must not name topics or groups.
    pub names_are_private: bool,
}

/// Room for something that must be stored whole, and is larger than what is normally kept free.
pub(crate) struct WantedRoom {
    pub bytes: u64,
    /// It is forgotten unless it is asked for again, because whoever wanted it may have gone.
    pub seconds_left: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Exhausted {
    /// How many records there were when the round began. A later one may have freed what it had passed.
    pub records: u64,
    /// When another round may begin, if there has been such a record.
    pub rests_until: Time,
    /// When one begins in any case, because time alone can free messages too.
    pub stale_at: Time,
}

/// The rounds through all segments.
#[derive(Default)]
pub(crate) struct Rounds {
    /// `None` between rounds.
    pub round: Option<Round>,
    pub visit: Option<Visit>,
    pub last_ended_at: Time,
    /// When each segment was last visited. For one without messages, it is when it was first seen.
    pub visited: BTreeMap<u32, Time>,
}

#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub next_segment: u32,
    /// Whether consumed messages go before they are old, because space is short.
    pub is_early: bool,
    pub records_before: u64,
    /// The work that it has taken so far.
    pub work: u64,
    /// Whether it has come to its end without enough room, and has let all outcomes go.
    pub has_forgotten_outcomes: bool,
}

/// The look at every message of one segment.
pub(crate) struct Visit {
    pub segment: u32,
    pub walk: Walk,
    /// So many messages are judged one by one, before it looks for a span of them again.
    pub single_steps: u32,
    /// The size of the records that stay only because they are not old yet.
    pub young_bytes: u64,
    /// Whether a record stays that has too many addresses to be relocated.
    pub is_pinned: bool,
    /// Of the record that the walk is in: how many addresses stay, and whether one of them is needed.
    pub staying: usize,
    pub is_needed: bool,
}

/// The segments that are on their way out.
#[derive(Default)]
pub(crate) struct Removals {
    /// The segments that are to go, each with the bytes that this frees.
    pub chosen: BTreeMap<u32, u64>,
    /// The segment whose live records are being relocated.
    pub relocating: Option<(u32, Walk)>,
}

/// The topics that lose messages from their front.
#[derive(Default)]
pub(crate) struct Shedding {
    pub next_topic: TopicId,
    /// For each of them, where to go on in its queues.
    pub fronts: BTreeMap<TopicId, Vec<u64>>,
}
