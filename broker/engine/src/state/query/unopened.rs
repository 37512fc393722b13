//! A message that has been found, and whose record has not been read.
//!
//! Finding needs the state, and so the lock around it. Reading, checking and decoding take much longer,
//! most of all if the record is not in memory, and need neither.

use std::fmt;
use std::sync::Arc;

use prost::Message as _;
use reentry_store::Unchecked;

use crate::model::record::{MessageRecord, Stored};
use crate::model::{
    Address, Budget, Codec, Envelope, Error, Found, Message, Origin, Refusal, Result, Sequence, Time,
};

/// The flags of an index slot. A slot of format 1 has neither, so its message must be read to know.
const HAS_NO_GROUP: u8 = 1;
const IS_UNCOMPRESSED: u8 = 2;

/// What an index slot says about its message, so that the message need not be read for that.
pub(in crate::state) fn flags_of(stored: &Stored) -> u8 {
    let mut flags = 0;
    if stored.message.message_group.is_empty() {
        flags |= HAS_NO_GROUP;
    }
    if Codec::from(stored.message.codec()) == Codec::Identity {
        flags |= IS_UNCOMPRESSED;
    }
    flags
}

/// A damaged record concerns one message. So it is a refusal, and does not stop the engine.
pub(super) fn as_refusal(damage: reentry_store::Error) -> Error {
    tracing::error!("{damage}");
    Refusal::Damaged.because(damage.to_string())
}

pub(super) const LOST_BEFORE_SALVAGE: &str = "the record was lost before the log was salvaged";

/// A message that any thread can [open](Unopened::open).
#[derive(Clone)]
pub struct Unopened {
    /// Where it is in its topic.
    pub address: Address,
    pub(crate) stored_at: Time,
    pub(crate) body_size: usize,
    pub(super) record_size: usize,
    pub(super) flags: u8,
    pub(super) topic: Arc<str>,
    pub(super) origin: Option<Box<Origin>>,
    /// The envelope that a dead-letter exchange has given it, in place of its own.
    pub(super) envelope: Option<Box<Envelope>>,
    pub(super) content: Content,
}

#[derive(Clone)]
pub(super) enum Content {
    Record(Unchecked),
    /// A decision has needed it already.
    Read(Box<Message>),
}

impl fmt::Debug for Unopened {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Unopened").field(&self.address).finish()
    }
}

/// Most of the work of a delivery is here, so it decodes in place, and moves the message once.
#[inline]
fn read(record: &Unchecked) -> reentry_store::Result<Message> {
    let mut bytes = record.read()?;
    let mut decoded = MessageRecord::default();
    loop {
        decoded.merge(bytes).map_err(|_| record.damage("the record is not that of a message"))?;
        match decoded.relocated.take() {
            Some(relocated) if relocated.record.is_empty() => return Err(record.damage(LOST_BEFORE_SALVAGE)),
            Some(relocated) => bytes = relocated.record,
            None => break,
        }
    }
    let stored = &mut decoded.stored;
    if stored.message.id.is_empty()
        && let Some(sequence) = stored.sequence
    {
        stored.message.id = hex::encode_upper(Sequence::from(sequence).id());
    }
    Ok(decoded.stored.message.into())
}

impl Unopened {
    /// Reads, checks and decodes it. It refuses if the record is damaged.
    #[inline]
    pub fn open(self) -> Result<Found> {
        let Self { address, stored_at, topic, origin, envelope, content, .. } = self;
        let message = match content {
            Content::Record(record) => read(&record).map_err(as_refusal)?,
            Content::Read(message) => *message,
        };
        let mut found = Found { message, topic, address, stored_at, origin };
        if let Some(envelope) = envelope {
            found.message.envelope = Some(envelope);
        }
        Ok(found)
    }

    /// Reads it now, for a decision that depends on it.
    pub(crate) fn read(&mut self) -> Result<&Message> {
        if let Content::Record(record) = &self.content {
            self.content = Content::Read(Box::new(read(record).map_err(as_refusal)?));
        }
        Ok(self.message().expect("it has just been read"))
    }

    /// The message, if it has been read.
    pub(crate) fn message(&self) -> Option<&Message> {
        match &self.content {
            Content::Read(message) => Some(message),
            Content::Record(_) => None,
        }
    }

    pub(crate) fn may_have_message_group(&self) -> bool {
        self.flags & HAS_NO_GROUP == 0
    }

    /// Takes it out of a budget.
    pub(crate) fn charge(&self, budget: &mut Budget) {
        let is_compressed = match self.message() {
            Some(message) => message.codec != Codec::Identity,
            None => self.flags & IS_UNCOMPRESSED == 0,
        };
        let new_envelope = self.envelope.as_ref().map_or(0, |envelope| envelope.properties.len());
        budget.take(self.record_size + new_envelope, self.origin.as_deref(), is_compressed);
    }
}
