//! The beginning and the end of a leader's term.

use std::sync::Arc;
use std::time::Duration;

use reentry_store::disk::Disk;
use reentry_store::{Options, Survey, Walk, Writer};

use super::parts::wakeups::Alarm;
use super::retention::IfDamaged;
use super::whole::Leader;
use crate::follower::Follower;
use crate::model::limits::is_system_group;
use crate::model::names::{HALF_TOPIC, HISTORY_TOPIC, SCHEDULE_TOPIC};
use crate::model::record::{ClockMoved, Event, Started, Stopped, TopicSet};
use crate::model::{ClockStep, Config, Error, Result, Time, TopicId};
use crate::state::{Effect, Losses, OpenedState, State};

/// A clock that is behind the log by less than this has merely been corrected for drift.
const LEAST_STEP_AT_START: Duration = Duration::from_secs(1);

/// What may have happened in earlier terms that the log does not show.
struct Past {
    may_have_crashed: bool,
    unseen_epochs: u32,
    /// Whether another node has led until now, so that the broker as a whole has not been restarted.
    is_failover: bool,
}

impl Leader {
    /// Recovers the state from `disk`, or makes an empty one there, and begins a term on it.
    pub fn open(disk: Arc<dyn Disk>, config: Config, now: Time) -> Result<(Self, Writer)> {
        config.check()?;
        let try_to_open = || {
            let seed = fastrand::Rng::with_seed(config.store.seed).u64(..);
            let opened = State::open(disk.clone(), Options { seed, ..config.store })?;
            let (mut leader, mut writer) = Self::begin(opened, config.clone(), now)?;
            leader.flush(&mut writer)?;
            Ok((leader, writer))
        };
        match try_to_open() {
            // The store has set the damaged index aside, and builds it anew on the second try.
            Err(Error::Store(damage @ reentry_store::Error::IndexDamaged { .. })) => {
                tracing::warn!("{damage}");
                try_to_open()
            }
            other => other,
        }
    }

    /// Begins a term on a state. Nothing else may be asked of the leader until the records that this
    /// logs are durable, because its handles must not be issued again after a crash.
    pub fn begin(opened: OpenedState, config: Config, now: Time) -> Result<(Self, Writer)> {
        let mut leader = Self::new(opened.state, config);
        let past = Past { may_have_crashed: opened.may_have_crashed, unseen_epochs: 0, is_failover: false };
        leader.begin_term(past, now)?;
        Ok((leader, opened.writer))
    }

    /// The same on a node that a cluster has elected, and that has applied the whole of its log.
    pub fn take_over(Follower { mut state }: Follower, config: Config, now: Time) -> Result<Self> {
        let past = Past { may_have_crashed: state.end_following()?, unseen_epochs: 0, is_failover: true };
        let mut leader = Self::new(state, config);
        leader.commits.hide_retries();
        leader.begin_term(past, now)?;
        Ok(leader)
    }

    /// Logs that the term ends in good order. Nothing but a checkpoint and a flush may follow.
    /// Without this, the next leader marks every AMQP message as one that may have been delivered.
    pub fn end_term(&mut self) -> Result<()> {
        self.record(self.state.last_record_at(), Event::Stopped(Stopped {}))
    }

    /// Writes all that can be had of `survey` to the empty `target`.
    pub fn salvage(mut survey: Survey, target: Arc<dyn Disk>, config: Config, now: Time) -> Result<Losses> {
        let start = survey.salvage(target, config.store.clone(), true)?;
        let (state, mut writer, losses) = State::replay_what_is_left(&mut survey, start)?;
        let mut leader = Self::new(state, config);
        // Each damaged place may have held a start, whose handles must not pass for those of this term.
        let unseen_epochs = losses.damage.len() as u32;
        leader.begin_term(Past { may_have_crashed: true, unseen_epochs, is_failover: false }, now)?;
        for segment in leader.state.closed_segments() {
            let mut walk = Walk::through(segment);
            while leader.relocate_some(&mut walk, IfDamaged::MarkAsLost, leader.quota(), now)? {
                writer.write(leader.take_batch())?;
                leader.advance(writer.progress());
            }
        }
        leader.state.files().want_snapshot();
        let checkpoint = leader.checkpoint()?;
        leader.flush(&mut writer)?;
        leader.checkpoint_saved(checkpoint.save(writer.durable_index())?);
        Ok(losses)
    }

    fn begin_term(&mut self, past: Past, now: Time) -> Result<()> {
        self.catch_up_with_state(now);
        self.follow_clock_at_start(now)?;
        self.record_start(&past, now)?;
        self.forgetting.term_began = self.state.steady(now);
        self.make_own_topics(now)?;
        self.delete_system_groups(now)?;
        self.delete_queues_where(|queue| queue.owner.is_some(), now)?;
        if !past.is_failover {
            self.delete_transient_queues_and_exchanges(now)?;
        }
        self.expect_filters_back(now);
        for topic in self.state.catalog().topics() {
            // It is not known who read it in an earlier term.
            self.topic_use.get_or_default(topic.id).is_read_by_offset = true;
        }
        for subscription in self.state.catalog().subscriptions() {
            if subscription.pending.all > 0 || !subscription.caught_up.is_empty() {
                self.wakeups.arm(Alarm::Deliveries(subscription.id), now);
            }
        }
        self.wakeups.arm(Alarm::Timers, now);
        self.wakeups.arm(Alarm::Bindings, now);
        Ok(())
    }

    /// Takes the effects of the records that made the state, as far as they still matter. The
    /// deadlines of leases come with the record of the start.
    fn catch_up_with_state(&mut self, now: Time) {
        for id in Vec::from_iter(self.state.catalog().group_names().map(|(_, id)| id)) {
            self.take_effect(Effect::GroupSet(id), now);
        }
        for id in self.state.catalog().subscription_ids() {
            self.take_effect(Effect::SubscriptionMade(id), now);
            if self.state.amqp_queue(id).is_some() {
                self.take_effect(Effect::QueueMade(id), now);
            }
        }
        if self.state.running_jobs().next().is_some() {
            self.take_effect(Effect::JobChanged, now);
        }
        if !self.state.reworks().is_empty() {
            self.take_effect(Effect::ReworkWaits, now);
        }
    }

    /// A clock that is behind the log has been set back. One that is ahead cannot be told from time
    /// that has passed.
    fn follow_clock_at_start(&mut self, now: Time) -> Result<()> {
        let last_record_at = self.state.last_record_at();
        if last_record_at.since(now) < LEAST_STEP_AT_START {
            return Ok(());
        }
        let step = ClockStep::between(last_record_at, now);
        self.record(now, Event::ClockMoved(ClockMoved { step: step.0, pause: 0 }))
    }

    fn record_start(&mut self, past: &Past, now: Time) -> Result<()> {
        let last = self.state.started();
        let mut started = Started { epoch: last.epoch + 1 + past.unseen_epochs, ..last.clone() };
        started.rows_per_record = self.config.rows_per_record();
        if past.may_have_crashed {
            started.crashed_before = now.0;
        }
        if last.seal_key.is_empty() {
            started.seal_key = self.config.seal_key.0.to_vec().into();
            started.first_sealed_epoch = last.epoch + 1;
        }
        self.record(now, Event::Started(started))
    }

    fn make_own_topics(&mut self, now: Time) -> Result<()> {
        let own_topics = [
            (TopicId::SCHEDULE, SCHEDULE_TOPIC, self.config.delay_levels.len() as u32),
            (TopicId::HALF, HALF_TOPIC, 1),
            (TopicId::HISTORY, HISTORY_TOPIC, 1),
        ];
        for (id, name, queues) in own_topics {
            if self.state.catalog().topic(id).is_none_or(|topic| topic.queue_count() < queues) {
                let set =
                    TopicSet { id: id.0, name: name.into(), queues, first_queues: 1, ..TopicSet::default() };
                self.record(now, Event::TopicSet(set))?;
            }
        }
        Ok(())
    }

    /// An earlier release let RocketMQ's tools owe what they had looked at, which kept it for ever.
    fn delete_system_groups(&mut self, now: Time) -> Result<()> {
        for name in self.state.group_names() {
            if is_system_group(&name) && self.state.find_group(&name)?.amqp_queue.is_none() {
                tracing::info!("deleting the group {name}, as RocketMQ's tools only look at messages");
                self.delete_group(&name, now)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use reentry_store::disk::MemoryDisk;

    use super::*;
    use crate::model::record::GroupSet;
    use crate::{GroupChange, Message, Outgoing, Start};

    const NOW: Time = Time(1_800_000_000_000_000);

    fn open(disk: &MemoryDisk) -> (Leader, Writer) {
        let store = Options { segment_size: 1 << 20, ..Options::default() };
        Leader::open(Arc::new(disk.clone()), Config { store, ..Config::default() }, NOW).unwrap()
    }

    fn make_group(leader: &mut Leader, id: u32, name: &str) {
        leader
            .record(NOW, Event::GroupSet(GroupSet { id, name: name.into(), ..GroupSet::default() }))
            .unwrap();
    }

    #[test]
    fn a_group_of_the_tools_that_an_earlier_release_made_stops_owing() {
        let disk = MemoryDisk::default();
        let (mut engine, mut writer) = open(&disk);
        let topic = engine.use_topic("t", NOW).unwrap();
        for name in ["TOOLS_CONSUMER", "billing"] {
            let id = engine.next_id();
            make_group(&mut engine, id, name);
            engine.subscription(name, topic, Start::Oldest, NOW).unwrap();
        }
        engine.flush(&mut writer).unwrap();

        let (engine, _writer) = open(&disk.after_power_cut(0));
        assert_eq!(engine.group_names(), ["billing".into()]);
        assert_eq!(engine.topic_report("t").unwrap().groups, ["billing".into()]);
    }

    #[test]
    fn ids_go_round_and_pass_over_those_in_use() {
        const FIRST_FREE_ID: u32 = 16;
        const END_OF_IDS: u32 = 1 << 31;
        let (disk, now) = (MemoryDisk::default(), NOW);
        let (mut engine, mut writer) = open(&disk);
        assert_eq!(engine.use_topic("first", now).unwrap(), TopicId(FIRST_FREE_ID));
        engine.set_group("second", GroupChange::default(), now).unwrap();

        // The counter follows an id that is less than half of its range ahead.
        make_group(&mut engine, END_OF_IDS / 2, "halfway");
        make_group(&mut engine, END_OF_IDS - 2, "late");
        let route = engine.route("again", None, now).unwrap();
        assert_eq!(route.topic, TopicId(END_OF_IDS - 1));
        // Its message keeps the deleted topic in the state, beside the new one with a lower id.
        engine.send(route, Outgoing::new(Message { body: "m".into(), ..Message::default() }), now).unwrap();
        engine.delete_topic("again", now).unwrap();
        assert_eq!(engine.use_topic("again", now).unwrap(), TopicId(FIRST_FREE_ID + 2));

        let checkpoint = engine.checkpoint().unwrap();
        engine.flush(&mut writer).unwrap();
        engine.checkpoint_saved(checkpoint.save(engine.committed()).unwrap());
        let (mut engine, _) = open(&disk.after_power_cut(0));
        assert_eq!(engine.find_topic("again").unwrap(), TopicId(FIRST_FREE_ID + 2));
        assert_eq!(engine.use_topic("next", now).unwrap(), TopicId(FIRST_FREE_ID + 3));
    }
}
