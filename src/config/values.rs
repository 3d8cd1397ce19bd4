//! Sizes, durations and socket addresses as people type them, on a command line or in the file.
//!
//! An error says what was expected and leaves the value out; the caller says where it stood.

use std::fmt;
use std::marker::PhantomData;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::{ByteSize, GIB, MIB};
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub(super) const MEMORY_LIMIT_MIN: u64 = 16 * MIB;
/// Far enough for any delay, and near enough to add to a clock without overflow.
const DURATION_MAX: Duration = Duration::from_secs(36_525 * 86_400);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected {0}")]
pub struct ValueError(pub(super) String);

impl ValueError {
    pub(super) fn expected(what: &str) -> Self {
        Self(what.to_owned())
    }
}

/// Reads `64MiB`, `64 mib` (powers of 1024), `64MB`, `64M` (powers of 1000) or plain bytes.
pub fn parse_size(text: &str) -> Result<u64, ValueError> {
    match text.parse() {
        Ok(ByteSize(bytes)) if bytes <= i64::MAX as u64 => Ok(bytes),
        Ok(_) => Err(ValueError::expected("a size under 8EiB")),
        Err(_) => Err(ValueError::expected("a size such as 64MiB, 1.5GB or a number of bytes")),
    }
}

/// Reads `250ms`, `1.5s`, `5 min` or `1h 30m`, in either case. Only zero needs no unit.
pub fn parse_duration(text: &str) -> Result<Duration, ValueError> {
    // In lower case, since humantime would take `5M` for five months.
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(duration) if duration <= DURATION_MAX => Ok(duration),
        Ok(_) => Err(ValueError::expected("a duration of at most 100 years")),
        Err(_) => Err(ValueError::expected("a duration with its unit, such as 250ms, 5s or 2h")),
    }
}

pub(super) fn parse_segment_size(text: &str) -> Result<u64, ValueError> {
    Some(parse_size(text)?)
        .filter(|bytes| (MIB..=GIB).contains(bytes))
        .ok_or_else(|| ValueError::expected("a size from 1MiB (1048576 bytes) to 1GiB"))
}

pub(super) fn parse_memory_limit(text: &str) -> Result<u64, ValueError> {
    Some(parse_size(text)?)
        .filter(|&bytes| bytes >= MEMORY_LIMIT_MIN)
        .ok_or_else(|| ValueError::expected("a size of at least 16MiB (16777216 bytes)"))
}

/// Of a name's addresses the first IPv4 one is taken, as Java clients do.
pub(super) fn parse_listen(text: &str) -> Result<SocketAddr, ValueError> {
    let expected = "HOST:PORT, such as 127.0.0.1:5672, localhost:5672 or [::]:5672";
    if text.contains(['/', '@']) {
        return Err(ValueError(format!("{expected}, not a URL")));
    }
    (text.trim().to_socket_addrs())
        .map_err(|cause| ValueError(format!("{expected} ({cause})")))?
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| ValueError::expected(expected))
}

type Field<'de, T, D> = Result<Option<T>, <D as Deserializer<'de>>::Error>;

pub(super) fn size<'de, D: Deserializer<'de>>(input: D) -> Field<'de, u64, D> {
    scalar(input, parse_size)
}

pub(super) fn segment_size<'de, D: Deserializer<'de>>(input: D) -> Field<'de, u64, D> {
    scalar(input, parse_segment_size)
}

pub(super) fn memory_limit<'de, D: Deserializer<'de>>(input: D) -> Field<'de, u64, D> {
    scalar(input, parse_memory_limit)
}

pub(super) fn duration<'de, D: Deserializer<'de>>(input: D) -> Field<'de, Duration, D> {
    scalar(input, parse_duration)
}

pub(super) fn listen<'de, D: Deserializer<'de>>(input: D) -> Field<'de, SocketAddr, D> {
    scalar(input, parse_listen)
}

pub(super) fn path<'de, D: Deserializer<'de>>(input: D) -> Field<'de, PathBuf, D> {
    parsed(input, |text| match text {
        "" => Err(ValueError::expected("a path")),
        _ => Ok(Some(text.into())),
    })
}

/// Parses text inside the visitor, so that a fault in a list gets its item's line, not the list's.
pub(super) fn parsed<'de, D: Deserializer<'de>, T, E: fmt::Display>(
    input: D,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    struct Text<F>(F);

    impl<T, E: fmt::Display, F: FnOnce(&str) -> Result<T, E>> Visitor<'_> for Text<F> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("text in quotes")
        }

        fn visit_str<Fault: Error>(self, text: &str) -> Result<T, Fault> {
            self.0(text).map_err(Fault::custom)
        }
    }

    input.deserialize_str(Text(parse))
}

/// Parses a value with or without quotes, so that `4096` and `"4096"` fare alike.
fn scalar<'de, D: Deserializer<'de>, T>(
    input: D,
    parse: fn(&str) -> Result<T, ValueError>,
) -> Field<'de, T, D> {
    parse(&unquoted(toml::Value::deserialize(input)?)).map(Some).map_err(D::Error::custom)
}

pub(super) fn unquoted(value: toml::Value) -> String {
    match value {
        toml::Value::String(text) => text,
        other => other.to_string(),
    }
}

/// Reads a list, or one text that stands for a list of one.
pub(super) fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    struct OneOrMany<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a name in quotes, or a list of them")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(StrDeserializer::new(text))?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }

    input.deserialize_any(OneOrMany(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["64MiB", "64 mib", " 64Mi ", "67108864", "0.0625GiB"] {
            assert_eq!(parse_size(text), Ok(64 << 20), "{text}");
        }
        for text in ["64MB", "64M", "64 mb"] {
            assert_eq!(parse_size(text), Ok(64_000_000), "{text}");
        }
        for text in ["", "MiB", "-1", "1,5GB", "64 MiBs", "1e9", "99999999999999999999", "9EiB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit_unless_zero() {
        let cases = [("0", 0), ("250ms", 250), ("1.5s", 1500), ("5 min", 300_000), ("5M", 300_000)];
        for (text, millis) in cases {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "-1s", "soon", "101years", "99999999999999999999s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn listen_address_takes_a_host_name_and_needs_a_port() {
        assert_eq!(parse_listen("localhost:1").unwrap().to_string(), "127.0.0.1:1");
        assert_eq!(parse_listen("[::1]:1").unwrap().to_string(), "[::1]:1");
        for text in ["5672", "localhost", "localhost:65536", "amqp://localhost:1"] {
            assert!(parse_listen(text).unwrap_err().to_string().contains("HOST:PORT"), "{text}");
        }
    }
}
