//! A plain tree-walking evaluator over decoded values. It shares no code with the real one.

use std::collections::HashMap;

/// A selector, which `text` prints with as few brackets as precedence allows.
#[derive(Debug, Clone)]
pub enum Tree {
    Name(&'static str),
    Literal(Java),
    Sign(&'static str, Box<Tree>),
    Infix(Box<Tree>, &'static str, Box<Tree>),
    Not(Box<Tree>),
    Between { not: bool, value: Box<Tree>, low: Box<Tree>, high: Box<Tree> },
    In { not: bool, name: &'static str, list: Vec<String> },
    Like { not: bool, name: &'static str, pattern: String, escape: Option<char> },
    IsNull { not: bool, value: Box<Tree> },
}

/// A value as a Java program holds it.
#[derive(Debug, Clone, PartialEq)]
pub enum Java {
    Boolean(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    String(String),
    Object,
}

pub type Names = HashMap<&'static str, Java>;

impl Tree {
    pub fn text(&self) -> String {
        let not = |not: &bool| if *not { "NOT " } else { "" };
        let own = self.precedence();
        match self {
            Tree::Name(name) => name.to_string(),
            Tree::Literal(Java::Boolean(truth)) => truth.to_string(),
            Tree::Literal(Java::Long(n)) => n.to_string(),
            Tree::Literal(Java::Float(n)) => format!("{n:?}f"),
            Tree::Literal(Java::Double(n)) => format!("{n:?}"),
            Tree::Literal(Java::String(text)) => quote(text),
            Tree::Literal(other) => panic!("{other:?} has no literal"),
            Tree::Sign(sign, value) => format!("{sign}{}", value.within(own)),
            Tree::Infix(left, op, right) => {
                format!("{} {op} {}", left.within(own), right.within(own + 1))
            }
            Tree::Not(value) => format!("not {}", value.within(own)),
            Tree::Between { not: n, value, low, high } => {
                format!(
                    "{} {}BETWEEN {} AND {}",
                    value.within(5),
                    not(n),
                    low.within(5),
                    high.within(5)
                )
            }
            Tree::In { not: n, name, list } => {
                format!(
                    "{name} {}IN ({})",
                    not(n),
                    list.iter().map(|s| quote(s)).collect::<Vec<_>>().join(",")
                )
            }
            Tree::Like { not: n, name, pattern, escape } => {
                let escape = escape.map(|c| format!(" ESCAPE '{c}'")).unwrap_or_default();
                format!("{name} {}LIKE {}{escape}", not(n), quote(pattern))
            }
            Tree::IsNull { not: n, value } => format!("{} IS {}NULL", value.within(5), not(n)),
        }
    }

    fn precedence(&self) -> u8 {
        match self {
            Tree::Infix(_, "OR", _) => 1,
            Tree::Infix(_, "AND", _) => 2,
            Tree::Not(_) => 3,
            Tree::Infix(_, "+" | "-", _) => 5,
            Tree::Infix(_, "*" | "/" | "%", _) => 6,
            Tree::Name(_) | Tree::Literal(_) | Tree::Sign(..) => 7,
            _ => 4,
        }
    }

    fn within(&self, precedence: u8) -> String {
        if self.precedence() < precedence { format!("({})", self.text()) } else { self.text() }
    }

    /// `None` is UNKNOWN.
    pub fn truth(&self, names: &Names) -> Option<bool> {
        if let Java::Boolean(truth) = self.value(names)? { Some(truth) } else { None }
    }

    fn value(&self, names: &Names) -> Option<Java> {
        let boolean = |truth| Some(Java::Boolean(truth));
        let infix = |left: &Tree, op, right: &Tree| {
            Tree::Infix(left.clone().into(), op, right.clone().into())
        };
        match self {
            Tree::Name(name) => names.get(name).cloned(),
            Tree::Literal(value) => Some(value.clone()),
            Tree::Sign(sign, value) => signed(sign, value.value(names)?),
            Tree::Infix(left, "AND", right) => match (left.truth(names), right.truth(names)) {
                (Some(false), _) | (_, Some(false)) => boolean(false),
                (Some(true), Some(true)) => boolean(true),
                _ => None,
            },
            Tree::Infix(left, "OR", right) => match (left.truth(names), right.truth(names)) {
                (Some(true), _) | (_, Some(true)) => boolean(true),
                (Some(false), Some(false)) => boolean(false),
                _ => None,
            },
            Tree::Infix(left, op, right) => apply(left.value(names)?, op, right.value(names)?),
            Tree::Not(value) => boolean(!value.truth(names)?),
            Tree::Between { not: false, value, low, high } => {
                infix(&infix(value, ">=", low), "AND", &infix(value, "<=", high)).value(names)
            }
            Tree::Between { not: true, value, low, high } => {
                infix(&infix(value, "<", low), "OR", &infix(value, ">", high)).value(names)
            }
            Tree::In { not, name, list } => match names.get(name)? {
                Java::String(text) => boolean(*not != list.contains(text)),
                _ => None,
            },
            Tree::Like { not, name, pattern, escape } => boolean(
                *not != matches!(names.get(name)?, Java::String(text) if like(text, pattern, *escape)),
            ),
            Tree::IsNull { not, value } => boolean(*not != value.value(names).is_none()),
        }
    }
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn signed(sign: &str, value: Java) -> Option<Java> {
    let negated = match value {
        Java::Int(n) => Java::Int(n.wrapping_neg()),
        Java::Long(n) => Java::Long(n.wrapping_neg()),
        Java::Float(n) => Java::Float(-n),
        Java::Double(n) => Java::Double(-n),
        _ => return None,
    };
    Some(if sign == "-" { negated } else { value })
}

/// Converts `value` to the type of `other`, if that is the wider.
fn widen(value: &Java, other: &Java) -> Java {
    match (value, other) {
        (Java::Int(n), Java::Long(_)) => Java::Long(i64::from(*n)),
        (Java::Int(n), Java::Float(_)) => Java::Float(*n as f32),
        (Java::Int(n), Java::Double(_)) => Java::Double(f64::from(*n)),
        (Java::Long(n), Java::Float(_)) => Java::Float(*n as f32),
        (Java::Long(n), Java::Double(_)) => Java::Double(*n as f64),
        (Java::Float(n), Java::Double(_)) => Java::Double(f64::from(*n)),
        _ => value.clone(),
    }
}

fn apply(left: Java, op: &str, right: Java) -> Option<Java> {
    use std::num::Wrapping;
    macro_rules! numbers {
        ($left:expr, $right:expr, $wrap:expr) => {{
            let (left, right) = ($left, $right);
            match op {
                "+" => $wrap(left + right),
                "-" => $wrap(left - right),
                "*" => $wrap(left * right),
                "/" => $wrap(left / right),
                "%" => $wrap(left % right),
                "=" => Java::Boolean(left == right),
                "<>" => Java::Boolean(left != right),
                "<" => Java::Boolean(left < right),
                "<=" => Java::Boolean(left <= right),
                ">" => Java::Boolean(left > right),
                _ => Java::Boolean(left >= right),
            }
        }};
    }
    Some(match (widen(&left, &right), widen(&right, &left)) {
        (_, Java::Int(0) | Java::Long(0)) if ["/", "%"].contains(&op) => return None,
        (Java::Int(a), Java::Int(b)) => {
            numbers!(Wrapping(a), Wrapping(b), |n: Wrapping<_>| Java::Int(n.0))
        }
        (Java::Long(a), Java::Long(b)) => {
            numbers!(Wrapping(a), Wrapping(b), |n: Wrapping<_>| Java::Long(n.0))
        }
        (Java::Float(a), Java::Float(b)) => numbers!(a, b, Java::Float),
        (Java::Double(a), Java::Double(b)) => numbers!(a, b, Java::Double),
        _ if ["+", "-", "*", "/", "%"].contains(&op) => return None,
        (Java::String(_), Java::String(_)) | (Java::Boolean(_), Java::Boolean(_)) => {
            Java::Boolean((op == "=" && left == right) || (op == "<>" && left != right))
        }
        _ => Java::Boolean(false),
    })
}

/// By backtracking.
pub fn like(text: &str, pattern: &str, escape: Option<char>) -> bool {
    fn rest(text: &[char], pattern: &[char], escape: Option<char>) -> bool {
        match pattern {
            [] => text.is_empty(),
            [first, c, tail @ ..] if Some(*first) == escape && ['%', '_', *first].contains(c) => {
                text.first() == Some(c) && rest(&text[1..], tail, escape)
            }
            ['%', tail @ ..] => (0..=text.len()).any(|skip| rest(&text[skip..], tail, escape)),
            [c, tail @ ..] => {
                text.first().is_some_and(|t| *c == '_' || t == c) && rest(&text[1..], tail, escape)
            }
        }
    }
    rest(&text.chars().collect::<Vec<_>>(), &pattern.chars().collect::<Vec<_>>(), escape)
}
