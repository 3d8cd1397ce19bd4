//! `postino subscription`.

use clap::Subcommand;
use serde_json::json;
use ureq::http::Method;

use super::api::Api;
use super::backlog::{Choice, Subject};
use super::destination::name_of;
use super::listing::Listing;
use super::print::{Column, items, text};
use super::{Code, Consent, Failure, Outcome};
use crate::config::Kind;

const COLUMNS: [Column; 10] = [
    ("TOPIC", "/topic"),
    ("NAME", "/name"),
    ("CLIENT ID", "/client_id"),
    ("ID", "/id"),
    ("DURABLE", "/durable"),
    ("SHARED", "/shared"),
    ("DEPTH", "/depth"),
    ("OLDEST", "/oldest_ms"),
    ("CONSUMERS", "/consumers"),
    ("SELECTOR", "/selector"),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Command {
    /// List them with their figures
    List {
        /// Only this topic's
        topic: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show one, with its consumers
    Show(Which),
    /// Create a durable one, which keeps messages from now on
    Create {
        topic: String,
        name: String,
        /// The client ID of those who will consume it
        #[arg(long, value_name = "ID", required_unless_present = "shared")]
        client_id: Option<String>,
        /// Keep only the messages that match this selector
        #[arg(long, value_name = "TEXT")]
        selector: Option<String>,
        /// Let several consumers share it
        #[arg(long)]
        shared: bool,
    },
    /// Delete one, with its messages
    Delete {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: Consent,
    },
    /// Say why its messages are waiting, and what holds disk space
    Explain(Which),
    /// Remove its messages, except those that consumers hold
    Purge {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        consent: Consent,
    },
    /// Move its ready messages to a queue
    Move {
        #[command(flatten)]
        which: Which,
        to: String,
        #[command(flatten)]
        choice: Choice,
    },
}

#[derive(clap::Args)]
pub(in crate::cli) struct Which {
    topic: String,
    /// The subscription's name, or else its number in the list
    name: String,
    /// Tells apart subscriptions of one name
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
}

impl Command {
    pub(super) fn run(self, api: &Api) -> Outcome {
        match self {
            Self::List { topic, listing } => {
                let topic =
                    topic.as_deref().map(|topic| name_of(Kind::Topic, topic)).transpose()?;
                listing.print(
                    api,
                    "subscriptions",
                    topic.map(|it| ("topic", it)).as_slice(),
                    &COLUMNS,
                )
            }
            Self::Create { topic, name, client_id, selector, shared } => {
                let new = json!({
                    "topic": name_of(Kind::Topic, &topic)?,
                    "name": name,
                    "client_id": client_id,
                    "selector": selector,
                    "shared": shared,
                });
                let answer = api.call(Method::POST, "subscriptions", &[], &new)?;
                api.print(&answer, |it| {
                    vec![format!("the subscription {name:?} has number {}", it["id"])]
                })
            }
            Self::Show(which) => which.with(api, |it| it.show()),
            Self::Delete { which, consent } => which.with(api, |it| it.delete(&consent)),
            Self::Explain(which) => which.with(api, |it| it.explain()),
            Self::Purge { which, choice, consent } => {
                which.with(api, |it| it.purge(&choice, &consent))
            }
            Self::Move { which, to, choice } => {
                which.with(api, |it| it.run_job("move", "moved", &choice, Some(&to)))
            }
        }
    }
}

impl Which {
    fn with(&self, api: &Api, act: impl FnOnce(Subject) -> Outcome) -> Outcome {
        let (topic, name) = (name_of(Kind::Topic, &self.topic)?, self.name.as_str());
        let mut query = vec![("topic", topic), ("name", name)];
        query.extend(self.client_id.as_deref().map(|id| ("client_id", id)));
        let id = match items(&api.get("subscriptions", &query)?["items"]) {
            [only] => text(&only["id"]),
            [] if self.client_id.is_none() && name.parse::<u64>().is_ok() => name.to_owned(),
            [] => {
                let cause = format!("the topic {topic:?} has no such subscription as {name:?}");
                return Err(Failure(Code::NotFound, cause));
            }
            _ => {
                let cause = format!(
                    "several subscriptions are named {name:?}; pass --client-id, or a number"
                );
                return Err(Failure(Code::Usage, cause));
            }
        };
        act(Subject { api, kind: "subscription", name, key: &[("topic", topic), ("id", &id)] })
    }
}
