//! A user, as the settings give one.

use serde::Deserialize;

/// One user's secret and rights. In a pattern, `*` stands for any run of characters.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct User {
    /// RocketMQ's secret key, and the password for AMQP and HTTP.
    pub secret: String,
    /// A file that holds the secret, in place of `secret`.
    pub secret_file: Option<std::path::PathBuf>,
    /// The topics, AMQP queues and exchanges that it may send to.
    pub publish: Vec<String>,
    /// Those that it may read.
    pub consume: Vec<String>,
    /// The groups that it may consume in.
    pub groups: Vec<String>,
    /// The topics and groups that it may do anything with. `*` also shows it the broker as a whole.
    pub admin: Vec<String>,
    /// The AMQP virtual hosts that it may open, if not just `/`.
    pub vhosts: Option<Vec<String>>,
}

impl std::fmt::Debug for User {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("User").finish_non_exhaustive()
    }
}
