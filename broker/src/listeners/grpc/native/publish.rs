//! The publish stream. Requests are read and stored as fast as the disk takes them, while their
//! responses wait in line for their commits.

use futures_util::StreamExt;
use reentry_engine::{Engine, Outgoing, Receipt, Refusal, Result, Sequence, Time, unless_fatal};
use reentry_proto::v1::{self, MAX_BATCH};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::convert::{self, status};
use crate::access::Need;
use crate::listeners::grpc::refusals::Reporter;
use crate::listeners::grpc::{Responses, unavailable};
use crate::node::Commit;
use crate::service::admin::Operator;

/// How many responses may wait for a commit or for a client that does not read them.
const MAX_WAITING_RESPONSES: usize = 4096;

type Waiting = std::result::Result<(v1::PublishResponse, Commit), Status>;

/// A batch whose messages have been checked, which needs no lock.
struct Checked {
    /// Its topic, if the caller may send to that.
    topic: Result<String>,
    oneway: bool,
    /// Each with whether the type of its topic is not to be checked.
    messages: Vec<Result<(Outgoing, bool)>>,
}

pub(super) fn serve(
    caller: Operator,
    reporter: Reporter,
    requests: Streaming<v1::PublishRequest>,
) -> Responses<v1::PublishResponse> {
    let (line, waiting) = mpsc::channel::<Waiting>(MAX_WAITING_RESPONSES);
    tokio::spawn(async move {
        let ended = tokio::select! {
            ended = store_requests(&caller, &reporter, requests, &line) => ended,
            () = caller.node.stopping() => Err(unavailable()),
        };
        if let Err(status) = ended {
            reporter.report_status(&status);
            _ = line.send(Err(status)).await;
        }
    });
    Box::pin(ReceiverStream::new(waiting).then(async |waiting| {
        let (response, commit) = waiting?;
        commit.wait().await.map(|()| response).map_err(status)
    }))
}

async fn store_requests(
    caller: &Operator,
    reporter: &Reporter,
    mut requests: Streaming<v1::PublishRequest>,
    line: &mpsc::Sender<Waiting>,
) -> std::result::Result<(), Status> {
    // It carries over what there is to say of oneway messages until a response is due.
    let (mut response, node) = (v1::PublishResponse::default(), &caller.node);
    while let Some(request) = requests.message().await? {
        let is_answered = request.flush || request.batches.iter().any(|batch| !batch.oneway);
        let batches = check(request, caller).map_err(status)?;
        node.room().await.map_err(status)?;
        let mut refused = Vec::new();
        let store = |engine: &mut Engine, now| {
            batches.into_iter().try_for_each(|batch| store(engine, batch, &mut response, &mut refused, now))
        };
        if is_answered {
            let ((), commit) = node.submit(store).map_err(status)?;
            _ = line.send(Ok((std::mem::take(&mut response), commit))).await;
        } else {
            node.run(store).map_err(status)?;
        }
        super::report(reporter, &refused);
    }
    Ok(())
}

fn check(request: v1::PublishRequest, caller: &Operator) -> Result<Vec<Checked>> {
    let v1::PublishRequest { producer, settled_below, batches, .. } = request;
    if batches.iter().map(|batch| batch.messages.len().max(1)).sum::<usize>() > MAX_BATCH {
        return Err(
            Refusal::IllegalSetting.because(format!("a request may hold {MAX_BATCH} messages at most"))
        );
    }
    let user = Sequence::user_named(caller.principal.name());
    let check_batch = |v1::Batch { topic, first_sequence, oneway, messages }: v1::Batch| {
        let messages = (0..).zip(messages).map(|(nth, outgoing): (u64, v1::Outgoing)| {
            let sequence =
                Sequence { producer, number: first_sequence.wrapping_add(nth), settled_below, user };
            let any_type = outgoing.any_type;
            let mut outgoing = convert::outgoing(outgoing, Some(sequence))?;
            caller.drop_foreign_exchange(&topic, &mut outgoing.message);
            Ok((outgoing, any_type))
        });
        let messages = messages.collect();
        Checked { topic: caller.require(&[Need::Publish(&topic)]).map(|()| topic), oneway, messages }
    };
    if producer == 0 {
        // Or all who leave it out would be one producer, and their sends each other's resends.
        return Err(Refusal::IllegalSetting.because("a request needs its producer's random id"));
    }
    Ok(batches.into_iter().map(check_batch).collect())
}

fn store(
    engine: &mut Engine,
    batch: Checked,
    response: &mut v1::PublishResponse,
    refused: &mut Vec<v1::Refusal>,
    now: Time,
) -> Result<()> {
    let route = unless_fatal(batch.topic.and_then(|topic| engine.route(&topic, None, now)))?
        .map_err(|error| convert::refusal(&error));
    for message in batch.messages {
        let result = match (&route, message) {
            (Err(refusal), _) => Err(refusal.clone()),
            (_, Err(error)) => Err(convert::refusal(&error)),
            (Ok(route), Ok((outgoing, any_type))) => {
                let route = if any_type { route.for_any_type() } else { *route };
                unless_fatal(engine.send(route, outgoing, now))?.map_err(|error| convert::refusal(&error))
            }
        };
        if let Err(refusal) = &result {
            refused.push(refusal.clone());
        }
        match result {
            Ok(_) if batch.oneway => {}
            Err(refusal) if batch.oneway => {
                response.oneway_refused += 1;
                response.oneway_refusal.get_or_insert(refusal);
            }
            Ok(receipt) => add_receipt(&mut response.outcomes, receipt),
            Err(refusal) => {
                response.outcomes.push(v1::Outcome { count: 1, refusal: Some(refusal), ..Default::default() })
            }
        }
    }
    Ok(())
}

fn add_receipt(outcomes: &mut Vec<v1::Outcome>, Receipt { address, ticket }: Receipt) {
    match outcomes.last_mut() {
        Some(run)
            if (run.queue, run.first_offset + u64::from(run.count)) == (address.queue, address.offset)
                && (ticket.is_none() && run.ticket.is_empty() && run.refusal.is_none()) =>
        {
            run.count += 1;
        }
        _ => outcomes.push(v1::Outcome {
            count: 1,
            queue: address.queue,
            first_offset: address.offset,
            ticket: ticket.map(|ticket| ticket.to_string()).unwrap_or_default(),
            refusal: None,
        }),
    }
}
