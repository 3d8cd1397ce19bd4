//! The two ends of a link: sources, targets and transaction coordinators (sections 3.5 and 4.5.1).

use super::Outcome;
use super::codec::{DecodeError, Item, Items, Value, Writer, descriptor};
use super::fields::*;

/// The capabilities that JMS clients use on connections, links and termini.
pub mod capability {
    pub const QUEUE: &str = "queue";
    pub const TOPIC: &str = "topic";
    pub const TEMPORARY_QUEUE: &str = "temporary-queue";
    pub const TEMPORARY_TOPIC: &str = "temporary-topic";
    pub const SHARED: &str = "shared";
    pub const GLOBAL: &str = "global";
    pub const ANONYMOUS_RELAY: &str = "ANONYMOUS-RELAY";
    pub const DELAYED_DELIVERY: &str = "DELAYED_DELIVERY";
    pub const SHARED_SUBS: &str = "SHARED-SUBS";
    pub const SOLE_CONNECTION: &str = "sole-connection-for-container";
    pub const LOCAL_TRANSACTIONS: &str = "amqp:local-transactions";
}

/// Where the messages of a link come from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    pub address: Option<String>,
    /// 0 keeps nothing, 1 the configuration, 2 also the unsettled state.
    pub durable: u32,
    pub expiry_policy: ExpiryPolicy,
    pub timeout_seconds: u32,
    pub dynamic: bool,
    pub dynamic_node_properties: Fields,
    /// `move` or `copy`.
    pub distribution_mode: Option<String>,
    pub filters: Vec<Filter>,
    pub default_outcome: Option<Outcome>,
    pub outcomes: Vec<String>,
    pub capabilities: Vec<String>,
}

/// Where the messages of a link go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub address: Option<String>,
    /// As [`Source::durable`].
    pub durable: u32,
    pub expiry_policy: ExpiryPolicy,
    pub timeout_seconds: u32,
    pub dynamic: bool,
    pub dynamic_node_properties: Fields,
    pub capabilities: Vec<String>,
}

/// The target that declares and discharges transactions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coordinator {
    pub capabilities: Vec<String>,
}

/// What the target field of an attach holds.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetKind {
    Node(Target),
    Coordinator(Coordinator),
}

/// When the timeout of a terminus starts to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExpiryPolicy {
    LinkDetach,
    #[default]
    SessionEnd,
    ConnectionClose,
    Never,
}

/// One entry of a source's filter set, as the peer wrote it, so that it can be echoed.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub key: String,
    pub value: Value,
}

impl Source {
    /// The text of the selector filter.
    pub fn selector(&self) -> Option<&str> {
        self.filters.iter().find_map(Filter::as_selector)
    }

    pub fn no_local(&self) -> bool {
        self.filters.iter().any(Filter::is_no_local)
    }

    /// Drops the filters that [`Self::selector`] and [`Self::no_local`] do not report, since an
    /// answering attach lists only the filters that are applied.
    pub fn retain_known_filters(&mut self) {
        let mut has_selector = false;
        self.filters.retain(|filter| match filter.as_selector() {
            Some(_) => !std::mem::replace(&mut has_selector, true),
            None => filter.is_no_local(),
        });
    }

    /// Whether the distribution mode is `copy`.
    pub fn is_copy(&self) -> bool {
        self.distribution_mode.as_deref() == Some("copy")
    }

    pub fn has_capability(&self, name: &str) -> bool {
        self.capabilities.iter().any(|capability| capability == name)
    }

    pub(super) fn read(item: Item) -> Result<Option<Self>, DecodeError> {
        let Some(mut fields) = read_composite(item, descriptor::SOURCE, "a source")? else {
            return Ok(None);
        };
        let node = Target::read_node(&mut fields)?;
        Ok(Some(Self {
            address: node.address,
            durable: node.durable,
            expiry_policy: node.expiry_policy,
            timeout_seconds: node.timeout_seconds,
            dynamic: node.dynamic,
            dynamic_node_properties: node.dynamic_node_properties,
            distribution_mode: read_text(fields.field()?)?,
            filters: (read_fields(fields.field()?)?.into_iter())
                .map(|(key, value)| Filter { key, value })
                .collect(),
            default_outcome: Outcome::read_field(&mut fields)?,
            outcomes: read_symbols(fields.field()?)?,
            capabilities: read_symbols(fields.field()?)?,
        }))
    }

    pub(super) fn write(&self, out: &mut impl Writer) {
        let node = Target {
            address: self.address.clone(),
            durable: self.durable,
            expiry_policy: self.expiry_policy,
            timeout_seconds: self.timeout_seconds,
            dynamic: self.dynamic,
            dynamic_node_properties: self.dynamic_node_properties.clone(),
            capabilities: Vec::new(),
        };
        out.composite(descriptor::SOURCE, |out| {
            node.write_node(out);
            out.optional(self.distribution_mode.as_deref(), Writer::symbol);
            write_fields(out, self.filters.iter().map(|filter| (&filter.key, &filter.value)));
            out.optional(self.default_outcome.as_ref(), |out, end| end.write(out, usize::MAX));
            write_symbols(out, &self.outcomes);
            write_symbols(out, &self.capabilities);
            11
        });
    }
}

impl Target {
    pub fn has_capability(&self, name: &str) -> bool {
        self.capabilities.iter().any(|capability| capability == name)
    }

    /// Reads the six fields that sources and targets start with.
    fn read_node(fields: &mut Items) -> Result<Self, DecodeError> {
        Ok(Self {
            address: read_text(fields.field()?)?,
            durable: fields.field()?.unsigned()?.unwrap_or(0),
            expiry_policy: ExpiryPolicy::read(fields.field()?)?,
            timeout_seconds: fields.field()?.unsigned()?.unwrap_or(0),
            dynamic: fields.field()?.flag()?,
            dynamic_node_properties: read_fields(fields.field()?)?,
            capabilities: Vec::new(),
        })
    }

    fn write_node(&self, out: &mut impl Writer) {
        out.optional(self.address.as_deref(), Writer::string);
        out.uint(self.durable);
        out.symbol(self.expiry_policy.symbol());
        out.uint(self.timeout_seconds);
        out.boolean(self.dynamic);
        write_fields(out, pairs(&self.dynamic_node_properties));
    }
}

impl TargetKind {
    /// The target, unless it is a coordinator.
    pub fn node(&self) -> Option<&Target> {
        match self {
            Self::Node(target) => Some(target),
            Self::Coordinator(_) => None,
        }
    }

    pub(super) fn read_field(fields: &mut Items) -> Result<Option<Self>, DecodeError> {
        let Some((descriptor, list)) = fields.described_field()? else { return Ok(None) };
        let mut fields = list.list()?;
        Ok(Some(match descriptor {
            descriptor::TARGET => {
                let node = Target::read_node(&mut fields)?;
                Self::Node(Target { capabilities: read_symbols(fields.field()?)?, ..node })
            }
            descriptor::COORDINATOR => {
                Self::Coordinator(Coordinator { capabilities: read_symbols(fields.field()?)? })
            }
            _ => return Err(DecodeError::Expected("a target or a coordinator")),
        }))
    }

    pub(super) fn write(&self, out: &mut impl Writer) {
        match self {
            Self::Node(target) => out.composite(descriptor::TARGET, |out| {
                target.write_node(out);
                write_symbols(out, &target.capabilities);
                7
            }),
            Self::Coordinator(coordinator) => out.composite(descriptor::COORDINATOR, |out| {
                write_symbols(out, &coordinator.capabilities);
                1
            }),
        }
    }
}

impl ExpiryPolicy {
    fn symbol(self) -> &'static str {
        match self {
            Self::LinkDetach => "link-detach",
            Self::SessionEnd => "session-end",
            Self::ConnectionClose => "connection-close",
            Self::Never => "never",
        }
    }

    fn read(item: Item) -> Result<Self, DecodeError> {
        let Some(symbol) = item.text()? else { return Ok(Self::default()) };
        [Self::LinkDetach, Self::SessionEnd, Self::ConnectionClose, Self::Never]
            .into_iter()
            .find(|policy| policy.symbol() == symbol)
            .ok_or(DecodeError::Expected("a terminus expiry policy"))
    }
}

impl Filter {
    pub fn selector(text: &str) -> Self {
        let value = Value::described(descriptor::SELECTOR_FILTER, text.into());
        Self { key: "jms-selector".into(), value }
    }

    pub fn no_local() -> Self {
        let value = Value::described(descriptor::NO_LOCAL_FILTER, Value::List(Vec::new()));
        Self { key: "no-local".into(), value }
    }

    pub fn as_selector(&self) -> Option<&str> {
        self.described_by(descriptor::SELECTOR_FILTER)?.as_str()
    }

    pub fn is_no_local(&self) -> bool {
        self.described_by(descriptor::NO_LOCAL_FILTER).is_some()
    }

    /// Clients choose their own keys, so only the descriptor says what a filter is.
    fn described_by(&self, wanted: u64) -> Option<&Value> {
        let Value::Described(pair) = &self.value else { return None };
        let number = match &pair.0 {
            Value::Ulong(number) => *number,
            name => descriptor::number_of(name.as_str()?.as_bytes()),
        };
        (number == wanted).then_some(&pair.1)
    }
}
