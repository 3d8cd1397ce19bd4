//! `openapi.json` says what the broker does: the same paths, methods and shapes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::peer::Peer;
use crate::support::Broker;

pub fn description() -> Value {
    serde_json::from_str(include_str!("../../src/admin/openapi.json")).unwrap()
}

/// Every method and path that is described.
pub fn operations() -> Vec<(String, String)> {
    let description = description();
    let paths = description["paths"].as_object().unwrap().iter();
    let methods = |(path, item): (&String, &Value)| -> Vec<_> {
        item.as_object()
            .unwrap()
            .keys()
            .map(|method| (method.to_uppercase(), path.clone()))
            .collect()
    };
    paths.flat_map(methods).collect()
}

#[test]
fn router_and_description_have_the_same_paths_and_methods() {
    let (broker, operations) = (Broker::start(&[], ""), operations());
    let source = include_str!("../../src/admin/api.rs").split(".route(").skip(1);
    let routed: BTreeSet<_> = source.map(|rest| rest.split('"').nth(1).unwrap()).collect();
    assert_eq!(routed, operations.iter().map(|it| it.1.as_str()).collect());
    for path in routed {
        for method in ["GET", "PUT", "POST", "DELETE", "PATCH"] {
            let answer = broker.ask(&format!("{method} {path}"), Value::Null);
            let described = operations.contains(&(method.into(), path.into()));
            assert_eq!(answer.status != 405, described, "{method} {path}");
            assert_ne!(answer.status, 404, "{method} {path}");
        }
    }
    assert_eq!(broker.get("openapi.json"), description());
    broker.ask("GET /api/nothing", Value::Null).refused(404, "no such path");
}

#[tokio::test]
async fn every_answer_has_the_shape_that_is_described() {
    let bridge = "[[bridge]]\nfrom = 'outbox'\nto = 'inbox'\nto_url = 'amqp://{}'\n";
    let far = Broker::start(&[], "");
    let broker = Broker::start(&[], &bridge.replace("{}", &far.address().to_string()));
    let mut peer = Peer::connect(&broker).await;
    let _consumer = peer.consumer("q", 0).await;
    let new = json!({ "topic": "t", "name": "s", "client_id": "c" });
    let subscription =
        format!("topic=t&id={}", broker.call("POST /api/subscriptions", new.clone())["id"]);
    let connection = broker.get("queue?name=q")["consumer_list"][0]["connection"].clone();
    let message = json!({ "body": "x", "properties": { "a": 1 }, "ttl": 600_000, "reply_to": "r" });
    broker.send("topic://t", message.clone());
    let route = json!({ "from": "in", "rules": [{ "when": "a = 1", "to": ["q"] }] });
    let (none, to) = (json!({ "limit": 0 }), json!({ "limit": 0, "to": "other" }));
    let mut calls = vec![
        ("PUT /api/route".to_owned(), route),
        ("POST /api/messages".into(), json!({ "to": "in", "message": message })),
        ("POST /api/route/test".into(), json!({ "from": "in", "message": message })),
        ("POST /api/subscriptions".into(), new),
        ("POST /api/queue/retry?name=q".into(), none.clone()),
        (format!("GET /api/connection?id={connection}"), Value::Null),
    ];
    for (kind, key) in [("queue", "name=q"), ("subscription", &subscription)] {
        calls.push((format!("POST /api/{kind}/purge?{key}"), none.clone()));
        calls.push((format!("POST /api/{kind}/move?{key}"), to.clone()));
        for view in ["", "/explain", "/messages", "/message"] {
            calls.push((format!("GET /api/{kind}{view}?{key}&seq=0"), Value::Null));
        }
    }
    let lists =
        "overview queues topics subscriptions jobs connections routes bridges users openapi.json";
    let others = [
        "GET /api/topic?name=t",
        "PUT /api/topic?name=u",
        "PUT /api/queue?name=u",
        "GET /api/job?id=1",
        "DELETE /api/job?id=1",
    ];
    let plain =
        lists.split(' ').map(|list| format!("GET /api/{list}")).chain(others.map(String::from));
    calls.extend(plain.map(|request| (request, Value::Null)));

    let description = description();
    let schema = |method: &str, path: &str, status: &str| {
        let response = &description["paths"][path][method.to_lowercase()]["responses"][status];
        &response["content"]["application/json"]["schema"]
    };
    let mut unchecked = operations();
    unchecked.retain(|(method, path)| !schema(method, path, "200").is_null());
    for (request, body) in calls {
        let answer = broker.ask(&request, body);
        let (method, path) = request.split('?').next().unwrap().split_once(' ').unwrap();
        let schema = schema(method, path, &answer.status.to_string());
        assert!(!schema.is_null(), "{request}: {} {}", answer.status, answer.body);
        check(&answer.json(), schema, &description, &request);
        unchecked.retain(|it| (it.0.as_str(), it.1.as_str()) != (method, path));
    }
    assert_eq!(unchecked, []);
}

/// The schemas that `schema` refers to or joins.
fn parts<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    match (schema["$ref"].as_str(), schema["allOf"].as_array()) {
        (Some(name), _) => parts(root.pointer(&name[1..]).unwrap(), root),
        (_, Some(all)) => all.iter().flat_map(|part| parts(part, root)).collect(),
        _ => vec![schema],
    }
}

/// Stricter than JSON Schema: a field that is not described is a fault.
fn check(value: &Value, schema: &Value, root: &Value, at: &str) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let parts = parts(schema, root);
    for part in &parts {
        let types = &part["type"];
        assert!(
            types.is_null() || types.to_string().contains(kind),
            "{at}: {value} is not {types}"
        );
        assert!(part["enum"].as_array().is_none_or(|all| all.contains(value)), "{at}: {value}");
        for name in part["required"].as_array().into_iter().flatten() {
            assert!(value.get(name.as_str().unwrap()).is_some(), "{at} lacks {name}");
        }
        value
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|item| check(item, &part["items"], root, at));
    }
    let described: Vec<_> = parts.iter().filter_map(|part| part.get("properties")).collect();
    for (name, field) in value.as_object().filter(|_| !described.is_empty()).into_iter().flatten() {
        let schema = described.iter().find_map(|fields| fields.get(name));
        let at = format!("{at} .{name}");
        check(field, schema.unwrap_or_else(|| panic!("{at} is not described")), root, &at);
    }
}
