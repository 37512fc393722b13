//! All that clients have been told, on whichever node, and the rules that it must keep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Duration;

use reentry_engine::Address;
use tokio::time::Instant;

pub const RETRY_DELAY: Duration = Duration::from_millis(1500);
/// A new leader's time drifts by half a millisecond a second.
const DRIFT: Duration = Duration::from_millis(5);
/// How long a client goes on using a lock that it has not been able to renew.
const LOCK_TRUSTED_FOR: Duration = Duration::from_secs(30);

static PRINTS_EFFECTS: LazyLock<bool> = LazyLock::new(|| std::env::var_os("PRINT_EFFECTS").is_some());

/// What a client has asked for, and is told of only after the commit.
pub enum Outcome {
    Sent(u64, Address),
    Acked(u64),
    /// With the failures that it has had with this one, and when its retry is due.
    Failed(u64, u32, Instant),
    /// One of two clients has got the lock of a queue, for which it asked at that time.
    Locked(usize, Instant),
}

#[derive(Default)]
struct Life {
    address: Option<Address>,
    is_acked: bool,
    /// Whether an ack has been tried, which may have been committed unseen.
    may_be_acked: bool,
    failures: u32,
    failures_tried: u32,
    not_before: Option<Instant>,
    is_dead: bool,
}

pub struct History {
    began: Instant,
    lives: Vec<Life>,
    holders: BTreeMap<Address, u64>,
    /// For each message group: the messages that were acknowledged, and whose ack has not been tried.
    lines: BTreeMap<u64, BTreeSet<(u64, u64)>>,
    pub effects: BTreeMap<&'static str, u64>,
    /// Whether producers go on sending, and consumers failing.
    pub is_busy: bool,
    pub is_consumer_paused: bool,
    pub last_commit: Instant,
    /// For each of the two clients: when it was last given the lock, and when it last let go.
    locked_at: [Option<Instant>; 2],
    unlocked_at: [Option<Instant>; 2],
    /// When a node last started, and how far apart the clocks may have been.
    last_start: Option<(Instant, Duration)>,
}

/// Every fourth message is in one of two message groups.
pub fn message_group_of(message: u64) -> Option<u64> {
    message.is_multiple_of(4).then_some(message / 4 % 2)
}

impl History {
    pub fn new() -> Self {
        let (lives, holders, lines, effects) = Default::default();
        Self {
            began: Instant::now(),
            lives,
            holders,
            lines,
            effects,
            is_busy: true,
            is_consumer_paused: false,
            locked_at: [None; 2],
            unlocked_at: [None; 2],
            last_commit: Instant::now(),
            last_start: None,
        }
    }

    /// If a node and its voters have heard no leader since their starts, it has only its own clock.
    /// So the retries that wait now may come early by the `spread` of the clocks.
    pub fn note_start(&mut self, spread: Duration) {
        self.last_start = Some((Instant::now(), spread));
    }

    pub fn count(&mut self, effect: &'static str, node: usize) {
        *self.effects.entry(effect).or_default() += 1;
        if *PRINTS_EFFECTS {
            println!("{:?}, node {node}: {effect}", self.began.elapsed());
        }
    }

    pub fn new_message(&mut self) -> u64 {
        self.lives.push(Life::default());
        self.lives.len() as u64 - 1
    }

    /// The messages that were acknowledged or read, and that no consumer has tried to ack.
    pub fn owed(&self) -> Vec<u64> {
        let is_owed = |life: &Life| life.address.is_some() && !life.may_be_acked;
        (0..).zip(&self.lives).filter(|(_, life)| is_owed(life)).map(|(message, _)| message).collect()
    }

    pub fn acknowledged(&self) -> usize {
        self.holders.len()
    }

    fn note_place(&mut self, message: u64, address: Address) {
        let life = &mut self.lives[message as usize];
        assert_eq!(*life.address.get_or_insert(address), address, "message {message} has moved");
        assert_eq!(
            *self.holders.entry(address).or_insert(message),
            message,
            "{address:?} names two messages"
        );
        if let Some(group) = message_group_of(message).filter(|_| !life.may_be_acked) {
            self.lines.entry(group).or_default().insert((address.offset, message));
        }
    }

    pub fn note_delivery(&mut self, message: u64, address: Address, failures: u32) {
        self.note_place(message, address);
        let life = &self.lives[message as usize];
        assert!(!life.is_acked, "the ack of message {message} was undone");
        let possible = life.failures..=life.failures_tried;
        assert!(possible.contains(&failures), "message {message} has {failures} failures, not {possible:?}");
        let early = life.not_before.map_or(Duration::ZERO, |time| time - Instant::now());
        let start_since = self.last_start.filter(|&(at, _)| life.not_before <= Some(at + RETRY_DELAY));
        let allowed = DRIFT + start_since.map_or(Duration::ZERO, |(_, spread)| spread);
        assert!(early <= allowed, "the retry of message {message} is {early:?} early");
        if let Some(&(offset, first)) = message_group_of(message).and_then(|group| self.lines[&group].first())
        {
            assert!(offset >= address.offset, "message {message} has overtaken {first}");
        }
        // What a consumer does with this delivery is all that can follow from here.
        let life = &mut self.lives[message as usize];
        life.may_be_acked = false;
        // No later delivery may have a lower count.
        life.failures = failures;
        self.note_place(message, address);
    }

    /// A dead letter stays owed, but its message group goes on without it.
    pub fn note_death(&mut self, address: Address) {
        let Some(&message) = self.holders.get(&address) else { return };
        self.lives[message as usize].is_dead = true;
        self.leave_line(message);
    }

    pub fn is_dead(&self, message: u64) -> bool {
        self.lives[message as usize].is_dead
    }

    fn leave_line(&mut self, message: u64) {
        self.lines.values_mut().for_each(|line| line.retain(|&(_, other)| other != message));
    }

    pub fn note_unlock(&mut self, holder: usize) {
        self.locked_at[holder] = None;
        self.unlocked_at[holder] = Some(Instant::now());
    }

    fn note_lock(&mut self, holder: usize, asked_at: Instant) {
        if self.unlocked_at[holder] >= Some(asked_at) {
            return;
        }
        let is_trusted = self.locked_at[1 - holder].is_some_and(|at| at.elapsed() < LOCK_TRUSTED_FOR);
        assert!(!is_trusted, "the queue has two holders");
        self.locked_at[holder] = Some(Instant::now());
        *self.effects.entry("lock granted").or_default() += 1;
    }

    pub fn note_attempt(&mut self, outcome: &Outcome) {
        match *outcome {
            Outcome::Sent(..) | Outcome::Locked(..) => {}
            Outcome::Failed(message, ..) => self.lives[message as usize].failures_tried += 1,
            Outcome::Acked(message) => {
                self.lives[message as usize].may_be_acked = true;
                self.leave_line(message);
            }
        }
    }

    pub fn note_commit(&mut self, outcome: Outcome) {
        self.last_commit = Instant::now();
        match outcome {
            Outcome::Sent(message, address) => self.note_place(message, address),
            Outcome::Locked(holder, asked_at) => self.note_lock(holder, asked_at),
            Outcome::Acked(message) => self.lives[message as usize].is_acked = true,
            Outcome::Failed(message, failures, due) => {
                let life = &mut self.lives[message as usize];
                if failures > life.failures {
                    life.failures = failures;
                    life.not_before = Some(due);
                }
            }
        }
    }
}
