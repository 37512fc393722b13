//! Reads all files of a node now and then, so that damage is repaired while another node has a good copy.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use reentry_store::ReplicaLog;
use tokio::time::sleep;

use crate::random::draw_id;
use crate::replica::Replica;

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const FEWEST_PAUSES_PER_ROUND: u32 = 16;
/// It comes after the oldest segment, and stands for the file `raft` too.
const SNAPSHOT: u32 = 0;

/// The file that follows `last`. A round goes from new to old, so that new segments cannot keep it from ending.
fn next_file(segments: &[u32], last: u32) -> u32 {
    let older = segments.iter().rfind(|&&number| number < last || last == SNAPSHOT);
    older.copied().unwrap_or(SNAPSHOT)
}

async fn check_other_files(replica: &Replica) -> reentry_store::Result<()> {
    if let Some(path) = replica.on_disk(ReplicaLog::repair_outline).await? {
        replica.repairs.fetch_add(1, Relaxed);
        tracing::warn!("{} was damaged, and has been written again", path.display());
    }
    replica.on_disk(ReplicaLog::check_snapshot).await
}

/// It spreads the files evenly over `scrub_every`.
pub(crate) async fn keep_scrubbing(replica: Arc<Replica>) {
    let round = replica.settings.scrub_every;
    let pause = LONGEST_PAUSE.min(round / FEWEST_PAUSES_PER_ROUND);
    // A node that is often restarted must not read the same files each time.
    let segments = replica.log.segment_numbers();
    let mut last = segments.get(draw_id() as usize % (segments.len() + 1)).copied().unwrap_or(SNAPSHOT);
    let mut files_due = 1.0;
    loop {
        sleep(pause).await;
        let segments = replica.log.segment_numbers();
        files_due += (segments.len() + 1) as f64 * pause.div_duration_f64(round);
        while files_due >= 1.0 {
            files_due -= 1.0;
            last = next_file(&segments, last);
            let checked = match last {
                SNAPSHOT => check_other_files(&replica).await,
                number => replica.examine(number).await.map(drop),
            };
            if let Err(failure) = checked {
                tracing::error!("{failure}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_has_each_file_once_while_segments_come_and_go() {
        assert_eq!(next_file(&[3, 5, 6], SNAPSHOT), 6);
        assert_eq!(next_file(&[3, 5, 6, 7], 6), 5);
        assert_eq!(next_file(&[3, 6, 7, 8], 5), 3);
        assert_eq!(next_file(&[6, 7, 8], 3), SNAPSHOT);
        assert_eq!(next_file(&[], SNAPSHOT), SNAPSHOT);
    }
}
