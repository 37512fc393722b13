//! Dead letters, waiting retries, timers and open transactions, and the jobs that work on them.

use std::time::Duration;

use futures_util::{Stream, TryStreamExt, stream};
use reentry_proto::v1::{self, Action, Entries, Job, Reason, Selection};

use super::{Admin, LONG_CALL_TIME, call};
use crate::error::{Error, Result};
use crate::message::Delivery;

/// The two lists of a group's failed messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failed {
    /// Those that wait for a retry.
    Retries,
    /// Its dead letters, oldest first.
    DeadLetters,
}

/// The two lists of the messages that a topic's consumers cannot have yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Withheld {
    /// Timed messages that are not due.
    Timers,
    /// Open transactions, oldest first.
    Transactions,
}

/// Any list. Its *owner* is a group or a topic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum List {
    /// One of a group.
    Failed(Failed),
    /// One of a topic.
    Withheld(Withheld),
}

impl From<Failed> for List {
    fn from(list: Failed) -> Self {
        Self::Failed(list)
    }
}

impl From<Withheld> for List {
    fn from(list: Withheld) -> Self {
        Self::Withheld(list)
    }
}

impl From<Action> for List {
    /// The list that a job with this action works on.
    fn from(action: Action) -> Self {
        match action {
            Action::Unspecified | Action::Redrive | Action::Move | Action::Purge => {
                Failed::DeadLetters.into()
            }
            Action::RetryNow | Action::CancelRetry => Failed::Retries.into(),
            Action::CancelTimer => Withheld::Timers.into(),
            Action::Commit | Action::Rollback => Withheld::Transactions.into(),
        }
    }
}

/// What [`Admin::count`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Count {
    /// How many messages there are.
    pub total: u64,
    /// How many there are for each reason. [`Selection::exact_reason`] selects those of one.
    pub reasons: Vec<Reason>,
    /// Selects what was counted, and nothing that has failed since. Give it to [`Admin::start_job`].
    pub selection: Selection,
}

impl Admin {
    /// The messages that wait for a retry by `group`, each with its [`Origin`](crate::Origin).
    pub fn retries(&self, group: &str) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + use<> {
        self.messages(group, Failed::Retries.into(), Selection::default())
    }

    /// The dead letters of `group`, oldest first, each with its [`Origin`](crate::Origin).
    pub fn dead_letters(&self, group: &str) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + use<> {
        self.messages(group, Failed::DeadLetters.into(), Selection::default())
    }

    /// The selected messages of one of a group's two lists, each with its [`Origin`](crate::Origin).
    pub fn failed(
        &self,
        group: &str,
        list: Failed,
        selection: Selection,
    ) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + use<> {
        self.messages(group, list.into(), selection)
    }

    /// The same for any list.
    pub fn messages(
        &self,
        owner: &str,
        list: List,
        selection: Selection,
    ) -> impl Stream<Item = Result<Delivery>> + Send + Unpin + use<> {
        // The first page is short, so that it comes quickly.
        let first =
            v1::ListRequest { group: owner.into(), from: None, selection: Some(selection), limit: 100 };
        let pages = stream::try_unfold((self.clone(), Some(first)), move |(admin, request)| async move {
            let Some(request) = request else { return Ok(None) };
            let v1::Page { messages, next } = admin.page(list, request.clone()).await?;
            let next = next.map(|next| v1::ListRequest { from: Some(next), limit: 0, ..request });
            let deliveries = messages.into_iter().map(|stored| Ok(Delivery::from(stored)));
            Ok(Some((stream::iter(deliveries), (admin, next))))
        });
        Box::pin(pages.try_flatten())
    }

    async fn page(&self, list: List, request: v1::ListRequest) -> Result<v1::Page> {
        match list {
            List::Failed(Failed::Retries) => call!(self, list_retries, request),
            List::Failed(Failed::DeadLetters) => call!(self, list_dead_letters, request),
            List::Withheld(Withheld::Timers) => call!(self, list_timers, request),
            List::Withheld(Withheld::Transactions) => call!(self, list_transactions, request),
        }
    }

    /// Counts the selected messages by the last line of the reason for their last failure. The commonest
    /// reason comes first.
    pub async fn reasons(&self, group: &str, list: Failed, selection: Selection) -> Result<Vec<Reason>> {
        Ok(self.count_reasons(group, list.into(), selection).await?.reasons)
    }

    /// Counts the selected messages, so that a job can then act on just those.
    pub async fn count(&self, owner: &str, list: impl Into<List>, selection: Selection) -> Result<Count> {
        let v1::Reasons { reasons, counted } = self.count_reasons(owner, list.into(), selection).await?;
        let Some(selection) = counted else {
            return Err(Error::invalid(
                "this broker is too old to select messages exactly; upgrade it".into(),
            ));
        };
        Ok(Count { total: reasons.iter().map(|reason| reason.count).sum(), reasons, selection })
    }

    async fn count_reasons(&self, owner: &str, list: List, selection: Selection) -> Result<v1::Reasons> {
        let request =
            v1::ListRequest { group: owner.into(), selection: Some(selection), ..Default::default() };
        match list {
            List::Failed(Failed::Retries) => call!(self, count_retries, request, LONG_CALL_TIME),
            List::Failed(Failed::DeadLetters) => call!(self, count_dead_letters, request, LONG_CALL_TIME),
            List::Withheld(Withheld::Timers) => call!(self, count_timers, request, LONG_CALL_TIME),
            List::Withheld(Withheld::Transactions) => {
                call!(self, count_transactions, request, LONG_CALL_TIME)
            }
        }
    }

    /// Has the broker work through what a list of a group or a topic has now, at most `rate` a second.
    /// The call is not repeated if the connection breaks, as that could start a second job.
    pub async fn start_job(
        &self,
        owner: &str,
        action: Action,
        selection: Selection,
        rate: Option<u32>,
    ) -> Result<Job> {
        self.begin_job(owner, action, selection, rate, "").await
    }

    /// Starts a job that redrives dead letters of `group` to a topic, where all of its groups get them.
    pub async fn redrive_to(
        &self,
        group: &str,
        topic: &str,
        selection: Selection,
        rate: Option<u32>,
    ) -> Result<Job> {
        self.begin_job(group, Action::Move, selection, rate, topic).await
    }

    async fn begin_job(
        &self,
        owner: &str,
        action: Action,
        selection: Selection,
        rate: Option<u32>,
        to_topic: &str,
    ) -> Result<Job> {
        if selection.entries.is_some() || selection.exact_reason.is_some() || !selection.sql.is_empty() {
            // An older broker would ignore these fields, and act on all messages. A count fails on such a broker.
            let nothing = Selection { entries: Some(Entries::default()), ..Selection::default() };
            self.count(owner, action, nothing).await?;
        }
        let request = v1::StartJobRequest {
            group: owner.into(),
            action: action.into(),
            selection: Some(selection),
            rate: rate.unwrap_or(0),
            to_topic: to_topic.into(),
        };
        match self.transport.admin().start_job(request).await {
            Ok(response) => Ok(response.into_inner()),
            Err(status) => Err(self.transport.error(&status)),
        }
    }

    /// A job as it stands.
    pub async fn job(&self, id: u32) -> Result<Job> {
        call!(self, get_job, v1::JobId { id })
    }

    /// The running jobs, and the last hundred that have ended.
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        self.items(call!(self, list_jobs, v1::Empty {})?).try_collect().await
    }

    /// Stops a job where it is.
    pub async fn cancel_job(&self, id: u32) -> Result<Job> {
        call!(self, cancel_job, v1::JobId { id })
    }
}
