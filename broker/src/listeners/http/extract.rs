//! Reads the parts of a request. Unlike axum's own extractors, these refuse with a JSON error.

use axum::Extension;
use axum::extract::rejection::ExtensionRejection;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::ApiError;
use crate::net::memory::swell;
use crate::service::Caller;
use crate::text::lines::BYTE_ORDER_MARK;

/// A JSON body. The content type is not checked, because curl calls every body a form by default.
/// An empty body counts as `{}`.
pub(super) struct JsonBody<T>(pub T);
pub(super) struct Query<T>(pub T);
pub(super) struct Path<T>(pub T);

/// An object with no fields.
// A request that needs no body takes this one, so that a field is refused and not ignored.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoBody {}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let bytes = Bytes::from_request(request, state).await?;
        let mut text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        if text.is_empty() {
            text = b"{}";
        }
        swell::check_json(text)
            .map_err(|problem| ApiError::invalid(format!("the body is refused: {problem}")))?;
        serde_json::from_slice(text).map(Self).map_err(ApiError::invalid)
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let axum::extract::Query(value) = axum::extract::Query::try_from_uri(&parts.uri)?;
        Ok(Self(value))
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let axum::extract::Path(value) = axum::extract::Path::from_request_parts(parts, state).await?;
        Ok(Self(value))
    }
}

/// The guard has signed the caller in, and has put it into the request.
impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ExtensionRejection> {
        let Extension(caller) = Extension::from_request_parts(parts, state).await?;
        Ok(caller)
    }
}

/// Reads a parameter that is on when it is given alone, as in `?lines`.
pub(super) fn parse_switch(name: &str, value: Option<&str>) -> Result<Option<bool>, ApiError> {
    match value {
        None => Ok(None),
        Some("" | "true" | "1") => Ok(Some(true)),
        Some("false" | "0") => Ok(Some(false)),
        Some(_) => Err(ApiError::invalid(format!("{name} is true or false"))),
    }
}

pub(super) fn parse_count(name: &str, value: u32) -> Result<usize, ApiError> {
    if value == 0 {
        return Err(ApiError::invalid(format!("{name} must be 1 or more")));
    }
    Ok(value as usize)
}
