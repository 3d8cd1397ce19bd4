//! Where a broker is, and how a destination on it is named.

use std::fmt;
use std::str::FromStr;

use super::{Error, Tls};
use crate::amqp::{
    Attach, Engine, Filter, Limits, Open, Outcome, Role, SaslInit, SenderSettleMode, Source,
    Target, TargetKind, capability,
};
use crate::config::{self, AmqpUrl, Kind, ValueError};

/// How to reach a broker and log in, made from an [`AmqpUrl`]. It prints without the login.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
    pub login: SaslInit,
    /// Set for `amqps://`.
    pub tls: Option<Tls>,
}

impl Endpoint {
    pub const DEFAULT_URL: &str = "amqp://127.0.0.1:5672";

    /// Sets the files that an `amqps://` URL uses.
    pub fn with_tls(self, tls: Tls) -> Self {
        Self { tls: self.tls.and(Some(tls)), ..self }
    }

    /// The same, logging in by its client certificate, if it has one and no user name.
    pub fn by_certificate(&self) -> Option<Self> {
        self.tls.as_ref()?.identity.as_ref().filter(|_| self.login == SaslInit::anonymous())?;
        let login = SaslInit { mechanism: "EXTERNAL".into(), response: Vec::new() };
        Some(Self { login, ..self.clone() })
    }

    /// The engine for a new connection to this broker.
    pub fn engine(&self, container_id: String) -> Engine {
        let open = Open { container_id, hostname: Some(self.host.clone()), ..Open::default() };
        // Whatever the broker has accepted must be able to come out again.
        let limits = Limits {
            message_bytes_max: u32::MAX.into(),
            partial_bytes_max: u32::MAX as usize,
            ..Limits::default()
        };
        Engine::client(limits, open, Some(self.login.clone()))
    }
}

impl From<&AmqpUrl> for Endpoint {
    fn from(url: &AmqpUrl) -> Self {
        let login = match url.user() {
            None => SaslInit::anonymous(),
            Some(user) => SaslInit::plain(user, url.password().unwrap_or_default()),
        };
        Self {
            host: url.host().into(),
            port: url.port(),
            login,
            tls: url.is_tls().then(Tls::default),
        }
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(Self::from(&text.parse().map_err(|cause: ValueError| Error::Url(cause.to_string()))?))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scheme = if self.tls.is_some() { "amqps" } else { "amqp" };
        match self.host.contains(':') {
            true => write!(f, "{scheme}://[{}]:{}", self.host, self.port),
            false => write!(f, "{scheme}://{}:{}", self.host, self.port),
        }
    }
}

/// A destination: `queue://name`, `topic://name`, or a bare name, whose kind the broker decides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub name: String,
    /// [`capability::QUEUE`] or [`capability::TOPIC`].
    pub kind: Option<&'static str>,
}

impl Address {
    pub fn is_topic(&self) -> bool {
        self.kind == Some(capability::TOPIC)
    }

    /// The request for a link that sends here.
    pub fn sender(&self, link_name: String) -> Attach {
        let (address, capabilities) = self.terminus();
        Attach {
            name: link_name,
            role: Role::Sender,
            snd_settle_mode: SenderSettleMode::Unsettled,
            source: Some(Source::default()),
            target: Some(TargetKind::Node(Target { address, capabilities, ..Target::default() })),
            ..Attach::default()
        }
    }

    /// The request for a link that receives from here; `adjust` may change its source.
    pub fn receiver(
        &self,
        link_name: String,
        selector: Option<&str>,
        adjust: impl FnOnce(&mut Source),
    ) -> Attach {
        let (address, capabilities) = self.terminus();
        let selector = selector.filter(|text| !text.trim().is_empty());
        let failed = Outcome::Modified { delivery_failed: true, undeliverable_here: false };
        let outcomes = ["accepted", "rejected", "released", "modified"];
        let mut source = Source {
            address,
            capabilities,
            filters: selector.into_iter().map(Filter::selector).collect(),
            default_outcome: Some(failed),
            outcomes: outcomes.map(|outcome| format!("amqp:{outcome}:list")).into(),
            ..Source::default()
        };
        adjust(&mut source);
        Attach {
            name: link_name,
            role: Role::Receiver,
            snd_settle_mode: SenderSettleMode::Unsettled,
            source: Some(source),
            target: Some(TargetKind::Node(Target::default())),
            ..Attach::default()
        }
    }

    fn terminus(&self) -> (Option<String>, Vec<String>) {
        (Some(self.name.clone()), self.kind.into_iter().map(str::to_owned).collect())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (kind, name) = config::Address::split(text);
        let kind = kind.map(|kind| match kind {
            Kind::Queue => capability::QUEUE,
            Kind::Topic => capability::TOPIC,
        });
        if name.is_empty() {
            return Err(Error::EmptyAddress);
        }
        Ok(Self { name: name.into(), kind })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_gives_host_port_and_decoded_login() {
        let endpoint: Endpoint = "amqp://sh%40p:p%2Fw@[::1]:5673/".parse().unwrap();
        assert_eq!((endpoint.host.as_str(), endpoint.port), ("::1", 5673));
        assert_eq!(endpoint.login.credentials(), Some(("sh@p", "p/w")));
        let endpoint: Endpoint = "amqp://broker".parse().unwrap();
        assert_eq!((endpoint.port, endpoint.login), (5672, SaslInit::anonymous()));
    }

    #[test]
    fn password_is_never_printed() {
        let endpoint: Endpoint = "amqp://shop:secret@[::1]".parse().unwrap();
        assert_eq!(endpoint.to_string(), "amqp://[::1]:5672");
        assert!(!format!("{endpoint:?}").contains("secret"));
        for url in ["http://shop:secret@a", "amqp://shop:secret@a:x", "amqp://shop:1/secret@a"] {
            assert!(!url.parse::<Endpoint>().unwrap_err().to_string().contains("secret"));
        }
    }

    #[test]
    fn only_queue_and_topic_prefixes_name_a_kind() {
        let parse = |text: &str| text.parse().map(|Address { name, kind }| (name, kind)).ok();
        assert_eq!(parse("topic://a://b"), Some(("a://b".into(), Some("topic"))));
        assert_eq!(parse("queue:///A/x"), Some(("/A/x".into(), Some("queue"))));
        assert_eq!(parse("other://x"), Some(("other://x".into(), None)));
        assert_eq!(parse("queue://"), None);
    }
}
