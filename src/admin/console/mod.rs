//! The web console: static files inside the binary, which do all their work through the API.
//!
//! The scripts build elements and never parse markup, so names and message contents stay text.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

/// Each file's path, content type and text.
macro_rules! assets {
    ($($content_type:literal: $($name:literal),+;)+) => {
        [$($((concat!("/console/", $name), $content_type, include_str!($name))),+),+]
    };
}

/// Serves the page at `/` and its files under `/console/`.
pub fn router() -> Router {
    let page = ("/", "text/html; charset=utf-8", include_str!("index.html"));
    let assets = assets! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "console.css";
        "text/javascript; charset=utf-8":
            "actions.js", "api.js", "bridges.js", "chart.js", "connections.js", "destination.js",
            "dialog.js", "dom.js", "format.js", "lists.js", "main.js", "messages.js",
            "overview.js", "routes.js", "send.js", "table.js";
    };
    assets.into_iter().chain([page]).fold(Router::new(), |router, (path, content_type, text)| {
        router.route(path, get(([(CONTENT_TYPE, content_type)], text)))
    })
}
