//! The passing of time.
//!
//! Neither a pause of the broker nor a step of its clock may count a failure, hide a message, or
//! bring a retry early.

use std::time::Duration;

use foldhash::HashSet;
use reentry_store::work::{self, Quota};

use super::parts::wakeups::{Alarm, Interest};
use super::whole::Leader;
use crate::model::record::{ClockMoved, Event};
use crate::model::{ClockStep, Mode, Result, SubscriptionId, Time, micros};

/// What it takes to answer an alarm that touches no table.
const WORK_OF_ALARM: usize = 4;

impl Leader {
    /// When [`Leader::tick`] should next be called. Any other call may bring that forward.
    pub fn next_deadline(&self) -> Option<Time> {
        self.wakeups.next_alarm()
    }

    /// Whether [`Leader::take_woken`] would give anything.
    pub fn has_woken(&self) -> bool {
        self.wakeups.has_woken()
    }

    /// Takes what has become worth another look since the last call.
    pub fn take_woken(&mut self) -> HashSet<Interest> {
        self.wakeups.take_woken()
    }

    /// Does a bounded share of what is due: fires timers, ends leases that ran out, drops silent
    /// members and wakes polls. While more is due, the next deadline stays in the past.
    pub fn tick(&mut self, now: Time) -> Result<()> {
        let quota = self.quota();
        while let Some(alarm) = self.wakeups.take_due_alarm(now) {
            work::count(WORK_OF_ALARM);
            let answered = self.answer_alarm(alarm, quota, now);
            self.wait_if_full(alarm, answered)?;
            if quota.is_spent() {
                break;
            }
        }
        Ok(())
    }

    fn answer_alarm(&mut self, alarm: Alarm, quota: Quota, now: Time) -> Result<()> {
        match alarm {
            Alarm::Timers => self.fire_due_timers(quota, now),
            Alarm::Checks(topic) => {
                self.wakeups.wake(Interest::Checks(topic));
                Ok(())
            }
            Alarm::Deliveries(id) => self.offer_due_deliveries(id, quota, now),
            Alarm::Valve(id, queue) => {
                self.wake_at_valve(id, queue);
                Ok(())
            }
            Alarm::Breaker(id) => self.review_breaker(id, now),
            Alarm::Leases(id) => self.expire_leases(id, quota, now),
            Alarm::Silence(member) => self.drop_if_silent(member, now),
            Alarm::AmqpQueue(id) => self.tend_queue(id, quota, now),
            Alarm::ClosedHost(connection) => self.drop_exclusive_queues(connection, quota, now),
            Alarm::Jobs => self.work_on_jobs(quota, now),
            Alarm::Reworks => self.work_on_reworks(quota, now),
            Alarm::Bindings => self.clear_bindings(quota, now),
            Alarm::Readers => {
                self.alert_readers();
                Ok(())
            }
        }
    }

    fn offer_due_deliveries(&mut self, id: SubscriptionId, quota: Quota, now: Time) -> Result<()> {
        if self.state.catalog().subscription(id).is_none() || self.waits_for_rework(id) {
            return Ok(());
        }
        match self.state.group_of(id).mode {
            // A due retry is not moved at all. The next receive finds it in the schedule.
            Mode::Lease => {
                self.wakeups.wake(Interest::Subscription(id));
                Ok(())
            }
            Mode::Offset => {
                self.end_handovers(id, now)?;
                self.requeue_retries(id, quota, now)
            }
        }
    }

    /// Learns that the wall clock has been set, and now shows `now`. Every wait keeps what is left
    /// of it, except that of a message which is timed for a date.
    pub fn note_clock_step(&mut self, step: ClockStep, now: Time) -> Result<()> {
        self.record(now, Event::ClockMoved(ClockMoved { step: step.0, pause: 0 }))?;
        for due in self.job_steps_due.values_mut() {
            *due = step.apply(*due);
        }
        self.wakeups.ring_all_alarms();
        Ok(())
    }

    /// Learns that the broker has not run for the last `pause`. Consumers could not be heard, so
    /// their leases and heartbeats get that time back.
    pub fn note_pause(&mut self, pause: Duration, now: Time) -> Result<()> {
        self.record(now, Event::ClockMoved(ClockMoved { step: 0, pause: micros(pause) }))
    }
}
