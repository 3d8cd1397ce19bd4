//! The tree between the parser and the compiler. Its constructors fold constants.
//!
//! A chain of operators of one precedence is one node, so only nesting makes the tree deep, and the
//! parser bounds that.

use super::field::Field;
use super::like::Pattern;
use super::value::{self, Binary, Comparison, Logic, Unary, Value};

#[derive(Debug)]
pub(super) enum Expr {
    Constant(Constant),
    Field(Field),
    Unary(Unary, Box<Expr>),
    /// Applied from left to right.
    Chain(Box<Expr>, Vec<(Binary, Expr)>),
    Logic(Logic, Vec<Expr>),
    /// The value, the low bound and the high bound.
    Between {
        operands: Box<[Expr; 3]>,
        outside: bool,
    },
    In(Field, Vec<Box<[u8]>>),
    Like(Field, Box<Pattern>),
}

#[derive(Debug)]
pub(super) enum Constant {
    Text(Box<[u8]>),
    Other(Value<'static>),
}

impl Constant {
    #[inline(always)]
    pub fn value(&self) -> Value<'_> {
        match self {
            Constant::Text(text) => Value::Text(text),
            Constant::Other(value) => *value,
        }
    }
}

impl Expr {
    pub fn of(value: Value<'static>) -> Expr {
        Expr::Constant(Constant::Other(value))
    }

    pub fn text(text: &[u8]) -> Expr {
        Expr::Constant(Constant::Text(text.into()))
    }

    pub fn constant(&self) -> Option<Value<'_>> {
        if let Expr::Constant(constant) = self { Some(constant.value()) } else { None }
    }

    pub fn unary(self, op: Unary) -> Expr {
        match self.constant() {
            Some(operand) => Expr::of(op.apply(&operand)),
            None => Expr::Unary(op, Box::new(self)),
        }
    }

    pub fn binary(self, op: Binary, right: Expr) -> Expr {
        if let (Some(left), Some(right)) = (self.constant(), right.constant()) {
            return Expr::of(op.apply(&left, &right));
        }
        match self {
            Expr::Chain(first, mut rest) => {
                rest.push((op, right));
                Expr::Chain(first, rest)
            }
            _ => Expr::Chain(Box::new(self), vec![(op, right)]),
        }
    }

    pub fn logic(op: Logic, mut operands: Vec<Expr>) -> Expr {
        let neutral = Some(!op.decisive());
        let folded = operands
            .iter()
            .filter_map(Expr::constant)
            .fold(neutral, |all, one| op.apply(all, one.truth()));
        operands.retain(|operand| operand.constant().is_none());
        if operands.is_empty() || folded == Some(op.decisive()) {
            return Expr::of(Value::of_truth(folded));
        }
        // A lone property keeps its operator, which makes UNKNOWN of anything but a boolean.
        if folded.is_none() || matches!(operands[..], [Expr::Field(_)]) {
            operands.push(Expr::of(Value::of_truth(folded)));
        }
        if operands.len() == 1 { operands.remove(0) } else { Expr::Logic(op, operands) }
    }

    pub fn between(self, low: Expr, high: Expr, outside: bool) -> Expr {
        match (self.constant(), low.constant(), high.constant()) {
            (Some(value), Some(low), Some(high)) => {
                Expr::of(Value::of_truth(value::between(&value, &low, &high, outside)))
            }
            _ => Expr::Between { operands: Box::new([self, low, high]), outside },
        }
    }

    pub fn like(field: Field, pattern: Pattern) -> Expr {
        match pattern.literal() {
            Some(text) => {
                Expr::Field(field).binary(Binary::Comparison(Comparison::Eq), Expr::text(text))
            }
            None => Expr::Like(field, Box::new(pattern)),
        }
    }
}
