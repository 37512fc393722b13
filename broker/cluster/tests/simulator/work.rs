//! A leader with one producer, one consumer, and two clients that want the same lock. It goes on
//! deciding while its last batch is on its way.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use reentry_cluster::{Error as ClusterError, Office, Term};
use reentry_engine::*;
use tokio::time::{Instant, sleep};

use crate::history::{History, Outcome, RETRY_DELAY, message_group_of};

const NAME: &str = "work";
const TURN: Duration = Duration::from_millis(20);

pub struct Leading {
    engine: Leader,
    office: Office,
    node: usize,
    history: Arc<Mutex<History>>,
    random: fastrand::Rng,
    /// Each with the entry whose commit it waits for.
    waiting: Vec<(u64, Outcome)>,
    consumer: Option<(MemberId, SubscriptionId)>,
}

/// No refusal is expected, but that of a full disk.
fn fatal(error: Error) -> ClusterError {
    match error {
        Error::Store(failure) => failure.into(),
        refusal => panic!("{refusal}"),
    }
}

/// Some bodies shrink, and most do not.
fn body_of(message: u64) -> Vec<u8> {
    let mut body = vec![message as u8; [20, 300, 1500, 5000][message as usize / 3 % 4]];
    if !message.is_multiple_of(5) {
        fastrand::Rng::with_seed(message).fill(&mut body);
    }
    body
}

impl Leading {
    /// Leads until the term ends.
    pub async fn lead(
        term: Term,
        config: Config,
        node: usize,
        history: Arc<Mutex<History>>,
    ) -> reentry_cluster::Result<()> {
        let Term { follower, office } = term;
        let random = fastrand::Rng::with_seed(config.store.seed);
        let engine = Leader::take_over(follower, config, office.now()).map_err(fatal)?;
        let mut leading = Self { engine, office, node, history, random, waiting: Vec::new(), consumer: None };
        leading.commit(false).await?;
        leading.history.lock().count("term begun", node);
        let office = leading.office.clone();
        let mut next_membership = office.next_membership().boxed();
        while office.asked_to_resign().now_or_never().is_none() {
            let membership = tokio::select! {
                biased;
                membership = &mut next_membership => Some(membership),
                () = sleep(TURN) => None,
            };
            if let Some(membership) = membership {
                leading.engine.log_membership(&membership);
                leading.history.lock().count("membership logged", node);
                next_membership = office.next_membership().boxed();
            }
            leading.take_turn().map_err(fatal)?;
            leading.commit_with_chores().await?;
        }
        leading.engine.end_term().map_err(fatal)?;
        leading.commit(false).await?;
        leading.history.lock().count("resigned", node);
        office.resign().await;
        Ok(())
    }

    async fn commit_with_chores(&mut self) -> reentry_cluster::Result<()> {
        let is_due = self.engine.store().checkpoint_is_due();
        let checkpoint = is_due.then(|| self.engine.checkpoint()).transpose().map_err(fatal)?;
        let removal = self.engine.take_removal();
        self.commit(true).await?;
        if let Some(checkpoint) = checkpoint {
            self.engine.checkpoint_saved(checkpoint.save(self.engine.committed())?);
        }
        if let Some(removal) = removal {
            self.office.remove(removal).await?;
            self.engine.files_changed().map_err(fatal)?;
            self.history.lock().count("segments removed", self.node);
        }
        Ok(())
    }

    async fn commit(&mut self, works_meanwhile: bool) -> reentry_cluster::Result<()> {
        let office = self.office.clone();
        let mut committing = std::pin::pin!(office.commit(self.engine.take_batch()));
        let mut is_time = works_meanwhile && self.random.bool();
        let last = loop {
            if is_time {
                self.take_turn().map_err(fatal)?;
            }
            tokio::select! {
                biased;
                last = &mut committing => break last?,
                () = sleep(5 * TURN) => is_time = works_meanwhile,
            }
        };
        if let Some(last) = last {
            self.engine.advance_to(last).map_err(fatal)?;
        }
        let committed = self.engine.committed();
        for (_, outcome) in self.waiting.extract_if(.., |(entry, _)| *entry <= committed) {
            self.history.lock().note_commit(outcome);
        }
        if office.has_ended() { Err(ClusterError::Deposed) } else { Ok(()) }
    }

    fn wait_for_commit(&mut self, outcome: Outcome) {
        self.history.lock().note_attempt(&outcome);
        self.waiting.push((self.engine.last_entry(), outcome));
    }

    fn take_turn(&mut self) -> Result<()> {
        if !self.office.holds_lease() {
            return Ok(());
        }
        let now = self.office.now();
        self.engine.tick(now)?;
        self.office.share_room(&mut self.engine);
        self.engine.sweep(now)?;
        unless_full(self.consume(now))?;
        if self.history.lock().is_busy {
            for _ in 0..self.random.u8(..3) {
                unless_full(self.send(now))?;
            }
            if self.random.u8(..4) == 0 {
                self.contend_for_lock(now)?;
            }
        }
        Ok(())
    }

    /// One of two orderly consumers asks for the lock of a queue, or lets go of it.
    fn contend_for_lock(&mut self, now: Time) -> Result<()> {
        let holder = self.random.usize(..2);
        let queues = vec![QueueName { broker: "b".into(), topic: NAME.into(), number: 0 }];
        if self.random.u8(..8) == 0 {
            self.history.lock().note_unlock(holder);
            return self.engine.unlock_queues("orderly", &holder.to_string(), &queues, now);
        }
        if !self.engine.lock_queues("orderly", &holder.to_string(), queues, now)?.is_empty() {
            self.wait_for_commit(Outcome::Locked(holder, Instant::now()));
        }
        Ok(())
    }

    fn send(&mut self, now: Time) -> Result<()> {
        let number = self.history.lock().new_message();
        let message_group = message_group_of(number).map(|group| group.to_string()).unwrap_or_default();
        let message = Message {
            id: number.to_string(),
            body: body_of(number).into(),
            message_group,
            ..Message::default()
        };
        let route = self.engine.route(NAME, None, now)?;
        let receipt = self.engine.send(route, Outgoing::new(message), now)?;
        self.wait_for_commit(Outcome::Sent(number, receipt.address));
        Ok(())
    }

    fn note_dead_letters(&self) -> Result<()> {
        let budget = Budget { messages: usize::MAX, ..Budget::default() };
        let page =
            self.engine.list_messages(NAME, MessageList::Dead, &Selection::default(), [0; 2], budget)?;
        for address in page.messages.into_iter().filter_map(|letter| letter.origin?.address) {
            self.history.lock().note_death(address);
        }
        Ok(())
    }

    fn consume(&mut self, now: Time) -> Result<()> {
        if self.consumer.is_none() {
            let topic = self.engine.route(NAME, None, now)?.topic;
            let member = self.engine.join(NAME, "worker", Mode::Lease, None, now)?;
            self.consumer =
                Some((member, self.engine.subscribe(member, topic, Filter::all(), Start::Oldest, now)?));
        }
        let (member, subscription) = self.consumer.unwrap();
        if self.history.lock().is_consumer_paused {
            return Ok(());
        }
        let received = self.engine.receive(member, subscription, &Want::default(), now)?;
        let (deliveries, damaged) = open_all(received.deliveries);
        // It goes on as if it were alone, and only the cluster keeps the dead letters from the log.
        self.engine.bury(damaged, now)?;
        if self.office.has_met_damage() {
            self.history.lock().count("damage met", self.node);
            return Ok(());
        }
        self.note_dead_letters()?;
        for delivery in deliveries {
            let found = delivery.found;
            let (message, failures) = (found.message.id.parse().unwrap(), delivery.reconsume_times);
            assert_eq!(found.message.body, body_of(message));
            self.history.lock().note_delivery(message, found.address, failures);
            if failures < 2 && self.history.lock().is_busy && self.random.u8(..8) == 0 {
                let delay = if self.random.bool() { RETRY_DELAY } else { Duration::ZERO };
                let failure = Failure { retry: Retry::After(delay), ..Failure::default() };
                if self.engine.fail(NAME, delivery.handle, &failure, now)? == Fate::Retry(now + delay) {
                    self.wait_for_commit(Outcome::Failed(message, failures + 1, Instant::now() + delay));
                } else {
                    // It comes back in a minute, and nothing is counted.
                    self.history.lock().count("failure without room", self.node);
                }
            } else {
                self.engine.ack(NAME, &[delivery.handle], now)?.remove(0)?;
                self.wait_for_commit(Outcome::Acked(message));
            }
        }
        Ok(())
    }
}
