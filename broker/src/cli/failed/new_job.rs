//! Starts a job on dead letters or retries, and follows it to its end.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use reentry_client::Admin;
use reentry_client::admin::{Action, Entries, Failed, MAX_ENTRIES, Selection};

use super::entries;
use super::filters::{Filters, plural, say_none};
use crate::cli::consent::Consent;
use crate::cli::job;
use crate::cli::output::{Format, say};

#[derive(Args)]
pub struct NewJob {
    #[command(flatten)]
    filters: Filters,
    /// Only the entries in this export or JSON list, or in standard input for -
    #[arg(long, value_name = "FILE", conflicts_with = "entry", help_heading = "Filters")]
    entries: Option<PathBuf>,
    /// Take every one, in place of filters
    #[arg(long, conflicts_with_all = [
        "topic", "tag", "key", "id", "entry", "entries", "since", "until", "reason", "exact_reason", "no_reason", "body",
    ])]
    all: bool,
    /// At most this many a second [default: as fast as it can]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Return at once, and leave the job to the broker; see `reentry job`
    #[arg(long)]
    no_wait: bool,
}

#[derive(Args)]
pub struct Removal {
    #[command(flatten)]
    job: NewJob,
    #[command(flatten)]
    consent: Consent,
}

impl NewJob {
    /// One selection for each job. Only a file with very many entries makes several.
    fn selections(&self) -> Result<Vec<Selection>> {
        // An empty filter would select everything.
        ensure!(!self.filters.has_empty_text(), "a filter is empty");
        let selection = self.filters.selection();
        let Some(path) = &self.entries else {
            ensure!(
                self.all || selection != Selection::default(),
                "say which: give a filter such as --reason TEXT, or --all"
            );
            return Ok(vec![selection]);
        };
        let names = entries::read(path, &self.filters.group)?;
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
        self.run_on(self.selections()?, admin, action, format).await
    }

    async fn run_on(
        &self,
        selections: Vec<Selection>,
        admin: &Admin,
        action: Action,
        format: Format,
    ) -> Result<()> {
        let mut left = 0;
        for selection in selections {
            let named = selection.entries.as_ref().map_or(0, |entries| entries.names.len() as u64);
            let started = admin.start_job(&self.filters.group, action, selection, self.rate).await?;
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
        job::ensure_none_left(left)
    }
}

impl Removal {
    pub async fn run(self, admin: &Admin, list: Failed, action: Action, format: Format) -> Result<()> {
        let group = &self.job.filters.group;
        let mut selections = self.job.selections()?;
        if !self.consent.is_given() {
            let mut total = 0;
            for selection in &mut selections {
                let count = admin.count(group, list, selection.clone()).await?;
                total += count.total;
                // The job must not remove messages that fail while the user reads the question.
                *selection = count.selection;
            }
            if total == 0 {
                say_none(group, list, !self.job.all);
                return Ok(());
            }
            self.consent
                .ask(format_args!("Remove {total} {} of the group {group} for good?", plural(list)))?;
        }
        self.job.run_on(selections, admin, action, format).await
    }
}
