//! The terms on which consumers take messages, and their names.

use super::limits::label;

/// How a group consumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The broker hands out messages and takes acks in any order.
    Lease,
    /// Clients own queues and commit a position.
    Offset,
}

/// What keeps a lease alive, besides its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Nothing. It lasts until its deadline, whatever becomes of its member.
    Timed,
    /// Its member's connection, so a restart of the broker ends it at once.
    Connection,
    /// Its member's heartbeats. After a restart the member has a few seconds to settle it.
    Renewed,
}

/// Ends the user's part of a member's name. No user's name has it.
const END_OF_USER: char = '\0';

/// The name for a member that `user` calls `client_id`. Two users cannot choose the same name.
pub fn member_name(user: &str, client_id: &str) -> String {
    format!("{user}{END_OF_USER}{client_id}")
}

/// What operators see of a member's name.
pub(crate) fn shown_name(name: &str) -> &str {
    label(name.split_once(END_OF_USER).map_or(name, |(_, client_id)| client_id))
}
