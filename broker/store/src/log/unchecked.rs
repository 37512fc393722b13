//! A record that has been found, but not read yet.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::format::Frame;
use super::location::Location;
use super::suspects::Witness;
use crate::{Error, Result, work};

/// It needs no [`Store`](crate::Store), so its pages can be read without the lock around that. Its
/// bytes stay readable even if retention removes their segment.
#[derive(Clone)]
pub struct Unchecked {
    pub(super) witness: Arc<Witness>,
    pub(super) location: Location,
    /// Its frame and then its bytes. It is empty if its segment is missing.
    pub(super) framed: Bytes,
}

impl Unchecked {
    /// Reads the record and checks it. It can be taken only once.
    pub fn take_checked(&mut self) -> Result<Bytes> {
        work::count_bytes(self.framed.len());
        let Some(size) = Frame::record_at(self.location, &self.framed).map(<[u8]>::len) else {
            return Err(self.witness.failed_checksum(self.location));
        };
        let mut record = std::mem::take(&mut self.framed);
        record.advance(Frame::SIZE);
        record.truncate(size);
        Ok(record)
    }

    /// An error that names its file and position.
    pub fn damage(&self, problem: &str) -> Error {
        self.witness.damage(self.location, problem)
    }
}
