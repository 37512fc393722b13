//! Makes refused requests visible, since a client may hide the error from its own user.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use reentry_engine::quoted;

/// Each kind of refusal may write [`LINES_PER_PERIOD`] lines in this time.
const PERIOD: Duration = Duration::from_secs(10);
/// More than one, so that a client which is refused without pause does not hide all others.
const LINES_PER_PERIOD: usize = 3;
const LONGEST_MESSAGE: usize = 400;

/// The labels `protocol` and `kind`.
pub(crate) type Labels = [(&'static str, String); 2];

/// Who was refused. The language and the version are the client's own word.
pub(crate) struct Client<'a> {
    pub protocol: &'static str,
    pub address: SocketAddr,
    pub language: &'a str,
    pub version: &'a str,
}

/// The log and the counts of refusals.
#[derive(Default)]
pub(crate) struct Refusals {
    counts: Family<Labels, Counter>,
    limiters: Mutex<BTreeMap<Labels, Limiter>>,
}

/// Bounds the lines for one kind of refusal.
struct Limiter {
    period_began: Instant,
    /// The clients that have had a line in this period.
    logged: Vec<SocketAddr>,
    unlogged: u64,
}

impl Limiter {
    fn new(now: Instant) -> Self {
        Self { period_began: now, logged: Vec::new(), unlogged: 0 }
    }

    /// If this refusal is to have a line, gives how many had none since the last line.
    fn admit(&mut self, client: SocketAddr, now: Instant) -> Option<u64> {
        if now - self.period_began >= PERIOD {
            self.period_began = now;
            self.logged.clear();
        }
        if self.logged.len() == LINES_PER_PERIOD || self.logged.contains(&client) {
            self.unlogged += 1;
            return None;
        }
        self.logged.push(client);
        Some(std::mem::take(&mut self.unlogged))
    }
}

impl Refusals {
    /// Counts a refusal, and logs it unless its kind has had its lines for now. `kind` becomes a
    /// label of a metric, so it must come from a fixed set and never from the client.
    pub fn note(&self, client: &Client, kind: &str, message: &str) {
        let labels = [("protocol", client.protocol.to_owned()), ("kind", kind.to_owned())];
        self.counts.get_or_create(&labels).inc();

        let mut limiters = self.limiters.lock();
        let now = Instant::now();
        let admitted = limiters.entry(labels).or_insert_with(|| Limiter::new(now)).admit(client.address, now);
        drop(limiters);
        let Some(unlogged) = admitted else { return };

        let message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].replace(char::is_control, " ");
        let others = match unlogged {
            0 => String::new(),
            _ => format!(" ({unlogged} more of this kind since its last line)"),
        };
        tracing::warn!(
            "refused the {} client at {} (language {}, version {}): {kind}: {message}{others}",
            client.protocol,
            client.address,
            quoted(client.language),
            quoted(client.version),
        );
    }

    /// How many refusals there have been of each kind.
    pub fn counts(&self) -> Family<Labels, Counter> {
        self.counts.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_has_a_few_lines_in_each_period_and_counts_the_rest() {
        let start = Instant::now();
        let mut limiter = Limiter::new(start);
        let mut refuse = |port: u16, second: u64| {
            limiter.admit(([127, 0, 0, 1], port).into(), start + Duration::from_secs(second))
        };
        assert_eq!(refuse(1, 0), Some(0));
        assert_eq!(refuse(1, 1), None);
        assert_eq!(refuse(2, 1), Some(1));
        assert_eq!(refuse(3, 2), Some(0));
        assert_eq!(refuse(4, 3), None);
        assert_eq!(refuse(5, 9), None);
        assert_eq!(refuse(1, 10), Some(2));
    }
}
