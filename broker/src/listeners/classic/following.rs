//! Follows the frames of a connection as they pass, so that it can be moved to another leader.
//!
//! A classic client that loses its connection may wait 30 s for its pulls, and as long with its next heartbeat.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::BytesMut;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::codes::*;
use super::pull::nothing_new;
use super::request::answer;
use super::wire::{Command, Head, frame_size};

/// No more than this is held back to see a frame's header, or to keep a copy of the frame.
const LARGEST_LOOK: usize = 64 << 10;
const MOST_OUTSTANDING: usize = 32_768;
const MOST_INTRODUCING: usize = 256;
/// What a kept frame takes beside its bytes.
const COST_OF_COPY: usize = 128;

/// Whether a request is of use after a change of leader. These do no harm if the last leader has served them.
fn is_worth_a_copy(code: i32) -> bool {
    matches!(code, POP | ROUTE | QUERY_ASSIGNMENT | CONSUMER_LIST | QUERY_CONSUMER_OFFSET | LOCK_QUEUES)
        || is_pull(code)
        || says_who_it_is(code)
}

fn is_pull(code: i32) -> bool {
    matches!(code, PULL | LITE_PULL)
}

fn is_poll(code: i32) -> bool {
    is_pull(code) || code == POP
}

fn says_who_it_is(code: i32) -> bool {
    matches!(code, HEARTBEAT | UNREGISTER)
}

/// A frame that is kept, with its share of the memory for those.
struct KeptFrame {
    bytes: Box<[u8]>,
    _memory: OwnedSemaphorePermit,
}

impl KeptFrame {
    fn request(&self) -> Option<Command> {
        Command::decode(&mut BytesMut::from(&*self.bytes)).ok()?
    }
}

/// Finds where frames begin in the bytes of one direction.
#[derive(Default)]
pub(crate) struct Framing {
    left_of_frame: usize,
}

impl Framing {
    /// How much of a frame is still to come that has begun to pass.
    pub fn left_of_frame(&self) -> usize {
        self.left_of_frame
    }

    /// Gives how many of `bytes` may pass. It tells `see` of each frame that begins in those: its head, unless
    /// that cannot be read, and the whole frame if `wants_whole` and it is small.
    fn pass(
        &mut self,
        bytes: &[u8],
        wants_whole: impl Fn(Head) -> bool,
        mut see: impl FnMut(Option<Head>, Option<&[u8]>),
    ) -> usize {
        let mut passed = 0;
        loop {
            let of_frame = self.left_of_frame.min(bytes.len() - passed);
            self.left_of_frame -= of_frame;
            passed += of_frame;
            let rest = &bytes[passed..];
            let Some((size, head_size)) = frame_size(rest).zip(Head::size_in(rest)) else { return passed };
            let mut head = None;
            if head_size <= size.min(LARGEST_LOOK) {
                let Some(start) = rest.get(..head_size) else { return passed };
                head = Head::of(start);
            }
            let is_kept = head.is_some_and(&wants_whole) && size <= LARGEST_LOOK;
            if is_kept && rest.len() < size {
                return passed;
            }
            see(head, is_kept.then(|| &rest[..size]));
            self.left_of_frame = size;
        }
    }
}

/// What a new leader must be told of one connection.
pub(crate) struct Conversation {
    /// For the copies of all connections together, with a permit for each byte.
    memory: Arc<Semaphore>,
    /// The last heartbeat, and each unregistering since.
    introduction: Vec<Arc<KeptFrame>>,
    /// By their opaque numbers.
    outstanding: HashMap<i32, (Head, Option<Arc<KeptFrame>>)>,
    has_polled: bool,
    has_lost_track: bool,
}

/// The frames with which a connection goes on.
pub(crate) struct Resumption {
    pub for_leader: Vec<u8>,
    pub for_client: Vec<u8>,
}

impl Conversation {
    pub fn new(memory: Arc<Semaphore>) -> Self {
        Self {
            memory,
            introduction: Vec::new(),
            outstanding: HashMap::new(),
            has_polled: false,
            has_lost_track: false,
        }
    }

    /// Gives how many of the client's `bytes` may pass. The rest must come again, with more.
    pub fn follow_client(&mut self, framing: &mut Framing, bytes: &[u8]) -> usize {
        let wants_whole = |head: Head| !head.is_response() && is_worth_a_copy(head.code);
        framing.pass(bytes, wants_whole, |head, whole| match head {
            Some(head) if head.is_response() => {}
            Some(head) if !self.has_lost_track && self.outstanding.len() < MOST_OUTSTANDING => {
                self.note_request(head, whole);
            }
            _ => self.lose_track(),
        })
    }

    /// The same for the leader's bytes.
    pub fn follow_leader(&mut self, framing: &mut Framing, bytes: &[u8]) -> usize {
        let see = |head: Option<Head>, _: Option<&[u8]>| match head {
            Some(head) if head.is_response() => _ = self.outstanding.remove(&head.opaque),
            Some(_) => {}
            None => self.lose_track(),
        };
        framing.pass(bytes, |_| false, see)
    }

    /// The connection will be closed when the leader changes.
    fn lose_track(&mut self) {
        *self = Self { has_lost_track: true, ..Self::new(self.memory.clone()) };
    }

    fn note_request(&mut self, head: Head, whole: Option<&[u8]>) {
        self.has_polled |= is_poll(head.code);
        let copy = whole.and_then(|bytes| {
            let memory =
                self.memory.clone().try_acquire_many_owned((bytes.len() + COST_OF_COPY) as u32).ok()?;
            Some(Arc::new(KeptFrame { bytes: bytes.into(), _memory: memory }))
        });
        if says_who_it_is(head.code) {
            if copy.is_none() || self.introduction.len() >= MOST_INTRODUCING && head.code != HEARTBEAT {
                return self.lose_track();
            }
            if head.code == HEARTBEAT {
                self.introduction.clear();
            }
            if head.code == HEARTBEAT || !self.introduction.is_empty() {
                self.introduction.extend(copy.clone());
            }
        }
        // Go's client takes any response to a send-back for success, and would commit past the message.
        if head.wants_response() && head.code != SEND_BACK {
            self.outstanding.insert(head.opaque, (head, copy));
        }
    }

    /// Whether each request has had its response, but those that wait for messages.
    pub fn awaits_only_polls(&self) -> bool {
        self.outstanding.values().all(|(head, _)| is_poll(head.code))
    }

    /// Whether it is the connection of a consumer.
    pub fn has_polled(&self) -> bool {
        self.has_polled
    }

    /// The last frames for a client whose connection is to be closed. A pull is refused too. If it were
    /// ended, the client would send the next one on this connection.
    pub fn refuse_all(&mut self) -> Vec<u8> {
        let mut for_client = Vec::new();
        for (_, (head, _)) in self.outstanding.drain() {
            let refusal = answer(
                UNAVAILABLE,
                "this node is stopping or has no leader; the request may have been served",
            );
            head.answer_with(refusal).encode(&mut for_client);
        }
        for_client
    }

    /// Repeats what may be repeated, ends the pulls, and refuses the rest with a code on which producers try
    /// again. Gives `None` if the connection cannot go on.
    pub fn resume(&mut self) -> Option<Resumption> {
        if self.has_lost_track {
            return None;
        }
        let mut for_leader = Vec::new();
        let mut for_client = Vec::new();
        let mut repeated = HashSet::new();
        for frame in &self.introduction {
            let request = frame.request()?;
            // The client may have had its response already.
            if self.outstanding.contains_key(&request.opaque) {
                repeated.insert(request.opaque);
                for_leader.extend(&frame.bytes);
            } else {
                request.oneway().encode(&mut for_leader);
            }
        }
        self.outstanding.retain(|opaque, (head, copy)| match copy {
            _ if repeated.contains(opaque) => true,
            // An earlier heartbeat would undo the last one, and a pull would commit an old offset again.
            Some(frame) if !says_who_it_is(head.code) && !is_pull(head.code) => {
                for_leader.extend(&frame.bytes);
                true
            }
            _ => {
                let pull = copy.as_ref().filter(|_| is_pull(head.code)).and_then(|frame| frame.request());
                let refusal =
                    || answer(UNAVAILABLE, "the leader has changed; the request may have been served");
                let response = pull.and_then(|pull| nothing_new(&pull).ok()).unwrap_or_else(refusal);
                head.answer_with(response).encode(&mut for_client);
                false
            }
        });
        Some(Resumption { for_leader, for_client })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(code: i32, opaque: i32) -> Command {
        let mut request = Command::new(code).with("queueOffset", 5).with_body("{}");
        request.opaque = opaque;
        // A binary header has only 16 bits for the code.
        request.is_binary = opaque % 2 == 0 && code != POP;
        request
    }

    fn frames(commands: &[Command]) -> Vec<u8> {
        let mut bytes = Vec::new();
        commands.iter().for_each(|command| command.encode(&mut bytes));
        bytes
    }

    /// Each as its code, its opaque number, and whether it is oneway.
    fn outline(bytes: &[u8]) -> Vec<(i32, i32, bool)> {
        let mut buffer = BytesMut::from(bytes);
        let commands = std::iter::from_fn(|| Command::decode(&mut buffer).unwrap());
        commands.map(|command| (command.code, command.opaque, command.is_oneway())).collect()
    }

    /// The bytes come in pieces of `step`.
    fn follow_requests(conversation: &mut Conversation, requests: &[Command], step: usize) {
        let (mut framing, mut waiting) = (Framing::default(), Vec::new());
        for piece in frames(requests).chunks(step) {
            waiting.extend(piece);
            let passed = conversation.follow_client(&mut framing, &waiting);
            waiting.drain(..passed);
        }
        assert!(waiting.is_empty() && framing.left_of_frame() == 0);
    }

    #[test]
    fn a_new_leader_gets_the_heartbeat_and_the_client_hears_of_its_pulls_and_sends() {
        let codes = [HEARTBEAT, HEARTBEAT, UNREGISTER, PULL, PULL, SEND_V2, SEND_V2, SEND_BACK, POP];
        let mut requests =
            Vec::from_iter(codes.into_iter().zip(0..).map(|(code, opaque)| request(code, opaque)));
        requests.push(request(SEND_V2, 9).oneway());
        for step in [1, 7, 10_000] {
            let memory = Arc::new(Semaphore::new(1 << 20));
            let mut conversation = Conversation::new(memory.clone());
            follow_requests(&mut conversation, &requests, step);
            let responses = frames(&[0, 1, 3, 5].map(|nth| Command::new(SUCCESS).answering(&requests[nth])));
            assert_eq!(conversation.follow_leader(&mut Framing::default(), &responses), responses.len());

            let Resumption { for_leader, for_client } = conversation.resume().unwrap();
            assert_eq!(outline(&for_leader), [(HEARTBEAT, 1, true), (UNREGISTER, 2, false), (POP, 8, false)]);
            let mut told = outline(&for_client);
            told.sort_unstable();
            assert_eq!(told, [(UNAVAILABLE, 6, false), (NOTHING_NEW, 4, false)]);
            drop(conversation);
            assert_eq!(memory.available_permits(), 1 << 20);
        }
    }

    #[test]
    fn a_client_that_must_go_hears_of_each_request_that_it_waits_for() {
        let requests = [request(PULL, 1), request(POP, 2), request(SEND_V2, 3), request(SEND_V2, 4).oneway()];
        let mut conversation = Conversation::new(Arc::new(Semaphore::new(1 << 20)));
        follow_requests(&mut conversation, &requests, 7);
        assert!(!conversation.awaits_only_polls());
        let response = frames(&[Command::new(SUCCESS).answering(&requests[2])]);
        conversation.follow_leader(&mut Framing::default(), &response);
        assert!(conversation.awaits_only_polls());

        let mut told = outline(&conversation.refuse_all());
        told.sort_unstable();
        assert_eq!(told, [(UNAVAILABLE, 1, false), (UNAVAILABLE, 2, false)]);
    }

    #[test]
    fn without_memory_a_pull_is_refused_and_a_consumer_cannot_be_moved() {
        let mut conversation = Conversation::new(Arc::new(Semaphore::new(0)));
        follow_requests(&mut conversation, &[request(PULL, 1)], 5);
        assert_eq!(outline(&conversation.resume().unwrap().for_client), [(UNAVAILABLE, 1, false)]);
        follow_requests(&mut conversation, &[request(HEARTBEAT, 2)], 5);
        assert!(conversation.resume().is_none());
    }

    #[test]
    fn what_is_no_frame_passes_at_once_for_the_leader_to_refuse() {
        let mut conversation = Conversation::new(Arc::new(Semaphore::new(0)));
        assert_eq!(conversation.follow_client(&mut Framing::default(), b"PRI * HTTP/2.0"), 14);
        assert!(conversation.resume().is_none());
    }
}
