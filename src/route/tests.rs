//! Routes as a whole, from their configuration to the destinations of a message.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;
use crate::amqp::message::Builder;
use crate::config::RuleConfig;

/// Lists of addresses are separated by spaces.
fn route(from: &str, mode: RouteMode, rules: &[(&str, &str)], otherwise: &str) -> RouteConfig {
    let list = |text: &str| text.split_whitespace().map(|name| name.parse().unwrap()).collect();
    let rules = rules.iter().map(|(when, to)| RuleConfig { when: when.to_string(), to: list(to) });
    RouteConfig {
        from: from.parse().unwrap(),
        rules: rules.collect(),
        mode,
        otherwise: list(otherwise),
    }
}

fn first(from: &str, rules: &[(&str, &str)], otherwise: &str) -> RouteConfig {
    route(from, RouteMode::First, rules, otherwise)
}

fn message(n: i32) -> Vec<u8> {
    Builder::new().property("n", n).build()
}

fn routed(router: &mut Router, message: &[u8]) -> Vec<Address> {
    let mut found = Vec::new();
    router.route(message, |index| found.push(index));
    let mut addresses: Vec<_> =
        found.into_iter().map(|index| router.targets()[index].clone()).collect();
    addresses.sort();
    addresses
}

fn send(routes: &Routes, n: i32) -> String {
    let addresses = routed(&mut routes.router(&Address::queue("in")).unwrap(), &message(n));
    addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(" ").replace("queue://", "")
}

fn hits(routes: &Routes, from: &str) -> (Vec<u64>, u64) {
    routes.hits(&Address::queue(from)).map(|hits| (hits.rules, hits.otherwise)).unwrap()
}

const RULES: [(&str, &str); 3] =
    [("n > 5", "big"), ("n IN ('x') OR n = 7 OR n = 1", "odd topic://t"), ("n = 7", "big")];

#[test]
fn the_first_matching_rule_takes_the_message() {
    let routes = Routes::new(&[first("in", &RULES, "rest")]).unwrap();
    assert_eq!([7, 1, 2].map(|n| send(&routes, n)), ["big", "odd topic://t", "rest"]);
    assert_eq!(hits(&routes, "in"), (vec![1, 1, 0], 1));
    assert!(routes.router(&Address::topic("in")).is_none());
}

#[test]
fn all_matching_rules_share_one_copy_per_destination() {
    let routes = Routes::new(&[route("in", RouteMode::All, &RULES, "rest")]).unwrap();
    assert_eq!([7, 2].map(|n| send(&routes, n)), ["big odd topic://t", "rest"]);
    assert_eq!(hits(&routes, "in"), (vec![1, 1, 1], 1));
}

#[test]
fn a_message_stays_when_nothing_matches_or_a_rule_names_its_address() {
    let routes =
        Routes::new(&[first("in", &[("n = 1", "in audit"), ("n = 2", "out")], "")]).unwrap();
    assert_eq!([1, 2, 3].map(|n| send(&routes, n)), ["audit in", "out", "in"]);
    let mut router = routes.router(&Address::queue("in")).unwrap();
    assert_eq!(routed(&mut router, b"\x00\x53garbage"), [Address::queue("in")]);
}

#[test]
fn chains_that_meet_again_pass_the_shared_route_once() {
    let routes = Routes::new(&[
        first("in", &[("", "left right")], "unused"),
        first("left", &[], "join"),
        first("right", &[("n = 1", "join")], ""),
        first("join", &[("n > 0", "end")], ""),
    ]);
    let routes = routes.unwrap();
    assert_eq!([1, 0].map(|n| send(&routes, n)), ["end", "join right"]);
    assert_eq!(hits(&routes, "join"), (vec![1], 1));
    let router = routes.router(&Address::queue("in")).unwrap();
    assert_eq!(router.targets(), ["unused", "right", "end", "join"].map(Address::queue));
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let mut configs: Vec<_> =
        (0..20_000).map(|n| first(&format!("q{n}"), &[], &format!("q{}", n + 1))).collect();
    configs.push(first("in", &[], "q0"));
    assert_eq!(send(&Routes::new(&configs).unwrap(), 0), "q20000");
}

#[test]
fn bad_routes_are_refused_with_their_cause() {
    let error = |configs: &[RouteConfig]| Routes::new(configs).unwrap_err().to_string();
    assert_eq!(
        error(&[first("in", &[("n = 1", "a"), ("n >", "b")], "")]),
        "route from \"queue://in\", rule 2: invalid selector at position 4: expected a name or a value, found the end"
    );
    assert_eq!(
        error(&[first("in", &[("n = 1", "")], "")]),
        r#"route from "queue://in", rule 1: `to` names no destination"#
    );
    assert_eq!(
        error(&[first("a\n", &[], ""), first("queue://a\n", &[], "")]),
        r#"there are two routes from "queue://a\n"; put their rules in one"#
    );
    assert_eq!(
        error(&[
            first("in", &[], "a"),
            first("a", &[("n = 1", "x topic://b")], ""),
            first("topic://b", &[], "a")
        ]),
        r#"routes form a cycle: "queue://a" -> "topic://b" -> "queue://a""#
    );
}

#[test]
fn hits_appear_when_flushed_and_outlive_a_change_to_other_routes() {
    let configs =
        |when| [first("in", &[("n > 0", "next")], ""), first("next", &[(when, "end")], "")];
    let old = Routes::new(&configs("n = 1")).unwrap();
    let mut router = old.router(&Address::queue("in")).unwrap();
    router.route(&message(1), drop);
    assert_eq!(hits(&old, "in"), (vec![0], 0));
    router.flush_hits();
    router.flush_hits();
    assert_eq!([hits(&old, "in"), hits(&old, "next")], [(vec![1], 0), (vec![1], 0)]);

    router.route(&message(1), drop);
    let new = old.reconfigured(&configs("n = 2")).unwrap();
    drop(router);
    assert_eq!([hits(&new, "in"), hits(&new, "next")], [(vec![2], 0), (vec![0], 0)]);
    assert_eq!(send(&new, 2), "end");
}

#[test]
fn explain_shows_each_rule_tried_and_counts_nothing() {
    let rules = [("m = 1", "a"), ("n = 2", "b"), ("n = 1 OR m = 1", "next"), ("", "never")];
    let routes = Routes::new(&[first("in", &rules, ""), first("next", &[], "")]).unwrap();
    let expected = json!({
        "hops": [
            { "from": "queue://in", "match": "first", "matched": true, "to": ["queue://next"], "rules": [
                { "rule": 1, "when": "m = 1", "to": ["queue://a"], "result": "unknown", "values": { "m": null } },
                { "rule": 2, "when": "n = 2", "to": ["queue://b"], "result": "false", "values": { "n": 1 } },
                { "rule": 3, "when": "n = 1 OR m = 1", "to": ["queue://next"], "result": "true", "values": { "n": 1 } },
            ] },
            { "from": "queue://next", "match": "first", "matched": false, "to": ["queue://next"], "rules": [] },
        ],
        "targets": ["queue://next"],
    });
    assert_eq!(json!(routes.explain(&Address::queue("in"), &message(1))), expected);
    assert_eq!(hits(&routes, "in"), (vec![0; 4], 0));
    let unrouted = json!(routes.explain(&Address::queue("x"), &message(1)));
    assert_eq!(unrouted, json!({ "hops": [], "targets": ["queue://x"] }));
}

/// Rule by rule and by recursion.
fn walk(configs: &[RouteConfig], at: &Address, message: &[u8]) -> BTreeSet<Address> {
    let Some(config) = configs.iter().find(|config| config.from == *at) else {
        return [at.clone()].into();
    };
    let matches = |rule: &&RuleConfig| {
        Selector::parse(&rule.when).unwrap().is_none_or(|s| s.matches(message))
    };
    let most = if config.mode == RouteMode::First { 1 } else { usize::MAX };
    let matched: Vec<_> =
        config.rules.iter().filter(matches).take(most).flat_map(|rule| rule.to.clone()).collect();
    let next = [matched, config.otherwise.clone(), vec![at.clone()]]
        .into_iter()
        .find(|to| !to.is_empty())
        .unwrap();
    next.iter()
        .flat_map(|to| if to == at { [at.clone()].into() } else { walk(configs, to, message) })
        .collect()
}

#[test]
fn router_and_explain_agree_with_a_plain_walk() {
    let whens =
        ["n = 0", "n = 1", "n = 2 OR n = 3", "n > 2", "n < 2", "m = 1", "m IS NULL AND n = 3", ""];
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let generate = |from: u8| {
            let to = |rng: &mut fastrand::Rng, least| {
                (0..rng.u8(least..3)).map(|_| Address::queue(rng.u8(from..8).to_string())).collect()
            };
            let rules = (0..rng.u8(..5)).map(|_| RuleConfig {
                when: rng.choice(whens).unwrap().into(),
                to: to(&mut rng, 1),
            });
            RouteConfig {
                from: Address::queue(from.to_string()),
                rules: rules.collect(),
                mode: if rng.bool() { RouteMode::First } else { RouteMode::All },
                otherwise: to(&mut rng, 0),
            }
        };
        let configs: Vec<_> = (0..5).map(generate).collect();
        let (routes, from) = (Routes::new(&configs).unwrap(), &configs[0].from);
        let mut router = routes.router(from).unwrap();
        for message in (0..5).map(message) {
            let expected = Vec::from_iter(walk(&configs, from, &message));
            assert_eq!(routed(&mut router, &message), expected, "seed {seed}");
            let mut explained = routes.explain(from, &message).targets;
            explained.sort();
            assert_eq!(explained, expected, "seed {seed}");
        }
    }
}

#[test]
fn routes_cross_threads() {
    let routes = Routes::new(&[first("in", &RULES, "")]).unwrap();
    let mut router = routes.router(&Address::queue("in")).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| send(&routes, 7));
        scope.spawn(move || router.route(&message(7), drop));
    });
    assert_eq!(hits(&routes, "in"), (vec![2, 0, 0], 0));
}
