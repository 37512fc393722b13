//! Runs the command of `consume --exec` for one delivery.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use reentry_client::Delivery;
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, Command};

/// As much as the broker keeps of a reason.
const REASON_BYTES: usize = 1000;
/// A process that the command left running may hold its standard error open for ever.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// Gives the reason if the command failed. The message reaches it as input and variables, and is
/// never part of the command line.
pub async fn run(command: &str, delivery: &Delivery) -> Result<Result<(), String>> {
    let mut shell = Command::new("sh");
    // Once we are gone the message goes to another consumer, so the command must not work on.
    // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
    unsafe { shell.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    let mut child = shell
        .args(["-c", command])
        .env("REENTRY_MESSAGE_ID", &delivery.id)
        .env("REENTRY_RECONSUME_TIMES", delivery.reconsume_times.to_string())
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start a shell for --exec")?;
    let (mut input, errors) =
        child.stdin.take().zip(child.stderr.take()).context("the shell has no pipes")?;
    let body = delivery.body.clone();
    // A command need not read its input.
    let feeding = tokio::spawn(async move { input.write_all(&body).await });
    let mut tail = Vec::new();
    let status = {
        let mut relaying = std::pin::pin!(relay(errors, &mut tail));
        tokio::select! {
            () = &mut relaying => child.wait().await,
            status = child.wait() => {
                _ = tokio::time::timeout(LAST_WORDS, relaying).await;
                status
            }
        }
    }?;
    feeding.abort();
    Ok(match String::from_utf8_lossy(&tail).trim() {
        _ if status.success() => Ok(()),
        "" => Err(format!("the command ended with {status}")),
        reason => Err(reason.into()),
    })
}

/// Passes standard error on, and keeps its end.
async fn relay(mut errors: ChildStderr, tail: &mut Vec<u8>) {
    while let Ok(count @ 1..) = errors.read_buf(tail).await {
        _ = std::io::stderr().write_all(&tail[tail.len() - count..]);
        tail.drain(..tail.len().saturating_sub(REASON_BYTES));
        tail.reserve(8192);
    }
}
