//! An error as an HTTP status and the body `{"error": "..."}`.

use axum::Json;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use reentry_engine::{Error, Refusal};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Debug)]
pub(super) struct ApiError {
    status: StatusCode,
    message: String,
}

/// Why a request was refused.
#[derive(Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Error)]
pub(super) struct ErrorBody<'a> {
    error: &'a str,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the broker is stopping")
    }

    pub fn message(&self) -> &str {
        &self.message
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let Error::Refused { reason, message } = error else {
            return Self::stopping();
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
        Self { status, message }
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for ApiError {
            fn from(rejection: $rejection) -> Self {
                Self::new(rejection.status(), rejection.body_text())
            }
        }
    )*};
}
from_rejections!(BytesRejection, PathRejection, QueryRejection);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(ErrorBody { error: &self.message })).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="Reentry", charset="UTF-8""#);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        // The log of refusals reads the message from here.
        response.extensions_mut().insert(self);
        response
    }
}
