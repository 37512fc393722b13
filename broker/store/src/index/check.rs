//! Tests that the queue index agrees with its own lists and counters.

use std::collections::BTreeMap;

use super::slot::Slot;
use super::slots::{LISTED, Row};
use super::tables::Index;
use crate::Result;

impl Index {
    /// Counts anew what each segment holds, and tests the list of shared records against the
    /// slots. It tells `report` of each disagreement.
    pub fn check(&self, mut report: impl FnMut(String)) -> Result<()> {
        let mut counted = BTreeMap::<u32, (u64, u64)>::new();
        let mut count = |slot: Slot| {
            let (records, bytes) = counted.entry(slot.record.segment()).or_default();
            *records += 1;
            *bytes += u64::from(slot.size);
        };
        for row in self.slot_rows() {
            let (queue, Row { slot, is_listed }) = row?;
            let offset = slot.offset;
            if !is_listed {
                count(slot);
            } else if self.get(LISTED, [slot.record.to_word(), queue, offset])?.is_none() {
                report(format!("the shared slot {offset} of queue {queue:x} is not listed under its record"));
            }
        }
        let mut last_record = None;
        for row in self.rows(LISTED) {
            let ([record, queue, offset], []) = row?;
            let Some(slot) = self.slot(queue, offset)?.filter(|slot| slot.record.to_word() == record) else {
                report(format!(
                    "slot {offset} of queue {queue:x} is listed under a record that it does not have"
                ));
                continue;
            };
            if last_record.replace(record) != Some(record) {
                count(slot);
            }
        }
        for (segment, usage) in self.segments() {
            let found = counted.remove(&segment).unwrap_or_default();
            let kept = (usage.records, usage.bytes);
            if found != kept {
                report(format!(
                    "segment {segment} has {found:?} live records and bytes, but its counters say {kept:?}"
                ));
            }
        }
        for segment in counted.keys() {
            report(format!("slots point into segment {segment}, which has no counters"));
        }
        Ok(())
    }
}
