//! The snapshot holds all tables and the caller's state, as of one log entry. It replaces the log up to
//! that entry, so that old segments can be deleted. After that, it cannot be rebuilt from the log as a
//! checkpoint can.

use bytes::Bytes;
use prost::Message;

use crate::checkpoint::Contents;
use crate::disk::{Context, Disk, File, create_atomically};
use crate::index::{Rows, read_frozen};
use crate::log::{FORMAT_VERSION, Frame, Start};
use crate::{Error, Location, Result};

pub(crate) const SNAPSHOT_FILE: &str = "snapshot.log";
const MAGIC: [u8; 8] = *b"REENTRYS";
const WRITE_SIZE: usize = 1 << 20;
/// The log's syncs wait behind this one, so it must not have much to write.
const SYNC_SIZE: u64 = 8 << 20;

/// The first part of the file. Parts with rows follow, and a part without rows marks the end.
#[derive(Clone, Message)]
pub(crate) struct Head {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(fixed64, tag = "2")]
    pub store_id: u64,
    #[prost(uint64, tag = "3")]
    term: u64,
    #[prost(uint64, tag = "4")]
    pub applied_index: u64,
    /// The segment that holds the entry `applied_index`. Earlier segments may be deleted.
    #[prost(uint32, tag = "5")]
    pub segment: u32,
    #[prost(bytes = "bytes", tag = "6")]
    pub state: Bytes,
}

#[derive(Message)]
struct Part {
    #[prost(message, optional, tag = "1")]
    rows: Option<Rows>,
    /// Parts are numbered from 1, so that a missing or misplaced part is detected.
    #[prost(uint64, tag = "2")]
    number: u64,
}

/// A [`Part`] whose rows are not decoded.
#[derive(Message)]
struct Outline {
    #[prost(message, optional, tag = "1")]
    rows: Option<()>,
    #[prost(uint64, tag = "2")]
    number: u64,
}

fn put(buffer: &mut Vec<u8>, part: &impl Message) {
    let bytes = part.encode_to_vec();
    buffer.extend(Frame::encode(Location::from_word(0), &bytes));
    buffer.extend(bytes);
}

/// Writes the contents of a checkpoint as the new snapshot, and returns its size.
pub(crate) fn save(disk: &dyn Disk, index_file: &dyn File, contents: &Contents) -> Result<u64> {
    let Contents { store_id, term, applied_index, segment, .. } = *contents;
    let mut buffer = MAGIC.to_vec();
    let mut size = 0;
    let mut synced = 0;
    let mut number = 0;
    let state = contents.state.clone();
    put(&mut buffer, &Head { format: FORMAT_VERSION, store_id, term, applied_index, segment, state });
    create_atomically(disk, SNAPSHOT_FILE, |file| {
        let mut add = |rows: Option<Rows>| {
            let is_last = rows.is_none();
            number += 1;
            put(&mut buffer, &Part { rows, number });
            if is_last || buffer.len() >= WRITE_SIZE {
                file.write_at(&buffer, size).context("write", disk, SNAPSHOT_FILE)?;
                size += std::mem::take(&mut buffer).len() as u64;
            }
            if size - synced >= SYNC_SIZE {
                file.sync().context("sync", disk, SNAPSHOT_FILE)?;
                synced = size;
            }
            Ok(())
        };
        read_frozen(disk, index_file, &contents.index, |rows| add(Some(rows)))?;
        add(None)
    })?;
    Ok(size)
}

/// A snapshot that is intact from its head to its end.
pub(crate) struct Snapshot {
    pub head: Head,
    pub bytes: Bytes,
    rows_at: usize,
    path: std::path::PathBuf,
}

impl Snapshot {
    /// Where a replay begins if there is no checkpoint.
    pub fn start_of(snapshot: Option<&Self>) -> Start {
        let Some(Self { head, .. }) = snapshot else { return Start::FIRST };
        Start { segment: head.segment, applied_index: head.applied_index }
    }

    pub fn open(disk: &dyn Disk) -> Result<Option<Self>> {
        let file = match disk.open(SNAPSHOT_FILE) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => opened.context("open", disk, SNAPSHOT_FILE)?,
        };
        let size = file.size().context("read", disk, SNAPSHOT_FILE)? as usize;
        let bytes = file.map().context("map", disk, SNAPSHOT_FILE)?.slice(0..size);
        let mut snapshot = Self { head: Head::default(), bytes, rows_at: 0, path: disk.path(SNAPSHOT_FILE) };
        if !snapshot.bytes.starts_with(&MAGIC) {
            return Err(snapshot.damage(0));
        }
        (snapshot.head, snapshot.rows_at) = snapshot.part_at(MAGIC.len())?;
        match snapshot.head.format {
            version if version > FORMAT_VERSION => Err(Error::NewerFormat { path: snapshot.path, version }),
            _ => snapshot.check_parts().map(|()| Some(snapshot)),
        }
    }

    fn check_parts(&self) -> Result<()> {
        let mut position = self.rows_at;
        let mut expected = 1;
        loop {
            let (outline, next) = self.part_at::<Outline>(position)?;
            if outline.number != expected {
                return Err(self.damage(position));
            }
            if outline.rows.is_none() {
                return Ok(());
            }
            position = next;
            expected += 1;
        }
    }

    pub fn read_rows(&self, mut take: impl FnMut(Rows) -> Result<()>) -> Result<()> {
        let mut position = self.rows_at;
        while let (Part { rows: Some(rows), .. }, next) = self.part_at(position)? {
            take(rows)?;
            position = next;
        }
        Ok(())
    }

    fn part_at<T: Message + Default>(&self, position: usize) -> Result<(T, usize)> {
        let bytes = Frame::record_at(Location::from_word(0), &self.bytes[position..])
            .ok_or_else(|| self.damage(position))?;
        Ok((T::decode(bytes).map_err(|_| self.damage(position))?, position + Frame::SIZE + bytes.len()))
    }

    fn damage(&self, position: usize) -> Error {
        let problem = "the snapshot is cut short or fails its checksum".into();
        Error::LogDamaged { path: self.path.clone(), position: position as u64, problem }
    }
}
