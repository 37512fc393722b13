//! Paging through a topic, with no group.

use reentry_engine::{Budget, Filter, Found, Result, Start};

use super::access::Need;
use super::caller::Caller;
use super::receive::LARGEST_RESPONSE;

/// Filters that match little are tried on this many reads before a short page is given.
const READS_PER_PAGE: usize = 64;
/// The same in bytes of bodies, which may be far larger than they are stored.
const SEARCHED_PER_PAGE: usize = 64 << 20;

/// What a page of a topic is to have.
pub(crate) struct Browsing {
    /// From the page before. Without them, it begins at `start`.
    pub positions: Option<Vec<u64>>,
    pub start: Start,
    pub filter: Filter,
    /// Text in the body.
    pub text: String,
    pub limit: usize,
}

impl Caller {
    /// Gives messages in the order of their arrival and, unless those were the last, where to go on.
    pub async fn browse(&self, name: &str, browsing: Browsing) -> Result<(Vec<Found>, Option<Vec<u64>>)> {
        let Browsing { positions, start, filter, text, limit } = browsing;
        let needs = [Need::Consume(name)];
        let mut positions = match positions {
            Some(positions) => positions,
            None => self.run(&needs, |engine, now| engine.positions(engine.find_topic(name)?, start, now))?,
        };
        let mut room = Budget { messages: limit.min(LARGEST_RESPONSE.messages), ..LARGEST_RESPONSE };
        let mut page = Vec::new();
        let mut searched = 0;
        for _ in 0..READS_PER_PAGE {
            let budget = if text.is_empty() { room } else { LARGEST_RESPONSE };
            let read = self.run(&needs, |engine, _| {
                engine.read(engine.find_topic(name)?, &positions, &filter, budget)
            })?;
            let mut reading = read.open();
            let mut messages = reading.messages.into_iter();
            while !room.is_spent()
                && searched < SEARCHED_PER_PAGE
                && let Some(found) = messages.next()
            {
                // The page keeps the message as it is stored, until its listener has room for more.
                let mut plain = found.clone();
                plain.message.decompress();
                searched += plain.message.body.len();
                if text.is_empty() || String::from_utf8_lossy(&plain.message.body).contains(&text) {
                    room.spend(&plain);
                    page.push(found);
                }
            }
            for left_over in messages.rev() {
                reading.positions[left_over.address.queue as usize] = left_over.address.offset;
                reading.more = true;
            }
            positions = reading.positions;
            if !reading.more {
                return Ok((page, None));
            }
            if room.is_spent() || searched >= SEARCHED_PER_PAGE {
                break;
            }
            tokio::task::yield_now().await;
        }
        Ok((page, Some(positions)))
    }
}
