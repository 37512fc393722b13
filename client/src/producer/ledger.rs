//! A producer's bookkeeping, without I/O: what waits, what is on the wire, and what each
//! response, timeout or broken connection means for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use reentry_proto::v1;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;

use super::queued::Queued;
use super::receipt::Receipt;
use crate::error::{Error, FlushError, Result};
use crate::random::random_id;

/// Requests are kept small enough that the broker works on one while the next is on its way. With
/// its framing, one fills two of the broker's HTTP/2 frames.
const REQUEST_BYTES: usize = 123 << 10;
const REQUEST_MESSAGES: usize = 1024;

type FlushReply = oneshot::Sender<Result<(), FlushError>>;

pub(super) enum Command {
    Send(Box<Queued>),
    /// A send that fails without going to the broker.
    Refuse(Box<Queued>, Box<Error>),
    Flush(FlushReply),
}

/// Whether the producer has a connection to the broker.
#[derive(Clone, Copy)]
pub(super) enum Link {
    Connected,
    Disconnected,
}

enum Waiting {
    Send(Box<Queued>),
    Flush(FlushReply),
}

/// A request whose response has not come yet. A request with only oneway messages gets no response,
/// and so has none of these.
struct InFlight {
    #[expect(clippy::vec_box, reason = "a send is large, and moves between lists")]
    sends: Vec<Box<Queued>>,
    flush: Option<FlushReply>,
    /// How many earlier oneway messages its response confirms.
    oneway: u64,
    /// When the first of its attempts times out.
    first_timeout: Instant,
}

pub(super) struct Ledger {
    producer_id: u64,
    next_sequence: u64,
    timeout: Duration,
    /// Shared with the producer, which waits for room in the buffer.
    free_bytes: Arc<Semaphore>,
    waiting: VecDeque<Waiting>,
    in_flight: VecDeque<InFlight>,
    /// Oneway messages sent since the last request that will be answered.
    unconfirmed: u64,
    /// What the next flush will report.
    oneway_error: Option<FlushError>,
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.free_bytes.close();
    }
}

impl Ledger {
    pub fn new(timeout: Duration, free_bytes: Arc<Semaphore>) -> Self {
        Self {
            producer_id: random_id(),
            next_sequence: 0,
            timeout,
            free_bytes,
            waiting: VecDeque::new(),
            in_flight: VecDeque::new(),
            unconfirmed: 0,
            oneway_error: None,
        }
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.in_flight.is_empty() && self.unconfirmed == 0
    }

    pub fn accept(&mut self, command: Command) {
        match command {
            Command::Send(mut queued) => {
                queued.sequence = self.next_sequence;
                self.next_sequence += 1;
                self.waiting.push_back(Waiting::Send(queued));
            }
            Command::Refuse(queued, error) => self.fail(queued, &error),
            Command::Flush(done) if self.is_idle() => self.finish_flush(done),
            Command::Flush(done) => self.waiting.push_back(Waiting::Flush(done)),
        }
    }

    /// Takes as many waiting sends as fit into one request. A flush ends the request.
    pub fn next_request(&mut self, now: Instant) -> v1::PublishRequest {
        let mut request = v1::PublishRequest { producer: self.producer_id, ..Default::default() };
        let mut flight =
            InFlight { sends: Vec::new(), flush: None, oneway: 0, first_timeout: now + self.timeout };
        let mut request_bytes = 0;
        let mut freed_bytes = 0;
        for _ in 0..REQUEST_MESSAGES {
            if request_bytes >= REQUEST_BYTES {
                break;
            }
            let mut queued = match self.waiting.pop_front() {
                Some(Waiting::Send(queued)) => queued,
                Some(Waiting::Flush(done)) => {
                    flight.flush = Some(done);
                    break;
                }
                None => break,
            };
            request_bytes += queued.size;
            if queued.is_oneway() {
                let message = queued.take_oneway_message();
                batch_for(&mut request, &message.topic, queued.sequence, true).push(message.into_wire());
                self.unconfirmed += 1;
                freed_bytes += queued.cost;
            } else {
                let message = queued.message();
                batch_for(&mut request, &message.topic, queued.sequence, false).push(message.to_wire());
                let attempt_deadline = queued.begin_attempt(now);
                flight.first_timeout = flight.first_timeout.min(attempt_deadline);
                flight.sends.push(queued);
            }
        }
        self.free_bytes.add_permits(freed_bytes);
        request.settled_below = self.oldest_open_sequence(&request);
        request.flush = flight.flush.is_some();
        if request.flush || !flight.sends.is_empty() {
            flight.oneway = std::mem::take(&mut self.unconfirmed);
            self.in_flight.push_back(flight);
        }
        request
    }

    /// No send with a lower sequence number than this will be sent retries.
    fn oldest_open_sequence(&self, request: &v1::PublishRequest) -> u64 {
        match self.in_flight.iter().find_map(|flight| flight.sends.first()) {
            Some(oldest) => oldest.sequence,
            None => request.batches.first().map_or(0, |batch| batch.first_sequence),
        }
    }

    /// Gives each send of the oldest request its result. Responses come in the order of the requests.
    pub fn handle_response(&mut self, response: v1::PublishResponse) {
        let Some(flight) = self.in_flight.pop_front() else { return };
        self.free_bytes.add_permits(flight.sends.iter().map(|queued| queued.cost).sum());
        let mut sends = flight.sends.into_iter();
        // One outcome stands for a run of sends that were refused alike, or stored one after the other.
        for outcome in response.outcomes {
            let run = sends.by_ref().take(outcome.count as usize);
            for (offset, mut queued) in (outcome.first_offset..).zip(run) {
                let result = match &outcome.refusal {
                    Some(refusal) => Err(Error::refused(refusal.clone())),
                    None => Ok(Receipt {
                        id: u128::from(self.producer_id) << 64 | u128::from(queued.sequence),
                        queue: outcome.queue,
                        offset,
                        ticket: (!outcome.ticket.is_empty()).then(|| outcome.ticket.clone()),
                    }),
                };
                queued.answer(result);
            }
        }
        if let Some(refusal) = response.oneway_refusal {
            self.count_oneway_losses(response.oneway_refused, 0, &Error::refused(refusal));
        }
        if let Some(done) = flight.flush {
            self.finish_flush(done);
        }
    }

    /// When the first attempt times out. The connection is given up at that time.
    pub fn first_timeout(&self) -> Option<Instant> {
        self.in_flight.iter().map(|flight| flight.first_timeout).min()
    }

    /// Puts each send that was in flight back in line, in order, or fails it if it may not be retried.
    pub fn connection_lost(&mut self, error: &Error, now: Instant) {
        let mut unconfirmed = std::mem::take(&mut self.unconfirmed);
        let mut retries = VecDeque::new();
        for flight in std::mem::take(&mut self.in_flight) {
            unconfirmed += flight.oneway;
            for mut queued in flight.sends {
                queued.abort_attempt(error, now);
                if queued.may_retry(now) {
                    retries.push_back(Waiting::Send(queued));
                } else {
                    self.fail(queued, error);
                }
            }
            if let Some(done) = flight.flush {
                retries.push_back(Waiting::Flush(done));
            }
        }
        retries.append(&mut self.waiting);
        self.waiting = retries;
        self.count_oneway_losses(0, unconfirmed, error);
    }

    /// When the first send or flush in line is to stop waiting.
    pub fn first_deadline(&self, link: Link, now: Instant) -> Option<Instant> {
        match (self.waiting.front()?, link) {
            // A slow broker only slows oneway messages down.
            (Waiting::Send(queued), Link::Connected) if queued.is_oneway() => None,
            (Waiting::Send(queued), _) => Some(queued.deadline()),
            (Waiting::Flush(_), Link::Connected) => None,
            // Nothing is in flight and nothing is before it, so the flush has nothing left to wait for.
            (Waiting::Flush(_), Link::Disconnected) => Some(now),
        }
    }

    /// Fails what could not be sent in time, and ends the flushes that waited only for that.
    pub fn expire(&mut self, link: Link, error: &Error, now: Instant) {
        while self.first_deadline(link, now).is_some_and(|deadline| deadline <= now) {
            match self.waiting.pop_front() {
                Some(Waiting::Send(queued)) => self.fail(queued, error),
                Some(Waiting::Flush(done)) => self.finish_flush(done),
                None => {}
            }
        }
    }

    pub fn timed_out(&self) -> Error {
        Error::TimedOut(self.timeout)
    }

    fn fail(&mut self, mut queued: Box<Queued>, error: &Error) {
        self.free_bytes.add_permits(queued.cost);
        if queued.is_oneway() {
            self.count_oneway_losses(1, 0, error);
        }
        queued.answer(Err(error.clone()));
    }

    fn count_oneway_losses(&mut self, lost: u64, unconfirmed: u64, cause: &Error) {
        if lost == 0 && unconfirmed == 0 {
            return;
        }
        let error = self.oneway_error.get_or_insert_with(|| FlushError {
            lost: 0,
            unconfirmed: 0,
            cause: cause.clone(),
        });
        error.lost += lost;
        error.unconfirmed += unconfirmed;
    }

    fn finish_flush(&mut self, done: FlushReply) {
        let result = match self.oneway_error.take() {
            Some(error) => Err(error),
            None => Ok(()),
        };
        // If the caller has stopped waiting, the error is kept for the next flush.
        if let Err(Err(unreported)) = done.send(result) {
            self.oneway_error = Some(unreported);
        }
    }
}

/// The messages of the request's last batch, if this send continues that batch. Otherwise those of a new one.
fn batch_for<'a>(
    request: &'a mut v1::PublishRequest,
    topic: &str,
    sequence: u64,
    oneway: bool,
) -> &'a mut Vec<v1::Outgoing> {
    let continues = |last: &v1::Batch| {
        last.oneway == oneway
            && last.first_sequence + last.messages.len() as u64 == sequence
            && last.topic == topic
    };
    if !request.batches.last().is_some_and(continues) {
        request.batches.push(v1::Batch {
            topic: topic.into(),
            first_sequence: sequence,
            oneway,
            messages: Vec::new(),
        });
    }
    &mut request.batches.last_mut().expect("the request has a batch by now").messages
}
