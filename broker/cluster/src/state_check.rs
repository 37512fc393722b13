//! The part of `reentry cluster check` that the engine of a follower does.

use tokio::sync::oneshot;

use crate::peers::wire::Findings;

const MOST_PROBLEMS_OF_STATE: usize = 10;

/// The engine of a follower is to stop at an entry, and to hash its state.
pub(crate) struct StateCheck {
    /// It says which entry it has applied last, and applies no more until it knows `at`.
    pub paused: oneshot::Sender<u64>,
    pub at: oneshot::Receiver<u64>,
    pub findings: oneshot::Sender<Findings>,
}

pub(crate) fn findings_of_state(follower: &reentry_engine::Follower) -> Findings {
    let examine = || {
        let mut problems = follower.check()?;
        problems.truncate(MOST_PROBLEMS_OF_STATE);
        reentry_engine::Result::Ok((Some(follower.digest()?), problems))
    };
    let (state, problems) = examine().unwrap_or_else(|failure| (None, vec![failure.to_string()]));
    Findings { state, problems, needed: follower.needed_segments(), ..Findings::default() }
}
