//! What is to be looked at again: at a certain time, or by a poll that waits for it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use crate::model::{GroupId, MemberId, Result, SubscriptionId, Time, TopicId, stable_hash};
use crate::state::{Due, ScheduleOwner, State, WaitsFor};

/// What a long poll waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Interest {
    /// New messages can be read, or the topic has changed.
    Topic(TopicId),
    /// New messages can be read in this queue of the topic.
    Queue(TopicId, u32),
    /// The readers of the topic have a reason to look again, other than a new message.
    TopicChanged(TopicId),
    /// A message that was owed already can be delivered.
    Subscription(SubscriptionId),
    /// The topic or the subscription has been woken, and this poll is the first in its line. Only a
    /// [`Waitlist`](crate::Waitlist) knows that.
    Turn(Place),
    /// The member's subscriptions have changed, it has room again or a share, or it has left.
    Member(MemberId),
    /// The member has been given a batch for the attempt id with this hash.
    Attempt(MemberId, u64),
    /// A transaction is due for a check.
    Checks(TopicId),
}

impl Interest {
    /// A poll that is repeated must learn of the batch that its abandoned forerunner takes.
    pub fn attempt(member: MemberId, attempt_id: &str) -> Self {
        Self::Attempt(member, stable_hash(attempt_id.as_bytes()))
    }
}

/// The polls that compete for the same messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Line {
    pub subscription: SubscriptionId,
    /// The number of their filter in that subscription.
    pub filter: u64,
}

/// Where one poll waits for its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub(crate) member: MemberId,
    pub(crate) topic: TopicId,
    pub(crate) line: Line,
}

/// Something to look at again at a certain time. An alarm may ring for nothing, but never late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    /// A timed message is due.
    Timers,
    /// A transaction is due for a check by the producers that wait on this topic.
    Checks(TopicId),
    /// The subscription may have something to deliver.
    Deliveries(SubscriptionId),
    /// The valve of its group may let the subscription have more messages, or a pull from this queue.
    Valve(SubscriptionId, Option<u32>),
    /// The group's outage breaker may trip or close.
    Breaker(GroupId),
    /// A lease of the subscription runs out.
    Leases(SubscriptionId),
    /// The member has been silent for too long.
    Silence(MemberId),
    /// The AMQP queue may have messages that are past a limit, or be past its own.
    AmqpQueue(SubscriptionId),
    /// Some AMQP queues have yet to hear of new messages in their topics.
    Readers,
    /// The AMQP connection with this number has ended, and may still have exclusive queues.
    ClosedHost(u64),
    /// The bindings of a deleted queue or exchange are to be cleared.
    Bindings,
    /// A job may take a step.
    Jobs,
    /// A deletion, a reset or the like has steps left.
    Reworks,
}

#[derive(Default)]
pub(crate) struct Wakeups {
    alarms_by_time: BTreeSet<(Time, Alarm)>,
    alarm_times: BTreeMap<Alarm, Time>,
    /// The alarms that were set when the clock took a step. They are due, whatever their times.
    ringing: Vec<BTreeMap<Alarm, Time>>,
    woken: HashSet<Interest>,
}

impl Wakeups {
    pub fn wake(&mut self, interest: Interest) {
        self.woken.insert(interest);
    }

    pub fn has_woken(&self) -> bool {
        !self.woken.is_empty()
    }

    pub fn woken_subscriptions(&self) -> impl Iterator<Item = SubscriptionId> {
        self.woken.iter().filter_map(|interest| match *interest {
            Interest::Subscription(id) => Some(id),
            _ => None,
        })
    }

    pub fn take_woken(&mut self) -> HashSet<Interest> {
        std::mem::take(&mut self.woken)
    }

    /// Sets `alarm` for `time`, unless it is set for earlier.
    pub fn arm(&mut self, alarm: Alarm, time: Time) {
        if self.alarm_times.get(&alarm).is_none_or(|&armed| time < armed) {
            if let Some(later) = self.alarm_times.insert(alarm, time) {
                self.alarms_by_time.remove(&(later, alarm));
            }
            self.alarms_by_time.insert((time, alarm));
        }
    }

    pub fn is_armed(&self, alarm: Alarm) -> bool {
        self.alarm_times.contains_key(&alarm)
    }

    pub fn arm_at_once(&mut self, alarm: Alarm) {
        self.arm(alarm, Time(0));
    }

    /// Sets the alarm that looks at the rows of `owner` in the schedule.
    pub fn arm_for(&mut self, owner: ScheduleOwner, time: Time) {
        let alarm = match owner {
            ScheduleOwner::Deliveries(id) => Alarm::Deliveries(id),
            ScheduleOwner::Withheld(WaitsFor::Date | WaitsFor::Delay) => Alarm::Timers,
            ScheduleOwner::Withheld(WaitsFor::Producer(topic)) => Alarm::Checks(topic),
            ScheduleOwner::Deadlines(id) => Alarm::AmqpQueue(id),
            // The sweep looks at these, once a second.
            ScheduleOwner::Outcomes => return,
        };
        self.arm(alarm, time);
    }

    /// The first row of `owner` in the schedule, if it is due. If it is not, the alarm is set for it.
    pub fn first_due(&mut self, state: &State, owner: ScheduleOwner, now: Time) -> Result<Option<Due>> {
        let Some(first) = state.tables().first_scheduled(owner)? else { return Ok(None) };
        if first.time > now {
            self.arm_for(owner, first.time);
            return Ok(None);
        }
        Ok(Some(first))
    }

    /// Sets every alarm for at once. Each is then set anew by what it is for.
    pub fn ring_all_alarms(&mut self) {
        if !self.alarm_times.is_empty() {
            self.ringing.push(std::mem::take(&mut self.alarm_times));
            self.alarms_by_time.clear();
        }
    }

    pub fn next_alarm(&self) -> Option<Time> {
        if !self.ringing.is_empty() {
            return Some(Time(0));
        }
        self.alarms_by_time.first().map(|&(time, _)| time)
    }

    pub fn take_due_alarm(&mut self, now: Time) -> Option<Alarm> {
        if let Some(mut ringing) = self.ringing.pop() {
            let first = ringing.pop_first();
            self.ringing.extend((!ringing.is_empty()).then_some(ringing));
            return first.map(|(alarm, _)| alarm);
        }
        if self.next_alarm()? > now {
            return None;
        }
        let (_, alarm) = self.alarms_by_time.pop_first()?;
        self.alarm_times.remove(&alarm);
        Some(alarm)
    }
}
