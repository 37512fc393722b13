//! How far retention has come. The code that does the work is in `leader/retention`.

use std::collections::BTreeMap;

use reentry_store::Walk;

use crate::model::{Time, TopicId};

#[derive(Default)]
pub(crate) struct Sweeper {
    pub space: Space,
    pub rounds: Rounds,
    pub removals: Removals,
    pub shedding: Shedding,
}

/// What is known of the room on the disk.
#[derive(Default)]
pub(crate) struct Space {
    pub measured_at: Time,
    pub wanted: Option<WantedRoom>,
    /// Set after a round for lack of space that found nothing more to free.
    pub exhausted: Option<Exhausted>,
    /// The error for a send that finds no room. It is kept until the next measuring.
    pub full_disk_error: Option<String>,
    pub full_disk_logged_at: Option<Time>,
    /// Whether that error must not name topics or groups.
    pub names_are_private: bool,
}

/// Room for something that must be stored whole, and is larger than what is normally kept free.
pub(crate) struct WantedRoom {
    pub bytes: u64,
    /// It is forgotten unless it is asked for again, because whoever wanted it may have gone.
    pub seconds_left: u32,
}

/// Another round is worth trying only once the log has grown, and some time has passed.
#[derive(Clone, Copy)]
pub(crate) struct Exhausted {
    pub last_entry: u64,
    pub until: Time,
}

/// The rounds through all segments.
#[derive(Default)]
pub(crate) struct Rounds {
    /// `None` between rounds.
    pub round: Option<Round>,
    pub visit: Option<Visit>,
    /// When each segment was last visited. For one without messages, it is when it was first seen.
    pub visited: BTreeMap<u32, Time>,
}

#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub next_segment: u32,
    /// Whether consumed messages go before they are old, because space is short.
    pub is_early: bool,
    pub steps: u64,
}

/// The look at every message of one segment.
pub(crate) struct Visit {
    pub segment: u32,
    pub walk: Walk,
    /// The size of the records that stay only because they are not old yet.
    pub young_bytes: u64,
}

/// The segments that are on their way out.
#[derive(Default)]
pub(crate) struct Removals {
    /// The segments that are to go, each with the bytes that this frees.
    pub chosen: BTreeMap<u32, u64>,
    /// The segment whose live records are being relocated.
    pub relocating: Option<(u32, Walk)>,
    /// The bytes of the segments that are retired, but whose files are not gone yet.
    pub retired_bytes: Option<u64>,
}

/// The topics that lose messages from their front.
#[derive(Default)]
pub(crate) struct Shedding {
    pub next_topic: TopicId,
    /// For each of them, where to go on in its queues.
    pub fronts: BTreeMap<TopicId, Vec<u64>>,
}
