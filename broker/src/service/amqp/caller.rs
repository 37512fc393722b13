//! A user in a virtual host, and the rights that AMQP's operations take.

use amq_protocol::types::FieldTable;
use reentry_engine::amqp::{
    BindTo, Host, MADE_PREFIX, Named, Publication, QueueDeclaration, names_in_arguments,
};
use reentry_engine::{Leader, Refusal, Result, Role, quoted};

use crate::node::Node;
use crate::service::access::{Need, Principal};
use crate::service::caller::Caller;
use crate::service::clients::replies::{Replies, is_reply};
use crate::service::handle::Service;

/// A signed-in user on one connection to a virtual host.
pub(crate) struct AmqpCaller {
    caller: Caller,
    /// The name that it signed in with, also on a broker without users.
    pub(super) user: String,
    pub(super) host: Host,
}

impl Caller {
    /// `user` is the name that the client has signed in with.
    pub fn open_virtual_host(self, name: &str, user: String) -> Result<AmqpCaller> {
        let shown = name.escape_debug();
        if !self.principal.may_open(name) {
            return Err(
                Refusal::Forbidden.because(format!("access to vhost '{shown}' refused for user '{user}'"))
            );
        }
        if !self.service().0.virtual_hosts.contains(name) {
            let problem = format!("vhost '{shown}' not found: add it to the setting amqp_vhosts");
            return Err(Refusal::Missing.because(problem));
        }
        let host = self.node().run(|engine, now| engine.open_host(name, now))?.of_user(&user);
        Ok(AmqpCaller { caller: self, user, host })
    }
}

impl AmqpCaller {
    pub fn service(&self) -> &Service {
        self.caller.service()
    }

    /// Whether `secret` would let this user in.
    pub fn has_secret(&self, secret: &[u8]) -> bool {
        self.service().sign_in_with_password(&self.user, secret).is_ok()
    }

    pub(super) fn node(&self) -> &Node {
        self.caller.node()
    }

    pub(super) fn replies(&self) -> &Replies {
        &self.service().0.replies
    }

    fn principal(&self) -> &Principal {
        &self.caller.principal
    }

    /// Checks a right to a queue or exchange. A queue that the broker has named is its maker's, and
    /// takes replies from any user who has been told its name.
    pub(super) fn require(&self, engine: &Leader, need: impl Fn(&str) -> Need, name: &str) -> Result<()> {
        if self.principal().is_anyone() {
            return Ok(());
        }
        let is_reply = name.starts_with(MADE_PREFIX) && matches!(need(name), Need::Publish(_));
        if is_reply || self.host.has_made(name) {
            return self.principal().check(engine, &[Need::Anything]);
        }
        self.principal().check(engine, &[need(&self.host.full_name(name))])
    }

    pub(super) fn require_publishing(&self, engine: &Leader, publication: &Publication) -> Result<()> {
        if self.principal().is_anyone() {
            return Ok(());
        }
        let exchange = &publication.envelope().exchange;
        if !exchange.is_empty() {
            return self.require(engine, |name| Need::Publish(name), exchange);
        }
        for key in publication.routing_keys() {
            if is_reply(key) {
                self.principal().check(engine, &[Need::Anything])?;
            } else {
                self.require(engine, |name| Need::Publish(name), key)?;
            }
        }
        Ok(())
    }

    /// A queue may read a topic of another name, which takes a right of its own. If that topic holds
    /// a group's dead letters, the right ends when the group begins to read what the user may not.
    pub(super) fn require_reading(&self, engine: &Leader, queue: &str) -> Result<()> {
        if self.principal().is_anyone() {
            return Ok(());
        }
        self.require(engine, |name| Need::Consume(name), queue)?;
        if let Some(topic) = engine.topic_of_queue(&self.host, queue)
            && *topic != *self.host.full_name(queue)
            && !self.principal().allows(engine, Need::Consume(&topic))
        {
            return Err(Refusal::Forbidden.because(format!(
                "the user {} may not consume from the topic that the queue {} reads",
                self.principal().name(),
                quoted(queue)
            )));
        }
        Ok(())
    }

    /// Programs declare what they use, so that takes no more than using it, and all that it leads to.
    pub(super) fn require_declaring(
        &self,
        engine: &Leader,
        name: &str,
        arguments: &FieldTable,
    ) -> Result<()> {
        self.require_looking(engine, name)?;
        for named in names_in_arguments(arguments) {
            match named {
                Named::Exchange("", key) => {
                    self.require(engine, |name| Need::Publish(name), key.unwrap_or("amq.default"))?;
                }
                Named::Exchange(exchange, _) => self.require(engine, |name| Need::Publish(name), exchange)?,
                Named::Topic(topic) => {
                    self.principal().check(engine, &[Need::Consume(topic)])?;
                    if !name.is_empty() {
                        self.require(engine, |name| Need::Group(name), name)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// For a passive declaration, whose arguments mean nothing.
    pub(super) fn require_looking(&self, engine: &Leader, name: &str) -> Result<()> {
        match name {
            "" => self.principal().check(engine, &[Need::Anything]),
            _ => self.require(engine, |name| Need::Use(name), name),
        }
    }

    /// Whoever makes a queue decides what becomes of all that others send to it, or have sent to
    /// the topic of its name.
    pub(super) fn require_making(&self, engine: &Leader, wanted: &QueueDeclaration) -> Result<()> {
        let &QueueDeclaration { name, durable, exclusive, auto_delete, arguments } = wanted;
        if self.principal().is_anyone() || engine.topic_of_queue(&self.host, name).is_some() {
            return Ok(());
        }
        let passes_on = arguments.contains_key("x-dead-letter-exchange");
        let reads_failures = names_in_arguments(arguments).any(|named| match named {
            Named::Topic(topic) => matches!(Role::of(topic), Role::DeadLetters | Role::Retries),
            Named::Exchange(..) => false,
        });
        // The group may fail messages of any topic later, and they would move on with no user to check.
        if passes_on && reads_failures {
            self.principal().check(engine, &[Need::AdminOfAll])?;
        }
        if name.is_empty() {
            return Ok(());
        }
        let may_vanish = exclusive || auto_delete || !durable || arguments.contains_key("x-expires");
        let is_taken = engine.is_name_taken(&self.host, name);
        if is_taken && may_vanish {
            self.require(engine, |name| Need::Admin(name), name)
        } else if is_taken || may_vanish || passes_on {
            self.require(engine, |name| Need::Consume(name), name)
        } else {
            Ok(())
        }
    }

    /// For making a binding, or with `is_bound` false for removing it.
    pub(super) fn require_binding(
        &self,
        engine: &Leader,
        source: &str,
        to: BindTo,
        is_bound: bool,
    ) -> Result<()> {
        self.require(engine, |name| Need::Consume(name), source)?;
        let may_feed = is_bound && self.require(engine, |name| Need::Publish(name), source).is_ok();
        match to {
            BindTo::Queue(queue) if may_feed => self.require(engine, |name| Need::Publish(name), queue),
            BindTo::Queue(queue) => self.require(engine, |name| Need::Use(name), queue),
            BindTo::Exchange(exchange) => self.require(engine, |name| Need::Publish(name), exchange),
        }
    }
}
