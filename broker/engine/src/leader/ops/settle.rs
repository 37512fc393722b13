//! The ways in which a lease ends without a consumer's failure: an ack, a release, or time.

use std::time::Duration;

use reentry_store::work::Quota;

use super::failures::{Failure, Retry};
use crate::leader::parts::wakeups::Alarm;
use crate::leader::whole::Leader;
use crate::model::limits::MAX_LEASE;
use crate::model::record::{Event, Extended, Offsets, Released};
use crate::model::{Handle, Item, Result, SubscriptionId, Time, require, unless_fatal};

impl Leader {
    /// Acks messages, and answers for each. An ack of what has been consumed already succeeds.
    pub fn ack(&mut self, group: &str, handles: &[Handle], now: Time) -> Result<Vec<Result<()>>> {
        let mut acked = Vec::with_capacity(handles.len());
        let mut answers = Vec::with_capacity(handles.len());
        for &handle in handles {
            answers.push(match self.state.require_lease(group, handle, now) {
                Ok((item, _)) => {
                    acked.push(item);
                    Ok(())
                }
                Err(refusal) => match unless_fatal(self.state.was_consumed(group, handle))? {
                    Ok(true) => Ok(()),
                    _ => Err(refusal),
                },
            });
        }
        self.credit_acks(&acked, now)?;
        self.record_acks(acked, now)?;
        Ok(answers)
    }

    pub(in crate::leader) fn record_acks(&mut self, items: Vec<Item>, now: Time) -> Result<()> {
        for items in Offsets::of_items(items) {
            self.record(now, Event::Acked(items))?;
        }
        Ok(())
    }

    /// Takes messages back with no failure counted. They return after `delay`. A handle whose lease
    /// is over is passed by, because its message is back or settled anyway.
    pub fn release(&mut self, group: &str, handles: &[Handle], delay: Duration, now: Time) -> Result<()> {
        self.config.check_delay(delay)?;
        let leases = handles.iter().filter_map(|&handle| self.state.require_lease(group, handle, now).ok());
        let items = leases.map(|(item, _)| item).collect();
        let due = if delay.is_zero() { None } else { Some(now + delay) };
        self.release_items(items, due, false, now)
    }

    /// Without a `due` time they return at once.
    pub(in crate::leader) fn release_items(
        &mut self,
        items: Vec<Item>,
        due: Option<Time>,
        vanished: bool,
        now: Time,
    ) -> Result<()> {
        let quota = self.quota();
        for items in Offsets::of_items(items) {
            let released =
                Released { items, due: due.map(|due| due.0), vanished, is_deferred: quota.is_spent() };
            self.record(now, Event::Released(released))?;
        }
        Ok(())
    }

    /// Makes a lease end `lease` from now, whether that is later or sooner. The handle stays valid.
    pub fn extend(&mut self, group: &str, handle: Handle, lease: Duration, now: Time) -> Result<()> {
        require!(lease <= MAX_LEASE, IllegalSetting, "a lease may be extended by 12 hours at most");
        let (item, _) = self.state.require_lease(group, handle, now)?;
        self.record(
            now,
            Event::Extended(Extended { item: item.into(), until: (now + lease).0, excused: false }),
        )
    }

    /// Ends some of the leases that have run out.
    pub(in crate::leader) fn expire_leases(
        &mut self,
        id: SubscriptionId,
        quota: Quota,
        now: Time,
    ) -> Result<()> {
        let ran_out =
            Failure::new("the lease ran out before the consumer answered", Retry::After(Duration::ZERO));
        let mut has_ended_any = false;
        while !self.waits_for_rework(id)
            && let Some(subscription) = self.state.catalog().subscription(id)
            && let Some((until, item)) = subscription.leases.first_deadline()
        {
            let until = self.state.wall_time(until);
            if until > now || has_ended_any && quota.is_spent() {
                self.wakeups.arm(Alarm::Leases(id), until.max(now));
                break;
            }
            if subscription.leases.get(item).is_some_and(|lease| lease.excused) {
                self.release_items(vec![item], None, false, now)?;
            } else {
                self.fail_leased(item, &ran_out, false, now)?;
            }
            has_ended_any = true;
        }
        Ok(())
    }
}
