//! The stream that each client keeps open: its settings come in, and ours and transaction checks
//! go out. Its end is the first sign that a client is gone.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use reentry_engine::limits::{MAX_BODY, MAX_LITE_TOPIC, check_group_name, check_topic_name};
use reentry_engine::{Check, GroupChange, GroupRules, Mode, Start, TopicId, unless_fatal};
use reentry_proto::rocketmq::retry_policy::Strategy;
use reentry_proto::rocketmq::settings::PubSub;
use reentry_proto::rocketmq::telemetry_command::Command;
use reentry_proto::rocketmq::*;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::convert::{self, name, wire_duration};
use super::lite::SUBSCRIPTION_QUOTA;
use super::receive::{LONGEST_POLL, MAX_BATCH};
use super::status::{Fault, Outcome, ok};
use super::{Caller, Service};
use crate::listeners::grpc::{Responses, SILENCE_LIMIT, unavailable};

type Outbox = mpsc::Sender<Result<TelemetryCommand, tonic::Status>>;

/// The topics about whose transactions a producer may be asked.
#[derive(Clone, Default)]
struct Checker {
    topics: BTreeSet<TopicId>,
    /// Only then is it sure to have a checker, so it is asked before other producers are.
    has_sent_transactions: bool,
}

/// For each client with a stream open: how many, and what it may be asked.
#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<String, (usize, watch::Sender<Checker>)>>);

impl Sessions {
    /// A topic that a producer takes up later reaches its settings only minutes after.
    pub fn note_transaction(&self, client: &str, topic: TopicId) {
        if let Some((_, checker)) = self.0.lock().get(client) {
            checker.send_if_modified(|checker| {
                checker.topics.insert(topic) | !std::mem::replace(&mut checker.has_sent_transactions, true)
            });
        }
    }

    fn open(&self, client: &str) -> watch::Sender<Checker> {
        let mut sessions = self.0.lock();
        let (streams, checker) = sessions.entry(client.into()).or_default();
        *streams += 1;
        checker.clone()
    }

    /// Gives whether that was the client's last stream.
    fn close(&self, client: &str) -> bool {
        let mut sessions = self.0.lock();
        let left = sessions.get_mut(client).map(|(streams, _)| {
            *streams -= 1;
            *streams
        });
        left == Some(0) && sessions.remove(client).is_some()
    }
}

/// Python's client ignores a command that has no status.
fn command(command: Command) -> Result<TelemetryCommand, tonic::Status> {
    Ok(TelemetryCommand { status: ok(), command: Some(command) })
}

impl Service {
    pub(super) fn open_session(
        &self,
        caller: Caller,
        member_name: String,
        commands: Streaming<TelemetryCommand>,
    ) -> Responses<TelemetryCommand> {
        let (service, (outbox, outgoing)) = (self.clone(), mpsc::channel(16));
        tokio::spawn(async move {
            let checker = service.sessions.open(&member_name);
            let ended = tokio::select! {
                ended = service.answer_settings(&caller, commands, &checker, &outbox) => ended,
                ended = service.ask_about_transactions(&caller, checker.subscribe(), &outbox) => ended,
                () = service.node.stopping() => Err(Fault::Stopping),
            };
            if service.sessions.close(&member_name) && !service.node.is_stopping() {
                _ = service.node.run(|engine, now| {
                    engine
                        .members_named(&member_name)
                        .into_iter()
                        .try_for_each(|member| engine.disconnected(member, now))
                });
            }
            if let Err(Fault::Refused(code, why)) = &ended {
                caller.reporter.report(code.as_str_name(), why);
            }
            match ended {
                Ok(()) => {}
                Err(Fault::Refused(Code::Forbidden, why)) => {
                    _ = outbox.send(Err(tonic::Status::permission_denied(why))).await
                }
                Err(Fault::Refused(_, why)) => {
                    _ = outbox.send(Err(tonic::Status::invalid_argument(why))).await
                }
                Err(Fault::Stopping) => _ = outbox.send(Err(unavailable())).await,
            }
        });
        Box::pin(ReceiverStream::new(outgoing))
    }

    async fn answer_settings(
        &self,
        caller: &Caller,
        mut commands: Streaming<TelemetryCommand>,
        checker: &watch::Sender<Checker>,
        outbox: &Outbox,
    ) -> Outcome<()> {
        caller.require_id()?;
        let mut to_repeat = None;
        loop {
            tokio::select! {
                received = commands.message() => {
                    let Ok(Some(received)) = received else { return Ok(()) };
                    if let Some(Command::Settings(settings)) = received.command {
                        let settings = self.settle_on(caller, settings, checker)?;
                        to_repeat = caller.is_node().then(|| settings.clone());
                        _ = outbox.send(command(Command::Settings(settings))).await;
                    }
                }
                // Node's client misses an answer that beats its last route, and would wait for ever.
                () = sleep(Duration::from_secs(1)), if to_repeat.is_some() => {
                    _ = outbox.send(command(Command::Settings(to_repeat.take().unwrap_or_default()))).await;
                }
            }
        }
    }

    /// The client's settings, with those that are the broker's to decide filled in.
    fn settle_on(
        &self,
        caller: &Caller,
        mut settings: Settings,
        checker: &watch::Sender<Checker>,
    ) -> Outcome<Settings> {
        self.admit(caller, &settings)?;
        let client_type = settings.client_type();
        let policy = match &mut settings.pub_sub {
            Some(PubSub::Publishing(publishing)) => self.settle_publishing(publishing, checker)?,
            Some(PubSub::Subscription(subscription)) => {
                let rules = self.subscribe_early(caller, client_type, subscription)?;
                // Node's client cannot retry in its own process by a table. It gets one message of a
                // message group at a time anyway, so the broker can keep both order and time for it.
                subscription.fifo = Some(rules.fifo && !caller.is_node());
                subscription.receive_batch_size = Some(MAX_BATCH as i32);
                subscription.long_polling_timeout = Some(wire_duration(LONGEST_POLL));
                subscription.lite_subscription_quota = Some(SUBSCRIPTION_QUOTA as i32);
                subscription.max_lite_topic_size = Some(MAX_LITE_TOPIC as i32);
                let next = rules.backoff.into_iter().map(wire_duration).collect();
                let max_attempts = rules.max_reconsume_times.saturating_add(1).try_into().unwrap_or(i32::MAX);
                RetryPolicy {
                    max_attempts,
                    strategy: Some(Strategy::CustomizedBackoff(CustomizedBackoff { next })),
                }
            }
            None => {
                return Err(Fault::new(
                    Code::BadRequest,
                    "the settings are neither a producer's nor a consumer's",
                ));
            }
        };
        Ok(Settings { backoff_policy: Some(policy), metric: Some(Metric::default()), ..settings })
    }

    fn settle_publishing(
        &self,
        publishing: &mut Publishing,
        checker: &watch::Sender<Checker>,
    ) -> Outcome<RetryPolicy> {
        publishing.topics.iter().try_for_each(|topic| check_topic_name(&topic.name))?;
        let topics: Vec<_> = self.node.run(|engine, _| {
            Ok(publishing.topics.iter().flat_map(|topic| engine.find_topic(&topic.name)).collect())
        })?;
        checker.send_modify(|checker| checker.topics.extend(topics));
        (publishing.max_body_size, publishing.validate_message_type) = (MAX_BODY as i32, true);
        let [initial, max] = [10, 1000].map(|millis| Some(wire_duration(Duration::from_millis(millis))));
        Ok(RetryPolicy {
            max_attempts: 3,
            strategy: Some(Strategy::ExponentialBackoff(ExponentialBackoff {
                initial,
                max,
                multiplier: 2.0,
            })),
        })
    }

    /// Subscribes before the first poll, so that a new group misses nothing that is sent in between.
    fn subscribe_early(
        &self,
        caller: &Caller,
        client_type: ClientType,
        subscription: &Subscription,
    ) -> Outcome<GroupRules> {
        let group = name(&subscription.group);
        check_group_name(group)?;
        let mut wanted = Vec::new();
        for entry in &subscription.subscriptions {
            check_topic_name(name(&entry.topic))?;
            wanted.push((name(&entry.topic), convert::filter(entry.expression.clone())?));
        }
        let member_name = caller.member_name()?;
        let lite = matches!(client_type, ClientType::LitePushConsumer | ClientType::LiteSimpleConsumer);
        Ok(self.node.run(|engine, now| {
            engine.set_group(group, GroupChange { lite: Some(lite), ..GroupChange::default() }, now)?;
            // What is refused here is refused again at the poll, where the client shows the error.
            if !lite
                && client_type != ClientType::PullConsumer
                && let Ok(member) =
                    unless_fatal(engine.join(group, &member_name, Mode::Lease, Some(SILENCE_LIMIT), now))?
            {
                for (topic, filter) in wanted {
                    let topic = engine.use_topic(topic, now);
                    _ = unless_fatal(
                        topic.and_then(|topic| engine.subscribe(member, topic, filter, Start::Stock, now)),
                    )?;
                }
            }
            Ok(engine.group_rules(group))
        })?)
    }

    async fn ask_about_transactions(
        &self,
        caller: &Caller,
        mut checker: watch::Receiver<Checker>,
        outbox: &Outbox,
    ) -> Outcome<()> {
        loop {
            let Checker { topics, has_sent_transactions } = checker.borrow_and_update().clone();
            let (topics, reserve) = (
                Vec::from_iter(topics),
                Duration::from_millis(if has_sent_transactions { 20 } else { 1000 }),
            );
            let checks = tokio::select! {
                checks = self.node.next_checks(&topics, reserve) => checks?,
                _ = checker.changed() => continue,
            };
            for Check { ticket, found } in checks {
                let topic = Resource { name: found.topic.to_string(), ..Resource::default() };
                let message = Some(self.wire_message(found, &topic, caller, |_| {}));
                let question =
                    RecoverOrphanedTransactionCommand { message, transaction_id: ticket.to_string() };
                _ = outbox.send(command(Command::RecoverOrphanedTransactionCommand(question))).await;
            }
        }
    }
}
