//! The opaque strings that clients hand back. They hold logical ids only, and a keyed MAC, so that
//! one which is altered or comes from another broker is refused.

use std::fmt;
use std::hash::Hasher;
use std::str::FromStr;

use bytes::{Buf, BufMut};
use siphasher::sip::SipHasher24;

use super::address::{Address, Item};
use super::error::{Error, Refusal, Result, quoted, require};
use super::ids::TopicId;
use super::record::Started;

const SIZE: usize = 32;
/// Format 1 had four bytes of check digits in place of the MAC.
const FORMAT_1_SIZE: usize = 28;

/// A lease's token has its epoch above this many bits of a serial number.
const SERIAL_BITS: u32 = 42;

/// Keeps a handle from passing for a ticket.
#[derive(Clone, Copy)]
enum Purpose {
    Handle = 0,
    Ticket = 1,
}

/// Three words, and the proof that this broker chose them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sealed {
    words: [u64; 3],
    mac: u64,
}

impl Sealed {
    fn to_bytes(self) -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        let mut fields = &mut bytes[..];
        for word in self.words {
            fields.put_u64(word);
        }
        fields.put_u64(self.mac);
        bytes
    }

    fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        if bytes.len() != SIZE && bytes.len() != FORMAT_1_SIZE {
            return None;
        }
        let words = [bytes.get_u64(), bytes.get_u64(), bytes.get_u64()];
        Some(Self { words, mac: bytes.get_uint(bytes.len()) })
    }

    fn parse(text: &str) -> Option<Self> {
        Self::from_bytes(&hex::decode(text).ok()?)
    }
}

impl fmt::Display for Sealed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&hex::encode_upper(self.to_bytes()))
    }
}

/// Issues and opens the handles and tickets of one log.
#[derive(Clone, Copy, Default)]
pub(crate) struct Seal {
    mac: SipHasher24,
    format_1_secret: u64,
    first_sealed_epoch: u32,
}

/// What a [`Ticket`] says.
pub(crate) struct TicketContents {
    pub withheld_at: Address,
    pub sent_to: TopicId,
    /// The epoch in which the message was stored. It tells the message from one that a crash lost
    /// at the same address.
    pub epoch: u32,
}

impl Seal {
    pub fn new(started: &Started) -> Self {
        // Format 1 has no key. Nothing is issued or opened before a leader has logged one.
        let key = started.seal_key[..].try_into().unwrap_or_default();
        Self {
            mac: SipHasher24::new_with_key(&key),
            format_1_secret: started.format_1_secret,
            first_sealed_epoch: started.first_sealed_epoch,
        }
    }

    /// A number that no other epoch and serial number give. The token of a lease is one.
    pub fn unique_number(epoch: u32, serial: u64) -> u64 {
        u64::from(epoch) << SERIAL_BITS | serial
    }

    pub fn handle(&self, item: Item, token: u64) -> Handle {
        let [queue, offset] = item.key();
        Handle(self.seal(Purpose::Handle, [queue, offset, token]))
    }

    /// Gives the item, and the token of its lease.
    pub fn open_handle(&self, Handle(sealed): Handle) -> Result<(Item, u64)> {
        let [queue, offset, token] = sealed.words;
        require!(
            self.is_genuine(Purpose::Handle, sealed, (token >> SERIAL_BITS) as u32),
            InvalidHandle,
            "the receipt handle was not issued by this broker"
        );
        Ok((Item::from_key([queue, offset]), token))
    }

    pub fn ticket(&self, withheld_at: Address, sent_to: TopicId, epoch: u32) -> Ticket {
        let [queue, offset] = withheld_at.key();
        Ticket(self.seal(Purpose::Ticket, [queue, offset, u64::from(epoch) << 32 | u64::from(sent_to.0)]))
    }

    pub fn open_ticket(&self, ticket: Ticket) -> Result<TicketContents> {
        let [queue, offset, epoch_and_topic] = ticket.0.words;
        let epoch = (epoch_and_topic >> 32) as u32;
        require!(
            self.is_genuine(Purpose::Ticket, ticket.0, epoch),
            InvalidTicket,
            "{ticket} was not issued by this broker"
        );
        let sent_to = TopicId(epoch_and_topic as u32);
        Ok(TicketContents { withheld_at: Address::from_key([queue, offset]), sent_to, epoch })
    }

    /// A number that stands for some texts. No client can choose other texts that give the same one.
    pub fn number_for(&self, texts: &[&str]) -> u64 {
        let mut mac = self.mac;
        // This is longer than all that a handle or a ticket seals, so it can never pass for one.
        mac.write(&[0; SIZE]);
        for text in texts {
            mac.write(&(text.len() as u64).to_le_bytes());
            mac.write(text.as_bytes());
        }
        mac.finish()
    }

    fn seal(&self, purpose: Purpose, words: [u64; 3]) -> Sealed {
        let mut input = [0; 25];
        let mut fields = &mut input[..];
        for word in words {
            fields.put_u64_le(word);
        }
        fields.put_u8(purpose as u8);
        Sealed { words, mac: self.mac.hash(&input) }
    }

    fn is_genuine(&self, purpose: Purpose, sealed: Sealed, epoch: u32) -> bool {
        if sealed == self.seal(purpose, sealed.words) {
            return true;
        }
        // A user may keep the ticket of a timer for a year, so one from format 1 must still open.
        let is_from_format_1 = (1..self.first_sealed_epoch).contains(&epoch);
        is_from_format_1 && sealed.mac == self.format_1_check_digits(purpose, sealed.words)
    }

    fn format_1_check_digits(&self, purpose: Purpose, words: [u64; 3]) -> u64 {
        let secret = match purpose {
            Purpose::Handle => self.format_1_secret,
            Purpose::Ticket => !self.format_1_secret,
        };
        let mut mixed = secret;
        for word in words.into_iter().chain([secret]) {
            let product = u128::from(mixed ^ word) * 0x9e37_79b9_7f4a_7c15;
            mixed = (product >> 64) as u64 ^ product as u64;
        }
        mixed >> 32
    }
}

/// Names one lease of one message. It stays valid across a restart, and when the lease is extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(Sealed);

impl Handle {
    /// Its binary form.
    pub fn to_bytes(self) -> [u8; SIZE] {
        self.0.to_bytes()
    }

    /// The inverse of [`Handle::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let malformed = || Refusal::InvalidHandle.because("the receipt handle is malformed");
        Sealed::from_bytes(bytes).map(Self).ok_or_else(malformed)
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for Handle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || format!("the receipt handle {} is malformed", quoted(text));
        Sealed::parse(text).map(Self).ok_or_else(|| Refusal::InvalidHandle.because(malformed()))
    }
}

/// Names a withheld message. It is the recall handle of a timed message, or the id of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(Sealed);

impl fmt::Display for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || format!("{} is not a transaction id or recall handle", quoted(text));
        Sealed::parse(text).map(Self).ok_or_else(|| Refusal::InvalidTicket.because(malformed()))
    }
}
