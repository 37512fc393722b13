//! On RabbitMQ, a message for a consumer with room has left its queue by the time of the next
//! method. Here it leaves after its commit, so a method that would count or take it waits for that.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::timeout;

use super::connection::Session;
use super::fault::Outcome;
use crate::access::Need;
use crate::node::Polled;

/// A consumer that does not come loses its share sooner. This bounds the wait for a slow one.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

impl Session {
    /// Waits until the consumers of `queue` have taken what is on its way to them.
    pub async fn let_consumers_take(&mut self, queue: &str) -> Outcome {
        let node = self.node().clone();
        let caller = self.terms.caller.clone();
        let (is_expected, has_hidden_messages) = node.run(|engine, _| {
            let is_expected = engine.expects_handover(&caller.host, queue)
                && caller.require(engine, |name| Need::Use(name), queue).is_ok();
            Ok((is_expected, engine.has_hidden_messages()))
        })?;
        if !is_expected {
            return Ok(());
        }
        if has_hidden_messages {
            node.commit(|_, _| Ok(())).await?;
        }
        let Some(handover) = node.run(|engine, now| engine.begin_handover(&caller.host, queue, now))? else {
            return Ok(());
        };
        let taken = node.poll(None, |engine, now| {
            Ok(match engine.watch_handover(&handover, now)? {
                Some(interest) => Polled::Wait(vec![interest]),
                None => Polled::Ready(()),
            })
        });
        let mut taken = std::pin::pin!(timeout(LONGEST_WAIT, taken));
        // The consumers may be this connection's own, which only this task serves.
        loop {
            let may_deliver = self.may_deliver()?;
            tokio::select! {
                biased;
                _ = &mut taken => return Ok(()),
                Some(arrival) = self.consumers.next(), if may_deliver => self.hand_over(arrival)?,
            }
            self.outbox.send(&node)?;
        }
    }
}
