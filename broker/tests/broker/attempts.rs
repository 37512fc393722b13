//! The promise: 3 attempts for sync, 2 for async, 1 for oneway, and a resend is stored once.

use reentry_client::{Error, Producer, ProducerOptions};

use crate::proxy::{Harm, MARK, Proxy};
use crate::*;

async fn through(harms: &[Harm], timeout: Duration) -> (Embedded, Proxy, Producer) {
    let embedded = Embedded::start().await;
    let proxy = Proxy::start(embedded.broker.grpc_address(), harms).await;
    let client = Client::connect(&proxy.address).await.unwrap();
    (embedded, proxy, client.producer_with(ProducerOptions { timeout, ..ProducerOptions::default() }))
}

fn marked() -> Message {
    Message::new("t", MARK)
}

#[tokio::test]
async fn each_mode_makes_its_number_of_attempts() {
    let default_timeout = ProducerOptions::default().timeout;
    for (harm, stored) in [(Harm::DropConnection, 0), (Harm::DropReply, 1), (Harm::GoQuiet, 1)] {
        let (embedded, proxy, producer) = through(&[harm; 9], default_timeout).await;
        let error = producer.send(marked()).await.unwrap_err();
        assert_eq!((proxy.attempts(), *error.message, error.may_be_stored), (3, marked(), true), "{harm:?}");
        assert_eq!(matches!(error.reason, Error::TimedOut(_)), harm == Harm::GoQuiet);
        assert_eq!(read_all(&embedded.client, "t").await.len(), stored, "{harm:?}");

        producer.send_async(marked()).await.await.unwrap_err();
        assert_eq!(proxy.attempts(), 3 + 2, "{harm:?}");

        producer.send_oneway(marked()).await;
        let trouble = producer.flush().await.unwrap_err();
        assert_eq!((proxy.attempts(), trouble.lost, trouble.unconfirmed), (3 + 2 + 1, 0, 1), "{harm:?}");
        assert_eq!(read_all(&embedded.client, "t").await.len(), 3 * stored, "{harm:?}");
    }
}

#[tokio::test]
async fn a_resend_after_a_lost_reply_is_stored_once_and_answered_as_the_first_was() {
    let (embedded, proxy, producer) = through(&[Harm::DropReply; 2], PATIENCE).await;
    let receipt = producer.send(marked()).await.unwrap();
    let [stored] = &read_all(&embedded.client, "t").await[..] else { panic!("stored once") };
    assert_eq!((proxy.attempts(), &stored.id), (3, &receipt.message_id()));
    assert_eq!((stored.queue, stored.offset), (receipt.queue, receipt.offset));
}

#[tokio::test]
async fn a_resend_is_stored_once_across_a_restart_and_waiting_for_it_costs_no_attempt() {
    let (embedded, proxy, producer) = through(&[Harm::GoQuiet], PATIENCE * 2).await;
    let pending = producer.send_async(marked()).await;
    eventually(async || read_all(&embedded.client, "t").await.len() == 1).await;
    proxy.plan.lock().is_down = true;
    let embedded = embedded.restart().await;
    eventually(async || proxy.plan.lock().turned_away >= 4).await;
    proxy.plan.lock().is_down = false;

    soon(pending).await.unwrap();
    assert_eq!((proxy.attempts(), read_all(&embedded.client, "t").await.len()), (2, 1));
}

#[tokio::test]
async fn a_pipeline_keeps_its_order_through_a_lost_reply() {
    let (embedded, _proxy, producer) = through(&[Harm::DropReply], PATIENCE).await;
    let sent: Vec<String> = (0..3000).map(|n| if n == 1500 { MARK.into() } else { n.to_string() }).collect();
    let mut pending = Vec::new();
    for body in &sent {
        pending.push(producer.send_async(Message::new("t", body.clone())).await);
    }
    futures_util::future::try_join_all(pending).await.unwrap();
    assert_eq!(texts(&read_all(&embedded.client, "t").await), sent);
}

#[tokio::test]
async fn without_a_broker_a_send_fails_with_the_cause_and_is_known_not_to_be_stored() {
    let embedded = Embedded::start().await;
    let producer =
        embedded.client.producer_with(ProducerOptions { timeout: 10 * MOMENT, ..Default::default() });
    embedded.broker.shutdown().await.unwrap();
    let error = soon(producer.send(marked())).await.unwrap_err();
    assert!(!error.may_be_stored && error.to_string().contains("refused"), "{error}");
    producer.send_oneway(marked()).await;
    assert_eq!(soon(producer.flush()).await.unwrap_err().lost, 1);
    soon(producer.flush()).await.unwrap();
}
