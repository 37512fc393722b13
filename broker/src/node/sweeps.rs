//! Drives retention, and has sends wait for it when that will make room for them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use reentry_engine::{Leader, Result, unless_fatal};
use reentry_store::MAX_UNWRITTEN;
use tokio::time::{Instant, sleep};

use super::handle::{Node, State};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// While space is short, the sweeper waits for a snapshot or a removal, or for consumers.
const SWEEP_SOON: Duration = Duration::from_millis(2);
const SWEEP_WHEN_FULL: Duration = Duration::from_millis(50);
/// Within the three seconds that clients give a send.
const LONGEST_WAIT: Duration = Duration::from_millis(800);

/// A refusal concerns one step. Only a failure of the store ends the sweeping.
fn has_more_after(step: Result<bool>) -> Result<bool> {
    Ok(unless_fatal(step)?.unwrap_or_else(|refusal| {
        tracing::error!("a step of retention was refused, and is tried again later: {refusal}");
        false
    }))
}

impl Node {
    /// Waits while the disk is far behind, or retention is about to make room. It comes before a send.
    pub async fn room(&self) -> Result<()> {
        let mut patience = None;
        while self.0.may_hold_sends.load(Relaxed) {
            let (is_behind, wants_sweep, awaits_sweep) = self.run(|engine, _| {
                Ok((
                    engine.store().unwritten_bytes() > MAX_UNWRITTEN,
                    engine.wants_sweep(),
                    engine.awaits_sweep(),
                ))
            })?;
            if wants_sweep {
                self.0.space_is_short.notify_one();
            }
            if is_behind {
                self.commit(|_, _| Ok(())).await?;
            } else if awaits_sweep && Instant::now() < *patience.get_or_insert(Instant::now() + LONGEST_WAIT)
            {
                sleep(SWEEP_SOON).await;
            } else {
                break;
            }
        }
        Ok(())
    }

    /// The broker's own work waits for the disk sooner than sends do, so as not to hold them up.
    pub(super) async fn catch_up(&self) -> Result<()> {
        let is_behind = self.run(|engine, _| Ok(engine.store().unwritten_bytes() > MAX_UNWRITTEN / 4))?;
        if is_behind { self.commit(|_, _| Ok(())).await } else { Ok(()) }
    }

    pub(super) async fn keep_sweeping(self) -> Result<()> {
        let sweep = |engine: &mut Leader, now| {
            let has_more = has_more_after(engine.sweep(now))?;
            let pause = match (engine.wants_sweep(), engine.is_short_of_space()) {
                (true, _) => SWEEP_SOON,
                (_, true) => SWEEP_WHEN_FULL,
                _ => SWEEP_EVERY,
            };
            Ok((has_more, pause))
        };
        let share_room_and_sweep = |state: &mut State| {
            if let Some(office) = &state.office {
                office.share_room(&mut state.engine);
            }
            state.call(sweep)
        };
        while !self.is_stopping() {
            let (has_more, pause) = self.step(share_room_and_sweep).await?;
            if has_more {
                self.catch_up().await?;
                continue;
            }
            tokio::select! {
                () = sleep(pause) => {}
                () = self.0.space_is_short.notified(), if pause > SWEEP_SOON => {}
                () = self.stopping() => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use reentry_engine::Refusal;

    use super::super::handle::stopped;
    use super::*;

    #[test]
    fn only_a_failure_of_the_store_ends_the_sweeping() {
        assert!(matches!(has_more_after(Err(Refusal::Damaged.because("a record"))), Ok(false)));
        assert!(has_more_after(Err(stopped())).is_err());
    }
}
