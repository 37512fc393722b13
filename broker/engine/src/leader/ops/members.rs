//! Consumers joining and leaving groups.

use std::time::Duration;

use super::failures::{Failure, Retry};
use crate::leader::parts::wakeups::{Alarm, Interest};
use crate::leader::whole::Leader;
use crate::model::limits::label;
use crate::model::record::{self, Event, Extended, Switched};
use crate::model::{Error, GroupId, Hold, Item, MemberId, Mode, Refusal, Result, Time, require};
use crate::state::Lease;

/// How long a member that has lost its connection has to come back.
const RECONNECT_TIME: Duration = Duration::from_secs(3);
/// How long a lease lasts whose message may have been lost with a connection.
const DOUBTFUL_LEASE: Duration = Duration::from_secs(60);

/// How a member left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Departure {
    /// It said goodbye, or the broker is stopping.
    Clean,
    /// It was just gone, and a message that it had may be why.
    Vanished,
}

fn mode_in_use(group: &str, mode: Mode) -> Error {
    let how = if mode == Mode::Offset { "pull by offset" } else { "ack each message" };
    Refusal::ModeInUse.because(format!(
        "the group {group} has live consumers that {how}; stop them first, or use another group"
    ))
}

impl Leader {
    /// Adds a consumer to a group. The group is made if it is missing, and switches to `mode` if it can.
    ///
    /// Without a `silence_limit`, each call makes a new member, which stays until it leaves. With
    /// one, the member is known by its name, the call is also its heartbeat, and silence ends it.
    pub fn join(
        &mut self,
        group: &str,
        name: &str,
        mode: Mode,
        silence_limit: Option<Duration>,
        now: Time,
    ) -> Result<MemberId> {
        let group = self.use_group(group, now)?;
        let name = label(name);
        let is_known_by_name = silence_limit.is_some();
        let known = if is_known_by_name { self.members.named_in(group, name) } else { None };
        if self.state.group(group).mode != mode {
            self.switch_mode(group, mode, known, now)?;
        }
        let member = match known {
            Some(member) => member,
            None => {
                let id = MemberId(self.unique_number());
                self.members.add(id, group, name, is_known_by_name)?;
                id
            }
        };
        if let Some(limit) = silence_limit {
            self.expect_by(member, now + limit);
        }
        Ok(member)
    }

    /// Refuses if the group has a member other than the one that is `asking`.
    fn switch_mode(&mut self, id: GroupId, mode: Mode, asking: Option<MemberId>, now: Time) -> Result<()> {
        let group = self.state.group(id);
        require!(
            group.amqp_queue.is_none(),
            ModeInUse,
            "the group {} is an AMQP queue, and cannot pull by offset; use another group",
            group.name
        );
        if self.members.of_group(id).any(|member| Some(member) != asking) {
            let refusal = mode_in_use(&group.name, group.mode);
            // Members that all change their mode would otherwise wait for each other for ever.
            if let Some(member) = asking {
                self.leave(member, Departure::Clean, now)?;
            }
            return Err(refusal);
        }
        let mode = record::Mode::from(mode).into();
        self.record(now, Event::Switched(Switched { group: id.0, mode, keeps_acks: true }))
    }

    /// Refuses if `group` has a live member in `mode`. This is for a request that must not cause a
    /// switch, because it may be a late one from a consumer that has switched already.
    pub fn require_unused(&self, group: &str, mode: Mode) -> Result<()> {
        let Some(found) = self.state.catalog().group_named(group) else { return Ok(()) };
        if found.mode == mode && self.members.of_group(found.id).next().is_some() {
            return Err(mode_in_use(group, mode));
        }
        Ok(())
    }

    /// Whether `member` is still in its group. It is not once its topic or queue has been deleted.
    pub fn is_member(&self, member: MemberId) -> bool {
        self.members.get(member).is_some()
    }

    /// Whether `member` has unacked messages.
    pub fn holds_any(&self, member: MemberId) -> bool {
        self.is_member(member) && self.state.in_flight(member) > 0
    }

    /// The members that joined with a silence limit under `name`, in any group.
    pub fn members_named(&self, name: &str) -> Vec<MemberId> {
        self.members.named(label(name)).collect()
    }

    /// The member that joined `group` with a silence limit under `name`.
    pub fn find_member(&self, group: &str, name: &str) -> Option<MemberId> {
        self.members.named_in(self.state.catalog().group_named(group)?.id, label(name))
    }

    /// Takes `member` to have vanished at `time`, unless it is heard from before.
    pub fn expect_by(&mut self, member: MemberId, time: Time) {
        if let Some(found) = self.members.get_mut(member) {
            found.silent_at = Some(self.state.run_time(time));
            self.wakeups.arm(Alarm::Silence(member), time);
        }
    }

    /// A heartbeat: [`Leader::expect_by`] for each group that the client called `name` is in.
    pub fn expect_client_by(&mut self, name: &str, time: Time) {
        for member in self.members_named(name) {
            self.expect_by(member, time);
        }
    }

    /// Learns that a member which is known by its name has lost its connection. It has vanished
    /// unless it is soon back.
    pub fn disconnected(&mut self, id: MemberId, now: Time) -> Result<()> {
        self.expect_by(id, now + RECONNECT_TIME);
        self.doubt_leases(id, now)
    }

    /// A batch may have been lost with a connection of the member. Clients repeat an attempt id only after a
    /// timeout, so none would ask for it again. Each lease gets a deadline, which counts against no message.
    pub fn doubt_leases(&mut self, id: MemberId, now: Time) -> Result<()> {
        let until = now + DOUBTFUL_LEASE;
        let is_doubtful =
            |lease: &Lease| lease.terms.until.is_none_or(|later| self.state.wall_time(later) > until);
        let mut doubtful = self.leases_ending_with(id);
        doubtful.retain(|&item| self.state.lease(item).is_some_and(is_doubtful));
        for item in doubtful {
            self.record(now, Event::Extended(Extended { item: item.into(), until: until.0, excused: true }))?;
        }
        Ok(())
    }

    /// A node has cut the member off, and a batch or an ack may have been lost with that. Each timed
    /// lease keeps its deadline, which then counts against no message.
    pub fn excuse_timed_leases(&mut self, id: MemberId, now: Time) -> Result<()> {
        let timed = self.leases_of(id).filter(|(_, lease)| lease.terms.hold == Hold::Timed && !lease.excused);
        let deadlines = Vec::from_iter(timed.filter_map(|(item, lease)| Some((item, lease.terms.until?))));
        for (item, until) in deadlines {
            let until = self.state.wall_time(until).0;
            self.record(now, Event::Extended(Extended { item: item.into(), until, excused: true }))?;
        }
        Ok(())
    }

    pub(in crate::leader) fn drop_if_silent(&mut self, member: MemberId, now: Time) -> Result<()> {
        match self
            .members
            .get(member)
            .and_then(|member| member.silent_at)
            .map(|time| self.state.wall_time(time))
        {
            Some(time) if time > now => {
                self.wakeups.arm(Alarm::Silence(member), time);
                Ok(())
            }
            _ => self.leave(member, Departure::Vanished, now),
        }
    }

    /// The client called `name` leaves `group` cleanly, if it is in it.
    pub fn leave_group(&mut self, group: &str, name: &str, now: Time) -> Result<()> {
        match self.find_member(group, name) {
            Some(member) => self.leave(member, Departure::Clean, now),
            None => Ok(()),
        }
    }

    /// The client called `name` leaves all of its groups cleanly.
    pub fn leave_all_groups(&mut self, name: &str, now: Time) -> Result<()> {
        for member in self.members_named(name) {
            self.leave(member, Departure::Clean, now)?;
        }
        Ok(())
    }

    /// Takes a member out of its group, and takes back its messages, except those under a timed
    /// lease. That counts as a failure only if it vanished while it had exactly one message.
    pub fn leave(&mut self, id: MemberId, departure: Departure, now: Time) -> Result<()> {
        let items = self.leases_ending_with(id);
        let Some(member) = self.members.remove(id) else { return Ok(()) };
        self.wakeups.wake(Interest::Member(id));
        for subscription in member.subscriptions {
            self.change_filter(id, subscription, None, now);
        }
        let vanished = departure == Departure::Vanished;
        if vanished && let [item] = items[..] {
            let reason = "the consumer vanished while it held this message alone";
            self.fail_leased(item, &Failure::new(reason, Retry::After(Duration::ZERO)), vanished, now)?;
            return Ok(());
        }
        self.release_items(items, None, vanished, now)
    }

    /// The messages whose leases end when the member leaves.
    pub(in crate::leader) fn leases_ending_with(&self, id: MemberId) -> Vec<Item> {
        let ending = self.leases_of(id).filter(|(_, lease)| lease.terms.hold != Hold::Timed);
        ending.map(|(item, _)| item).collect()
    }

    /// The unacked leases of a member, by subscription, queue and offset.
    pub(in crate::leader) fn leases_of(&self, id: MemberId) -> impl Iterator<Item = (Item, &Lease)> {
        let spans = self.members.get(id).into_iter().flat_map(|member| member.leased.iter());
        let in_spans = spans.flat_map(|(queue, span)| {
            let subscription = self.state.require_subscription(queue.subscription).ok();
            subscription.into_iter().flat_map(move |it| it.leases.among(queue, span.clone()))
        });
        let own = in_spans.filter(move |(_, lease)| lease.terms.member == id && !lease.acked);
        own.take(self.state.in_flight(id) as usize)
    }
}
