//! What the service knows of connected clients. None of it is stored: after a restart, the clients
//! bring it back.

pub(super) mod checker;
pub(super) mod classic;
pub(super) mod replies;
pub(super) mod streams;
