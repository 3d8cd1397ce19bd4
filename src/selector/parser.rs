//! Recursive descent over the grammar of Jakarta Messaging 3.1, section 3.8.1.1.
//!
//! From loosest to tightest: OR, AND, NOT, comparison, `+ -`, `* / %`, sign. An operand whose type is
//! wrong for every message is refused here. Recursion passes only through `nested`, which bounds it.

use std::ops::Range;

use super::NESTING_MAX;
use super::error::{Cause, SelectorError, excerpt};
use super::expr::Expr;
use super::field::Field;
use super::lexer::{Lexer, Token};
use super::like::Pattern;
use super::value::{Arithmetic, Binary, Comparison, Logic, Unary, Value};

type Result<T> = std::result::Result<T, SelectorError>;

pub(super) fn parse(text: &str) -> Result<Expr> {
    let mut parser =
        Parser { text, lexer: Lexer::new(text), token: Token::End, span: 0..0, depth: 0 };
    parser.advance()?;
    let selector = parser.logic(Logic::Or)?;
    parser.expect(Token::End, "an operator or the end")?;
    parser.require(selector, Type::Condition)
}

struct Parser<'a> {
    text: &'a str,
    lexer: Lexer<'a>,
    /// The token that is next to be consumed, and its bytes.
    token: Token,
    span: Range<usize>,
    depth: usize,
}

struct Operand {
    expr: Expr,
    /// `None` for an identifier, whose type only a message knows.
    known: Option<Type>,
    start: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Condition,
    Number,
    String,
}

impl Type {
    fn name(self) -> &'static str {
        match self {
            Type::Condition => "a condition",
            Type::Number => "a number",
            Type::String => "a string",
        }
    }

    fn of(self, expr: Expr, start: usize) -> Operand {
        Operand { expr, known: Some(self), start }
    }
}

impl Parser<'_> {
    fn logic(&mut self, op: Logic) -> Result<Operand> {
        let keyword = if op == Logic::Or { Token::Or } else { Token::And };
        let start = self.span.start;
        let mut operands = Vec::new();
        loop {
            let operand = if op == Logic::Or { self.logic(Logic::And) } else { self.negation() }?;
            if operands.is_empty() && self.token != keyword {
                return Ok(operand);
            }
            operands.push(self.require(operand, Type::Condition)?);
            if !self.accept(&keyword)? {
                return Ok(Type::Condition.of(Expr::logic(op, operands), start));
            }
        }
    }

    fn negation(&mut self) -> Result<Operand> {
        if self.token != Token::Not {
            return self.comparison();
        }
        let start = self.span.start;
        let operand = self.nested(Self::negation)?;
        Ok(Type::Condition.of(self.require(operand, Type::Condition)?.unary(Unary::Not), start))
    }

    fn comparison(&mut self) -> Result<Operand> {
        let mut left = self.sum().and_then(|left| self.predicate(left))?;
        while let Token::Comparison(op) = self.token {
            self.advance()?;
            left =
                self.sum().and_then(|right| self.combine(left, Binary::Comparison(op), right))?;
        }
        Ok(left)
    }

    /// Applies the IS NULL, BETWEEN, IN or LIKE that follows `left`, if one does.
    fn predicate(&mut self, left: Operand) -> Result<Operand> {
        let start = left.start;
        let mut negated = self.accept(&Token::Not)?;
        let expr = match self.token {
            Token::Between => return Ok(Type::Condition.of(self.between(left, negated)?, start)),
            Token::In => self.list(left)?,
            Token::Like => self.like(left)?,
            _ if negated => return Err(self.unexpected("BETWEEN, IN or LIKE")),
            Token::Is => {
                self.advance()?;
                negated = self.accept(&Token::Not)?;
                self.expect(Token::Null, "NULL")?;
                left.expr.unary(Unary::IsNull)
            }
            _ => return Ok(left),
        };
        Ok(Type::Condition.of(if negated { expr.unary(Unary::Not) } else { expr }, start))
    }

    fn between(&mut self, left: Operand, outside: bool) -> Result<Expr> {
        let value = self.require(left, Type::Number)?;
        self.advance()?;
        let low = self.sum().and_then(|low| self.require(low, Type::Number))?;
        self.expect(Token::And, "AND")?;
        let high = self.sum().and_then(|high| self.require(high, Type::Number))?;
        Ok(value.between(low, high, outside))
    }

    fn list(&mut self, left: Operand) -> Result<Expr> {
        let field = self.field(left, "a name before IN")?;
        self.advance()?;
        self.expect(Token::Open, "`(`")?;
        let mut strings = vec![self.string()?.into_bytes().into()];
        while self.accept(&Token::Comma)? {
            strings.push(self.string()?.into_bytes().into());
        }
        self.expect(Token::Close, "`,` or `)`")?;
        Ok(Expr::In(field, strings))
    }

    fn like(&mut self, left: Operand) -> Result<Expr> {
        let field = self.field(left, "a name before LIKE")?;
        self.advance()?;
        let pattern = self.string()?;
        let mut escape = None;
        if self.accept(&Token::Escape)? {
            let start = self.span.start;
            escape = Some(self.string()?.parse().map_err(|_| self.error(start, Cause::Escape))?);
        }
        Ok(Expr::like(field, Pattern::new(&pattern, escape)))
    }

    fn sum(&mut self) -> Result<Operand> {
        self.arithmetic(&[Arithmetic::Add, Arithmetic::Subtract], Self::product)
    }

    fn product(&mut self) -> Result<Operand> {
        self.arithmetic(
            &[Arithmetic::Multiply, Arithmetic::Divide, Arithmetic::Remainder],
            Self::signed,
        )
    }

    fn arithmetic(
        &mut self,
        ops: &[Arithmetic],
        operand: fn(&mut Self) -> Result<Operand>,
    ) -> Result<Operand> {
        let mut left = operand(self)?;
        while let Token::Arithmetic(op) = self.token
            && ops.contains(&op)
        {
            self.advance()?;
            left = operand(self)
                .and_then(|right| self.combine(left, Binary::Arithmetic(op), right))?;
        }
        Ok(left)
    }

    fn combine(&self, left: Operand, op: Binary, right: Operand) -> Result<Operand> {
        let start = left.start;
        let expr = match op {
            Binary::Comparison(Comparison::Eq | Comparison::Ne) => left.expr.binary(op, right.expr),
            _ => self.require(left, Type::Number)?.binary(op, self.require(right, Type::Number)?),
        };
        Ok(if matches!(op, Binary::Arithmetic(_)) { Type::Number } else { Type::Condition }
            .of(expr, start))
    }

    fn signed(&mut self) -> Result<Operand> {
        let start = self.span.start;
        let (op, operand) = match self.token {
            Token::Arithmetic(Arithmetic::Add) => (Unary::Plus, self.nested(Self::signed)),
            Token::Arithmetic(Arithmetic::Subtract) => {
                (Unary::Minus, self.nested(Self::after_minus))
            }
            Token::Open => {
                return self.nested(Self::bracketed).map(|operand| Operand { start, ..operand });
            }
            _ => return self.atom(),
        };
        Ok(Type::Number.of(self.require(operand?, Type::Number)?.unary(op), start))
    }

    fn after_minus(&mut self) -> Result<Operand> {
        // The least long is the one whose digits alone are out of range. It is its own negation.
        if self.token == Token::Decimal(i64::MIN.unsigned_abs()) {
            self.token = Token::Bits(i64::MIN);
        }
        self.signed()
    }

    fn bracketed(&mut self) -> Result<Operand> {
        let operand = self.logic(Logic::Or)?;
        self.expect(Token::Close, "an operator or `)`")?;
        Ok(operand)
    }

    fn atom(&mut self) -> Result<Operand> {
        let start = self.span.start;
        let operand = match &self.token {
            Token::Name(name) => {
                Operand { expr: Expr::Field(Field::named(name)), known: None, start }
            }
            Token::String(text) => Type::String.of(Expr::text(text.as_bytes()), start),
            Token::Bool(truth) => Type::Condition.of(Expr::of(Value::Bool(*truth)), start),
            Token::Decimal(digits) => match i64::try_from(*digits) {
                Ok(number) => Type::Number.of(Expr::of(Value::Long(number)), start),
                Err(_) => return Err(self.error(start, Cause::Range(self.source()))),
            },
            Token::Bits(number) => Type::Number.of(Expr::of(Value::Long(*number)), start),
            Token::Float(number) => Type::Number.of(Expr::of(Value::Float(*number)), start),
            Token::Double(number) => Type::Number.of(Expr::of(Value::Double(*number)), start),
            Token::Null => return Err(self.error(start, Cause::Null)),
            _ => return Err(self.unexpected("a name or a value")),
        };
        self.advance()?;
        Ok(operand)
    }

    /// Consumes the token that opens a level of nesting, and parses that level with `rule`.
    fn nested(&mut self, rule: fn(&mut Self) -> Result<Operand>) -> Result<Operand> {
        if self.depth == NESTING_MAX {
            return Err(self.error(self.span.start, Cause::TooDeep));
        }
        self.advance()?;
        self.depth += 1;
        let operand = rule(self);
        self.depth -= 1;
        operand
    }

    fn require(&self, operand: Operand, wanted: Type) -> Result<Expr> {
        match operand.known {
            Some(known) if known != wanted => {
                Err(self.mistyped(operand.start, wanted.name(), known))
            }
            _ => Ok(operand.expr),
        }
    }

    fn field(&self, operand: Operand, expected: &'static str) -> Result<Field> {
        match operand.expr {
            Expr::Field(field) => Ok(field),
            _ => Err(self.mistyped(
                operand.start,
                expected,
                operand.known.expect("only a name lacks a type"),
            )),
        }
    }

    fn string(&mut self) -> Result<String> {
        let Token::String(text) = &mut self.token else {
            return Err(self.unexpected("a string in single quotes"));
        };
        let text = std::mem::take(text);
        self.advance()?;
        Ok(text)
    }

    fn advance(&mut self) -> Result<()> {
        (self.token, self.span) = self.lexer.next()?;
        Ok(())
    }

    fn accept(&mut self, token: &Token) -> Result<bool> {
        if self.token == *token { self.advance().map(|()| true) } else { Ok(false) }
    }

    fn expect(&mut self, token: Token, expected: &'static str) -> Result<()> {
        if self.accept(&token)? { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    fn source(&self) -> Box<str> {
        excerpt(&self.text[self.span.clone()])
    }

    fn unexpected(&self, expected: &'static str) -> SelectorError {
        let found = if self.token == Token::End {
            "the end".into()
        } else {
            format!("`{}`", self.source()).into()
        };
        self.error(self.span.start, Cause::Expected { expected, found })
    }

    fn mistyped(&self, start: usize, expected: &'static str, found: Type) -> SelectorError {
        self.error(start, Cause::Expected { expected, found: found.name().into() })
    }

    fn error(&self, offset_bytes: usize, cause: Cause) -> SelectorError {
        SelectorError::new(self.text, offset_bytes, cause)
    }
}
