//! Who has signed a request.

use base64::Engine as _;

use super::request::Outcome;
use super::wire::Command;
use crate::service::{Caller, Service};

/// The signature covers the values of all other fields, in the order of their names, and the body.
pub(super) fn sign_in(service: &Service, request: &Command) -> Outcome<Caller> {
    let is_signed = |name: &str| match name {
        "Signature" => false,
        "_UNIQUE_KEY_QUERY" => request.version > 399,
        "SecurityToken" => !request.is_from_go(),
        _ => true,
    };
    let fields = request.fields.sorted().into_iter();
    let values = fields.filter(|(name, _)| is_signed(name)).map(|(_, value)| value.as_bytes());
    let signed = values.chain([&request.body[..]]).collect::<Vec<_>>().concat();
    let field = |name| request.optional_text(name).unwrap_or_default();
    let signature = base64::engine::general_purpose::STANDARD.decode(field("Signature")).unwrap_or_default();
    Ok(service.sign_in_with_signature(field("AccessKey"), &signed, &signature)?)
}
