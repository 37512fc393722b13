//! Makes numbered bodies, and checks that each comes back once and unchanged.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use crate::content::{Content, NUMBER_AT};

/// Bodies repeat after this many bytes, but for their numbers. No broker compresses so much at once.
const POOL_SIZE: usize = 8 << 20;
/// With a consumer attached, the senders stay no further ahead of it than this.
const MOST_BEHIND: usize = 128 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(1);

pub struct Bodies {
    pool: Vec<Vec<u8>>,
    average_size: usize,
    arrived: RefCell<Vec<bool>>,
    missing: Cell<u64>,
    /// Whether a consumer takes them while they are sent.
    has_consumer: Cell<bool>,
}

impl Bodies {
    pub fn new(content: Content, size: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pool = Vec::new();
        let mut bytes = 0;
        while bytes < POOL_SIZE {
            pool.push(content.make(&mut random, size, pool.len()));
            bytes += pool[pool.len() - 1].len();
        }
        Self {
            average_size: bytes / pool.len(),
            pool,
            arrived: RefCell::default(),
            missing: Cell::new(0),
            has_consumer: Cell::new(false),
        }
    }

    pub fn size(&self) -> usize {
        self.average_size
    }

    pub fn made(&self) -> u64 {
        self.arrived.borrow().len() as u64
    }

    pub fn missing(&self) -> u64 {
        self.missing.get()
    }

    /// Waits no longer for so many, which another broker is known to have dropped.
    pub fn write_off(&self, count: u64) {
        self.missing.set(self.missing() - count);
    }

    pub fn attach_consumer(&self) {
        self.has_consumer.set(true);
    }

    /// Whether a consumer is to go on. One that is attached goes on until it is dropped.
    pub fn are_awaited(&self) -> bool {
        self.has_consumer.get() || self.missing() > 0
    }

    /// Waits while an attached consumer is far behind, so that a rate is one that can last.
    pub async fn wait_for_consumer(&self) {
        while self.has_consumer.get() && self.missing() as usize * self.size() > MOST_BEHIND {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    pub async fn wait_until(&self, holds: impl Fn(&Self) -> bool) {
        while !holds(self) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    pub fn make(&self) -> Bytes {
        let number = self.made();
        let mut body = self.pool[number as usize % self.pool.len()].clone();
        let low_bytes = &number.to_be_bytes()[8 - NUMBER_AT.len() / 2..];
        hex::encode_to_slice(low_bytes, &mut body[NUMBER_AT]).expect("each byte has two digits");
        self.arrived.borrow_mut().push(false);
        self.missing.set(self.missing() + 1);
        body.into()
    }

    /// The number of a body that may not be whole yet, and what it was made of.
    fn origin_of(&self, body: &[u8]) -> Option<(usize, &[u8])> {
        let mut bytes = [0; 8];
        hex::decode_to_slice(body.get(NUMBER_AT)?, &mut bytes[8 - NUMBER_AT.len() / 2..]).ok()?;
        let number = Some(u64::from_be_bytes(bytes)).filter(|&number| number < self.made())? as usize;
        Some((number, &self.pool[number % self.pool.len()]))
    }

    /// Whether the parts that have come of a body are all.
    pub fn is_whole(&self, body: &[u8]) -> bool {
        self.origin_of(body).is_none_or(|(_, original)| body.len() >= original.len())
    }

    pub fn number_of(&self, body: &[u8]) -> Result<usize> {
        let is_unchanged = |(_, original): &(usize, &[u8])| {
            body[..NUMBER_AT.start] == original[..NUMBER_AT.start]
                && body[NUMBER_AT.end..] == original[NUMBER_AT.end..]
        };
        let origin = self.origin_of(body).filter(is_unchanged);
        Ok(origin.context("a body arrived that was never sent")?.0)
    }

    pub fn arrive(&self, body: &[u8]) -> Result<()> {
        let number = self.number_of(body)?;
        let has_arrived = std::mem::replace(&mut self.arrived.borrow_mut()[number], true);
        ensure!(!has_arrived, "message {number} arrived twice");
        self.missing.set(self.missing() - 1);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_doubled_or_altered_body_is_noticed() {
        let bodies = Bodies::new(Content::Random, 4096);
        let (first, second) = (bodies.make(), bodies.make());
        bodies.arrive(&first).unwrap();
        assert_eq!(bodies.missing(), 1);
        assert!(bodies.arrive(&first).is_err() && bodies.arrive(&second[..4095]).is_err());
    }
}
