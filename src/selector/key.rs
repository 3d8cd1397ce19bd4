//! Hash keys: conditions that every matching message meets, taken from equality and IN terms.

use hashbrown::HashSet;

use super::expr::Expr;
use super::field::Field;
use super::value::{Binary, Comparison, Logic, Value};

/// A message can match only if `field.hash_in(message)` is among `hashes`. The converse does not
/// hold: run the selector on each candidate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key {
    pub field: Field,
    /// Sorted, without repeats.
    pub hashes: Vec<u64>,
}

/// How many fields of an AND are kept for the index to choose among.
const KEYS_MAX: usize = 8;

/// Keys on distinct fields, the one likely to pass the fewest messages first.
pub(super) fn keys(expr: &Expr) -> Box<[Key]> {
    let mut keys: Vec<Key> = candidates(expr).into_iter().map(|candidate| candidate.key).collect();
    for key in &mut keys {
        key.hashes.sort_unstable();
        key.hashes.dedup();
    }
    keys.into()
}

/// If a selector only compares one field with texts, those texts. It matches a message that has any of them.
pub(super) fn sufficient_texts(expr: &Expr) -> Option<(&Field, Vec<&[u8]>)> {
    match expr {
        Expr::In(field, texts) => Some((field, texts.iter().map(|text| &**text).collect())),
        Expr::Logic(Logic::Or, operands) => {
            let (field, mut texts) = sufficient_texts(operands.first()?)?;
            for operand in &operands[1..] {
                texts.extend(sufficient_texts(operand).filter(|other| other.0 == field)?.1);
            }
            Some((field, texts))
        }
        _ => match compared(expr)? {
            (field, Value::Text(text)) => Some((field, vec![text])),
            _ => None,
        },
    }
}

/// The two sides of `field = constant`, either way round.
fn compared(expr: &Expr) -> Option<(&Field, Value<'_>)> {
    let Expr::Chain(left, rest) = expr else { return None };
    let [(Binary::Comparison(Comparison::Eq), right)] = &rest[..] else { return None };
    match (&**left, right) {
        (Expr::Field(field), other) | (other, Expr::Field(field)) => {
            Some((field, other.constant()?))
        }
        _ => None,
    }
}

struct Candidate {
    key: Key,
    /// A boolean has only two values, so it narrows least.
    boolean: bool,
}

fn candidates(expr: &Expr) -> Vec<Candidate> {
    match expr {
        Expr::Field(field) => equality(field, Value::Bool(true)),
        Expr::In(field, strings) => {
            let hashes = strings.iter().filter_map(|text| Value::Text(text).hash()).collect();
            vec![Candidate { key: Key { field: field.clone(), hashes }, boolean: false }]
        }
        Expr::Logic(Logic::And, operands) => {
            let mut all: Vec<_> = operands.iter().flat_map(candidates).collect();
            all.sort_by_key(|Candidate { key, boolean }| {
                (*boolean, key.field.breadth(), key.hashes.len())
            });
            let mut seen = HashSet::new();
            all.into_iter()
                .filter(|candidate| seen.insert(candidate.key.field.clone()))
                .take(KEYS_MAX)
                .collect()
        }
        Expr::Logic(Logic::Or, operands) => {
            operands.iter().map(candidates).reduce(either).unwrap_or_default()
        }
        _ => compared(expr).map(|(field, constant)| equality(field, constant)).unwrap_or_default(),
    }
}

/// The keys of an OR: the fields that both arms test, with the values of both.
fn either(mut left: Vec<Candidate>, right: Vec<Candidate>) -> Vec<Candidate> {
    left.retain_mut(|Candidate { key, .. }| {
        let other = right.iter().find(|other| other.key.field == key.field);
        other.map(|other| key.hashes.extend(&other.key.hashes)).is_some()
    });
    left
}

fn equality(field: &Field, constant: Value) -> Vec<Candidate> {
    let hashes = match constant {
        // From 2^24 up, many integers are promoted to the same float.
        Value::Float(number) if number.abs() >= 16_777_216.0 => return Vec::new(),
        // Against a float property, the constant is rounded to a float.
        Value::Long(number) => [constant.hash(), Value::Float(number as f32).hash()],
        _ => [constant.hash(), None],
    };
    let mut hashes: Vec<u64> = hashes.into_iter().flatten().collect();
    hashes.dedup();
    vec![Candidate {
        key: Key { field: field.clone(), hashes },
        boolean: matches!(constant, Value::Bool(_)),
    }]
}
