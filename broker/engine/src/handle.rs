//! The opaque strings that clients hand back. They hold logical ids only, and check digits keyed
//! by the log's secret, so that one which is altered or from another broker is told apart.

use std::fmt;
use std::str::FromStr;

use bytes::{Buf, BufMut};

use crate::error::{quoted, require};
use crate::record::Item;
use crate::{Address, Error, Refusal, Result};

const SIZE: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sealed {
    key: [u64; 2],
    token: u64,
    check: u32,
}

impl Sealed {
    fn new(key: [u64; 2], token: u64, secret: u64) -> Self {
        let mixed = [key[0], key[1], token, secret].iter().fold(secret, |state, word| {
            let product = u128::from(state ^ word) * 0x9e37_79b9_7f4a_7c15;
            (product >> 64) as u64 ^ product as u64
        });
        Self { key, token, check: (mixed >> 32) as u32 }
    }

    fn is_genuine(self, secret: u64) -> bool {
        self == Self::new(self.key, self.token, secret)
    }

    fn to_bytes(self) -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        let mut fields = &mut bytes[..];
        [self.key[0], self.key[1], self.token].into_iter().for_each(|word| fields.put_u64(word));
        fields.put_u32(self.check);
        bytes
    }

    fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() == SIZE).then(|| Self {
            key: [bytes.get_u64(), bytes.get_u64()],
            token: bytes.get_u64(),
            check: bytes.get_u32(),
        })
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

/// Names one lease of one message. It stays valid across a restart, and through extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(Sealed);

impl Handle {
    pub(crate) fn new(item: Item, token: u64, secret: u64) -> Self {
        Self(Sealed::new(item.key(), token, secret))
    }

    pub(crate) fn open(self, secret: u64) -> Result<(Item, u64)> {
        require!(
            self.0.is_genuine(secret),
            InvalidHandle,
            "the receipt handle was not issued by this broker"
        );
        Ok((Item::from_key(self.0.key), self.0.token))
    }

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

/// Names a held message: it is a timed message's recall handle, or a transaction's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(Sealed);

impl Ticket {
    /// The `epoch` in which the message was stored tells it from one that a crash lost at that address.
    pub(crate) fn new(held_at: Address, topic: u32, epoch: u32, secret: u64) -> Self {
        Self(Sealed::new(held_at.key(), u64::from(epoch) << 32 | u64::from(topic), !secret))
    }

    /// Gives where the message is held, the topic that it was sent to, and its epoch.
    pub(crate) fn open(self, secret: u64) -> Result<(Address, u32, u32)> {
        require!(self.0.is_genuine(!secret), InvalidTicket, "{self} was not issued by this broker");
        Ok((Address::from_key(self.0.key), self.0.token as u32, (self.0.token >> 32) as u32))
    }
}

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
