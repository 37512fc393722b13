//! Jobs, which work through a list of messages.

use super::error::{Error, Refusal};
use super::ids::JobId;
use super::selection::{ListEnd, ListPosition, MessageList, Selection};

/// What a job does to each message that it selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A dead letter returns to the group that failed it, with a fresh count.
    Redrive,
    /// A dead letter arrives in another topic, for all of that topic's groups.
    Move,
    /// A dead letter is removed.
    Purge,
    /// A waiting retry becomes due.
    RetryNow,
    /// A waiting retry is dropped, as if it had been acked.
    CancelRetry,
    /// A timed message is recalled.
    CancelTimer,
    /// An open transaction is committed.
    Commit,
    /// An open transaction is rolled back.
    Rollback,
}

impl Action {
    /// The list that it works on.
    pub fn list(self) -> MessageList {
        match self {
            Self::Redrive | Self::Move | Self::Purge => MessageList::Dead,
            Self::RetryNow | Self::CancelRetry => MessageList::Waiting,
            Self::CancelTimer => MessageList::Timers,
            Self::Commit | Self::Rollback => MessageList::Transactions,
        }
    }
}

/// What an operator asks a job to do.
#[derive(Clone, Debug)]
pub struct NewJob {
    /// What it does.
    pub action: Action,
    /// Which messages it acts on.
    pub selection: Selection,
    /// The most messages a second; zero for no limit.
    pub rate: u32,
    /// Where [`Action::Move`] takes them.
    pub to_topic: String,
    /// Who has asked. It is empty on a broker without users.
    pub user: String,
    /// The selection in a few words, which stay when the job has ended.
    pub description: String,
}

impl NewJob {
    /// A job of nobody in particular.
    pub fn new(action: Action, selection: Selection, rate: u32) -> Self {
        Self {
            action,
            selection,
            rate,
            to_topic: String::new(),
            user: String::new(),
            description: String::new(),
        }
    }
}

/// Work on many messages, which is done in steps and goes on after a restart.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// Its number.
    pub id: JobId,
    /// The group or the topic whose list it works on.
    pub owner: String,
    pub(crate) action: Action,
    /// Which messages it acts on. This is dropped when the job ends, as it may be large.
    pub selection: Selection,
    /// See [`NewJob`].
    pub to_topic: String,
    /// See [`NewJob`].
    pub user: String,
    /// See [`NewJob`].
    pub description: String,
    /// The most messages a second; zero for no limit.
    pub rate: u32,
    /// When it began, in microseconds.
    pub began_at: u64,
    /// When it ended.
    pub ended_at: Option<u64>,
    /// Whether it was stopped before its end.
    pub cancelled: bool,
    /// How many messages there were to look at.
    pub total: u64,
    /// Where its list ended when it began. It leaves later entries alone.
    pub end: ListEnd,
    /// How far it has come.
    pub progress: JobProgress,
}

impl Job {
    /// What it does.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The answer for a job that does not exist, or that the caller may not know of.
    pub fn not_found(id: JobId) -> Error {
        Refusal::MessageNotFound.because(format!("there is no job {}", id.0))
    }
}

/// How far a job has come.
#[derive(Clone, Copy, PartialEq, Debug, Default)]
pub struct JobProgress {
    /// Where it goes on.
    pub(crate) next: ListPosition,
    /// How many messages it has looked at.
    pub seen: u64,
    /// How many it has acted on.
    pub done: u64,
    /// How many it selected but could not redrive, as their topic or group is gone.
    pub left: u64,
}
