//! Runs the command of `consume --exec` for one delivery.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use reentry_client::Delivery;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, Command};

use super::signals::end_with_this_process;

/// As much as the broker keeps of a reason.
const REASON_BYTES: usize = 1000;
/// How long standard error is still read after the command has ended. A process that the command
/// left running may hold it open for ever.
const STDERR_GRACE: Duration = Duration::from_millis(100);

/// The inner error is the reason why the command failed. The outer error means that it could not be run.
/// The message reaches the command as input and variables, and is never part of the command line.
pub async fn run(command: &str, delivery: &Delivery) -> Result<Result<(), String>> {
    let mut shell = Command::new("sh");
    // If this process dies, the message goes to another consumer, so the command must stop too.
    end_with_this_process(&mut shell);
    let mut child = shell
        .args(["-c", command])
        .env("REENTRY_MESSAGE_ID", &delivery.id)
        .env("REENTRY_RECONSUME_TIMES", delivery.reconsume_times.to_string())
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot start a shell for --exec")?;
    let mut input = child.stdin.take().context("the shell has no pipes")?;
    let errors = child.stderr.take().context("the shell has no pipes")?;
    let body = delivery.body.clone();
    // A command need not read its input.
    let feeding = tokio::spawn(async move { input.write_all(&body).await });
    let mut tail = Vec::new();
    let status = {
        let mut relaying = std::pin::pin!(relay(errors, &mut tail));
        tokio::select! {
            () = &mut relaying => child.wait().await,
            status = child.wait() => {
                _ = tokio::time::timeout(STDERR_GRACE, relaying).await;
                status
            }
        }
    }?;
    feeding.abort();
    if status.success() {
        return Ok(Ok(()));
    }
    let reason = match String::from_utf8_lossy(&tail).trim() {
        "" => format!("the command ended with {status}"),
        text => text.into(),
    };
    Ok(Err(reason))
}

/// Passes standard error on, and keeps its last bytes in `tail`.
async fn relay(mut errors: ChildStderr, tail: &mut Vec<u8>) {
    while let Ok(count @ 1..) = errors.read_buf(tail).await {
        _ = std::io::stderr().write_all(&tail[tail.len() - count..]);
        tail.drain(..tail.len().saturating_sub(REASON_BYTES));
        tail.reserve(8192);
    }
}
