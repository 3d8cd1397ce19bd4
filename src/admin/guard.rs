//! What every request passes through: who may ask, for how long, and the record of who changed what.
//!
//! Without users, being on loopback is the only credential. So a web page must not be able to
//! borrow it, either by rebinding its own name (a foreign `Host`) or by a cross-site request.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::error::{Error, Result, without_preamble};
use super::{App, State};

/// From a request's head to its answer, the reading of its body included.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const OPEN_PATHS: [&str; 2] = ["/healthz", "/readyz"];
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The admin who is logged in, if there are users.
#[derive(Clone)]
pub(super) struct Caller(pub Option<String>);

/// What a handler adds to the log line of an action, from the request's body.
#[derive(Clone)]
pub(super) struct Audit(pub String);

pub(super) async fn guard(
    app: App,
    Extension(peer): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, admit(app.0, peer, request, next)).await;
    let late = "the request timed out; a change that it asked for may still take effect";
    let answer = answer.unwrap_or_else(|_| Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, late)));
    let mut response = with_json_error(answer.into_response()).await;
    let challenge = ("www-authenticate", "Basic realm=\"postino\", charset=\"UTF-8\"");
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some(challenge);
    for (name, value) in HEADERS.into_iter().chain(challenge) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn admit(
    state: Arc<State>,
    peer: SocketAddr,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let on_loopback = state.settings.admin_listen.ip().to_canonical().is_loopback();
    check_site(request.headers(), on_loopback, method == Method::GET && uri.path() == "/")?;
    let needs_login =
        state.broker.shared.rules().config.has_users() && !OPEN_PATHS.contains(&uri.path());
    let user =
        if needs_login { Some(log_in(&state, request.headers(), peer).await?) } else { None };
    request.extensions_mut().insert(Caller(user.clone()));
    if method.is_safe() || uri.path() == "/api/route/test" {
        return Ok(next.run(request).await);
    }
    // A task of its own finishes the change, and logs it, even if the caller hangs up.
    let action = tokio::spawn(async move {
        let response = next.run(request).await;
        state.census.invalidate();
        let detail = response.extensions().get::<Audit>().map(|audit| audit.0.as_str());
        let (user, status) = (user.as_deref(), response.status().as_u16());
        let request = format!("{method} {uri}");
        tracing::info!(user, %peer, request, detail, status, "admin action");
        response
    });
    action.await.map_err(|error| Error::new(StatusCode::INTERNAL_SERVER_ERROR, error))
}

/// `front_page` may be reached by a link from another site, since showing it changes nothing.
fn check_site(headers: &HeaderMap, on_loopback: bool, front_page: bool) -> Result<()> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let refuse = |cause| Err(Error::new(StatusCode::FORBIDDEN, cause));
    let host = text("host").unwrap_or_default();
    // Beyond loopback a login is always needed, which a browser keeps apart for each host name.
    if on_loopback && !names_loopback(host) {
        return refuse("the Host header must be localhost or a loopback address");
    }
    let own_origin = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
    };
    let linked = front_page && text("sec-fetch-dest") == Some("document");
    let own_site = matches!(text("sec-fetch-site"), None | Some("same-origin" | "none"));
    if !text("origin").is_none_or(own_origin) || !(own_site || linked) {
        return refuse("requests from other sites are refused");
    }
    Ok(())
}

fn names_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
    let is_loopback = address.is_ok_and(|address| address.to_canonical().is_loopback());
    !host.contains('@') && (is_loopback || authority.host().eq_ignore_ascii_case("localhost"))
}

/// Returns the admin's name.
async fn log_in(state: &State, headers: &HeaderMap, peer: SocketAddr) -> Result<String> {
    let refused = |cause| Error::new(StatusCode::UNAUTHORIZED, cause);
    let (name, password) =
        credentials(headers).ok_or_else(|| refused("an admin's login is needed"))?;
    match state.broker.authenticate(name, password, peer.ip()).await {
        Some(user) if user.admin => Ok(user.name.clone()),
        Some(user) => {
            tracing::warn!(user = user.name, %peer, "admin request refused: not an admin");
            Err(Error::new(StatusCode::FORBIDDEN, format!("{:?} is not an admin", user.name)))
        }
        None => {
            // Without the name, which may be a password typed in the wrong field.
            tracing::warn!(%peer, "admin login failed");
            Err(refused("wrong user name or password"))
        }
    }
}

fn credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let token = scheme.eq_ignore_ascii_case("basic").then_some(token.trim())?;
    let text = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
    text.split_once(':').map(|(name, password)| (name.into(), password.into()))
}

/// Gives axum's own refusals, which are plain text or empty, the form of all other errors.
async fn with_json_error(response: Response) -> Response {
    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if !response.status().is_client_error() || is_json {
        return response;
    }
    let (head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let (mut status, text) = (head.status, String::from_utf8_lossy(&text));
    let cause = match status {
        StatusCode::NOT_FOUND => "there is no such path; /api/openapi.json lists them",
        StatusCode::METHOD_NOT_ALLOWED => "this path does not take that method",
        StatusCode::PAYLOAD_TOO_LARGE => "a request's body may have at most 16 MiB",
        StatusCode::UNPROCESSABLE_ENTITY => {
            status = StatusCode::BAD_REQUEST;
            // The text names the field, which says more than a place in JSON that nobody typed.
            without_preamble(text.rsplit_once(" at line ").map_or(&text, |(cause, _)| cause))
        }
        _ => without_preamble(&text),
    };
    Error::new(status, cause).into_response()
}
