//! Starts a job on the messages of a list, and follows it to its end.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use reentry_client::Admin;
use reentry_client::admin::{Action, Entries, List, MAX_ENTRIES, Selection};

use super::entries;
use super::filters::{Choice, describe_owner, plural, say_none};
use crate::cli::consent::Consent;
use crate::cli::job;
use crate::cli::output::{Format, say};

#[derive(Args)]
pub struct NewJob<C: Choice> {
    #[command(flatten)]
    choice: C,
    /// Only the entries in this export or JSON list, or in standard input for -
    #[arg(long, value_name = "FILE", conflicts_with = "entry", help_heading = "Filters")]
    entries: Option<PathBuf>,
    /// Take every one, in place of filters
    #[arg(long, conflicts_with_all = ["filter", "entries"])]
    all: bool,
    /// At most this many a second [default: as fast as it can]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Return at once, and leave the job to the broker; see `reentry job`
    #[arg(long)]
    no_wait: bool,
}

/// A job that cannot be undone, so the user is asked first.
#[derive(Args)]
pub struct FinalJob<C: Choice> {
    #[command(flatten)]
    job: NewJob<C>,
    #[command(flatten)]
    consent: Consent,
}

impl<C: Choice> NewJob<C> {
    /// One selection for each job. Only a file with very many entries makes several.
    fn selections(&self) -> Result<Vec<Selection>> {
        // An empty filter would select everything.
        ensure!(!self.choice.has_empty_text(), "a filter is empty");
        let selection = self.choice.selection();
        let Some(path) = &self.entries else {
            ensure!(
                self.all || selection != Selection::default(),
                "say which: give a filter such as --key KEY, or --all"
            );
            return Ok(vec![selection]);
        };
        let names = entries::read(path, self.choice.owner())?;
        ensure!(
            !self.no_wait || names.len() <= MAX_ENTRIES,
            "over {MAX_ENTRIES} entries take one job after another, so --no-wait is not possible"
        );
        let select = |names: &[String]| Selection {
            entries: Some(Entries { names: names.to_vec() }),
            ..selection.clone()
        };
        if names.is_empty() {
            // An empty file still makes a job, which selects nothing.
            return Ok(vec![select(&[])]);
        }
        Ok(names.chunks(MAX_ENTRIES).map(select).collect())
    }

    pub async fn run(&self, admin: &Admin, action: Action, format: Format) -> Result<()> {
        self.run_on(self.selections()?, admin, action, None, format).await
    }

    pub async fn redrive_to(&self, topic: &str, admin: &Admin, format: Format) -> Result<()> {
        self.run_on(self.selections()?, admin, Action::Move, Some(topic), format).await
    }

    async fn run_on(
        &self,
        selections: Vec<Selection>,
        admin: &Admin,
        action: Action,
        to_topic: Option<&str>,
        format: Format,
    ) -> Result<()> {
        let mut left = 0;
        for selection in selections {
            let named = selection.entries.as_ref().map_or(0, |entries| entries.names.len() as u64);
            let owner = self.choice.owner();
            let started = match to_topic {
                Some(topic) => admin.redrive_to(owner, topic, selection, self.rate).await?,
                None => admin.start_job(owner, action, selection, self.rate).await?,
            };
            if self.no_wait {
                return job::report(&started.into(), format);
            }
            let ended = job::follow(admin, started.into(), format).await?;
            left += ended.left;
            let missing = named.saturating_sub(ended.done + ended.left);
            if missing > 0 {
                say(format_args!(
                    "{missing} of the {named} entries are not in this list any more, or do not pass the other filters"
                ));
            }
        }
        job::ensure_none_left(left, to_topic.is_some())
    }
}

impl<C: Choice> FinalJob<C> {
    pub fn owner(&self) -> &str {
        self.job.choice.owner()
    }

    pub async fn run(self, admin: &Admin, action: Action, format: Format) -> Result<()> {
        let (owner, list) = (self.owner(), List::from(action));
        let mut selections = self.job.selections()?;
        if !self.consent.is_given() {
            let mut total = 0;
            for selection in &mut selections {
                let count = admin.count(owner, list, selection.clone()).await?;
                total += count.total;
                // The job must not act on messages that join the list while the user reads the question.
                *selection = count.selection;
            }
            if total == 0 {
                say_none(owner, list, !self.job.all);
                return Ok(());
            }
            let messages = format!("{total} {} of {}", plural(list), describe_owner(owner, list));
            self.consent.ask(match action {
                Action::Commit => format!("Commit {messages}?"),
                Action::Rollback => format!("Roll back {messages}?"),
                _ => format!("Remove {messages} for good?"),
            })?;
        }
        self.job.run_on(selections, admin, action, None, format).await
    }
}
