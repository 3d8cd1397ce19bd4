//! Listing, creating, deleting, pausing and browsing, and that each change survives `kill -9`.

use serde_json::{Value, json};

use crate::http::{column, escape};
use crate::peer::{Peer, body};
use crate::support::Broker;

#[test]
fn any_text_is_a_name_and_changes_survive_a_kill() {
    let mut broker = Broker::start(&[], "");
    let names = ["..", "a/b", "%2F", "a b+c&name=d#?", "é\n\"\\", "queue://x"];
    for name in names {
        let path = format!("/api/queue?name={}", escape(name));
        let made = broker.ask(&format!("PUT {path}"), Value::Null);
        assert_eq!((made.status, &made.json()["name"]), (201, &json!(name)));
        assert_eq!(broker.ask(&format!("PUT {path}"), Value::Null).status, 200);
        broker.send(&format!("queue://{name}"), json!({ "body": name }));
    }
    broker.restart();
    names.iter().for_each(|name| assert_eq!(broker.bodies(name), [*name]));
    broker.run("DELETE /api/queue?name=..");
    broker.restart();
    assert_eq!(broker.get("queues")["total"], names.len() - 1);
    broker.ask("DELETE /api/queue?name=..", Value::Null).refused(404, "no queue \"..\"");
    broker.ask("PUT /api/queue?name=", Value::Null).refused(400, "empty");
    broker.ask("PUT /api/topic?name=a.*", Value::Null).refused(400, "wildcard");
}

#[test]
fn lists_are_filtered_sorted_and_paged() {
    let broker = Broker::start(&[], "");
    for name in ["b.1", "a.2", "a.1", "a.3", "a.2", "a.2", "a.3"] {
        broker.send(name, json!({}));
    }
    let names = |query: &str| column(&broker.get(&format!("queues?{query}")), "name");
    assert_eq!(names(""), ["a.1", "a.2", "a.3", "b.1"]);
    assert_eq!(names("order=desc&limit=2&offset=1"), ["a.3", "a.2"]);
    assert_eq!(names("sort=depth"), ["a.2", "a.3", "a.1", "b.1"]);
    assert_eq!(names("sort=depth&order=asc&filter=a."), ["a.1", "a.3", "a.2"]);
    assert!(names("offset=18446744073709551615").is_empty());
    assert_eq!(broker.get("queues?filter=a.&limit=1")["total"], 3);
    assert_eq!(broker.get("overview")["totals"]["depth"], 7);
    broker.ask("GET /api/queues?sort=colour", Value::Null).refused(400, "depth");
    broker.ask("GET /api/queues?limit=1001", Value::Null).refused(400, "1000");
}

#[tokio::test]
async fn paused_queue_delivers_nothing_until_resumed_even_after_a_kill() {
    let mut broker = Broker::start(&[], "");
    broker.send("q", json!({ "body": "held" }));
    broker.run("POST /api/queue/pause?name=q");
    broker.restart();
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("q", 1).await;
    peer.round_trip().await;
    let queue = broker.get("queue?name=q");
    assert_eq!(
        [&queue["paused"], &queue["ready"], &queue["consumer_list"][0]["credit"]],
        [&json!(true), &json!(1), &json!(1)]
    );
    broker.run("POST /api/queue/resume?name=q");
    assert_eq!(body(&consumer.next().await), "held");
    broker.restart();
    assert_eq!(broker.get("queue?name=q")["paused"], false);
}

#[tokio::test]
async fn subscription_made_by_an_admin_keeps_messages_for_its_client() {
    let mut broker = Broker::start(&[], "");
    let mut new = json!({ "topic": "news.#", "name": "mine", "client_id": "app" });
    let id = broker.call("POST /api/subscriptions", new.clone())["id"].clone();
    broker.restart();
    broker.send("topic://news.eu", json!({ "body": "kept" }));
    new["selector"] = json!("a = 1");
    broker.ask("POST /api/subscriptions", new).refused(409, "delete it first");
    let mut peer = Peer::connect_as(&broker, "app").await;
    assert_eq!(body(&peer.subscribe("topic://news.#", "mine", 1).await.next().await), "kept");
    broker.run(&format!("DELETE /api/subscription?topic=news.%23&id={id}"));
    broker.restart();
    assert_eq!(broker.get("subscriptions")["total"], 0);
    assert_eq!(column(&broker.get("topics"), "name"), ["news.eu"]);
}

#[tokio::test]
async fn connections_move_to_their_first_queue_until_its_core_is_crowded() {
    for io in ["auto", "epoll"] {
        let broker =
            Broker::start(&["--cores", "2", "--io", io], "[[queue]]\nname = 'q'\ncore = 1");
        let (mut clients, mut cores) = (Vec::new(), Vec::new());
        for n in 0..8 {
            let mut peer = Peer::connect_as(&broker, &format!("client-{n}")).await;
            let mut producer = peer.producer("q").await;
            producer.send(n.to_string().as_str()).await;
            cores.push(
                broker.get(&format!("connections?filter=client-{n}"))["items"][0]["core"].clone(),
            );
            clients.push((peer, producer));
        }
        assert_eq!(cores, [1, 1, 1, 1, 0, 1, 0, 1], "{io}");
        assert_eq!(broker.depth("q"), 8);
    }
}

#[tokio::test]
async fn closing_a_connection_returns_what_it_held() {
    let broker = Broker::start(&[], "");
    broker.send("q", json!({ "body": "x" }));
    let mut peer = Peer::connect_as(&broker, "hoarder").await;
    let mut consumer = peer.consumer("q", 1).await;
    consumer.next().await;
    let id = broker.get("connections?filter=hoard")["items"][0]["id"].clone();
    let links = json!([{ "role": "consumer", "address": "queue://q" }]);
    assert_eq!(broker.get(&format!("connection?id={id}"))["links"], links);
    assert_eq!(broker.get("queue/message?name=q&seq=0")["state"], "unacknowledged");
    broker.run(&format!("DELETE /api/connection?id={id}"));
    assert!(peer.closed().await.contains("an administrator"));
    broker.wait_until("queue?name=q", "/ready", 1);
    broker.ask("DELETE /api/connection?id=9999", Value::Null).refused(404, "9999");
}

#[test]
fn pages_of_a_search_have_each_match_once_and_consume_nothing() {
    let broker = Broker::start(&[], "");
    broker.load("q", 4000);
    let (mut seqs, mut cursor) = (Vec::new(), json!(0));
    while !cursor.is_null() {
        let selector = escape("user = 'u1'");
        let page = broker
            .get(&format!("queue/messages?name=q&limit=300&selector={selector}&cursor={cursor}"));
        assert!(column(&page, "properties").iter().all(|it| it["user"] == "u1"));
        seqs.extend(column(&page, "seq").iter().map(|seq| seq.as_u64().unwrap()));
        cursor = page["cursor"].clone();
    }
    assert!(seqs.len() == 1000 && seqs.is_sorted_by(|a, b| a < b), "{}", seqs.len());
    assert_eq!(broker.get("queue?name=q")["ready"], 4000);
    broker
        .ask("GET /api/queue/messages?name=q&selector=a+%3D", Value::Null)
        .refused(400, "position");
}

#[test]
fn bodies_keep_their_type_and_long_ones_are_cut_short_in_a_list() {
    let broker = Broker::start(&[], "");
    let (long, huge) = ("é".repeat(2000), "x".repeat(100_000));
    broker.send("q", json!({ "body": "AAH/", "body_encoding": "base64", "priority": 9 }));
    broker.send("q", json!({ "body": { "a": 1.5 }, "persistent": false }));
    broker.send("q", json!({ "body": long }));
    broker.send("q", json!({ "body": huge, "properties": { "n": 5_000_000_000_u64 } }));
    let page = broker.get("queue/messages?name=q");
    assert_eq!(
        column(&page, "body"),
        [json!("AAH/"), json!({ "a": 1.5 }), json!(long[..1024]), Value::Null]
    );
    assert_eq!(column(&page, "body_type")[..3], ["bytes", "map", "text"]);
    assert_eq!(column(&page, "truncated"), [false, false, true, true]);
    assert_eq!(
        (&page["items"][3]["properties"]["n"], &page["cursor"]),
        (&json!(5_000_000_000_u64), &Value::Null)
    );
    assert_eq!(broker.get("queue/message?name=q&seq=3")["body"], huge);
    for seq in [4, u64::MAX] {
        broker
            .ask(&format!("GET /api/queue/message?name=q&seq={seq}"), Value::Null)
            .refused(404, "no longer");
    }
}
