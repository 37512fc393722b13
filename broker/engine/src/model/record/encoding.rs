//! Turns an event into the bytes of a record, and back.

use bytes::Bytes;
use prost::Message as _;

use crate::model::hash::{NumberedId, key_hash};
use crate::model::message::Sequence;
use crate::model::schema::record::record::Event;
use crate::model::schema::record::{Record, Stored};
use crate::model::time::Time;

/// What announces a [`Stored`] in a [`Record`]: field 2, which has a length.
const STORED_KEY: u8 = 2 << 3 | 2;

/// An event that has been measured, and can be written straight into the log's buffer.
pub(crate) struct Measured<'a> {
    head: Record,
    event: &'a Event,
    /// The size of the event's own fields, if it is a [`Stored`].
    stored_size: usize,
    /// The size of the whole record.
    pub size: usize,
}

impl Event {
    pub(crate) fn measure(&self, time: Time) -> Measured<'_> {
        let head = Record { time: time.0, event: None };
        // Most records are sends, and prost would measure each of them twice.
        let (stored_size, event_size) = match self {
            Self::Stored(stored) => {
                let size = stored.encoded_len();
                (size, 1 + prost::length_delimiter_len(size) + size)
            }
            other => (0, other.encoded_len()),
        };
        Measured { size: head.encoded_len() + event_size, head, event: self, stored_size }
    }

    /// Gives `None` for bytes that are not a record which this release knows.
    pub(crate) fn from_record(bytes: Bytes) -> Option<(Time, Self)> {
        let record = Record::decode(bytes).ok()?;
        Some((Time(record.time), record.event?))
    }
}

impl Measured<'_> {
    pub fn write(&self, buffer: &mut Vec<u8>) {
        self.head.encode_raw(buffer);
        match self.event {
            Event::Stored(stored) => {
                buffer.push(STORED_KEY);
                prost::encode_length_delimiter(self.stored_size, buffer).expect("a vector grows");
                stored.encode_raw(buffer);
            }
            other => other.encode(buffer),
        }
    }
}

impl Stored {
    /// Its id, if that is a number.
    pub(crate) fn numbered_id(&self) -> Option<NumberedId> {
        match self.sequence {
            Some(sequence) if self.message.id.is_empty() => Some(NumberedId(Sequence::from(sequence).id())),
            _ => NumberedId::parse(&self.message.id),
        }
    }

    pub(crate) fn hash_of_id(&self) -> u64 {
        self.numbered_id().map_or_else(|| key_hash(&self.message.id), NumberedId::hash)
    }

    /// The hashes of those of its keys that are not its id.
    pub(crate) fn hashes_of_keys(&self) -> impl Iterator<Item = u64> {
        self.message.keys.iter().filter(|key| **key != self.message.id).map(|key| key_hash(key))
    }
}
