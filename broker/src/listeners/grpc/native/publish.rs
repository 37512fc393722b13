//! The publish stream. Requests are read and stored as fast as the disk takes them, while their
//! responses wait in line for their commits.

use futures_util::StreamExt;
use prost::Message as _;
use reentry_engine::{Error, Receipt};
use reentry_proto::v1;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::convert::{self, status};
use crate::listeners::grpc::calls::{Responses, unavailable};
use crate::listeners::grpc::refusals::Reporter;
use crate::listeners::grpc::streams::Requests;
use crate::listeners::turn::Turn;
use crate::net::memory::Claim;
use crate::service::{Caller, Commit};

/// How many responses may wait for a commit or for a client that does not read them.
const MAX_WAITING_RESPONSES: usize = 4096;

type Waiting = Result<(v1::PublishResponse, Commit, Claim), Status>;

pub(super) fn serve(
    caller: Caller,
    reporter: Reporter,
    requests: Requests<v1::PublishRequest>,
) -> Responses<v1::PublishResponse> {
    let (line, waiting) = mpsc::channel::<Waiting>(MAX_WAITING_RESPONSES);
    tokio::spawn(async move {
        let ended = tokio::select! {
            ended = store_requests(&caller, &reporter, requests, &line) => ended,
            () = caller.service().stopping() => Err(unavailable()),
        };
        if let Err(status) = ended {
            reporter.report_status(&status);
            _ = line.send(Err(status)).await;
        }
    });
    Box::pin(ReceiverStream::new(waiting).then(async |waiting| {
        let (response, commit, _claim) = waiting?;
        commit.wait().await.map(|()| response).map_err(status)
    }))
}

async fn store_requests(
    caller: &Caller,
    reporter: &Reporter,
    mut requests: Requests<v1::PublishRequest>,
    line: &mpsc::Sender<Waiting>,
) -> Result<(), Status> {
    // It carries over what there is to say of oneway messages until a response is due.
    let mut response = v1::PublishResponse::default();
    let outflow = reporter.link.outflow();
    while let Some(request) = requests.message().await? {
        let turn = Turn::begin();
        let mut refused = Vec::new();
        let published = caller.publish(request, |outcome, is_oneway| match outcome {
            Ok(_) if is_oneway => {}
            Ok(receipt) => add_receipt(&mut response.outcomes, receipt),
            Err(error) => refused.push(add_refusal(&mut response, error, is_oneway)),
        });
        if let Some(commit) = published.await.map_err(status)? {
            let claim =
                outflow.claim(response.outcomes.len() * size_of::<v1::Outcome>() + response.encoded_len());
            _ = line.send(Ok((std::mem::take(&mut response), commit, claim))).await;
        }
        convert::report(reporter, &refused);
        outflow.room_for(1).await?;
        turn.end().await;
    }
    Ok(())
}

/// Gives the refusal that it has added.
fn add_refusal(response: &mut v1::PublishResponse, error: &Error, is_oneway: bool) -> v1::Refusal {
    let refusal = convert::refusal(error);
    if is_oneway {
        response.oneway_refused += 1;
        response.oneway_refusal.get_or_insert_with(|| refusal.clone());
    } else {
        response.outcomes.push(v1::Outcome {
            count: 1,
            refusal: Some(refusal.clone()),
            ..Default::default()
        });
    }
    refusal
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
