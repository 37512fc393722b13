//! Virtual hosts, and the names that queues and exchanges have outside them.

use std::borrow::Cow;

use crate::model::error::{Result, require};
use crate::model::hash::stable_hash;
use crate::model::names::REASONS_TOPIC;

/// The virtual host whose queues have their plain names as topics and groups.
pub const DEFAULT_HOST: &str = "/";

/// How the names of queues begin that the broker has made.
pub const MADE_PREFIX: &str = "amq.gen-";

/// A connection, as far as the engine knows it.
#[derive(Clone, Debug)]
pub struct Host {
    name: String,
    connection: u64,
    /// How the names begin that the broker makes for this connection's user.
    own_prefix: String,
}

fn escaped(name: &str) -> Cow<'_, str> {
    if name.contains(['%', '/']) { name.replace('%', "%25").replace('/', "%2F").into() } else { name.into() }
}

/// What the queue or exchange `name` of the virtual host `host` is called outside it.
pub fn full_name<'a>(host: &str, name: &'a str) -> Cow<'a, str> {
    if host == DEFAULT_HOST { escaped(name) } else { format!("{}/{}", escaped(host), escaped(name)).into() }
}

/// Refuses a name that a client may not give to a queue or an exchange.
pub(crate) fn require_declarable(kind: &str, name: &str) -> Result<()> {
    require!(!name.starts_with("amq."), Reserved, "{kind} name '{name}' contains reserved prefix 'amq.*'");
    require!(
        name != REASONS_TOPIC,
        Reserved,
        "{kind} name '{name}' is reserved; publish reasons to it with no declaration"
    );
    // Such a name would garble the terminal of an operator who lists it.
    let has_control = name.contains(|character: char| character.is_control() && character != '\t');
    require!(!has_control, Unmet, "{kind} name {name:?} has a control character");
    Ok(())
}

impl Host {
    pub(crate) fn new(name: &str, connection: u64) -> Self {
        Self { name: name.into(), connection, own_prefix: MADE_PREFIX.into() }
    }

    /// The number of the connection, which no other connection ever has.
    pub(crate) fn connection(&self) -> u64 {
        self.connection
    }

    /// A name for a queue that the connection has declared without one.
    pub(crate) fn make_name(&self, random: u64, unique: u64) -> String {
        format!("{}{random:016x}{unique:x}", self.own_prefix)
    }

    /// Has the names that the broker makes show whose queues they are. No client can declare such a name.
    pub fn of_user(self, user: &str) -> Self {
        Self { own_prefix: format!("{MADE_PREFIX}{:016x}", stable_hash(user.as_bytes())), ..self }
    }

    /// Whether the broker has made this name for the connection's user.
    pub fn has_made(&self, name: &str) -> bool {
        name.starts_with(&self.own_prefix)
    }

    /// What a queue or exchange is called outside its virtual host: `host/name`, or in the default
    /// host just `name`. A slash or percent sign in either is written as in a URL.
    pub fn full_name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        full_name(&self.name, name)
    }

    /// How RabbitMQ's errors name a thing, which some programs search them for.
    pub fn describe(&self, kind: &str, name: &str) -> String {
        format!("{kind} '{}' in vhost '{}'", name.escape_debug(), self.name)
    }

    /// The virtual host's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}
