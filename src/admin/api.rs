//! Which handler answers which request. `openapi.json` lists the same ones.

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post, put};

use super::{State, connections, destinations, explain, guard, jobs, messages, metrics};
use super::{console, overview, routes, subscriptions};

const BODY_BYTES_MAX: usize = 16 << 20;

pub(super) fn router(state: Arc<State>) -> Router {
    let description = ([(CONTENT_TYPE, "application/json")], include_str!("openapi.json"));
    let destination = || put(destinations::create).delete(destinations::delete);
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(overview::ready))
        .route("/metrics", get(metrics::scrape))
        .route("/api/openapi.json", get(description))
        .route("/api/overview", get(overview::show))
        .route("/api/queues", get(destinations::list_queues))
        .route("/api/queue", destination().get(destinations::show_backlog))
        .route("/api/queue/pause", post(destinations::pause))
        .route("/api/queue/resume", post(destinations::resume))
        .route("/api/queue/explain", get(explain::explain))
        .route("/api/queue/messages", get(messages::browse))
        .route("/api/queue/message", get(messages::show))
        .route("/api/queue/purge", post(jobs::purge))
        .route("/api/queue/move", post(jobs::move_out))
        .route("/api/queue/retry", post(jobs::retry))
        .route("/api/topics", get(destinations::list_topics))
        .route("/api/topic", destination().get(destinations::show_topic))
        .route("/api/topic/pause", post(destinations::pause))
        .route("/api/topic/resume", post(destinations::resume))
        .route("/api/subscriptions", get(subscriptions::list).post(subscriptions::create))
        .route("/api/subscription", get(destinations::show_backlog).delete(subscriptions::delete))
        .route("/api/subscription/explain", get(explain::explain))
        .route("/api/subscription/messages", get(messages::browse))
        .route("/api/subscription/message", get(messages::show))
        .route("/api/subscription/purge", post(jobs::purge))
        .route("/api/subscription/move", post(jobs::move_out))
        .route("/api/jobs", get(jobs::list))
        .route("/api/job", get(jobs::show).delete(jobs::cancel))
        .route("/api/messages", post(messages::send))
        .route("/api/connections", get(connections::list))
        .route("/api/connection", get(connections::show).delete(connections::close))
        .route("/api/routes", get(routes::list))
        .route("/api/route", put(routes::save).delete(routes::delete))
        .route("/api/route/test", post(routes::test))
        .route("/api/bridges", get(overview::bridges))
        .route("/api/users", get(overview::users))
        .with_state(state.clone())
        .merge(console::router())
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(from_fn_with_state(state, guard::guard))
}
