//! Routes made through the API, beside those of the configuration file.

use serde_json::{Value, json};

use crate::http::column;
use crate::peer::{Peer, text};
use crate::support::Broker;

const IN_FILE: &str = "[[route]]\nfrom = 'a'\notherwise = 'b'\n";

fn forward(from: &str, to: &str) -> Value {
    json!({ "from": from, "otherwise": to })
}

#[tokio::test]
async fn route_applies_to_open_links_counts_hits_and_survives_a_kill() {
    let mut broker = Broker::start(&[], "");
    let mut peer = Peer::connect(&broker).await;
    let mut producer = peer.producer("in").await;
    producer.send(text("before").property("kind", "x")).await;
    let route = json!({ "from": "in", "rules": [{ "when": "kind = 'x'", "to": "xs" }] });
    assert_eq!(broker.ask("PUT /api/route", route).status, 201);
    producer.send(text("routed").property("kind", "x")).await;
    assert_eq!(broker.send("in", json!({ "body": "stays" }))["targets"], json!(["queue://in"]));
    assert_eq!(column(&broker.get("routes"), "hits"), [json!({ "rules": [1], "otherwise": 1 })]);
    broker.restart();
    broker.send("in", json!({ "body": "again", "properties": { "kind": "x" } }));
    assert_eq!(broker.bodies("xs"), ["routed", "again"]);
    broker.run("DELETE /api/route?from=in");
    broker.restart();
    broker.send("in", json!({ "body": "after", "properties": { "kind": "x" } }));
    assert_eq!(broker.bodies("in"), ["before", "stays", "after"]);
}

#[test]
fn bad_routes_are_refused_and_change_nothing() {
    let broker = Broker::start(&[], IN_FILE);
    broker.ask("PUT /api/route", forward("b", "a")).refused(400, "cycle");
    broker.ask("PUT /api/route", forward("a", "c")).refused(409, "configuration file");
    broker.ask("DELETE /api/route?from=a", Value::Null).refused(409, "configuration file");
    broker.ask("DELETE /api/route?from=b", Value::Null).refused(404, "no route");
    let route = json!({ "from": "b", "rules": [{ "when": "x =", "to": "c" }] });
    let cause =
        "rules[0].when: invalid selector at position 4: expected a name or a value, found the end";
    let answer = broker.ask("PUT /api/route", route);
    assert_eq!((answer.status, answer.json()), (400, json!({ "error": cause })));
    assert_eq!(column(&broker.get("routes"), "source"), ["file"]);
}

#[test]
fn reload_keeps_the_apis_routes_unless_the_file_takes_one_over() {
    let mut broker = Broker::start(&[], "");
    broker.call("PUT /api/route", forward("b", "a"));
    broker.call("PUT /api/route", forward("c", "d"));
    broker.configure(IN_FILE);
    broker.hang_up();
    broker.wait_for_log("cycle");
    assert_eq!(column(&broker.get("routes"), "source"), ["api", "api"]);
    broker.configure("[[route]]\nfrom = 'c'\notherwise = 'e'\n");
    broker.hang_up();
    broker.wait_for_log("reloaded the configuration");
    assert_eq!(
        column(&broker.get("routes"), "otherwise"),
        [json!(["queue://e"]), json!(["queue://a"])]
    );
    broker.configure("");
    broker.restart();
    assert_eq!(column(&broker.get("routes"), "from"), ["queue://b"]);
}

#[test]
fn tester_follows_chains_through_an_unsaved_route_and_sends_nothing() {
    let broker = Broker::start(&[], IN_FILE);
    let route = json!({ "from": "b", "rules": [{ "when": "n > 1", "to": "c" }] });
    let trial = json!({ "from": "a", "message": { "properties": { "n": 2 } }, "route": route });
    let trace = broker.call("POST /api/route/test", trial);
    assert_eq!(trace["targets"], json!(["queue://c"]));
    assert_eq!(trace["hops"][1]["rules"][0]["values"], json!({ "n": 2 }));
    assert_eq!(column(&broker.get("routes"), "hits"), [json!({ "rules": [], "otherwise": 0 })]);
    assert_eq!(broker.get("overview")["totals"]["depth"], 0);
}
