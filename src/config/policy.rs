//! The settings of one destination, gathered from the `[[queue]]` and `[[topic]]` entries.
//!
//! Each setting comes from the most specific matching entry that has it. A look-up visits only the
//! patterns whose literal start fits the name, however many entries there are.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize, Serializer};

use super::route::Target;
use super::{Address, Kind, Pattern, check_name, values};

const MAX_DELIVERIES: u32 = 10;
const MAX_REDELIVERY_DELAY: Duration = Duration::from_secs(300);

/// How a queue, or each subscription to a topic, behaves. A limit of `None` is no limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Policy {
    /// Counted from 0 among the cores in use, and not checked against their number.
    pub core: Option<usize>,
    pub max_deliveries: Option<u32>,
    /// The wait before the first redelivery; it doubles with each further one.
    #[serde(serialize_with = "duration_text")]
    pub redelivery_delay: Duration,
    /// Never less than `redelivery_delay`.
    #[serde(serialize_with = "duration_text")]
    pub max_redelivery_delay: Duration,
    /// `None` means the queue `DLQ.<name>`. Never the destination itself.
    pub dead_letter: Option<Address>,
    /// Never the destination itself.
    pub expiry_queue: Option<Address>,
    /// How many recent message ids a queue remembers; 0 turns detection off.
    pub duplicate_window: u32,
    pub last_value_key: Option<Arc<str>>,
    /// Deliveries a second, across all consumers.
    pub max_rate: Option<u32>,
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    pub when_full: WhenFull,
}

/// What becomes of a send once `max_messages` or `max_bytes` is reached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    #[default]
    Block,
    Reject,
    #[serde(alias = "drop-oldest")]
    DropOldest,
}

impl Default for Policy {
    fn default() -> Self {
        Policies::default().policy(&Address::queue(""))
    }
}

fn duration_text<S: Serializer>(duration: &Duration, output: S) -> Result<S::Ok, S::Error> {
    output.collect_str(&humantime::format_duration(*duration))
}

/// One `[[queue]]` or `[[topic]]` as written. A limit of 0 lifts that of a wider pattern.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `name`")]
pub(super) struct Entry {
    name: String,
    core: Option<usize>,
    max_deliveries: Option<u32>,
    #[serde(default, deserialize_with = "values::duration")]
    redelivery_delay: Option<Duration>,
    #[serde(default, deserialize_with = "values::duration")]
    max_redelivery_delay: Option<Duration>,
    dead_letter: Option<Target>,
    expiry_queue: Option<Target>,
    duplicate_window: Option<u32>,
    last_value_key: Option<Arc<str>>,
    max_rate: Option<u32>,
    max_messages: Option<u64>,
    #[serde(default, deserialize_with = "values::size")]
    max_bytes: Option<u64>,
    when_full: Option<WhenFull>,
}

impl Entry {
    fn check(&self, address: &Address) -> Result<(), String> {
        check_name(&address.name).map_err(|error| error.to_string())?;
        let is_topic = address.kind == Kind::Topic;
        let fault = if is_topic && self.duplicate_window.is_some() {
            "`duplicate_window` applies to queues only"
        } else if is_topic && self.last_value_key.is_some() {
            "`last_value_key` applies to queues only"
        } else if self.last_value_key.as_deref() == Some("") {
            "`last_value_key` must name a message property"
        } else if names(&self.dead_letter, address) {
            "`dead_letter` must name another destination"
        } else if names(&self.expiry_queue, address) {
            "`expiry_queue` must name another destination"
        } else if self.max_redelivery_delay.is_some_and(|max| Some(max) < self.redelivery_delay) {
            "`max_redelivery_delay` must be at least `redelivery_delay`"
        } else {
            return Ok(());
        };
        Err(fault.into())
    }
}

fn names(target: &Option<Target>, address: &Address) -> bool {
    target.as_ref().is_some_and(|target| target.0 == *address)
}

#[derive(Debug, Default)]
pub(super) struct Policies {
    /// By the name or pattern as written.
    entries: HashMap<Address, Entry>,
    /// Each pattern with its key in `entries`, under its text up to the dot before a wildcard.
    patterns: HashMap<Box<str>, Vec<(Pattern, Address)>>,
    declared: Vec<Address>,
    dead_letters: HashSet<Address>,
}

impl Policies {
    pub fn add(&mut self, kind: Kind, entry: Entry) -> Result<(), String> {
        let address = match Address::split(&entry.name) {
            (Some(other), _) if other != kind => {
                return Err(format!("a {other}:// name belongs under [[{other}]]"));
            }
            (_, name) => Address::new(kind, name),
        };
        entry.check(&address)?;
        if self.entries.contains_key(&address) {
            return Err(format!("a second [[{kind}]] named {:?}; merge the two", address.name));
        }
        if Pattern::is_pattern(&address.name) {
            let pattern = Pattern::new(&address.name);
            let prefix = pattern.prefix().strip_suffix('.').unwrap_or_default().into();
            self.patterns.entry(prefix).or_default().push((pattern, address.clone()));
        } else {
            self.declared.push(address.clone());
        }
        self.dead_letters.extend(entry.dead_letter.clone().map(|target| target.0));
        self.entries.insert(address, entry);
        Ok(())
    }

    pub fn declared(&self) -> &[Address] {
        &self.declared
    }

    pub fn policy(&self, address: &Address) -> Policy {
        let matching = self.matching(address);
        let entries = || matching.iter().copied();
        // `orders.#` also matches its own dead-letter queue `orders.failed`, where its limit
        // would send a message round for ever. The same goes for an expiry queue.
        let retrying = || entries().filter(|entry| !names(&entry.dead_letter, address));
        let expiring = entries().filter(|entry| !names(&entry.expiry_queue, address));
        let holds_dead_letters = address.kind == Kind::Queue
            && (address.name.starts_with("DLQ.") || self.dead_letters.contains(address));
        let redelivery_delay = entries().find_map(|e| e.redelivery_delay).unwrap_or_default();
        Policy {
            core: entries().find_map(|e| e.core),
            max_deliveries: (retrying().find_map(|e| e.max_deliveries))
                .or((!holds_dead_letters).then_some(MAX_DELIVERIES))
                .filter(|&limit| limit > 0),
            redelivery_delay,
            max_redelivery_delay: (entries().find_map(|e| e.max_redelivery_delay))
                .unwrap_or(MAX_REDELIVERY_DELAY)
                .max(redelivery_delay),
            dead_letter: retrying().find_map(|e| e.dead_letter.clone()).map(|target| target.0),
            expiry_queue: expiring.flat_map(|e| &e.expiry_queue).next().map(|to| to.0.clone()),
            duplicate_window: entries().find_map(|e| e.duplicate_window).unwrap_or(0),
            last_value_key: entries().find_map(|e| e.last_value_key.clone()),
            max_rate: entries().find_map(|e| e.max_rate).filter(|&limit| limit > 0),
            max_messages: entries().find_map(|e| e.max_messages).filter(|&limit| limit > 0),
            max_bytes: entries().find_map(|e| e.max_bytes).filter(|&limit| limit > 0),
            when_full: entries().find_map(|e| e.when_full).unwrap_or_default(),
        }
    }

    /// The entries that match, the most specific first.
    fn matching(&self, address: &Address) -> Vec<&Entry> {
        let name = &*address.name;
        let dots = name.match_indices('.').map(|(index, _)| index);
        let mut patterns: Vec<_> = (dots.chain([0, name.len()]))
            .filter_map(|end| self.patterns.get(&name[..end]))
            .flatten()
            .filter(|(pattern, key)| key.kind == address.kind && pattern.matches(name))
            .collect();
        patterns.sort_by_key(|(pattern, _)| Reverse(pattern));
        let exact = self.entries.get(address).filter(|_| !Pattern::is_pattern(name));
        exact.into_iter().chain(patterns.iter().map(|(_, key)| &self.entries[key])).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn policy(text: &str, address: &str) -> Policy {
        Config::parse(text).unwrap().policy(&address.parse().unwrap())
    }

    #[test]
    fn defaults_limit_deliveries_and_nothing_else() {
        let expected = serde_json::json!({
            "core": null, "max_deliveries": 10, "redelivery_delay": "0s",
            "max_redelivery_delay": "5m", "dead_letter": null, "expiry_queue": null,
            "duplicate_window": 0, "last_value_key": null, "max_rate": null,
            "max_messages": null, "max_bytes": null, "when_full": "block",
        });
        assert_eq!(serde_json::to_value(Policy::default()).unwrap(), expected);
    }

    #[test]
    fn each_setting_comes_from_the_most_specific_entry_that_has_it() {
        let text = "queue = [
            { name = 'a.*', core = 2, max_rate = 2, max_messages = 0 },
            { name = 'a.b', core = 1, max_deliveries = 0 },
            { name = '#', core = 4, max_rate = 4, max_messages = 4, when_full = 'drop_oldest' },
            { name = '#.b', core = 3, max_rate = 3, max_bytes = '1KiB', duplicate_window = 3 },
        ]
        topic = [{ name = 'a.b.#', core = 9, redelivery_delay = '1h' }]";
        let queue = Policy {
            core: Some(1),
            max_deliveries: None,
            max_rate: Some(2),
            max_bytes: Some(1024),
            duplicate_window: 3,
            when_full: WhenFull::DropOldest,
            ..Policy::default()
        };
        assert_eq!(policy(text, "a.b"), queue);
        let hour = Duration::from_secs(3600);
        let (core, redelivery_delay, max_redelivery_delay) = (Some(9), hour, hour);
        let topic = Policy { core, redelivery_delay, max_redelivery_delay, ..Policy::default() };
        assert_eq!(policy(text, "topic://a.b"), topic);
        for (name, core) in [("a.c", 2), ("a.", 2), ("b", 3), (".b", 3), ("a", 4), ("#", 4)] {
            assert_eq!(policy(text, name).core, Some(core), "{name}");
        }
        assert_eq!(
            Vec::from_iter(Config::parse(text).unwrap().declared()),
            [Address::queue("a.b")]
        );
    }

    #[test]
    fn dead_letters_and_expired_messages_never_return_to_their_own_queue() {
        let text = "queue = [
            { name = 'a.#', max_deliveries = 3, dead_letter = 'a.dead', expiry_queue = 'a.old' },
            { name = 'DLQ.limited', max_deliveries = 2 },
        ]";
        let retries = |name| (policy(text, name).max_deliveries, policy(text, name).dead_letter);
        assert_eq!(retries("a.x"), (Some(3), Some(Address::queue("a.dead"))));
        assert_eq!(retries("a.dead"), (None, None));
        assert_eq!(retries("DLQ.x"), (None, None));
        assert_eq!(retries("DLQ.limited"), (Some(2), None));
        assert_eq!(retries("topic://DLQ.x"), (Some(10), None));
        assert_eq!(policy(text, "a.x").expiry_queue, Some(Address::queue("a.old")));
        assert_eq!(policy(text, "a.old").expiry_queue, None);
    }

    #[test]
    fn thousands_of_patterns_serve_a_hundred_thousand_queues() {
        let entries = (0..5000).map(|n| format!("[[queue]]\nname = 'tenant.{n}.#'\ncore = {n}\n"));
        let config = Config::parse(&String::from_iter(entries)).unwrap();
        for n in 0..100_000 {
            let address = Address::queue(format!("tenant.{}.{n}", n % 5000));
            assert_eq!(config.policy(&address).core, Some(n % 5000));
        }
    }
}
