//! Why a request fails: a status, and the cause in words. It is sent as `{"error": ...}`.

use std::fmt::Display;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::amqp::condition;
use crate::broker::Refusal;
use crate::selector::SelectorError;

pub(super) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub(super) struct Error {
    pub status: StatusCode,
    pub cause: String,
}

impl Error {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string() }
    }

    pub fn invalid(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn not_found(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    pub fn conflict(cause: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, cause)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.condition {
            condition::NOT_FOUND | condition::RESOURCE_DELETED => StatusCode::NOT_FOUND,
            condition::RESOURCE_LOCKED => StatusCode::CONFLICT,
            condition::RESOURCE_LIMIT_EXCEEDED => StatusCode::INSUFFICIENT_STORAGE,
            condition::UNAUTHORIZED_ACCESS => StatusCode::FORBIDDEN,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, refusal)
    }
}

impl From<SelectorError> for Error {
    fn from(error: SelectorError) -> Self {
        Self::invalid(format!("the selector is not valid: {error}"))
    }
}

impl From<QueryRejection> for Error {
    fn from(rejection: QueryRejection) -> Self {
        Self::invalid(without_preamble(&rejection.body_text()))
    }
}

/// Leaves out axum's "Failed to deserialize ...: ", which makes a typing error read like a fault.
pub(super) fn without_preamble(text: &str) -> &str {
    text.strip_prefix("Failed to deserialize")
        .and_then(|it| it.split_once(": "))
        .map_or(text, |it| it.1)
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.cause }))).into_response()
    }
}
