//! Serves the connections that other nodes open.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use reentry_store::{Identity, Location};

use crate::check::take_check;
use crate::cluster::Cluster;
use crate::host::Stream;
use crate::member::{Leadership, Member};
use crate::peers::appends::take_appends;
use crate::peers::link::{Link, malformed, receive, send, within};
use crate::peers::seeding::take_seed;
use crate::peers::wire::hello::Purpose;
use crate::peers::wire::{Answer, Call, Client, Hello, Nothing, Report, Segments, Welcome, answer, call};

const PATIENCE: Duration = Duration::from_secs(10);
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A client that another node passes on to this one, which leads.
pub struct RelayedClient {
    /// Who it is, and what it has dialled.
    pub client: Client,
    /// The node that passes it on.
    pub relay: u64,
    /// Its bytes.
    pub stream: Box<dyn Stream>,
}

impl Cluster {
    pub(crate) fn report(&self) -> Report {
        let mut report = Report {
            free_bytes: self.0.disk.space().map_or(0, |space| space.free),
            time: self.0.host.wall_clock().0,
            version: VERSION.into(),
            has_data: self.0.has_data.load(Relaxed),
            founding: self.0.founding.load(SeqCst),
            shared_settings: self.0.settings.shared.clone(),
            ..Report::default()
        };
        if let Some(member) = self.member() {
            let replica = &member.0.replica;
            Identity { cluster: report.cluster, node: report.node } = replica.identity;
            if member.0.asked_to_start_anew.is_cancelled() {
                // Nobody may count on its vote any more.
                report.node = 0;
            }
            report.durable_index = replica.log.durable_index();
            report.durable_term = replica.log.id_of(report.durable_index).map_or(0, |id| id.term);
            report.is_serving = member.0.is_serving.load(Relaxed);
            report.is_drained = member.is_drained();
            report.is_full = replica.room.lock().is_full();
            report.leader = match member.current_leadership() {
                Leadership::Unknown => String::new(),
                Leadership::Here => self.0.settings.address.clone(),
                Leadership::At(address) => address,
            };
        }
        report
    }

    /// Serves a connection from another node until it ends, unless it brings a client.
    pub async fn serve(&self, mut link: Box<dyn Stream>) -> io::Result<Option<RelayedClient>> {
        let hello: Hello = within(PATIENCE, receive(&mut link)).await?;
        let admitted = self.admit(&hello);
        send(&mut link, &Welcome { refusal: admitted.as_ref().err().copied().unwrap_or_default().into() })
            .await?;
        match (hello.purpose(), admitted) {
            (_, Err(_)) => {}
            (Purpose::Calls, Ok(member)) => self.answer_call(link, member.as_ref()).await?,
            (_, Ok(None)) => return Err(malformed()),
            (Purpose::Relay, Ok(Some(_))) => {
                let client = hello.client.ok_or_else(malformed)?;
                return Ok(Some(RelayedClient { client, relay: hello.relay, stream: link }));
            }
            (Purpose::Appends, Ok(Some(Member(member)))) => {
                take_appends(link, &member.raft, member.replica.clone()).await?;
            }
            (Purpose::Seed, Ok(Some(Member(member)))) => {
                take_seed(link, &member.raft, &member.replica).await?
            }
            (Purpose::Check, Ok(Some(Member(member)))) => take_check(link, &member.replica).await?,
        }
        Ok(None)
    }

    /// Gives no member to a caller that names no cluster, which may only ask for a report.
    fn admit(&self, hello: &Hello) -> std::result::Result<Option<Member>, &'static str> {
        if hello.shard != 0 || Purpose::try_from(hello.purpose).is_err() {
            return Err("the node has an earlier release");
        }
        if hello.cluster == 0 {
            return Ok(None);
        }
        let Some(member) = self.member() else {
            if hello.to != 0 {
                self.0.claimed.cancel();
            }
            return Err("the node is in no cluster");
        };
        let identity = member.0.replica.identity;
        if hello.cluster != identity.cluster {
            Err("the node is in another cluster")
        } else if hello.to != 0 && hello.to != identity.node {
            Err("another node has the address now")
        } else if hello.purpose() == Purpose::Relay && !member.0.raft.is_leader() {
            Err("the node does not lead")
        } else {
            Ok(Some(member))
        }
    }

    async fn answer_call(&self, mut link: Link, member: Option<&Member>) -> io::Result<()> {
        let Call { kind } = within(PATIENCE, receive(&mut link)).await?;
        let answer = match (kind.ok_or_else(malformed)?, member) {
            (call::Kind::Report(_), _) => answer::Kind::Report(self.report()),
            (_, None) => return Err(malformed()),
            (call::Kind::Canvass(canvass), Some(member)) => {
                answer::Kind::Ballot(canvass.answer(&member.0.raft, member.0.replica.known_time()).await?)
            }
            (call::Kind::Handover(handover), Some(member)) => {
                handover.answer(&member.0.raft).await?;
                answer::Kind::Done(Nothing {})
            }
            (call::Kind::Fetch(place), Some(Member(member))) => {
                let (place, settled) = (Location::from_word(place), member.replica.settled());
                let copies = member.replica.on_disk(move |log| log.copies_from(place, settled)).await;
                answer::Kind::Copies(copies.map_err(io::Error::other)?)
            }
            (call::Kind::Join(join), Some(member)) => {
                member.note_join(join);
                answer::Kind::Report(self.report())
            }
            // Another node may lack a segment that is needed.
            (call::Kind::ListSegments(_), Some(Member(member))) if !member.is_serving.load(Relaxed) => {
                answer::Kind::Done(Nothing {})
            }
            (call::Kind::ListSegments(_), Some(Member(member))) => {
                answer::Kind::Segments(Segments { numbers: member.replica.log.segment_numbers() })
            }
            (call::Kind::SetDrained(is_drained), Some(Member(member))) => {
                if member.replica.is_drained.swap(is_drained, Relaxed) != is_drained {
                    tracing::info!(
                        "this node is {}",
                        if is_drained { "drained" } else { "no longer drained" }
                    );
                }
                answer::Kind::Done(Nothing {})
            }
            (call::Kind::StartAnew(_), Some(Member(member))) => {
                member.asked_to_start_anew.cancel();
                answer::Kind::Done(Nothing {})
            }
        };
        send(&mut link, &Answer { kind: Some(answer) }).await
    }
}
