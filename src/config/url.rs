//! The URL of an AMQP broker. Its password is reached only through [`AmqpUrl::password`].

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use url::Url;

use super::values::{ValueError, parsed};

/// `amqp[s]://[user[:password]@]host[:port]`. It prints and serialises without credentials.
#[derive(Clone, PartialEq, Eq)]
pub struct AmqpUrl {
    tls: bool,
    host: String,
    port: u16,
    user: Option<String>,
    password: Option<String>,
}

impl AmqpUrl {
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    /// A name or an IP address, without brackets.
    pub fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "amqps" } else { "amqp" }
    }

    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    pub fn password(&self) -> Option<&str> {
        self.password.as_deref()
    }
}

impl FromStr for AmqpUrl {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let malformed = || {
            ValueError::expected(
                "amqp://[user:password@]host[:port] or amqps://..., with nothing after the port \
                 and with special characters in the credentials percent-encoded (# is %23)",
            )
        };
        let url = Url::parse(text).map_err(|_| malformed())?;
        let (tls, default_port) = match url.scheme() {
            "amqp" => (false, 5672),
            "amqps" => (true, 5671),
            _ => return Err(malformed()),
        };
        let is_bare =
            matches!(url.path(), "" | "/") && url.query().is_none() && url.fragment().is_none();
        let host = url.host_str().filter(|_| is_bare).ok_or_else(malformed)?.to_owned();
        let decode = |part| percent_decode_str(part).decode_utf8().map_err(|_| malformed());
        let password = url.password().map(decode).transpose()?.map(String::from);
        let user = Some(decode(url.username())?.into_owned())
            .filter(|user| !user.is_empty() || password.is_some());
        Ok(Self { tls, host, port: url.port().unwrap_or(default_port), user, password })
    }
}

impl fmt::Display for AmqpUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", self.scheme(), self.host, self.port)
    }
}

impl fmt::Debug for AmqpUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for AmqpUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for AmqpUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer, str::parse)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_decoded_and_never_printed() {
        let url: AmqpUrl = "AMQPS://me:p%40ss:word@[::1]/".parse().unwrap();
        assert_eq!((url.user(), url.password()), (Some("me"), Some("p@ss:word")));
        assert_eq!((url.is_tls(), url.host(), url.port()), (true, "::1", 5671));
        assert_eq!(format!("{url} {url:?}"), "amqps://[::1]:5671 amqps://[::1]:5671");
    }

    #[test]
    fn part_of_a_password_is_never_taken_for_the_host() {
        for text in ["amqp://u:12/x@h", "amqp://u:12#x@h", "amqp://u:12?x@h"] {
            assert!(text.parse::<AmqpUrl>().is_err(), "{text}");
        }
    }

    #[test]
    fn other_urls_are_refused() {
        for text in ["", "host:5672", "http://h", "amqp://", "amqp://h:65536", "amqp://h/queue"] {
            assert!(text.parse::<AmqpUrl>().is_err(), "{text}");
        }
    }
}
