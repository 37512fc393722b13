//! Goes through the segments, and visits those that are due.

use std::time::Duration;

use reentry_store::work::{self, Quota};

use crate::leader::parts::sweeper::{Exhausted, Round};
use crate::leader::room::Tier;
use crate::leader::whole::Leader;
use crate::model::{Result, Time};

/// A segment that stays is looked at again this many times in a retention period.
const VISITS_PER_PERIOD: u32 = 8;
/// The shortest time between two rounds that can free nothing.
const LEAST_REST: Duration = Duration::from_millis(50);
/// If no record has been logged since, the rest is this many times as long.
const LONGER_WHEN_IDLE: u32 = 20;
/// The longest time between two regular rounds.
const ROUND_EVERY: Duration = Duration::from_secs(1);

impl Leader {
    /// A large job takes many steps of retention. If each of those began a round, the job would cost more
    /// with every segment that there is.
    pub(super) fn can_round_wait(&self, now: Time) -> bool {
        let rounds = &self.sweeper.rounds;
        let is_recent = (rounds.last_ended_at..rounds.last_ended_at + ROUND_EVERY).contains(&now);
        rounds.round.is_none() && is_recent && !self.is_short_of_space()
    }

    /// Takes a step of the round that is under way, or begins one. Gives whether there is more to do.
    pub(super) fn go_round(&mut self, quota: Quota, now: Time) -> Result<bool> {
        let mut round = self.round_to_go_on_with(now);
        while self.sweeper.rounds.visit.is_none() {
            let has_freed_enough = round.is_early && self.will_have_enough_room();
            let next =
                if has_freed_enough { None } else { self.state.store().segment_from(round.next_segment) };
            let Some(segment) = next else { return self.end_round(round, quota, now) };
            round.next_segment = segment.number + 1;
            work::count(2);
            if round.is_early || self.is_due_for_visit(segment.number, now) {
                self.begin_visit(segment.number);
            }
            if quota.is_spent() {
                break;
            }
        }
        self.go_on_visiting(round.is_early, quota, now)?;
        round.work += quota.used();
        self.sweeper.rounds.round = Some(round);
        Ok(true)
    }

    /// A regular round gives way to an early one when space becomes short.
    fn round_to_go_on_with(&mut self, now: Time) -> Round {
        let is_short = self.is_short_of_space();
        let space = &mut self.sweeper.space;
        if !is_short {
            space.exhausted = None;
            space.was_full = false;
        }
        let is_worth_another = |last: Exhausted| {
            now >= if last.records == space.records { last.stale_at } else { last.rests_until }
        };
        let is_early = is_short && space.exhausted.is_none_or(is_worth_another);
        match self.sweeper.rounds.round {
            Some(round) if round.is_early || !is_early => round,
            _ => {
                self.sweeper.rounds.visit = None;
                let records_before = space.records;
                Round { next_segment: 0, is_early, records_before, work: 0, has_forgotten_outcomes: false }
            }
        }
    }

    fn will_have_enough_room(&self) -> bool {
        self.least_room() + self.bytes_being_freed().unwrap_or(0)
            >= self.room_to_keep() / 2 * 3 + self.state.store().room().overdrawn
    }

    /// Gives whether there is more to do at once.
    fn end_round(&mut self, mut round: Round, quota: Quota, now: Time) -> Result<bool> {
        self.sweeper.rounds.round = None;
        self.sweeper.rounds.last_ended_at = now;
        if !round.is_early || !self.is_short_of_space() {
            return Ok(false);
        }
        if !round.has_forgotten_outcomes && self.bytes_being_freed().is_none() {
            if self.forget_outcomes(Duration::ZERO, quota, now)? {
                self.sweeper.rounds.round = Some(round);
                return Ok(true);
            }
            round.has_forgotten_outcomes = true;
            if self.state.files().want_pages_back() {
                self.sweeper.rounds.round = Some(round);
                return Ok(false);
            }
        }
        if self.bytes_being_freed().is_some() || self.state.store().awaits_pages() {
            // Whether it has freed enough is known only once that space is back.
            self.sweeper.rounds.round = Some(round);
            return Ok(false);
        }
        // Looking takes a tenth of the time at most, however much there is to look at.
        let rest = Duration::from_micros(round.work).max(LEAST_REST);
        let is_full = self.room_of_any_topic(Tier::Sends) < self.room_to_keep() / 2;
        let space = &mut self.sweeper.space;
        space.was_full |= is_full;
        space.exhausted = Some(Exhausted {
            records: round.records_before,
            rests_until: now + rest,
            stale_at: now + rest * LONGER_WHEN_IDLE,
        });
        Ok(false)
    }

    fn is_due_for_visit(&mut self, segment: u32, now: Time) -> bool {
        let retention = self.config.retention;
        let visited = self.sweeper.rounds.visited.entry(segment);
        let has_waited = |visited: Time, pause| now < visited || now.since(visited) >= pause;
        match self.state.index().usage(segment) {
            Some(usage) => {
                let has_waited = has_waited(*visited.or_insert(Time(0)), retention / VISITS_PER_PERIOD);
                has_waited && now.since(Time(usage.oldest)) >= retention
            }
            // It never had a message, so its age is counted from when it was first seen.
            None => has_waited(*visited.or_insert(now), retention),
        }
    }
}
