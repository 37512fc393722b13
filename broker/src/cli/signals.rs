//! What the process does when it gets a signal.

use std::io;

use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Gives a token that the first SIGINT or SIGTERM cancels. A second signal ends the process at once.
pub fn interruption() -> io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let token = CancellationToken::new();
    let interrupted = token.clone();
    tokio::spawn(async move {
        loop {
            let kind = tokio::select! {
                _ = interrupt.recv() => SignalKind::interrupt(),
                _ = terminate.recv() => SignalKind::terminate(),
            };
            if interrupted.is_cancelled() {
                std::process::exit(128 + kind.as_raw_value());
            }
            interrupted.cancel();
        }
    });
    Ok(token)
}

/// Keeps a broker running through signals that would end it by default. Operators and log rotation
/// send the first three to ask for a reload, not for a stop.
pub fn survive_harmless_signals() -> io::Result<()> {
    let signals = [
        ("SIGHUP", SignalKind::hangup()),
        ("SIGUSR1", SignalKind::user_defined1()),
        ("SIGUSR2", SignalKind::user_defined2()),
    ];
    for (name, kind) in signals {
        let mut arrivals = signal(kind)?;
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() {
                tracing::warn!(
                    "{name} is ignored: the broker reads its settings, users and certificates only when it starts"
                );
            }
        });
    }
    // With a handler, a write past the limit on file sizes is an error that names the file.
    // The handler stays installed when its stream is dropped.
    drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
    Ok(())
}

/// Has the command get SIGTERM when this process ends, in whatever way.
pub fn end_with_this_process(command: &mut Command) {
    // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
}
