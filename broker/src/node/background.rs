//! Lets the broker's own work go on in steps, without keeping clients waiting.
//!
//! A send needs the lock three times, and a thread of the runtime more often still. So it must not
//! wait for a slow step each time.

use std::time::Duration;

use reentry_engine::Result;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::handle::{LONGEST_HOLD, Node, State};

/// About as long as a send takes from its first hold of the lock to its last.
const REST_AFTER_SLOW_STEP: Duration = Duration::from_millis(1);

impl Node {
    /// Takes one step of work that no client has asked for. Such steps take turns, so they never use
    /// more than one thread.
    pub(super) async fn step<T>(&self, act: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let _turn = self.0.background_turn.lock().await;
        let mut held = Duration::ZERO;
        let value = self.with_state(|state| {
            let result = act(state);
            held = state.held_since.elapsed();
            result
        })?;
        if held < LONGEST_HOLD {
            yield_now().await;
        } else {
            sleep(REST_AFTER_SLOW_STEP).await;
        }
        Ok(value)
    }
}
