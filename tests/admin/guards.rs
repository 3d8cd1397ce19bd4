//! Who may use the admin port, and what it says about them.

use std::net::TcpStream;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::description::operations;
use crate::http::user;
use crate::support::Broker;

fn basic(name: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")))
}

fn with_users() -> Broker {
    let users = user("root", "sé:cret", true) + &user("shop", "hunter2", false);
    Broker::start(&[], &format!("[[queue]]\nname = 'q'\n{users}"))
}

#[test]
fn every_endpoint_is_refused_without_an_admins_login() {
    let broker = with_users();
    let (root, shop) = (basic("root", "sé:cret"), basic("shop", "hunter2"));
    let pages = ["/", "/console/main.js", "/elsewhere"].map(|path| ("GET".into(), path.into()));
    for (method, path) in operations().into_iter().chain(pages) {
        let request = format!("{method} {path}?name=q");
        let status = |headers: &[_]| broker.request(&request, headers, "{}").status;
        let open = matches!(path.as_str(), "/healthz" | "/readyz");
        assert_eq!(status(&[]), if open { 200 } else { 401 }, "{request}");
        assert_eq!(
            status(&[("authorization", "Basic ?")]),
            if open { 200 } else { 401 },
            "{request}"
        );
        assert_eq!(status(&[("authorization", &shop)]), if open { 200 } else { 403 }, "{request}");
    }
    let queue = broker.request("GET /api/queue?name=q", &[("authorization", &root)], "");
    assert_eq!(queue.json()["paused"], false);
    let wrong = broker.request("GET /metrics", &[("authorization", &basic("root", "hunter2"))], "");
    wrong.refused(401, "wrong user name or password");
    assert!(wrong.head.contains("www-authenticate: basic"));
}

#[test]
fn actions_are_logged_with_their_user_and_secrets_are_nowhere() {
    let (broker, root) = (with_users(), basic("root", "sé:cret"));
    let ask = |request, body: &str| broker.request(request, &[("authorization", &root)], body);
    let message = json!({ "to": "a\nforged line", "message": {} });
    assert_eq!(ask("POST /api/messages", &message.to_string()).status, 200);
    assert_eq!(ask("DELETE /api/queue?name=q", "").status, 204);
    let log = broker.log();
    let line = log.lines().find(|line| line.contains("DELETE /api/queue?name=q")).unwrap();
    assert!(line.contains("user=\"root\"") && line.contains("status=204"), "{line}");
    assert!(log.contains("a\\nforged line") && !log.contains("\nforged"), "{log}");

    let users = ask("GET /api/users", "");
    let shop = json!({ "name": "shop", "admin": false, "password": true, "send": ["#"], "receive": ["#"] });
    assert_eq!(users.json()["items"][1], shop);
    let shown =
        [log, users.body, ask("GET /metrics", "").body, ask("GET /api/overview", "").body].concat();
    for secret in ["argon2", "cret", &root[6..]] {
        assert!(!shown.contains(secret), "{secret}");
    }
}

#[test]
fn users_added_by_a_reload_close_the_port() {
    let broker = Broker::start(&[], "");
    broker.get("overview");
    broker.configure(&user("root", "secret", true));
    broker.hang_up();
    broker.wait_for_log("reloaded the configuration");
    broker.ask("GET /api/overview", Value::Null).refused(401, "login");
}

#[test]
fn foreign_hosts_and_other_sites_are_refused() {
    let broker = Broker::start(&[], "");
    let status = |header| broker.request("PUT /api/queue?name=q", &[header], "").status;
    for host in ["other.example", "localhost.example", "127.0.0.1.example:80", "a@localhost", ""] {
        assert_eq!(status(("host", host)), 403, "{host}");
    }
    for origin in ["http://other.example", "null", "http://127.0.0.1:1"] {
        assert_eq!(status(("origin", origin)), 403, "{origin}");
    }
    for site in ["cross-site", "same-site"] {
        assert_eq!(status(("sec-fetch-site", site)), 403, "{site}");
    }
    assert_eq!(broker.get("queues")["total"], 0);

    let own = broker.url_of("http");
    assert_eq!(status(("origin", &own)), 201);
    for host in ["localhost", "LOCALHOST:1", "[::1]:8161"] {
        assert_eq!(status(("host", host)), 200, "{host}");
    }
    let link = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
    let page = broker.request("GET /", &link, "");
    assert_eq!((page.status, broker.request("GET /api/queues", &link, "").status), (200, 403));
    assert!(page.head.contains("content-security-policy: default-src 'none'"), "{}", page.head);
    assert!(page.head.contains("nosniff") && !page.head.contains("unsafe-"));
}

#[test]
fn bad_bodies_get_an_error_that_names_the_cause() {
    let broker = Broker::start(&[], "");
    let post = |headers: &[_], body: &str| broker.request("POST /api/messages", headers, body);
    post(&[], "{").refused(400, "EOF");
    post(&[], r#"{"to": "q", "message": {"bdy": 1}}"#).refused(400, "bdy");
    post(&[], r#"{"to": "q", "message": {"priority": 10}}"#).refused(400, "priority");
    post(&[], r#"{"to": "topic://a.#", "message": {}}"#).refused(400, "wildcard");
    post(&[("content-type", "text/plain")], r#"{"to": "q", "message": {}}"#).refused(415, "json");
    post(&[], &" ".repeat((16 << 20) + 1)).refused(413, "16 MiB");
    assert_eq!(broker.get("queues")["total"], 0);
}

#[test]
fn idle_connections_do_not_lock_the_operator_out() {
    let broker = Broker::start(&[], "");
    let address = broker.address_of("http");
    let _idle: Vec<_> = (0..300).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert_eq!(broker.ask("GET /readyz", Value::Null).body, "ready\n");
}
