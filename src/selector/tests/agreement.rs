//! The VM, keys and index against the reference evaluator, on generated selectors and messages.
//!
//! Names and values come from small pools, so that equalities often hold.

use std::cell::Cell;
use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::reference::{self, Java, Names, Tree};
use super::selector;
use crate::amqp::message::{Builder, Value};
use crate::selector::{Selector, SelectorIndex, Truth};

const PROPERTIES: [&str; 4] = ["a", "b", "Ünï_$", "JMSX_other"];
const HEADERS: [&str; 6] = [
    "JMSMessageID",
    "JMSCorrelationID",
    "JMSPriority",
    "JMSType",
    "JMSDeliveryMode",
    "JMSTimestamp",
];
const WORDS: [&str; 7] = ["", "a", "ab", "é𝄞a", "it's", "a%", "PERSISTENT"];
const LONGS: [i64; 10] = [0, 1, 1, 2, -1, 4, 16_777_217, i32::MAX as i64, (1 << 53) + 1, i64::MIN];
const DOUBLES: [f64; 8] = [0.0, -0.0, 1.0, 2.0, 0.1, -1.5, 16_777_216.0, 9_007_199_254_740_992.0];
const UUID: u128 = 0x0123_4567_89ab_cdef_0011_2233_4455_66ff;

/// Each id on the wire, as a JMSMessageID, and as a JMSCorrelationID where that differs.
fn ids() -> Vec<(Value, &'static str, Option<&'static str>)> {
    vec![
        (
            Value::Uuid(UUID.to_be_bytes()),
            "ID:AMQP_UUID:01234567-89ab-cdef-0011-2233445566ff",
            None,
        ),
        (Value::Ulong(u64::MAX), "ID:AMQP_ULONG:18446744073709551615", None),
        (Value::Binary(vec![0xab, 0x01]), "ID:AMQP_BINARY:AB01", None),
        ("ID:a".into(), "ID:a", None),
        ("ab".into(), "ID:AMQP_NO_PREFIX:ab", Some("ab")),
        ("ID:AMQP_BINARY:AB01".into(), "ID:AMQP_STRING:ID:AMQP_BINARY:AB01", None),
    ]
}

fn check<S: Strategy>(
    cases: u32,
    strategy: S,
    test: impl Fn(S::Value) -> Result<(), TestCaseError>,
) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(config).run(&strategy, test).unwrap_or_else(|failure| panic!("{failure}"));
}

fn word() -> impl Strategy<Value = String> {
    prop_oneof![3 => select(&WORDS[..]), 1 => select(ids()).prop_map(|id| id.1)]
        .prop_map(String::from)
}

fn text_of(pieces: &'static [&'static str], len_max: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..=len_max).prop_map(|pieces| pieces.concat())
}

fn property() -> impl Strategy<Value = (Value, Option<Java>)> {
    let double =
        || prop_oneof![9 => select(&DOUBLES[..]), 1 => select(vec![f64::NAN, f64::INFINITY])];
    let long = || select(&LONGS[..]);
    prop_oneof![
        4 => word().prop_map(|s| (Value::String(s.clone()), Some(Java::String(s)))),
        1 => word().prop_map(|s| (Value::Symbol(s.clone()), Some(Java::String(s)))),
        2 => any::<bool>().prop_map(|b| (Value::Bool(b), Some(Java::Boolean(b)))),
        1 => long().prop_map(|n| (Value::Byte(n as i8), Some(Java::Int((n as i8).into())))),
        1 => long().prop_map(|n| (Value::Ushort(n as u16), Some(Java::Int((n as u16).into())))),
        3 => long().prop_map(|n| (Value::Int(n as i32), Some(Java::Int(n as i32)))),
        1 => long().prop_map(|n| (Value::Uint(n as u32), Some(Java::Long((n as u32).into())))),
        3 => long().prop_map(|n| (Value::Long(n), Some(Java::Long(n)))),
        2 => double().prop_map(|n| (Value::Float(n as f32), Some(Java::Float(n as f32)))),
        2 => double().prop_map(|n| (Value::Double(n), Some(Java::Double(n)))),
        1 => select(vec![(Value::Null, None), (Value::Binary(vec![b'a']), Some(Java::Object))]),
    ]
}

fn message() -> impl Strategy<Value = (Vec<u8>, Names)> {
    let id = || option::of(select(ids()));
    let headers = (any::<bool>(), 0..12u8, id(), id(), option::of(word()), option::of(0..3u64));
    (headers, vec(option::weighted(0.85, property()), PROPERTIES.len())).prop_map(
        |(headers, properties)| {
            let (durable, priority, message_id, correlation_id, subject, timestamp) = headers;
            let mut builder = Builder::new().durable(durable).priority(priority).text("body");
            let mode = if durable { "PERSISTENT" } else { "NON_PERSISTENT" };
            let mut names = Names::from([
                ("JMSDeliveryMode", Java::String(mode.into())),
                ("JMSPriority", Java::Int(priority.min(9).into())),
                ("JMSTimestamp", Java::Long(timestamp.unwrap_or(0) as i64)),
            ]);
            if let Some((id, text, _)) = message_id {
                builder = builder.message_id(id);
                names.insert("JMSMessageID", Java::String(text.into()));
            }
            if let Some((id, text, differing)) = correlation_id {
                builder = builder.correlation_id(id);
                names.insert("JMSCorrelationID", Java::String(differing.unwrap_or(text).into()));
            }
            if let Some(subject) = subject {
                builder = builder.subject(&subject);
                names.insert("JMSType", Java::String(subject));
            }
            if let Some(timestamp) = timestamp {
                builder = builder.creation_time(timestamp);
            }
            for (name, property) in PROPERTIES.into_iter().zip(properties) {
                let Some((wire, java)) = property else { continue };
                builder = builder.property(name, wire);
                names.extend(java.map(|java| (name, java)));
            }
            (builder.build(), names)
        },
    )
}

/// Grows selectors from a seed. Recursive strategies would take most of the tests' time.
struct Grower(fastrand::Rng);

impl Grower {
    fn pick<T: Clone>(&mut self, pool: &[T]) -> T {
        pool[self.0.usize(..pool.len())].clone()
    }

    fn name(&mut self) -> &'static str {
        let pool = self.pick(&[&PROPERTIES[..1], &PROPERTIES, &HEADERS]);
        self.pick(pool)
    }

    fn word(&mut self) -> String {
        if self.0.u8(..4) == 0 { self.pick(&ids()).1 } else { self.pick(&WORDS) }.into()
    }

    fn numeral(&mut self) -> Tree {
        Tree::Literal(match self.0.u8(..4) {
            0 => Java::Double(self.pick(&DOUBLES)),
            1 => Java::Float(self.pick(&DOUBLES) as f32),
            _ => Java::Long(self.pick(&LONGS)),
        })
    }

    fn simple(&mut self) -> Box<Tree> {
        Box::new(match self.0.u8(..8) {
            0 => Tree::Name(self.name()),
            1 => Tree::Literal(Java::Boolean(self.0.bool())),
            2..5 => Tree::Literal(Java::String(self.word())),
            _ => self.numeral(),
        })
    }

    fn number(&mut self, depth: u8) -> Box<Tree> {
        Box::new(match self.0.u8(..if depth == 0 { 4 } else { 7 }) {
            0 | 1 => Tree::Name(self.name()),
            2 | 3 => self.numeral(),
            4 => Tree::Sign(self.pick(&["+", "-"]), self.number(depth - 1)),
            _ => Tree::Infix(
                self.number(depth - 1),
                self.pick(&["+", "-", "*", "/", "%"]),
                self.number(depth - 1),
            ),
        })
    }

    fn term(&mut self) -> Tree {
        let (not, name) = (self.0.u8(..3) == 0, self.name());
        let equality = if not { "<>" } else { "=" };
        match self.0.u8(..16) {
            0 => Tree::Name(name),
            1 => Tree::Literal(Java::Boolean(not)),
            2..6 => Tree::Infix(Tree::Name(name).into(), equality, self.simple()),
            6 => Tree::Infix(self.simple(), equality, Tree::Name(name).into()),
            7..10 => Tree::Infix(
                self.number(3),
                self.pick(&["=", "<>", "<", "<=", ">", ">="]),
                self.number(3),
            ),
            10 => Tree::Between {
                not,
                value: self.number(1),
                low: self.number(1),
                high: self.number(1),
            },
            11 | 12 => {
                Tree::In { not, name, list: (0..self.0.u8(1..6)).map(|_| self.word()).collect() }
            }
            13 | 14 => {
                let pieces = ["%", "%", "%", "_", "a", "b", "é", "!", "ID:", "AMQP_", "B0", "f"];
                let pattern = (0..self.0.u8(..5)).map(|_| self.pick(&pieces)).collect();
                Tree::Like { not, name, pattern, escape: self.pick(&[None, Some('!')]) }
            }
            _ => Tree::IsNull { not, value: self.number(2) },
        }
    }

    fn condition(&mut self, depth: u8) -> Box<Tree> {
        let Some(depth) = depth.checked_sub(1) else { return self.term().into() };
        Box::new(match self.0.u8(..16) {
            0..8 => {
                Tree::Infix(self.condition(depth), self.pick(&["AND", "OR"]), self.condition(depth))
            }
            8 => Tree::Infix(self.condition(depth), self.pick(&["=", "<>"]), self.condition(depth)),
            9 | 10 => Tree::Not(self.condition(depth)),
            11 => Tree::IsNull { not: self.0.bool(), value: self.condition(depth) },
            _ => self.term(),
        })
    }
}

fn tree() -> impl Strategy<Value = Tree> {
    let grow = |(depth, seed)| *Grower(fastrand::Rng::with_seed(seed)).condition(depth);
    (0..5u8, any::<u64>().no_shrink()).prop_map(grow)
}

/// A fixed sample, which is far cheaper than new messages for each selector.
fn messages() -> Vec<(Vec<u8>, Names)> {
    let (strategy, mut runner) = (message(), TestRunner::deterministic());
    (0..100).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

#[test]
fn vm_and_keys_agree_with_the_reference() {
    let (messages, keyed_matches) = (messages(), Cell::new(0));
    // Enough names to take the VM's other way of finding properties.
    let padding: String = (0..20).map(|n| format!("absent{n} IS NULL AND ")).collect();
    check(2000, tree(), |tree| {
        let text = tree.text();
        let (plain, padded) = (selector(&text), selector(&format!("{padding}({text})")));
        for (index, (bytes, names)) in messages.iter().enumerate() {
            let expected = tree.truth(names);
            let truth = expected
                .map_or(Truth::Unknown, |truth| if truth { Truth::True } else { Truth::False });
            prop_assert_eq!(plain.explain(bytes).result, truth, "{} on {:?}", text, names);
            let subject = if index % 10 == 0 { &padded } else { &plain };
            prop_assert_eq!(
                subject.matches(bytes),
                expected == Some(true),
                "{:?} on {:?}",
                subject,
                names
            );
            for key in plain.0.keys.iter().filter(|_| expected == Some(true)) {
                keyed_matches.set(keyed_matches.get() + 1);
                let hash = key.field.hash_in(bytes);
                prop_assert!(
                    hash.is_some_and(|hash| key.hashes.contains(&hash)),
                    "{} on {:?}",
                    text,
                    names
                );
            }
        }
        Ok(())
    });
    assert!(keyed_matches.get() > 500, "only {} matches had a key", keyed_matches.get());
}

#[test]
fn equal_numbers_of_any_types_share_a_key() {
    let longs = || LONGS.into_iter().chain([16_777_216, 1 << 53]);
    let mut literals: Vec<_> = longs().map(|n| n.to_string()).collect();
    literals.extend(DOUBLES.iter().flat_map(|n| [format!("{n:?}"), format!("{n:?}f")]));
    let mut values: Vec<_> = longs().flat_map(|n| [Value::Int(n as i32), Value::Long(n)]).collect();
    values.extend(DOUBLES.iter().flat_map(|n| [Value::Float(*n as f32), Value::Double(*n)]));
    for literal in literals {
        let selector = selector(&format!("a = {literal}"));
        assert!(selector.key().is_some() || literal.ends_with('f'));
        for value in &values {
            let message = Builder::new().property("a", value.clone()).build();
            if let Some(key) = selector.key().filter(|_| selector.matches(&message)) {
                assert!(
                    key.hashes.contains(&key.field.hash_in(&message).unwrap()),
                    "{literal} and {value:?}"
                );
            }
        }
    }
}

#[test]
fn index_agrees_with_the_reference_through_inserts_and_removals() {
    let messages = messages();
    let change = (0..24u32, option::weighted(0.7, option::weighted(0.95, tree())), any::<Index>());
    check(40, vec(change, 120), |changes| {
        let mut index = SelectorIndex::new();
        let mut model = BTreeMap::new();
        for (id, change, pick) in changes {
            if let Some(tree) = change {
                index.insert(id, tree.as_ref().map(|tree| selector(&tree.text())));
                model.insert(id, tree);
            } else {
                prop_assert_eq!(index.remove(id), model.remove(&id).is_some());
            }
            prop_assert_eq!(index.len(), model.len());
            for (bytes, names) in messages.iter().skip(pick.index(messages.len())).take(5) {
                let matches = |id: &u32| {
                    model[id].as_ref().is_none_or(|tree| tree.truth(names) == Some(true))
                };
                let mut found = Vec::new();
                index.matching(bytes, |id| found.push(id));
                found.sort_unstable();
                prop_assert_eq!(found, model.keys().copied().filter(matches).collect::<Vec<_>>());
            }
        }
        Ok(())
    });
}

#[test]
fn like_agrees_with_backtracking() {
    let pattern = text_of(&["%", "%", "_", "_", "a", "a", "é", "𝄞", "!"], 7);
    let texts = vec(text_of(&["a", "a", "a", "é", "é", "𝄞", "è", "%", "_", "!"], 8), 10);
    let stretch = prop_oneof![4 => Just(1), 1 => Just(20)];
    check(
        1000,
        (pattern, select(vec![None, Some('!')]), texts, stretch),
        |(pattern, escape, texts, stretch)| {
            // Stretching makes runs that span several words of the search's state.
            let stretched = |text: &str| text.replace('a', &"a".repeat(stretch));
            let pattern = stretched(&pattern);
            let text =
                |name| Tree::Like { not: false, name, pattern: pattern.clone(), escape }.text();
            let (on_property, on_id) = (selector(&text("a")), selector(&text("JMSMessageID")));
            for text in texts.iter().map(|text| stretched(text)) {
                let message = Builder::new().property("a", &*text).message_id(&*text).build();
                prop_assert_eq!(
                    on_property.matches(&message),
                    reference::like(&text, &pattern, escape),
                    "{}",
                    text
                );
                let id = format!("ID:AMQP_NO_PREFIX:{text}");
                prop_assert_eq!(
                    on_id.matches(&message),
                    reference::like(&id, &pattern, escape),
                    "{}",
                    id
                );
            }
            Ok(())
        },
    );
}

#[test]
fn damaged_messages_get_one_answer_from_vm_and_index() {
    let messages = messages();
    let damage = (any::<Index>(), any::<Index>(), vec((any::<Index>(), any::<u8>()), 0..4));
    check(300, (vec(tree(), 6), vec(damage, 20)), |(trees, damages)| {
        let selectors: Vec<_> = trees.iter().map(|tree| selector(&tree.text())).collect();
        let mut index = SelectorIndex::new();
        (0..).zip(&selectors).for_each(|(id, selector)| index.insert(id, Some(selector.clone())));
        for (pick, cut, changes) in damages {
            let mut bytes = pick.get(&messages).0.clone();
            changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            bytes.truncate(cut.index(bytes.len() * 3));
            let mut found = vec![false; selectors.len()];
            index.matching(&bytes, |id| found[id as usize] = true);
            let alone: Vec<_> =
                selectors.iter().map(|s| s.explain(&bytes).result == Truth::True).collect();
            prop_assert_eq!(found, alone);
        }
        Ok(())
    });
}

#[test]
fn any_text_compiles_or_is_refused_at_a_position_within_it() {
    const PIECES: &[&str] = &[
        " ",
        " ",
        "a",
        "é",
        "'",
        "\"",
        "(",
        ")",
        ",",
        "=",
        "<",
        ">",
        "-",
        "+",
        "*",
        "/",
        ".",
        "_",
        "0",
        "9",
        "x",
        "e",
        "L",
        "f",
        "\n",
        "\0",
        "𝄞",
        " AND ",
        " OR ",
        " NOT ",
        " IN ",
        " LIKE ",
        " ESCAPE ",
        " IS ",
        " NULL ",
        " BETWEEN ",
        "'b'",
    ];
    check(10_000, text_of(PIECES, 8), |text| {
        match Selector::parse(&text) {
            Ok(selector) => {
                prop_assert_eq!(selector.map(|s| s.explain(&[])).is_none(), text.trim().is_empty())
            }
            Err(error) => prop_assert!((1..=text.chars().count() + 1).contains(&error.position)),
        }
        Ok(())
    });
}
