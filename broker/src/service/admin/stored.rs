//! A stored message as `reentry.v1` has it.

use bytes::Bytes;
use reentry_engine::{Delivery, Found, HALF_TOPIC};
use reentry_proto::v1;

use crate::text::content::content_of;

pub(crate) fn stored(mut found: Found) -> v1::Stored {
    found.message.decompress();
    let id = std::mem::take(&mut found.message.id);
    let origin = found.origin.map(|origin| v1::Origin {
        topic: origin.topic.to_string(),
        group: origin.group.as_deref().unwrap_or_default().into(),
        failures: origin.failures,
        in_transaction: *found.topic == *HALF_TOPIC,
        due: origin.due.map(|due| due.0),
        attempts: (origin.attempts.into_iter())
            .map(|attempt| v1::Attempt {
                time: attempt.time.0,
                consumer: attempt.consumer,
                reason: attempt.reason,
                forgiven: attempt.is_forgiven,
            })
            .collect(),
    });
    v1::Stored {
        id,
        topic: found.topic.to_string(),
        queue: found.address.queue,
        offset: found.address.offset,
        stored_at: found.stored_at.0,
        content: Some(content_of(found.message)),
        origin,
        ..Default::default()
    }
}

pub(crate) fn delivery(Delivery { found, handle, reconsume_times, .. }: Delivery) -> v1::Stored {
    v1::Stored { handle: Bytes::copy_from_slice(&handle.to_bytes()), reconsume_times, ..stored(found) }
}
