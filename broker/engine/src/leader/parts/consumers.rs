//! The consumers of one AMQP queue, and how many messages each may have.

use std::collections::{BTreeMap, BTreeSet};

use super::turns::Turns;
use crate::model::record::QueueRules;
use crate::model::{ClockStep, MemberId, Time};
use crate::state::State;

/// The room that a consumer without a prefetch limit is taken to have.
const UNLIMITED_ROOM: u32 = 4096;

#[derive(Default)]
pub(crate) struct Consumers {
    /// Each with its prefetch limit, oldest first.
    prefetch: BTreeMap<MemberId, u32>,
    /// The members that only call `basic.get`, and so are no consumers.
    getters: BTreeSet<MemberId>,
    /// How many messages each may have for now, if its channel has a limit too.
    ceilings: BTreeMap<MemberId, u32>,
    is_exclusive: bool,
    pub turns: Turns,
    /// When the queue was last used, for `x-expires`. It is unset when a consumer leaves.
    pub last_used: Option<Time>,
}

impl Consumers {
    pub fn contains(&self, member: MemberId) -> bool {
        self.prefetch.contains_key(&member)
    }

    pub fn count_getters(&self) -> usize {
        self.getters.len()
    }

    /// Whether a consumer must stay the only one.
    pub fn is_exclusive(&self) -> bool {
        self.is_exclusive
    }

    pub fn add(&mut self, member: MemberId, prefetch: u16, is_exclusive: bool) {
        self.prefetch.insert(member, prefetch.into());
        self.turns.add(member);
        self.is_exclusive = is_exclusive;
    }

    pub fn add_getter(&mut self, member: MemberId) {
        self.getters.insert(member);
    }

    pub fn remove(&mut self, member: MemberId) {
        if !self.getters.remove(&member) {
            self.last_used = None;
        }
        if self.prefetch.remove(&member).is_some() {
            self.turns.remove(member);
            self.ceilings.remove(&member);
            self.is_exclusive = false;
        }
    }

    pub fn set_ceiling(&mut self, member: MemberId, ceiling: Option<u32>) {
        match ceiling {
            Some(ceiling) => self.ceilings.insert(member, ceiling),
            None => self.ceilings.remove(&member),
        };
    }

    /// The consumers that may be given messages, each with how many more its prefetch limit allows.
    pub fn rooms(&self, state: &State, rules: &QueueRules) -> impl Iterator<Item = (MemberId, u32)> {
        let active = if rules.single_active_consumer { 1 } else { usize::MAX };
        self.prefetch.iter().take(active).map(|(&member, &prefetch)| match prefetch {
            0 => (member, UNLIMITED_ROOM),
            _ => (member, prefetch.saturating_sub(state.in_flight(member))),
        })
    }

    /// The same, within the limits of their channels.
    pub fn open_rooms(&self, state: &State, rules: &QueueRules) -> impl Iterator<Item = (MemberId, u64)> {
        self.rooms(state, rules).map(|(member, room)| {
            let room = match self.ceilings.get(&member) {
                Some(ceiling) => room.min(ceiling.saturating_sub(state.in_flight(member))),
                None => room,
            };
            (member, room.into())
        })
    }

    pub fn shift_clock(&mut self, step: ClockStep) {
        self.last_used = self.last_used.map(|time| step.apply(time));
        self.turns.shift_clock(step);
    }
}
