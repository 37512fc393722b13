//! Publishing and settling, which gather so that many take effect in one hold of the lock.

use bytes::Bytes;
use reentry_engine::amqp::{Answer, Field, Intake, Properties, Publication, Routed};
use reentry_engine::work::Quota;
use reentry_engine::{Error, Handle, Leader, Refusal, Result, Time, unless_fatal};

use super::caller::AmqpCaller;
use crate::service::clients::replies::{REPLY_QUEUE, ReplyAddress, is_reply};

/// When a message is held against the length limits of its queues.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenAdmitted {
    Now,
    /// Its transaction has been admitted as a whole.
    WithTransaction,
}

/// What has become of a message.
pub(crate) enum Published {
    Taken,
    /// No queue is bound for it.
    Unroutable(Box<Publication>),
    /// Its publisher is to get a nack, for this reason.
    Refused(&'static str),
    /// The disk has no room for it. It is to be published again later.
    Blocked(Box<Publication>, Error),
}

/// One hold of the lock, in which a connection's publishes and acks take effect.
pub(crate) struct Batch<'a> {
    caller: &'a AmqpCaller,
    engine: &'a mut Leader,
    now: Time,
    quota: Quota,
}

fn is_direct_reply(publication: &Publication) -> bool {
    publication.envelope().exchange.is_empty() && publication.routing_keys().all(is_reply)
}

impl AmqpCaller {
    /// For a connection that has ended before the bodies came for which room was kept.
    pub fn give_room_back(&self, size: usize) -> Result<()> {
        self.node().run(|engine, _| {
            engine.give_room_back(size);
            Ok(())
        })
    }

    /// Checks what a message says of its publisher, and puts the channel's `reply_address` in place of
    /// the name that stands for it.
    pub fn publication(
        &self,
        exchange: String,
        routing_key: String,
        mut properties: Properties,
        body: Bytes,
        reply_address: Option<&ReplyAddress>,
    ) -> Result<Publication> {
        if let Some(claimed) = properties.get(Field::UserId)
            && claimed != self.user.as_bytes()
        {
            let claimed = claimed.escape_ascii();
            let user = &self.user;
            let problem = format!("user_id property set to '{claimed}' but authenticated user was '{user}'");
            return Err(Refusal::Unmet.because(problem));
        }
        if properties.get(Field::ReplyTo) == Some(REPLY_QUEUE.as_bytes()) {
            let address =
                reply_address.ok_or_else(|| Refusal::Unmet.because("fast reply consumer does not exist"))?;
            properties.set(Field::ReplyTo, Some(address.as_str().as_bytes()));
        }
        Publication::new(exchange, routing_key, properties, body)
    }

    /// A transaction's messages are checked as they come, so that its commit cannot fail halfway.
    pub fn check_for_transaction(&self, publication: &Publication) -> Result<()> {
        self.node().run(|engine, _| {
            self.require_publishing(engine, publication)?;
            engine.check_publishing(&self.host, &publication.envelope().exchange)
        })
    }

    /// Adds messages to what a transaction will need of the disk and of its queues.
    pub fn add_to_intake<'a>(
        &self,
        intake: &mut Intake,
        mut publications: impl Iterator<Item = &'a Publication>,
    ) -> Result<()> {
        self.node().run(|engine, _| {
            publications.try_for_each(|publication| engine.add_to_intake(intake, &self.host, publication))
        })
    }

    /// Waits until the disk has caught up, and lets `work` do a batch. It must not call the service.
    pub async fn in_one_batch<T>(&self, work: impl FnOnce(&mut Batch) -> Result<T>) -> Result<T> {
        self.node().room().await?;
        self.node().run(|engine, now| work(&mut Batch { caller: self, quota: engine.quota(), engine, now }))
    }
}

impl Batch<'_> {
    /// Whether it has done its share of work, so that other connections are to be served now.
    pub fn is_full(&self) -> bool {
        self.quota.is_spent()
    }

    /// Gives a message to the channels that wait for it as a reply, and to the queues that it is bound for.
    #[inline]
    pub fn publish(&mut self, publication: Box<Publication>, admitted: WhenAdmitted) -> Result<Published> {
        let Self { caller, engine, now, .. } = self;
        caller.require_publishing(engine, &publication)?;
        if !is_direct_reply(&publication) {
            let room = match admitted {
                WhenAdmitted::Now => engine.check_room_to_publish(&caller.host, &publication),
                WhenAdmitted::WithTransaction => engine.check_room_for_admitted(&publication),
            };
            match room {
                Err(full) if full.refusal() == Some(Refusal::DiskFull) => {
                    return Ok(Published::Blocked(publication, full));
                }
                other => other?,
            }
        }
        let replied = caller.replies().send(&caller.host, &publication);
        let stored = match admitted {
            WhenAdmitted::Now => engine.publish(&caller.host, *publication, *now)?,
            WhenAdmitted::WithTransaction => engine.publish_admitted(&caller.host, *publication, *now)?,
        };
        Ok(match (replied, stored) {
            (Some(Routed::Refused), _) => {
                Published::Refused("too many replies wait for the client that asked")
            }
            (_, Routed::Refused) => {
                Published::Refused("a message is bound for a queue that is at its length limit")
            }
            (None, Routed::Nowhere(publication)) => Published::Unroutable(publication),
            _ => Published::Taken,
        })
    }

    /// Takes a message to the queue of reasons. It is about the delivery with this `handle`, which is on
    /// the caller's own connection, or else about the message that its headers name.
    pub fn give_reason(&mut self, publication: &Publication, handle: Option<Handle>) -> Result<Published> {
        let Self { caller, engine, now, .. } = self;
        let reason = String::from_utf8_lossy(publication.body());
        let attempts = match (handle, publication.header("TAGS"), publication.header("KEYS")) {
            _ if reason.is_empty() => return Ok(Published::Refused("a reason is empty")),
            (Some(handle), ..) => engine.attempt_of(handle, *now),
            (None, Some(queue), Some(id)) => {
                caller.require_reading(engine, &queue)?;
                // That right is to a queue. Another kind of group takes rights of its own.
                if engine.topic_of_queue(&caller.host, &queue).is_none() {
                    return Ok(Published::Refused("a reason names a queue that does not exist"));
                }
                engine.attempts_at(&caller.host.full_name(&queue), &id)
            }
            _ => {
                return Ok(Published::Refused(
                    "a reason needs the header x-delivery-tag of an unacked delivery on its channel, or TAGS and KEYS",
                ));
            }
        };
        Ok(match unless_fatal(attempts.and_then(|attempts| engine.give_reason(attempts, &reason, *now)))? {
            Ok(()) => Published::Taken,
            Err(full) if full.refusal() == Some(Refusal::DiskFull) => {
                Published::Refused("the disk has no room for a reason")
            }
            Err(_) => Published::Refused("a reason names no message that its queue holds or has failed"),
        })
    }

    /// Keeps room on the disk for a body of `size`, which is yet to be read. After [`Refusal::DiskFull`] it
    /// may be tried again. Gives how much it has kept.
    pub fn keep_room(&mut self, head: &Publication, size: usize) -> Result<usize> {
        if is_direct_reply(head) {
            return Ok(0);
        }
        self.engine.keep_room_for_body(&self.caller.host, head, size).map(|()| size)
    }

    pub fn give_room_back(&mut self, size: usize) {
        self.engine.give_room_back(size);
    }

    /// Lets all of a transaction's messages in, or none. After [`Refusal::DiskFull`] it may be tried again.
    pub fn admit(&mut self, intake: &Intake) -> Result<()> {
        self.engine.check_room_for_intake(intake)?;
        self.engine.admit(intake, self.now)
    }

    /// The handles are of deliveries on the caller's own connection, so this takes no further right.
    #[inline]
    pub fn settle(&mut self, handles: impl Iterator<Item = Handle>, answer: Answer) -> Result<()> {
        self.engine.answer(handles, answer, self.now)
    }
}
