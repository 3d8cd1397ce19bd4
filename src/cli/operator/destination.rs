//! `postino queue` and `postino topic`.

use clap::Subcommand;
use serde_json::Value;
use ureq::http::Method;

use super::api::Api;
use super::backlog::{Choice, Subject};
use super::listing::Listing;
use super::print::Column;
use super::{Code, Consent, Failure, Outcome};
use crate::config::{Address, Kind};

const QUEUE_COLUMNS: [Column; 9] = [
    ("NAME", "/name"),
    ("DEPTH", "/depth"),
    ("UNACKED", "/unacknowledged"),
    ("SIZE", "/bytes"),
    ("OLDEST", "/oldest_ms"),
    ("CONSUMERS", "/consumers"),
    ("ENQUEUED", "/counters/enqueued"),
    ("CORE", "/core"),
    ("PAUSED", "/paused"),
];
const TOPIC_COLUMNS: [Column; 8] = [
    ("NAME", "/name"),
    ("SUBSCRIPTIONS", "/subscriptions"),
    ("DEPTH", "/depth"),
    ("OLDEST", "/oldest_ms"),
    ("RECEIVED", "/received"),
    ("UNWANTED", "/unwanted"),
    ("CORE", "/core"),
    ("PAUSED", "/paused"),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Command {
    /// List them with their figures
    List(Listing),
    /// Show one, with its settings
    Show { name: String },
    /// Create one, unless it exists
    Create { name: String },
    /// Delete one, with its messages
    Delete {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Stop its deliveries; sends go on
    Pause { name: String },
    /// Let its deliveries go on
    Resume { name: String },
}

#[derive(Subcommand)]
pub(in crate::cli) enum QueueCommand {
    #[command(flatten)]
    Shared(Command),
    /// Say why its messages are waiting, and what holds disk space
    Explain { name: String },
    /// Remove its messages, except those that consumers hold
    Purge {
        name: String,
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        consent: Consent,
    },
    /// Move its ready messages to another queue
    Move {
        name: String,
        to: String,
        #[command(flatten)]
        choice: Choice,
    },
    /// Send a dead-letter queue's messages back to where they came from
    Retry {
        name: String,
        #[command(flatten)]
        choice: Choice,
    },
}

impl Command {
    pub(super) fn run(self, api: &Api, kind: Kind) -> Outcome {
        match self {
            Self::List(listing) => match kind {
                Kind::Queue => listing.print(api, "queues", &[], &QUEUE_COLUMNS),
                Kind::Topic => listing.print(api, "topics", &[], &TOPIC_COLUMNS),
            },
            Self::Show { name } => with(api, kind, &name, |it| it.show()),
            Self::Create { name } => with(api, kind, &name, |it| {
                let answer = api.call(Method::PUT, it.kind, it.key, &Value::Null)?;
                api.print(&answer, |it| {
                    vec![format!("the {kind} {} is on core {}", it["name"], it["core"])]
                })
            }),
            Self::Delete { name, consent } => with(api, kind, &name, |it| it.delete(&consent)),
            Self::Pause { name } => with(api, kind, &name, |it| it.switch("pause")),
            Self::Resume { name } => with(api, kind, &name, |it| it.switch("resume")),
        }
    }
}

impl QueueCommand {
    pub(super) fn run(self, api: &Api) -> Outcome {
        let kind = Kind::Queue;
        match self {
            Self::Shared(command) => command.run(api, kind),
            Self::Explain { name } => with(api, kind, &name, |it| it.explain()),
            Self::Purge { name, choice, consent } => {
                with(api, kind, &name, |it| it.purge(&choice, &consent))
            }
            Self::Move { name, to, choice } => {
                with(api, kind, &name, |it| it.run_job("move", "moved", &choice, Some(&to)))
            }
            Self::Retry { name, choice } => {
                with(api, kind, &name, |it| it.run_job("retry", "retried", &choice, None))
            }
        }
    }
}

fn with(api: &Api, kind: Kind, typed: &str, act: impl FnOnce(Subject) -> Outcome) -> Outcome {
    let name = name_of(kind, typed)?;
    act(Subject { api, kind: &kind.to_string(), name, key: &[("name", name)] })
}

/// A name as typed, less its `queue://` or `topic://`.
pub(super) fn name_of(kind: Kind, typed: &str) -> Outcome<&str> {
    match Address::split(typed) {
        (Some(other), _) if other != kind => {
            Err(Failure(Code::Usage, format!("{typed} is not a {kind}")))
        }
        (_, name) => Ok(name),
    }
}
