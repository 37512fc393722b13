//! A seed is a copy of one node's files up to a committed entry, for a node that is too far behind.
//!
//! The new files wait under other names until all have come. A segment that is closed and committed never
//! changes, so one that has come stays good through restarts and changes of leader.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::ReplicaLog;
use super::outline::{Installing, Membership};
use crate::checkpoint::CHECKPOINT_FILE;
use crate::disk::{Context, Disk, File};
use crate::index::INDEX_FILE;
use crate::log::{EntryId, Segment};
use crate::snapshot::SNAPSHOT_FILE;
use crate::{Error, Result};

/// A closed segment that has come whole.
const WHOLE_SUFFIX: &str = ".seed";
/// A file that is still coming, or that is good only for the seed which it came with.
const PASSING_SUFFIX: &str = ".part";
const PART_SIZE: u64 = 1 << 20;
/// The log's own syncs wait behind that of a seed, so it must not have much to write.
const PARTS_PER_SYNC: u64 = 8;

/// A piece of a file.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct SeedPart {
    /// Zero for the snapshot.
    #[prost(uint32, tag = "1")]
    segment: u32,
    #[prost(uint64, tag = "2")]
    file_size: u64,
    #[prost(uint64, tag = "3")]
    position: u64,
    #[prost(bytes = "bytes", tag = "4")]
    bytes: Bytes,
    /// Whether it is the last part of a closed segment.
    #[prost(bool, tag = "5")]
    completes_segment: bool,
}

impl SeedPart {
    /// The size of its file, if it is the first part of that.
    pub fn begins_file(&self) -> Option<u64> {
        (self.position == 0).then_some(self.file_size)
    }

    /// How many bytes of the file it has.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

/// What a node is to have once the files have come.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct Seed {
    /// The entry that its log ends with.
    #[prost(message, required, tag = "1")]
    pub last: EntryId,
    /// The membership that is in force there.
    #[prost(message, required, tag = "2")]
    pub membership: Membership,
    #[prost(uint32, repeated, tag = "3")]
    segments: Vec<u32>,
}

/// A file that is being sent. It stays readable if retention removes it.
pub struct SeedFile {
    log: ReplicaLog,
    file: Arc<dyn File>,
    segment: u32,
    is_closed: bool,
    position: u64,
    end: u64,
}

fn name_of(segment: u32) -> String {
    if segment == 0 { SNAPSHOT_FILE.into() } else { Segment::name(segment) }
}

impl SeedFile {
    /// Whether all of its parts have been read.
    pub fn is_at_end(&self) -> bool {
        self.position == self.end
    }

    /// Reads the next part. It waits for the disk.
    pub fn next_part(&mut self) -> Result<SeedPart> {
        let position = self.position;
        let mut bytes = vec![0; PART_SIZE.min(self.end - position) as usize];
        let read = self.file.read_at(&mut bytes, position).and_then(|()| self.file.size());
        let file_size = read.context("read", self.log.disk(), &name_of(self.segment))?;
        self.position += bytes.len() as u64;
        let completes_segment = self.is_closed && self.is_at_end();
        Ok(SeedPart { segment: self.segment, file_size, position, bytes: bytes.into(), completes_segment })
    }
}

/// The receiving of one seed.
pub struct Sowing {
    log: ReplicaLog,
    file: Option<Arc<dyn File>>,
}

impl Sowing {
    /// Writes a part. It waits for the disk.
    pub fn add(&mut self, part: &SeedPart) -> Result<()> {
        let disk = self.log.disk();
        let name = name_of(part.segment);
        let passing = format!("{name}{PASSING_SUFFIX}");
        if part.position == 0 {
            self.sync()?;
            let file = disk.create(&passing).context("create", disk, &passing)?;
            file.set_size(part.file_size).context("create", disk, &passing)?;
            self.file = Some(file);
        }
        let file = self.file.as_ref().ok_or(Error::Stopped)?;
        file.write_at(&part.bytes, part.position).context("write", disk, &passing)?;
        if part.completes_segment {
            self.sync()?;
            disk.rename(&passing, &format!("{name}{WHOLE_SUFFIX}")).context("rename", disk, &passing)?;
        } else if (part.position / PART_SIZE + 1).is_multiple_of(PARTS_PER_SYNC) {
            file.sync().context("sync", disk, &passing)?;
        }
        Ok(())
    }

    /// Makes all that has come durable. It waits for the disk.
    pub fn sync(&self) -> Result<()> {
        let disk = self.log.disk();
        self.file.iter().try_for_each(|file| file.sync()).and_then(|()| disk.sync()).context("sync", disk, "")
    }
}

/// The side that sends. Each of these waits for the disk.
impl ReplicaLog {
    /// The segments that are closed as of a committed entry.
    pub fn closed_segments(&self, committed: u64) -> Result<Vec<u32>> {
        let head = self.segment_of(committed).unwrap_or_default();
        let mut numbers = Segment::numbers(self.disk())?;
        numbers.retain(|&number| number < head);
        Ok(numbers)
    }

    /// Opens one of those. Gives `None` if it has been removed since.
    pub fn open_closed_segment(&self, number: u32) -> Result<Option<SeedFile>> {
        match self.open_seed_file(number, true) {
            Err(Error::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }

    fn open_seed_file(&self, segment: u32, is_closed: bool) -> Result<SeedFile> {
        let name = name_of(segment);
        let file = self.disk().open(&name).context("open", self.disk(), &name)?;
        let end = file.data_end().and_then(|end| Ok(end.min(file.size()?)));
        let end = end.context("read", self.disk(), &name)?;
        Ok(SeedFile { log: self.clone(), file, segment, is_closed, position: 0, end })
    }

    /// Opens the last files of a seed, for a node that has the closed segments `had`. `committed` gives the
    /// last entry that is committed and on the disk. No segment may be removed during the call.
    pub fn open_seed(
        &self,
        had: &BTreeSet<u32>,
        committed: impl FnOnce() -> u64,
    ) -> Result<Option<(Seed, Vec<SeedFile>)>> {
        // The snapshot comes first, so that it cannot be ahead of the last entry.
        let mut files = vec![self.open_seed_file(0, false)?];
        let index = committed();
        let Some(membership) = self.membership_at(index) else { return Ok(None) };
        let last = self.reader().entry(index)?;
        let mut segments = self.closed_segments(index)?;
        for &number in segments.iter().filter(|number| !had.contains(number)) {
            files.push(self.open_seed_file(number, true)?);
        }
        files.push(SeedFile { end: last.end() as u64, ..self.open_seed_file(last.segment.number, false)? });
        segments.push(last.segment.number);
        Ok(Some((Seed { last: last.id(), membership, segments }, files)))
    }
}

/// The side that receives. Each of these waits for the disk.
impl ReplicaLog {
    /// Begins to receive a seed, and gives the closed segments that need not come again. `wanted` are those
    /// that the sender has, in order. It has removed any other that has come before.
    pub fn begin_sowing(&self, committed: u64, wanted: &[u32]) -> Result<(Sowing, Vec<u32>)> {
        let disk = self.disk();
        let is_stale = |number| wanted.last() >= Some(&number) && wanted.binary_search(&number).is_err();
        remove_files(disk, |name| {
            name.ends_with(PASSING_SUFFIX) || whole_segment(name).is_some_and(is_stale)
        })?;
        let mut had = self.closed_segments(committed.min(self.durable_index()))?;
        for name in disk.list().context("list", disk, "")? {
            had.extend(whole_segment(&name));
        }
        Ok((Sowing { log: self.clone(), file: None }, had))
    }

    /// Whether every file of a seed is here.
    pub fn has_all_of(&self, seed: &Seed) -> Result<bool> {
        let names = BTreeSet::from_iter(self.disk().list().context("list", self.disk(), "")?);
        let has = |segment: u32, suffix: &str| names.contains(&(name_of(segment) + suffix));
        let Some((&head, closed)) = seed.segments.split_last() else { return Ok(false) };
        let has_closed = closed.iter().all(|&number| has(number, WHOLE_SUFFIX) || has(number, ""));
        Ok(has_closed && has(head, PASSING_SUFFIX) && has(0, PASSING_SUFFIX))
    }

    /// Replaces the log by a seed whose files have all come. No store may be open on the log.
    pub fn install(&self, seed: Seed) -> Result<()> {
        self.change_files(|tail| {
            self.change_outline(|outline| {
                outline.begin_after(seed.last, seed.membership);
                outline.installing = Some(Installing { segments: seed.segments });
            })?;
            self.recover_again(tail)
        })
    }

    /// The space that is taken by what has come of seeds.
    pub fn bytes_sown(&self) -> Result<u64> {
        let disk = self.disk();
        let names = disk.list().context("list", disk, "")?.into_iter().filter(|name| is_of_seed(name));
        // A file may be renamed meanwhile, and is counted the next time.
        Ok(names.filter_map(|name| disk.open(&name).and_then(|file| file.taken()).ok()).sum())
    }

    /// Removes what has come of seeds that are no longer needed.
    pub fn drop_seeds(&self) -> Result<()> {
        remove_files(self.disk(), is_of_seed)
    }
}

fn whole_segment(name: &str) -> Option<u32> {
    name.strip_suffix(WHOLE_SUFFIX).and_then(Segment::number_of)
}

fn is_of_seed(name: &str) -> bool {
    name.ends_with(WHOLE_SUFFIX) || name.ends_with(PASSING_SUFFIX)
}

fn remove_files(disk: &dyn Disk, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
    for name in disk.list().context("list", disk, "")?.into_iter().filter(|name| is_unwanted(name)) {
        disk.remove_if_there(&name).context("remove", disk, &name)?;
    }
    disk.sync().context("sync", disk, "")
}

/// It may be repeated.
pub(super) fn move_seed_in(disk: &dyn Disk, segments: &[u32]) -> Result<()> {
    let head = segments.last().copied().unwrap_or_default();
    let mut moves = Vec::new();
    for segment in segments.iter().copied().chain([0]) {
        let suffix = if segment == head || segment == 0 { PASSING_SUFFIX } else { WHOLE_SUFFIX };
        moves.push((name_of(segment) + suffix, name_of(segment)));
    }
    let names = BTreeSet::from_iter(disk.list().context("list", disk, "")?);
    for (from, to) in moves.iter().filter(|(from, _)| names.contains(from)) {
        disk.rename(from, to).context("rename", disk, from)?;
    }
    remove_files(disk, |name| {
        let is_other_segment =
            Segment::number_of(name).is_some_and(|it| segments.binary_search(&it).is_err());
        is_other_segment || is_of_seed(name) || name == CHECKPOINT_FILE || name == INDEX_FILE
    })
}
