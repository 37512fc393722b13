//! Long polls, which all operations that wait share.

use std::time::Duration;

use reentry_engine::{Budget, Check, Found, Interest, Leader, Refusal, Result, Time, TopicId};
use tokio::time::{Instant, sleep, sleep_until};

use super::handle::{Node, stopped};
use super::watchers::Watch;

/// How long past its end a poll goes on while it has messages to pass over.
const OVERTIME: Duration = Duration::from_millis(250);

/// What one look for messages came to.
pub(crate) enum Polled<T> {
    Ready(T),
    /// There is more to look at, after others have had their turn.
    Again,
    Wait(Vec<Interest>),
}

impl<T> Polled<Vec<T>> {
    pub fn unless_empty(found: Vec<T>, more: bool, interests: impl FnOnce() -> Vec<Interest>) -> Self {
        match found.is_empty() {
            false => Self::Ready(found),
            true if more => Self::Again,
            true => Self::Wait(interests()),
        }
    }
}

impl Node {
    /// A long poll: looks until something is ready, `until` has passed or the broker stops.
    /// Cancelling it loses nothing, as what is ready is returned without a further wait.
    pub async fn poll<T>(
        &self,
        until: Option<Instant>,
        mut look: impl FnMut(&mut Leader, Time) -> Result<Polled<T>>,
    ) -> Result<Option<T>> {
        let expiry = async {
            match until {
                Some(until) => sleep_until(until).await,
                None => std::future::pending().await,
            }
        };
        let mut expiry = std::pin::pin!(expiry);
        // The last wait, which may have brought this poll the turn of its line.
        let mut ended: Option<Watch> = None;
        while !self.is_stopping() {
            // Watching begins under the engine's lock, so that no wake-up can slip by.
            let (found, watch) = self.run(|engine, now| {
                let polled = look(engine, now)?;
                if let Some(ended) = ended.take_if(|_| !matches!(polled, Polled::Again)) {
                    ended.end_after_look(engine, matches!(polled, Polled::Ready(_)));
                }
                Ok(match polled {
                    Polled::Ready(value) => (Some(value), None),
                    Polled::Again => (None, None),
                    Polled::Wait(interests) => (None, Some(self.watch(interests, until)?)),
                })
            })?;
            match (found, watch) {
                (Some(value), _) => return Ok(Some(value)),
                (_, Some(mut watch)) => tokio::select! {
                    () = watch.woken() => ended = Some(watch),
                    () = &mut expiry => break,
                    () = self.stopping() => break,
                },
                _ if until.is_some_and(|until| Instant::now() > until + OVERTIME) => break,
                _ => tokio::task::yield_now().await,
            }
        }
        Ok(None)
    }

    /// Counts what a reader has opened, and gives whether its poll is over. If its filter has let
    /// nothing through and there is time left, it is to look again.
    pub async fn ends_reading(&self, messages: &[Found], until: Instant) -> Result<bool> {
        if messages.is_empty() {
            tokio::task::yield_now().await;
            if Instant::now() <= until + OVERTIME {
                return Ok(false);
            }
        }
        // In a cluster this also fails if the reader has passed over a record that can be repaired.
        self.run(|engine, _| {
            engine.note_read(messages.len());
            Ok(true)
        })
    }

    /// A wait without an end is that of a consumer on a stream, which has a limit of its own.
    fn watch(&self, interests: Vec<Interest>, until: Option<Instant>) -> Result<Watch<'_>> {
        let most = self.0.max_waiting_polls;
        if until.is_some() && self.0.watchers.len() >= most {
            let why = format!("{most} polls are waiting, which is the limit (max_waiting_polls)");
            return Err(Refusal::TooMany.because(why));
        }
        Ok(self.0.watchers.watch(interests))
    }

    pub(super) async fn keep_waking(self) {
        self.0.stopping.run_until_cancelled(self.0.watchers.keep_waking()).await;
    }

    /// Waits for transactions of `topics` to come due for a check, and takes some. Rival producers
    /// each hold back for a random part of `hold_back`.
    pub async fn next_checks(&self, topics: &[TopicId], hold_back: Duration) -> Result<Vec<Check>> {
        let due = self.poll(None, |engine, now| {
            for &topic in topics {
                if engine.has_check(topic, now)? {
                    return Ok(Polled::Ready(topic));
                }
            }
            Ok(Polled::Wait(topics.iter().copied().map(Interest::Checks).collect()))
        });
        let topic = due.await?.ok_or_else(stopped)?;
        sleep(hold_back.mul_f64(fastrand::f64())).await;
        let budget = Budget { messages: 256, ..Budget::default() };
        self.commit(|engine, now| engine.take_checks(topic, budget, now)).await
    }
}
