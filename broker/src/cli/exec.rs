//! Runs the command of `consume --exec` for one delivery.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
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

const PROPERTY_PREFIX: &str = "REENTRY_PROPERTY_";
/// Linux refuses to start a command with a variable of 128 KiB.
const LONGEST_VARIABLE: usize = 127 << 10;

/// What the command is told of a message, beside its body.
fn variables(delivery: &Delivery) -> impl Iterator<Item = (String, String)> {
    let fields = [
        ("REENTRY_MESSAGE_ID", delivery.id.clone()),
        ("REENTRY_RECONSUME_TIMES", delivery.reconsume_times.to_string()),
        ("REENTRY_TOPIC", delivery.topic.clone()),
        ("REENTRY_TAG", delivery.tag.clone().unwrap_or_default()),
        ("REENTRY_KEYS", delivery.keys.join(" ")),
        ("REENTRY_MESSAGE_GROUP", delivery.message_group.clone().unwrap_or_default()),
        ("REENTRY_PROPERTIES", serde_json::to_string(&delivery.properties).expect("it has only texts")),
    ];
    let properties = delivery.properties.iter().map(|(name, value)| {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        (format!("{PROPERTY_PREFIX}{name}"), value.clone())
    });
    let all = fields.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(properties);
    // A classic producer can send what no variable can hold.
    all.map(|(name, value)| (name, value[..value.floor_char_boundary(LONGEST_VARIABLE)].replace('\0', "")))
}

/// The inner error is the reason why the command failed. The outer error means that it could not be run.
/// The message reaches the command as input and variables, and is never part of the command line.
pub async fn run(command: &str, delivery: &Delivery) -> Result<Result<(), String>> {
    let mut shell = Command::new("sh");
    // If this process dies, the message goes to another consumer, so the command must stop too.
    end_with_this_process(&mut shell);
    // A `consume` inside another's command must not pass on the properties of that one's message.
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(PROPERTY_PREFIX.as_bytes()))
    {
        shell.env_remove(name);
    }
    let mut child = shell
        .args(["-c", command])
        .envs(variables(delivery))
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
