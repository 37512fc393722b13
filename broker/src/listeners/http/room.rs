//! Waiting for memory before messages become JSON.

use reentry_engine::Found;

use super::error::ApiError;
use crate::listeners::portions::stored_size;
use crate::net::memory::Outflow;

/// JSON writes a control character as `\u0001`.
const ADDED_FOR_A_CONTROL: usize = 5;

/// The most that a message takes in a response, about.
fn json_size(found: &Found) -> usize {
    let mut plain = found.clone();
    plain.message.decompress();
    let controls = plain.message.body.iter().filter(|byte| byte.is_ascii_control()).count();
    stored_size(&plain) + ADDED_FOR_A_CONTROL * controls
}

/// The response must be made with no further wait.
pub(super) async fn room_for_json(
    outflow: &Outflow,
    messages: impl Iterator<Item = &Found>,
) -> Result<(), ApiError> {
    let size = messages.map(json_size).sum();
    outflow.room_for(size).await.map_err(|_| ApiError::stopping())
}
