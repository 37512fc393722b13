//! One send, from when the producer takes it until its caller has the result.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::receipt::Receipt;
use crate::error::{Error, Result, SendError};
use crate::message::Message;

/// How the caller wants to get the result.
pub(super) enum Reply {
    Oneway,
    Future(oneshot::Sender<Result<Receipt, SendError>>),
    Callback(Box<dyn FnOnce(Result<Receipt, SendError>) + Send>),
}

pub(super) struct Queued {
    /// It becomes `None` when the caller gets the result.
    unanswered: Option<(Message, Reply)>,
    /// The bytes that it takes in a request.
    pub size: usize,
    /// The bytes that it takes in the producer's buffer.
    pub cost: usize,
    /// Its number among the producer's sends, by which the broker recognizes a resend.
    pub sequence: u64,
    was_sent: bool,
    attempts_left: u32,
    time_per_attempt: Duration,
    /// When the current attempt times out.
    attempt_deadline: Instant,
    /// When the whole send times out.
    deadline: Instant,
}

impl Queued {
    pub fn new(
        message: Message,
        size: usize,
        cost: usize,
        retries: u32,
        reply: Reply,
        timeout: Duration,
    ) -> Self {
        let attempts = retries.saturating_add(1);
        let deadline = Instant::now() + timeout;
        Self {
            unanswered: Some((message, reply)),
            size,
            cost,
            sequence: 0,
            was_sent: false,
            attempts_left: attempts,
            time_per_attempt: timeout / attempts,
            attempt_deadline: deadline,
            deadline,
        }
    }

    pub fn is_oneway(&self) -> bool {
        matches!(self.unanswered, Some((_, Reply::Oneway)))
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn message(&self) -> &Message {
        let (message, _) = self.unanswered.as_ref().expect("a send that waits has no result yet");
        message
    }

    /// A oneway message is never sent again or given back, so it need not be copied.
    pub fn take_oneway_message(&mut self) -> Message {
        let (message, _) = self.unanswered.take().expect("a send that waits has no result yet");
        message
    }

    /// Uses up one attempt, and gives the time at which that attempt times out.
    pub fn begin_attempt(&mut self, now: Instant) -> Instant {
        self.was_sent = true;
        self.attempts_left -= 1;
        self.attempt_deadline = self.deadline.min(now + self.time_per_attempt);
        self.attempt_deadline
    }

    /// Ends the attempt because its connection is lost. If the connection was given up for the late
    /// response to another send, and this attempt still had time, it does not count.
    pub fn abort_attempt(&mut self, error: &Error, now: Instant) {
        if matches!(error, Error::TimedOut(_)) && now < self.attempt_deadline {
            self.attempts_left += 1;
        }
    }

    pub fn may_retry(&self, now: Instant) -> bool {
        self.attempts_left > 0 && now < self.deadline
    }

    /// Gives the caller the result, unless it has one already.
    pub fn answer(&mut self, result: Result<Receipt>) {
        let Some((message, reply)) = self.unanswered.take() else { return };
        let result = result.map_err(|reason| SendError {
            message: message.into(),
            may_be_stored: self.was_sent && reason.code().is_none(),
            reason,
        });
        match reply {
            Reply::Oneway => {}
            Reply::Future(done) => _ = done.send(result),
            // One caller's panic must not take every other send with it.
            Reply::Callback(callback) => _ = catch_unwind(AssertUnwindSafe(|| callback(result))),
        }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.answer(Err(Error::Closed));
    }
}
