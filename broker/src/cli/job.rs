//! `reentry job`, and following a job that another command has begun.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use reentry::text::json::{Job, JobAction, JobState};
use reentry_client::{Admin, Error};

use super::output::{Format, print, print_json, print_json_lines, print_table, progress_bar, say};
use super::signals::interruption;

/// The pause between two looks at a running job doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Command {
    /// List the running jobs, and the last hundred that have ended
    List,
    /// Show a job's progress until it ends
    Wait { id: u32 },
    /// Stop a job where it is
    Cancel { id: u32 },
}

impl Command {
    pub async fn run(self, admin: Admin, format: Format) -> Result<()> {
        match self {
            Self::List => list(&admin, format).await,
            Self::Wait { id } => {
                let ended = follow(&admin, admin.job(id).await?.into(), format).await?;
                ensure_none_left(ended.left, ended.to_topic.is_some())
            }
            Self::Cancel { id } => report(&admin.cancel_job(id).await?.into(), format),
        }
    }
}

fn row(job: Job) -> [String; 9] {
    let destination = job.to_topic.map(|topic| format!(" to {topic}")).unwrap_or_default();
    [
        job.id.to_string(),
        format!("{}{destination}", job.action),
        job.group.or(job.topic).unwrap_or_default(),
        job.state.to_string(),
        job.done.to_string(),
        format!("{} of {}", job.seen, job.total),
        job.began_at.to_string(),
        job.user.unwrap_or_default(),
        if job.filter.is_empty() { "all".into() } else { job.filter },
    ]
}

async fn list(admin: &Admin, format: Format) -> Result<()> {
    let jobs = admin.jobs().await?.into_iter().map(Job::from);
    let header = ["JOB", "ACTION", "GROUP OR TOPIC", "STATE", "DONE", "LOOKED AT", "BEGAN", "USER", "FILTER"];
    match format {
        Format::Json => print_json_lines(jobs)?,
        Format::Text => print_table(&header, jobs.map(row))?,
    }
    Ok(())
}

/// Prints one line that says how far the job has come.
pub fn report(job: &Job, format: Format) -> Result<()> {
    let verb = match job.action {
        JobAction::Redrive => "redriven",
        JobAction::RetryNow => "made due",
        JobAction::Commit => "committed",
        JobAction::Rollback => "rolled back",
        _ => "removed",
    };
    match format {
        Format::Json => print_json(job)?,
        Format::Text => print(format_args!("job {} {}: {} {verb}", job.id, job.state, job.done))?,
    }
    Ok(())
}

/// Shows a job's progress until it ends. The job outlasts a restart of the broker, and so does this
/// wait. An interrupt cancels the job.
pub async fn follow(admin: &Admin, mut job: Job, format: Format) -> Result<Job> {
    let bar = progress_bar(job.total, "{human_pos}/{human_len}");
    let interrupted = interruption()?;
    let mut pause = FIRST_PAUSE;
    while job.state == JobState::Running {
        bar.set_position(job.seen);
        let latest = tokio::select! {
            () = tokio::time::sleep(pause) => admin.job(job.id).await,
            () = interrupted.cancelled() => Ok(admin.cancel_job(job.id).await?),
        };
        match latest {
            Ok(latest) => job = latest.into(),
            Err(Error::Unavailable { .. }) => {
                bar.suspend(|| say(format_args!("job {} goes on once the broker is back", job.id)))
            }
            Err(error) => return Err(error.into()),
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    bar.finish_and_clear();
    report(&job, format)?;
    ensure!(job.state != JobState::Cancelled, "the job was cancelled");
    Ok(job)
}

/// Fails if a redrive had to leave dead letters where they were.
pub fn ensure_none_left(left: u64, was_to_topic: bool) -> Result<()> {
    let why = if was_to_topic {
        "they are damaged, too large for the queue or meant for a lite topic, or the topic has been deleted"
    } else {
        "their topic or group is gone or they were sent straight to the dead-letter topic; `dlq redrive --to-topic TOPIC` can move those"
    };
    ensure!(left == 0, "{left} were left, as {why}");
    Ok(())
}
