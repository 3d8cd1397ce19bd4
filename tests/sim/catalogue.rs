//! The destinations, routes and named subscriptions that every simulation has.

use std::fmt::Write;
use std::sync::Arc;

use fastrand::Rng;
use postino::broker::Rules;
use postino::config::Config;
use postino::route::Routes;

/// Each queue's name and settings. Its index is also that of its backlog in the model.
pub const QUEUES: [(&str, &str); 14] = [
    ("plain.a", ""),
    ("plain.b", ""),
    ("plain.c", ""),
    ("router", ""),
    ("retry", "max_deliveries = 3\nredelivery_delay = '4ms'\nexpiry_queue = 'dead'"),
    ("strict", "max_deliveries = 2"),
    ("once", "duplicate_window = 100000"),
    ("rejecting", "max_messages = 8\nwhen_full = 'reject'"),
    ("blocking", "max_messages = 12\nmax_bytes = 20000"),
    ("dropping", "max_messages = 8\nwhen_full = 'drop_oldest'"),
    ("latest", "last_value_key = 'colour'"),
    ("casual", ""),
    ("paced", "max_rate = 1000"),
    ("dead", ""),
];
pub const PLAIN: [usize; 3] = [0, 1, 2];
pub const ROUTER: usize = 3;
pub const RETRY: usize = 4;
pub const STRICT: usize = 5;
pub const ONCE: usize = 6;
/// A send to these may be refused.
pub const LIMITED: [usize; 2] = [7, 8];
/// These discard messages by design, the last because its consumers take them settled.
pub const LOSSY: [usize; 3] = [9, 10, CASUAL];
pub const CASUAL: usize = 11;
pub const DEAD: usize = 13;

/// Two topics, and a wildcard for both.
pub const TOPICS: [&str; 3] = ["news.a", "news.b", "news.*"];
pub const WILDCARD: usize = 2;
pub const COLOURS: u8 = 4;

const ROUTE: &str = r#"
[[route]]
from = "router"
rules = [
  { when = "colour = 0", to = ["plain.a", "plain.b"] },
  { when = "colour = 1", to = ["plain.b", "plain.c", "topic://news.a"] },
  { when = "colour = 2", to = "plain.c" },
]
"#;

/// Where a message is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum To {
    /// By its backlog in the model.
    Queue(usize),
    Topic(usize),
}

impl To {
    /// The queues and the topic that store a message.
    pub fn reaches(self, colour: u8) -> (Vec<usize>, Option<usize>) {
        match (self, colour) {
            (Self::Topic(topic), _) => (vec![], Some(topic)),
            (Self::Queue(ROUTER), 0) => (vec![0, 1], None),
            (Self::Queue(ROUTER), 1) => (vec![1, 2], Some(0)),
            (Self::Queue(ROUTER), 2) => (vec![2], None),
            (Self::Queue(queue), _) => (vec![queue], None),
        }
    }
}

/// A selector on the property `colour`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Any,
    Is(u8),
    IsNot(u8),
}

impl Choice {
    pub fn random(rng: &mut Rng) -> Self {
        match rng.u32(..6) {
            0 => Self::Is(rng.u8(..COLOURS)),
            1 => Self::IsNot(rng.u8(..COLOURS)),
            _ => Self::Any,
        }
    }

    pub fn matches(self, colour: u8) -> bool {
        match self {
            Self::Any => true,
            Self::Is(other) => colour == other,
            Self::IsNot(other) => colour != other,
        }
    }

    pub fn text(self) -> Option<String> {
        match self {
            Self::Any => None,
            Self::Is(colour) => Some(format!("colour = {colour}")),
            Self::IsNot(colour) => Some(format!("colour <> {colour}")),
        }
    }
}

/// The configuration. `core` says where each queue is pinned, if anywhere.
pub fn rules(mut core: impl FnMut(usize) -> Option<usize>) -> Rules {
    let mut text = String::from(ROUTE);
    for table in ["queue", "topic"] {
        writeln!(text, "[[{table}]]\nname = '#'\nmax_deliveries = 0\ndead_letter = 'dead'")
            .unwrap();
    }
    for (index, (name, settings)) in QUEUES.iter().enumerate() {
        let core = core(index).map(|core| format!("core = {core}")).unwrap_or_default();
        // A queue without an entry is made on first use.
        if !core.is_empty() || !settings.is_empty() {
            writeln!(text, "[[queue]]\nname = '{name}'\n{settings}\n{core}").unwrap();
        }
    }
    let config = Config::parse(&text).unwrap();
    Rules { routes: Arc::new(Routes::new(&config.routes).unwrap()), config: Arc::new(config) }
}
