//! Errors as a status and `{"error": "..."}`, and reading requests so that their faults are such too.

use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use reentry_engine::{Error, Refusal};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(super) struct Fault(StatusCode, String);

pub(super) type Answer = Result<Json<Value>, Fault>;

/// A JSON body, whatever its content type says, since curl's default is a form's.
pub(super) struct Body<T>(pub T);
pub(super) struct Query<T>(pub T);
pub(super) struct Path<T>(pub T);

/// The body of a request that takes none. What it might say would be ignored, so it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NoBody {}

impl Fault {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self(status, text.into())
    }

    pub fn text(&self) -> &str {
        &self.1
    }

    pub fn invalid(text: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, text.to_string())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let Error::Refused { reason, message } = error else {
            return Self::new(StatusCode::SERVICE_UNAVAILABLE, "the broker is stopping");
        };
        let status = match reason {
            Refusal::TopicNotFound | Refusal::GroupNotFound | Refusal::MessageNotFound => {
                StatusCode::NOT_FOUND
            }
            Refusal::BodyTooLarge | Refusal::PropertiesTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::ModeInUse => StatusCode::CONFLICT,
            Refusal::DiskFull | Refusal::QueueFull => StatusCode::INSUFFICIENT_STORAGE,
            Refusal::TooMany => StatusCode::TOO_MANY_REQUESTS,
            Refusal::Unauthenticated => StatusCode::UNAUTHORIZED,
            Refusal::Forbidden => StatusCode::FORBIDDEN,
            Refusal::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, message)
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Fault {
            fn from(rejection: $rejection) -> Self {
                Self(rejection.status(), rejection.body_text())
            }
        }
    )*};
}
from_rejections!(BytesRejection, PathRejection, QueryRejection);

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, r#"Basic realm="Reentry", charset="UTF-8""#)]);
        let body = Json(json!({ "error": self.1 }));
        // The extension is for the log of refusals.
        (self.0, challenge, Extension(self), body).into_response()
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Fault;

    async fn from_request(request: Request, state: &S) -> Result<Self, Fault> {
        let bytes = Bytes::from_request(request, state).await?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        serde_json::from_slice(if text.is_empty() { b"{}" } else { text }).map(Self).map_err(Fault::invalid)
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Fault> {
        Ok(Self(axum::extract::Query::try_from_uri(&parts.uri)?.0))
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Fault> {
        Ok(Self(axum::extract::Path::from_request_parts(parts, state).await?.0))
    }
}
