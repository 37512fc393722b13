//! Copies what is still alive in a segment to the end of the log.

use reentry_store::Walk;

use crate::engine::STEP_LIMIT;
use crate::record::{Carried, Event};
use crate::{Address, Engine, Result, Time};

/// A step copies about this much at most, since it holds up sends.
const BYTES_PER_STEP: usize = 512 << 10;

impl Engine {
    /// Gives whether there is more. A damaged record is left where it is, so that it can still be
    /// restored, unless `gives_up` has its places marked as lost.
    pub(crate) fn carry_some(&mut self, walk: &mut Walk, gives_up: bool, now: Time) -> Result<bool> {
        let (mut steps, mut bytes) = (0, 0);
        while steps < STEP_LIMIT / 4 && bytes < BYTES_PER_STEP {
            let Some(slots) = self.store.index().walk(walk)? else { return Ok(false) };
            steps += slots.len().max(1);
            let Some(&(_, first)) = slots.first() else { continue };
            let places = slots.iter().map(|&(queue, slot)| Address::from_key([queue, slot.offset])).collect();
            let (keys, record) = match self.read_original(first.record) {
                Ok((_, Event::Stored(stored), record)) => (stored.key_hashes().collect(), record),
                Ok((_, _, record)) => (Vec::new(), record),
                Err(_) if gives_up => Default::default(),
                Err(damage) => {
                    tracing::error!("{damage}");
                    continue;
                }
            };
            bytes += record.len();
            self.traffic.carried += 1;
            self.record(now, Event::Carried(Carried { places, record, keys }))?;
        }
        Ok(true)
    }
}
