//! The result of sending one message, as JSON.

use serde::Serialize;
use utoipa::ToSchema;

/// Where a message was stored.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    pub id: String,
    pub topic: String,
    pub queue: u32,
    pub offset: u64,
    /// What recalls a timed message, or ends a transaction.
    #[schema(required)]
    pub ticket: Option<String>,
}
