use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use rustix::fs::{FallocateFlags, fallocate};

use crate::Options;
use crate::bodies::Bodies;
use crate::load::{Latencies, Schedule};
use crate::report::{Measurement, Stopwatch};

/// The file grows by this much at a time, as the log does, and no block is written twice.
const EXTENT: u64 = 128 << 20;

pub(super) fn measure(name: &str, options: &Options, bodies: &Bodies, batch: usize) -> Result<Measurement> {
    let directory = options.scratch()?;
    let file = File::create(directory.path().join("limit"))?;
    let bytes = Vec::from_iter((0..batch).flat_map(|_| bodies.make()));
    let (mut written, mut allocated, mut latencies) = (0, 0, Latencies::new());
    let (stopwatch, mut schedule) = (Stopwatch::start(None), Schedule::new(options.duration(), None));
    while let Some(intended) = schedule.next() {
        while allocated < written + bytes.len() as u64 {
            fallocate(&file, FallocateFlags::empty(), allocated, EXTENT)?;
            allocated += EXTENT;
        }
        file.write_all_at(&bytes, written)?;
        file.sync_data()?;
        written += bytes.len() as u64;
        latencies.record_since(intended);
    }
    Ok(stopwatch.stop(name, written / bodies.size() as u64, bodies.size(), Some(&latencies)))
}
