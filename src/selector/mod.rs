//! JMS message selectors, compiled to bytecode and run over the encoded message.
//!
//! Text goes through `lexer` and `parser` to a folded `expr` tree, and from there to a `program` and
//! its `key`s. Running one reads the message in place and never panics, whatever the bytes.
//! `docs/selectors.md` defines the language.

mod error;
mod expr;
mod field;
mod field_set;
mod id;
mod index;
mod key;
mod lexer;
mod like;
mod parser;
mod program;
#[cfg(test)]
mod tests;
mod value;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

pub use error::{Cause, SelectorError};
pub use field::Field;
use field_set::FieldSet;
pub(crate) use field_set::Scratch;
pub use index::SelectorIndex;
pub(crate) use index::Table;
pub use key::Key;
use program::Program;
use value::Value;

/// The longest selector.
pub const TEXT_BYTES_MAX: usize = 64 * 1024;
/// The most brackets, NOTs and signs that may enclose an operand. `a OR b OR c` does not nest.
pub const NESTING_MAX: usize = 200;

/// The most fields that a selector looks for one by one, keeping their values on the stack.
const FEW_FIELDS_MAX: usize = 16;

/// A compiled selector. Clones share it, and two are equal if their text is.
#[derive(Clone)]
pub struct Selector(Arc<Compiled>);

struct Compiled {
    text: Box<str>,
    program: Program,
    keys: Box<[Key]>,
    /// Values of the only field that are known to match, each with its hash, sorted.
    sufficient: Box<[(u64, Box<[u8]>)]>,
    /// The program's fields, numbered by slot, if they are more than a few.
    many_fields: Option<Box<FieldSet>>,
}

impl Selector {
    /// Compiles `text`. A blank one is no selector at all.
    pub fn parse(text: &str) -> Result<Option<Selector>, SelectorError> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(SelectorError::new(text, TEXT_BYTES_MAX, Cause::TooLong));
        }
        if text.chars().all(lexer::is_blank) {
            return Ok(None);
        }
        let expr = parser::parse(text)?;
        let keys = key::keys(&expr);
        let texts = key::sufficient_texts(&expr).into_iter().flat_map(|(_, texts)| texts);
        let mut sufficient: Box<[_]> =
            texts.filter_map(|text| Some((Value::Text(text).hash()?, text.into()))).collect();
        sufficient.sort_unstable();
        let program = Program::compile(expr);
        let many_fields = (program.fields.len() > FEW_FIELDS_MAX).then(|| {
            let mut set = Box::<FieldSet>::default();
            program.fields.iter().for_each(|field| _ = set.acquire(field));
            set
        });
        Ok(Some(Selector(Arc::new(Compiled {
            text: text.into(),
            program,
            keys,
            sufficient,
            many_fields,
        }))))
    }

    /// The text as it was given.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// Whether the selector is TRUE for this encoded message.
    ///
    /// Allocates nothing, though a selector of over 16 names may grow its thread's buffer once.
    pub fn matches(&self, message: &[u8]) -> bool {
        let program = &self.0.program;
        let truth = match program.sole_test() {
            Some((op, constant)) => op.apply(&program.fields[0].read(message), &constant),
            None => self.evaluate(message, |_, _| {}),
        };
        truth == Some(true)
    }

    /// A condition that every matching message meets, if equality or IN terms give one.
    pub fn key(&self) -> Option<&Key> {
        self.0.keys.first()
    }

    /// A text with this hash that is sure to match, as the value of the selector's only field.
    fn sufficient_text(&self, hash: u64) -> Option<&[u8]> {
        let texts = &self.0.sufficient;
        texts.binary_search_by_key(&hash, |text| text.0).ok().map(|at| &*texts[at].1)
    }

    /// The result for this message, with the values that decided it.
    pub fn explain(&self, message: &[u8]) -> Evaluation {
        let mut values = BTreeMap::new();
        let result = self.evaluate(message, |slot, value| {
            values
                .entry(self.0.program.fields[slot].name().to_owned())
                .or_insert_with(|| value.json());
        });
        let result =
            result.map_or(Truth::Unknown, |truth| if truth { Truth::True } else { Truth::False });
        Evaluation { result, values }
    }

    /// Runs the program, and shows `loaded` each slot that it reads.
    #[inline(never)]
    fn evaluate(&self, message: &[u8], mut loaded: impl FnMut(usize, &Value)) -> Option<bool> {
        thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());
        let Compiled { program, many_fields, .. } = &*self.0;
        if let Some(fields) = many_fields {
            return SCRATCH.with_borrow_mut(|scratch| {
                fields.read(message, scratch, |found| {
                    program.run(|slot| {
                        let value = found.get(slot as u32);
                        loaded(slot, value);
                        value
                    })
                })
            });
        }
        let values = [const { OnceCell::new() }; FEW_FIELDS_MAX];
        program.run(|slot| {
            let value = values[slot].get_or_init(|| program.fields[slot].read(message));
            loaded(slot, value);
            value
        })
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for Selector {}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Selector").field(&self.text()).finish()
    }
}

/// Why a selector does or does not match one message.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Evaluation {
    pub result: Truth,
    /// Each header and property that was read; null if the message lacks it.
    pub values: BTreeMap<String, serde_json::Value>,
}

/// The result of a selector. Only `True` matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Truth {
    True,
    False,
    Unknown,
}
