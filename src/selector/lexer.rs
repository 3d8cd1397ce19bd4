//! Splits a selector into tokens, with Java's syntax for names and numbers.
//!
//! Beyond JMS it accepts what Qpid JMS passes on: `%`, comments and double-quoted names.

use std::ops::Range;

use super::error::{Cause, SelectorError, excerpt};
use super::value::{Arithmetic, Comparison};

pub(super) struct Lexer<'a> {
    text: &'a str,
    at: usize,
    /// As in Qpid JMS, `--` opens a comment only if a line break follows, so `1--1` is a sum.
    last_line_break: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token {
    Name(String),
    String(String),
    /// Without its sign. It may be 2^63, which is in range only after a minus.
    Decimal(u64),
    /// A hexadecimal, octal or binary literal, which may set the sign bit.
    Bits(i64),
    Float(f32),
    Double(f64),
    Bool(bool),
    Arithmetic(Arithmetic),
    Comparison(Comparison),
    Open,
    Close,
    Comma,
    Null,
    Not,
    And,
    Or,
    Between,
    Like,
    In,
    Is,
    Escape,
    End,
}

const KEYWORDS: [(&str, Token); 11] = [
    ("NULL", Token::Null),
    ("TRUE", Token::Bool(true)),
    ("FALSE", Token::Bool(false)),
    ("NOT", Token::Not),
    ("AND", Token::And),
    ("OR", Token::Or),
    ("BETWEEN", Token::Between),
    ("LIKE", Token::Like),
    ("IN", Token::In),
    ("IS", Token::Is),
    ("ESCAPE", Token::Escape),
];

const SYMBOLS: [(&str, Token); 14] = [
    ("<>", Token::Comparison(Comparison::Ne)),
    ("<=", Token::Comparison(Comparison::Le)),
    (">=", Token::Comparison(Comparison::Ge)),
    ("=", Token::Comparison(Comparison::Eq)),
    ("<", Token::Comparison(Comparison::Lt)),
    (">", Token::Comparison(Comparison::Gt)),
    ("+", Token::Arithmetic(Arithmetic::Add)),
    ("-", Token::Arithmetic(Arithmetic::Subtract)),
    ("*", Token::Arithmetic(Arithmetic::Multiply)),
    ("/", Token::Arithmetic(Arithmetic::Divide)),
    ("%", Token::Arithmetic(Arithmetic::Remainder)),
    ("(", Token::Open),
    (")", Token::Close),
    (",", Token::Comma),
];

/// Habits from other languages and from word processors, each with its remedy.
const MISSPELLINGS: [(&str, &str); 7] = [
    ("==", "="),
    ("!=", "<>"),
    ("&&", "AND"),
    ("||", "OR"),
    ("!", "NOT"),
    ("\u{2018}", "a straight quote (')"),
    ("\u{2019}", "a straight quote (')"),
];

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, last_line_break: text.rfind(['\n', '\r']).unwrap_or(0) }
    }

    /// The next token and the bytes it covers.
    pub fn next(&mut self) -> Result<(Token, Range<usize>), SelectorError> {
        let start =
            self.skip_blanks().map_err(|cause| SelectorError::new(self.text, self.at, cause))?;
        let token = self.token().map_err(|cause| SelectorError::new(self.text, start, cause))?;
        Ok((token, start..self.at))
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn take_while(&mut self, mut keep: impl FnMut(char) -> bool) -> &'a str {
        let rest = self.rest();
        let len = rest.find(|c| !keep(c)).unwrap_or(rest.len());
        self.at += len;
        &rest[..len]
    }

    fn skip_blanks(&mut self) -> Result<usize, Cause> {
        loop {
            self.take_while(is_blank);
            if let Some(comment) = self.rest().strip_prefix("/*") {
                self.at += comment.find("*/").ok_or(Cause::Unclosed("comment"))? + "/**/".len();
            } else if self.rest().starts_with("--") && self.at < self.last_line_break {
                self.take_while(|c| c != '\n' && c != '\r');
            } else {
                return Ok(self.at);
            }
        }
    }

    fn token(&mut self) -> Result<Token, Cause> {
        let rest = self.rest();
        let Some(first) = rest.chars().next() else { return Ok(Token::End) };
        match first {
            '\'' => self.quoted('\'').map(Token::String).ok_or(Cause::Unclosed("string")),
            '"' => self.quoted('"').map(Token::Name).ok_or(Cause::Unclosed("quoted name")),
            '0'..='9' => self.number(),
            '.' if rest[1..].starts_with(|c: char| c.is_ascii_digit()) => self.number(),
            _ if starts_name(first) => {
                let word = self.take_while(continues_name);
                let keyword =
                    KEYWORDS.into_iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(word));
                Ok(keyword.map_or_else(|| Token::Name(word.to_owned()), |(_, token)| token))
            }
            _ => {
                if let Some((found, write)) =
                    MISSPELLINGS.into_iter().find(|(found, _)| rest.starts_with(found))
                {
                    return Err(Cause::Spelling { found, write });
                }
                let symbol = SYMBOLS.into_iter().find(|(symbol, _)| rest.starts_with(symbol));
                let (symbol, token) = symbol.ok_or(Cause::Character(first))?;
                self.at += symbol.len();
                Ok(token)
            }
        }
    }

    /// The text between two quotes, in which a doubled quote stands for one.
    fn quoted(&mut self, quote: char) -> Option<String> {
        let mut content = String::new();
        loop {
            self.at += 1;
            content.push_str(self.take_while(|c| c != quote));
            let doubled = self.rest().strip_prefix(quote)?.starts_with(quote);
            self.at += 1;
            if !doubled {
                return Some(content);
            }
            content.push(quote);
        }
    }

    fn number(&mut self) -> Result<Token, Cause> {
        let rest = self.rest();
        let hex = rest.starts_with("0x") || rest.starts_with("0X");
        let mut after_exponent = false;
        let mut word = self.take_while(|c| {
            let keep = continues_name(c) || c == '.' || (after_exponent && matches!(c, '+' | '-'));
            after_exponent = !hex && matches!(c, 'e' | 'E');
            keep
        });
        // A keyword may touch the number before it, as in `a=1AND b=2`.
        let touches = |keyword: &&str| {
            let tail = word.get(word.len().saturating_sub(keyword.len())..);
            tail.is_some_and(|tail| tail.eq_ignore_ascii_case(keyword))
        };
        if let Some(keyword) = ["AND", "OR"].into_iter().find(touches) {
            word = &word[..word.len() - keyword.len()];
            self.at -= keyword.len();
        }
        number(word, hex)
    }
}

fn number(word: &str, hex: bool) -> Result<Token, Cause> {
    let malformed = || Cause::Number(excerpt(word));
    let out_of_range = || Cause::Range(excerpt(word));
    let is_digit = |c: char| c.is_digit(if hex { 16 } else { 10 });
    let mut groups = word.split('_').filter(|group| !group.is_empty());
    let mut plain = groups.next().unwrap_or_default().to_ascii_lowercase();
    for group in groups {
        if !plain.ends_with(is_digit) || !group.starts_with(is_digit) {
            return Err(malformed());
        }
        plain.push_str(&group.to_ascii_lowercase());
    }
    if word.ends_with('_') {
        return Err(malformed());
    }

    if !hex && plain.contains(['.', 'e', 'f', 'd']) {
        let digits = plain.strip_suffix(['f', 'd']).unwrap_or(&plain);
        let (token, value) = if plain.ends_with('f') {
            let value: f32 = digits.parse().map_err(|_| malformed())?;
            (Token::Float(value), f64::from(value))
        } else {
            let value: f64 = digits.parse().map_err(|_| malformed())?;
            (Token::Double(value), value)
        };
        let underflow = value == 0.0
            && digits.chars().take_while(|c| *c != 'e').any(|c| matches!(c, '1'..='9'));
        return if value.is_infinite() || underflow { Err(out_of_range()) } else { Ok(token) };
    }

    let plain = plain.strip_suffix('l').unwrap_or(&plain);
    let (radix, digits) = match plain.as_bytes() {
        [b'0', b'x', ..] => (16, &plain[2..]),
        [b'0', b'b', ..] => (2, &plain[2..]),
        [b'0', _, ..] => (8, &plain[1..]),
        _ => (10, plain),
    };
    if digits.is_empty() || !digits.chars().all(|c| c.is_digit(radix)) {
        return Err(malformed());
    }
    let value = u64::from_str_radix(digits, radix).map_err(|_| out_of_range())?;
    Ok(if radix == 10 { Token::Decimal(value) } else { Token::Bits(value.cast_signed()) })
}

/// White space, or the byte order mark of a selector that was read from a file.
pub(super) fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

/// Java adds `_` and the currency signs to Unicode's identifier characters.
fn starts_name(c: char) -> bool {
    unicode_ident::is_xid_start(c) || matches!(c, '_' | '$' | '¢'..='¥' | '\u{20a0}'..='\u{20c0}')
}

fn continues_name(c: char) -> bool {
    starts_name(c) || unicode_ident::is_xid_continue(c)
}
