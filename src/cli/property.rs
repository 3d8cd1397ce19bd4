//! An application property as typed on a command line.

use std::str::FromStr;

use crate::amqp::codec::Value;

/// `KEY=VALUE`, typed as a selector would read the value, or `KEY:TYPE=VALUE`.
#[derive(Clone, Debug, PartialEq)]
pub struct Property {
    pub name: String,
    pub value: Value,
}

impl FromStr for Property {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, text) = text.split_once('=').ok_or("expected KEY=VALUE")?;
        let (name, kind) = key.rsplit_once(':').unwrap_or((key, ""));
        let value = match kind {
            "" => Some(infer(text)),
            "string" => Some(text.into()),
            "boolean" => text.parse().ok().map(Value::Bool),
            "byte" => text.parse().ok().map(Value::Byte),
            "short" => text.parse().ok().map(Value::Short),
            "int" => text.parse().ok().map(Value::Int),
            "long" => text.parse().ok().map(Value::Long),
            "float" => text.parse().ok().map(Value::Float),
            "double" => text.parse().ok().map(Value::Double),
            _ => {
                return Err(format!(
                    "{kind:?} is not string, boolean, byte, short, int, long, float or double; \
                     for a key with a colon, write KEY:string=VALUE"
                ));
            }
        };
        if name.is_empty() {
            return Err("the key is empty".into());
        }
        let value = value.ok_or_else(|| format!("{text:?} is not a valid {kind}"))?;
        Ok(Self { name: name.into(), value })
    }
}

/// Only plain numbers count, so that ids such as `007`, `+39` and `1e5` stay text.
fn infer(text: &str) -> Value {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_whole = |part: &str| is_digits(part) && (part == "0" || !part.starts_with('0'));
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let typed = match unsigned.split_once('.') {
        Some((whole, fraction)) if is_whole(whole) && is_digits(fraction) => {
            text.parse().ok().map(Value::Double)
        }
        None if is_whole(unsigned) => {
            text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::Long)).ok()
        }
        _ => text.parse().ok().map(Value::Bool),
    };
    typed.unwrap_or_else(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Value {
        text.parse::<Property>().unwrap().value
    }

    #[test]
    fn plain_numbers_and_booleans_get_their_type() {
        assert_eq!(value("a=-5"), Value::Int(-5));
        assert_eq!(value("a=5000000000"), Value::Long(5_000_000_000));
        assert_eq!(value("a=19.90"), Value::Double(19.9));
        assert_eq!(value("a=true"), Value::Bool(true));
    }

    #[test]
    fn what_only_resembles_a_number_stays_text() {
        for text in ["007", "+39", "1e5", "1.2.3", "NaN", "", "-", "x=y", "99999999999999999999"] {
            assert_eq!(value(&format!("a={text}")), text.into());
        }
    }

    #[test]
    fn named_type_is_obeyed_or_refused() {
        assert_eq!(value("a:b:string=5"), "5".into());
        assert_eq!(value("a:long=5"), Value::Long(5));
        for bad in ["a:byte=300", "a:integer=1", "=1", "a"] {
            assert!(bad.parse::<Property>().is_err(), "{bad}");
        }
    }
}
