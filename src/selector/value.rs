//! Values and the operators on them: three-valued logic and Java's numeric promotion.
//!
//! The VM and the constant folder share these, so folding cannot change a result. They take values
//! by reference: copying one that was just written stalls the processor for longer than they run.

use std::cmp::Ordering;

use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::id::{Id, Spelling};
use crate::amqp::message::{self, json_of};

/// A word-sized tag aligns every payload, so that the compiler moves values in whole words.
#[derive(Debug, Clone, Copy)]
#[repr(u64)]
pub(super) enum Value<'a> {
    /// A missing property, and also the truth value UNKNOWN.
    Null,
    Bool(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// UTF-8, unchecked.
    Text(&'a [u8]),
    /// A string that the message does not hold in so many bytes.
    Id(Id<'a>),
    /// Present, but of a type that JMS lacks, and so unlike every other value.
    Opaque,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Binary {
    Arithmetic(Arithmetic),
    Comparison(Comparison),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unary {
    Plus,
    Minus,
    Not,
    IsNull,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Logic {
    And,
    Or,
}

/// Two numbers promoted to one type.
enum Promoted {
    Int(i32, i32),
    Long(i64, i64),
    Float(f32, f32),
    Double(f64, f64),
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub fn of_truth(truth: Option<bool>) -> Self {
        truth.map_or(Value::Null, Value::Bool)
    }

    /// `None` is UNKNOWN, which is what anything but a boolean counts as in logic.
    #[inline]
    pub fn truth(&self) -> Option<bool> {
        if let Value::Bool(truth) = *self { Some(truth) } else { None }
    }

    /// The hash under which `Key` files this value, if it can equal a literal.
    ///
    /// A number hashes as the nearest double, whatever its type.
    #[inline]
    pub fn hash(&self) -> Option<u64> {
        match *self {
            Value::Text(text) => Some(xxh3_64(text)),
            Value::Id(id) => Some(id.spell().hash()),
            Value::Bool(truth) => Some(xxh3_64_with_seed(&[truth.into()], 1)),
            // Adding zero turns -0.0 into 0.0, which it equals.
            _ => self.double().map(|number| xxh3_64_with_seed(&(number + 0.0).to_le_bytes(), 2)),
        }
    }

    #[inline(always)]
    pub fn spell(&self) -> Option<Spelling<'a>> {
        match *self {
            Value::Text(text) => Some(Spelling::plain(text)),
            Value::Id(id) => Some(id.spell()),
            _ => None,
        }
    }

    pub fn json(self) -> Json {
        match self {
            Value::Null => Json::Null,
            Value::Bool(truth) => truth.into(),
            Value::Int(number) => number.into(),
            Value::Long(number) => number.into(),
            Value::Float(number) => json_of(&message::Value::Float(number)),
            Value::Double(number) => json_of(&message::Value::Double(number)),
            Value::Text(text) => String::from_utf8_lossy(text).into(),
            Value::Id(id) => Value::Text(&id.spell().bytes().collect::<Vec<u8>>()).json(),
            Value::Opaque => json!({ "type": "not a JMS property type" }),
        }
    }

    fn long(&self) -> Option<i64> {
        match *self {
            Value::Int(number) => Some(number.into()),
            Value::Long(number) => Some(number),
            _ => None,
        }
    }

    fn float(&self) -> Option<f32> {
        if let Value::Float(number) = *self {
            Some(number)
        } else {
            self.long().map(|number| number as f32)
        }
    }

    fn double(&self) -> Option<f64> {
        match *self {
            Value::Double(number) => Some(number),
            Value::Float(number) => Some(number.into()),
            _ => self.long().map(|number| number as f64),
        }
    }
}

#[inline(always)]
fn promote(left: &Value, right: &Value) -> Option<Promoted> {
    Some(match (left, right) {
        (Value::Int(left), Value::Int(right)) => Promoted::Int(*left, *right),
        (Value::Double(_), _) | (_, Value::Double(_)) => {
            Promoted::Double(left.double()?, right.double()?)
        }
        (Value::Float(_), _) | (_, Value::Float(_)) => {
            Promoted::Float(left.float()?, right.float()?)
        }
        _ => Promoted::Long(left.long()?, right.long()?),
    })
}

impl Binary {
    #[inline(always)]
    pub fn apply(self, left: &Value, right: &Value) -> Value<'static> {
        match self {
            Binary::Arithmetic(op) => op.apply(left, right),
            Binary::Comparison(op) => Value::of_truth(op.apply(left, right)),
        }
    }
}

impl Arithmetic {
    /// Integers wrap as in Java, and their division by zero is UNKNOWN.
    #[inline(always)]
    fn apply(self, left: &Value, right: &Value) -> Value<'static> {
        match promote(left, right) {
            Some(Promoted::Int(left, right)) => self
                .integers(left.into(), right.into())
                .map_or(Value::Null, |result| Value::Int(result as i32)),
            Some(Promoted::Long(left, right)) => {
                self.integers(left, right).map_or(Value::Null, Value::Long)
            }
            // A double is wide enough that rounding twice gives the correctly rounded float.
            Some(Promoted::Float(left, right)) => {
                Value::Float(self.floats(left.into(), right.into()) as f32)
            }
            Some(Promoted::Double(left, right)) => Value::Double(self.floats(left, right)),
            None => Value::Null,
        }
    }

    fn integers(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Arithmetic::Add => Some(left.wrapping_add(right)),
            Arithmetic::Subtract => Some(left.wrapping_sub(right)),
            Arithmetic::Multiply => Some(left.wrapping_mul(right)),
            Arithmetic::Divide => (right != 0).then(|| left.wrapping_div(right)),
            Arithmetic::Remainder => (right != 0).then(|| left.wrapping_rem(right)),
        }
    }

    fn floats(self, left: f64, right: f64) -> f64 {
        match self {
            Arithmetic::Add => left + right,
            Arithmetic::Subtract => left - right,
            Arithmetic::Multiply => left * right,
            Arithmetic::Divide => left / right,
            Arithmetic::Remainder => left % right,
        }
    }
}

impl Comparison {
    /// Unlike types compare FALSE, even under `<>`.
    #[inline(always)]
    pub fn apply(self, left: &Value, right: &Value) -> Option<bool> {
        Some(match (left, right) {
            (Value::Null, _) | (_, Value::Null) => return None,
            (Value::Text(left), Value::Text(right)) => self.unordered(left == right),
            _ => self.mixed(left, right),
        })
    }

    fn mixed(self, left: &Value, right: &Value) -> bool {
        match (promote(left, right), left, right) {
            (Some(Promoted::Int(left, right)), ..) => self.ordered(left.partial_cmp(&right)),
            (Some(Promoted::Long(left, right)), ..) => self.ordered(left.partial_cmp(&right)),
            (Some(Promoted::Float(left, right)), ..) => self.ordered(left.partial_cmp(&right)),
            (Some(Promoted::Double(left, right)), ..) => self.ordered(left.partial_cmp(&right)),
            (None, Value::Bool(left), Value::Bool(right)) => self.unordered(left == right),
            (None, ..) => left
                .spell()
                .zip(right.spell())
                .is_some_and(|(left, right)| self.unordered(left == right)),
        }
    }

    /// `None` means that a NaN took part.
    fn ordered(self, ordering: Option<Ordering>) -> bool {
        ordering.map_or(self == Comparison::Ne, |ordering| match self {
            Comparison::Eq => ordering.is_eq(),
            Comparison::Ne => ordering.is_ne(),
            Comparison::Lt => ordering.is_lt(),
            Comparison::Le => ordering.is_le(),
            Comparison::Gt => ordering.is_gt(),
            Comparison::Ge => ordering.is_ge(),
        })
    }

    #[inline]
    fn unordered(self, equal: bool) -> bool {
        self == if equal { Comparison::Eq } else { Comparison::Ne }
    }
}

impl Unary {
    #[inline]
    pub fn apply(self, operand: &Value) -> Value<'static> {
        match (self, operand) {
            (Unary::IsNull, _) => Value::Bool(matches!(operand, Value::Null)),
            (Unary::Not, Value::Bool(truth)) => Value::Bool(!truth),
            (Unary::Not, _) => Value::Null,
            // An int is the narrowest type, so multiplying by one keeps the operand's.
            (Unary::Plus, _) => Arithmetic::Multiply.apply(operand, &Value::Int(1)),
            (Unary::Minus, _) => Arithmetic::Multiply.apply(operand, &Value::Int(-1)),
        }
    }
}

impl Logic {
    /// The truth value that settles the result whatever the other operands are.
    #[inline]
    pub fn decisive(self) -> bool {
        self == Logic::Or
    }

    #[inline]
    pub fn apply(self, left: Option<bool>, right: Option<bool>) -> Option<bool> {
        let decisive = Some(self.decisive());
        if left == decisive || right == decisive { decisive } else { left.and(right) }
    }
}

/// BETWEEN, or with `outside` NOT BETWEEN. They are not opposites: both are FALSE for a string.
pub(super) fn between(value: &Value, low: &Value, high: &Value, outside: bool) -> Option<bool> {
    if outside {
        Logic::Or.apply(Comparison::Lt.apply(value, low), Comparison::Gt.apply(value, high))
    } else {
        Logic::And.apply(Comparison::Ge.apply(value, low), Comparison::Le.apply(value, high))
    }
}
