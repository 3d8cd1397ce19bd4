//! The options, and who sends what to whom under them.
//!
//! A *route* is one producer's link to one destination. A *lane* is one combination of priority,
//! group and user, and a *stream* is the messages of one lane on one route: the unit whose order a
//! broker must keep.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};
use postino::cli::Property;
use postino::client::{Address, Endpoint};
use postino::config::{parse_duration, parse_size};

use crate::Failure;
use crate::stamp::STAMP_BYTES;

const MESSAGES_DEFAULT: u64 = 1_000_000;
const STREAMS_MAX: u64 = 10_000_000;

/// Measure an AMQP 1.0 broker, and fail if it loses, repeats or reorders a message
#[derive(Debug, Parser)]
#[command(name = "postino-bench", version)]
#[command(after_help = "Examples:
  postino-bench --messages 5000000
  postino-bench --rate 100000 --duration 10s
  postino-bench --address topic://prices --consumers 100
  postino-bench --address /queues/bench        (RabbitMQ 4)")]
pub struct Plan {
    /// The broker, as amqp[s]://[USER:PASSWORD@]HOST[:PORT]
    #[arg(long, env = "POSTINO_URL", hide_env_values = true, default_value = Endpoint::DEFAULT_URL)]
    pub url: String,
    /// The authorities to trust for amqps://, as PEM [default: the system's]
    #[arg(long, env = "POSTINO_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Where to send; `n` in braces is the number of the destination, from 0
    #[arg(long, value_name = "TEMPLATE", default_value = "queue://bench.{n}")]
    pub address: Address,
    /// Where to consume, if the broker routes the messages elsewhere; may be repeated
    #[arg(long, value_name = "TEMPLATE")]
    pub from: Vec<Address>,
    /// Destinations, shared out among the producers and among the consumers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub destinations: u32,
    /// 0 only consumes, to drain a backlog
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(..=100_000))]
    pub producers: u32,
    /// 0 only produces, to fill a backlog
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(..=100_000))]
    pub consumers: u32,
    /// The most connections for the producers, and for the consumers [default: one each]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub connections: Option<u32>,
    /// Threads, among which the connections are shared out
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    pub threads: u32,
    /// Messages in all [default: 1000000; with --producers 0, whatever is there]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..=u32::MAX.into()))]
    pub messages: Option<u64>,
    /// Send for this long instead
    #[arg(long, value_parser = parse_duration, conflicts_with = "messages")]
    pub duration: Option<Duration>,
    /// Messages a second in all, with latency timed from each intended send [default: flat out]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    pub rate: Option<u64>,
    /// The size of each body
    #[arg(long, default_value = "256", value_parser = parse_size)]
    pub size: u64,
    /// Send messages that the broker need not store
    #[arg(long)]
    pub non_persistent: bool,
    /// Messages that a producer may have unanswered; 1 waits for each send
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u64).range(1..))]
    pub window: u64,
    /// Link credit of each consumer, renewed when half is used
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pub credit: u32,
    /// How consumers acknowledge
    #[arg(long, value_enum, default_value_t = Ack::Range)]
    pub ack: Ack,
    /// Send in transactions of this many messages
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub transaction: Option<u64>,
    /// Make the subscriptions to a topic durable; they are deleted at the end
    #[arg(long)]
    pub durable_subscribers: bool,
    /// A property of every message, as for `postino send`
    #[arg(long = "property", value_name = "KEY=VALUE")]
    pub properties: Vec<Property>,
    /// A selector for every consumer, which every message must match
    #[arg(long, value_name = "TEXT")]
    pub selector: Option<String>,
    /// Give consumer N the selector "user = 'uN' OR user = 'all'", and each message one such user
    #[arg(long, conflicts_with_all = ["selector", "users", "priorities", "groups"])]
    pub selector_per_consumer: bool,
    /// Cycle the property `user` through u0, u1, ...
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub users: Option<u32>,
    /// Cycle through this many priorities, from 0
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10))]
    pub priorities: Option<u32>,
    /// Cycle through this many message groups
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub groups: Option<u32>,
    /// Ask for this delivery delay; latency is timed from its end
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub delay: Option<Duration>,
    /// Have consumers reply to each message, and time the round trip
    #[arg(long, conflicts_with = "transaction")]
    pub request_reply: bool,
    /// Where the replies go; `n` in braces is the number of the producer
    #[arg(long, value_name = "TEMPLATE", default_value = "queue://bench.reply.{n}")]
    pub reply_address: Address,
    /// Give up when nothing has happened for this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub timeout: Duration,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Ack {
    /// One frame for each run of messages read together
    Range,
    /// One frame for each message, as JMS clients do
    Each,
    /// One frame for each message, in transactions of --transaction messages
    Transaction,
}

/// Those who together must get each message of a stream exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Audience {
    /// All the consumers of a queue.
    Competitors,
    Consumer(u32),
    /// The producer, in the form of replies.
    Requester,
}

impl Plan {
    /// Refuses options that contradict each other.
    pub fn check(&self) -> Result<(), Failure> {
        let has_number = |address: &Address| address.name.contains("{n}");
        let has_both_sides = self.producers > 0 && self.consumers > 0;
        let rules = [
            (self.producers + self.consumers > 0, "there are neither producers nor consumers"),
            (
                (STAMP_BYTES as u64..=1 << 30).contains(&self.size),
                "--size must be from 16 bytes, which identify the message, to 1GiB",
            ),
            (
                self.destinations == 1 || self.from.iter().chain([&self.address]).all(has_number),
                "several --destinations need {n} in --address and --from",
            ),
            (
                !self.selector_per_consumer || (self.destinations == 1 && has_both_sides),
                "--selector-per-consumer needs one destination, producers and consumers",
            ),
            (
                !self.request_reply || (has_both_sides && !self.is_topic()),
                "--request-reply needs a queue, producers and consumers",
            ),
            (
                !self.request_reply || self.producers == 1 || has_number(&self.reply_address),
                "several --producers need {n} in --reply-address",
            ),
            (
                self.ack != Ack::Transaction || self.transaction.is_some(),
                "--ack transaction needs --transaction",
            ),
            (
                !self.durable_subscribers || self.is_topic(),
                "--durable-subscribers needs a topic:// address",
            ),
            (
                self.producers > 0 || (self.duration.is_none() && self.rate.is_none()),
                "--duration and --rate need producers",
            ),
            (
                u64::from(self.routes()) * u64::from(self.lanes()) <= STREAMS_MAX,
                "producers or destinations, times groups or users, must be at most 10 million",
            ),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule.into()))
    }

    pub fn sources(&self) -> &[Address] {
        if self.from.is_empty() { std::slice::from_ref(&self.address) } else { &self.from }
    }

    fn is_topic(&self) -> bool {
        self.sources()[0].is_topic()
    }

    /// Route `r` goes from producer `r % producers` to destination `r % destinations`.
    pub fn routes(&self) -> u32 {
        self.producers.max(self.destinations)
    }

    pub fn routes_of(&self, producer: u32) -> impl Iterator<Item = u32> + use<> {
        (producer..self.routes()).step_by(self.producers as usize)
    }

    pub fn destinations_of(&self, consumer: u32) -> impl Iterator<Item = u32> + use<> {
        let destinations = self.destinations;
        let links = (consumer..self.consumers.max(destinations)).step_by(self.consumers as usize);
        links.map(move |link| link % destinations)
    }

    pub fn users(&self) -> Option<u32> {
        if self.selector_per_consumer { Some(self.consumers) } else { self.users }
    }

    pub fn lanes(&self) -> u32 {
        [self.users(), self.priorities, self.groups].into_iter().flatten().max().unwrap_or(1)
    }

    /// The most messages that this producer sends.
    pub fn quota(&self, producer: u32) -> u64 {
        if self.duration.is_some() {
            return u32::MAX.into();
        }
        let (messages, producers) =
            (self.messages.unwrap_or(MESSAGES_DEFAULT), u64::from(self.producers));
        messages / producers + u64::from(u64::from(producer) < messages % producers)
    }

    pub fn selector_of(&self, consumer: u32) -> Option<String> {
        match self.selector_per_consumer {
            true => Some(format!("user = 'u{consumer}' OR user = 'all'")),
            false => self.selector.clone(),
        }
    }

    pub fn audience_of(&self, consumer: u32) -> Audience {
        match self.is_topic() || self.selector_per_consumer {
            true => Audience::Consumer(consumer),
            false => Audience::Competitors,
        }
    }

    /// Who must get the messages of a stream.
    pub fn audiences(&self, stream: u32) -> Vec<Audience> {
        let (route, lane) = (stream / self.lanes(), stream % self.lanes());
        let mut audiences = if self.consumers == 0 {
            Vec::new()
        } else if self.selector_per_consumer {
            vec![Audience::Consumer(lane)]
        } else if self.is_topic() {
            let links = route % self.destinations..self.consumers.max(self.destinations);
            let links = links.step_by(self.destinations as usize);
            links.map(|link| Audience::Consumer(link % self.consumers)).collect()
        } else {
            vec![Audience::Competitors]
        };
        audiences.extend(self.request_reply.then_some(Audience::Requester));
        audiences
    }
}

/// The address that a template gives for a number.
pub fn numbered(template: &Address, n: u32) -> Address {
    Address { name: template.name.replace("{n}", &n.to_string()), kind: template.kind }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_stream_is_owed_to_exactly_the_consumers_of_its_destination() {
        for (destinations, consumers) in [("1", "5"), ("3", "7"), ("7", "3"), ("4", "4")] {
            let counts = ["--destinations", destinations, "--consumers", consumers];
            let plan =
                Plan::parse_from([&["bench", "--address", "topic://t{n}"], &counts[..]].concat());
            for route in 0..plan.routes() {
                let attached: Vec<_> = (0..plan.consumers)
                    .filter(|c| plan.destinations_of(*c).any(|d| d == route % plan.destinations))
                    .map(Audience::Consumer)
                    .collect();
                assert!(!attached.is_empty());
                assert_eq!(plan.audiences(route), attached);
            }
        }
    }

    #[test]
    fn quotas_add_up_to_the_messages() {
        let plan = Plan::parse_from(["bench", "--producers", "7", "--messages", "100"]);
        assert_eq!((0..7).map(|producer| plan.quota(producer)).sum::<u64>(), 100);
    }
}
