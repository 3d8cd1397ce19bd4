//! Why a selector was refused, and where.

use super::{NESTING_MAX, TEXT_BYTES_MAX};
use crate::amqp::printable;

/// A selector that cannot be compiled.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector at position {position}: {cause}")]
pub struct SelectorError {
    /// The offending character, counted in characters from 1.
    pub position: usize,
    pub cause: Cause,
}

impl SelectorError {
    pub(super) fn new(text: &str, offset_bytes: usize, cause: Cause) -> Self {
        let before = text.char_indices().take_while(|(at, _)| *at < offset_bytes).count();
        Self { position: before + 1, cause }
    }
}

/// What is wrong. Text quoted from the selector is cut short and has its control characters escaped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("it is longer than the limit of {TEXT_BYTES_MAX} bytes")]
    TooLong,
    #[error("it nests deeper than the limit of {NESTING_MAX} levels")]
    TooDeep,
    #[error("this {0} is never closed")]
    Unclosed(&'static str),
    #[error("unexpected character {0:?}")]
    Character(char),
    #[error("write {write} instead of {found}")]
    Spelling { found: &'static str, write: &'static str },
    #[error("`{0}` is not a number")]
    Number(Box<str>),
    #[error("the number `{0}` is out of range")]
    Range(Box<str>),
    #[error("expected {expected}, found {found}")]
    Expected { expected: &'static str, found: Box<str> },
    #[error("NULL is not a value; write IS NULL or IS NOT NULL")]
    Null,
    #[error("ESCAPE takes exactly one character")]
    Escape,
}

/// The start of `text`, safe to put in a log line.
pub(super) fn excerpt(text: &str) -> Box<str> {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{}...", printable(&text[..end])).into(),
        None => printable(text).into(),
    }
}
