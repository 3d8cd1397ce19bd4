//! The name and kind of a destination. A name is any UTF-8 text and never becomes a file path.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::values::parsed;

pub const NAME_BYTES_MAX: usize = 1024;

/// A queue or a topic, written `queue://name` or `topic://name`. A bare name reads as a queue.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub kind: Kind,
    pub name: Arc<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Queue,
    Topic,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("a name cannot be empty")]
    Empty,
    #[error("a name may have at most {NAME_BYTES_MAX} bytes, and this one has {0}")]
    TooLong(usize),
}

impl Address {
    pub fn new(kind: Kind, name: impl Into<Arc<str>>) -> Self {
        Self { kind, name: name.into() }
    }

    pub fn queue(name: impl Into<Arc<str>>) -> Self {
        Self::new(Kind::Queue, name)
    }

    pub fn topic(name: impl Into<Arc<str>>) -> Self {
        Self::new(Kind::Topic, name)
    }

    /// Separates a leading `queue://` or `topic://` from the name.
    pub fn split(text: &str) -> (Option<Kind>, &str) {
        match text.split_once("://") {
            Some(("queue", name)) => (Some(Kind::Queue), name),
            Some(("topic", name)) => (Some(Kind::Topic), name),
            _ => (None, text),
        }
    }
}

pub fn check_name(name: &str) -> Result<(), NameError> {
    match name.len() {
        0 => Err(NameError::Empty),
        1..=NAME_BYTES_MAX => Ok(()),
        bytes => Err(NameError::TooLong(bytes)),
    }
}

impl FromStr for Address {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (kind, name) = Self::split(text);
        check_name(name)?;
        Ok(Self::new(kind.unwrap_or(Kind::Queue), name))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.kind, self.name)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Queue => "queue",
            Self::Topic => "topic",
        })
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer, str::parse)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_known_prefix_gives_the_kind() {
        assert_eq!(Address::split("topic://queue://a"), (Some(Kind::Topic), "queue://a"));
        assert_eq!(Address::split("queue/CBR_Input"), (None, "queue/CBR_Input"));
        assert_eq!(Address::split("http://queue://a"), (None, "http://queue://a"));
    }

    #[test]
    fn any_name_survives_its_text_form() {
        for name in ["../x", "/A/x", "topic://x", "caffè ☕", " ", "a\0b"] {
            for address in [Address::queue(name), Address::topic(name)] {
                let json = serde_json::to_string(&address).unwrap();
                assert_eq!(serde_json::from_str::<Address>(&json).unwrap(), address);
            }
        }
        assert_eq!("a".parse::<Address>().unwrap().to_string(), "queue://a");
    }

    #[test]
    fn name_length_is_counted_in_bytes() {
        assert_eq!(check_name(&"é".repeat(512)), Ok(()));
        assert_eq!(check_name(&"é".repeat(513)), Err(NameError::TooLong(1026)));
        assert_eq!("topic://".parse::<Address>(), Err(NameError::Empty));
    }
}
