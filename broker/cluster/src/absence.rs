//! Whether a node has lately been out of touch for so long that its clients may have given it up.

use std::time::Duration;

use tokio::time::Instant;

/// No client gives up a node that has been silent for less than this.
const SHORTEST: Duration = Duration::from_secs(1);
/// The end of a connection that was given up may take so long to arrive, as TCP backs off meanwhile.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);

/// When one node was last seen to be away.
#[derive(Clone, Copy, Default)]
pub struct Absence(Option<Instant>);

impl Absence {
    /// Learns that the node has been silent for the last `silence`.
    pub fn note(&mut self, silence: Duration) {
        if silence >= SHORTEST {
            self.0 = Some(Instant::now());
        }
    }

    /// Whether a connection that ends now may have been given up because of it.
    pub fn is_recent(self) -> bool {
        self.0.is_some_and(|seen_at| seen_at.elapsed() < REMEMBERED_FOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_long_silence_counts_and_only_for_a_while() {
        let mut absence = Absence::default();
        absence.note(SHORTEST / 2);
        assert!(!absence.is_recent());
        absence.note(SHORTEST);
        tokio::time::advance(REMEMBERED_FOR / 2).await;
        absence.note(Duration::ZERO);
        assert!(absence.is_recent());
        tokio::time::advance(REMEMBERED_FOR / 2).await;
        assert!(!absence.is_recent());
    }
}
