//! `/metrics`, in the Prometheus text format.
//!
//! Totals cover everything. Series of their own go to a bounded number of backlogs, the deepest and
//! then the busiest, and never to temporary or unnamed ones, whose labels would differ each time.

use std::fmt::{Display, Write};

use axum::extract::Query;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Deserialize;

use super::census::Census;
use super::overview::{Core, Machine};
use super::page::keep_first;
use super::{App, State};
use crate::broker::directory::TEMPORARY_PREFIX;
use crate::broker::store::inspect::{Figures, TopicFigures};
use crate::runtime::{BridgeState, BridgeStatus, SyncTimes};

/// Of queues, of topics and of subscriptions.
const SERIES_MAX: usize = 1000;

/// A metric's name, its help, and how to read it from a `T`. Counters end in `_total`.
type Reading<T> = (&'static str, &'static str, fn(&T) -> f64);

const OF_BACKLOGS: [Reading<Figures>; 13] = [
    ("depth", "Messages not yet consumed", |it| it.depth as f64),
    ("ready", "Messages that could be delivered now", |it| it.ready as f64),
    ("unacknowledged", "Messages that consumers hold", |it| it.unacknowledged as f64),
    ("bytes", "Size of the messages not yet consumed", |it| it.bytes as f64),
    ("consumers", "Attached consumers", |it| it.consumers as f64),
    ("oldest_message_age_seconds", "Age of the oldest message", |it| {
        it.oldest_ms.unwrap_or(0) as f64 / 1000.0
    }),
    ("enqueued_total", "Messages taken in", |it| it.counters.enqueued as f64),
    ("delivered_total", "Deliveries", |it| it.counters.delivered as f64),
    ("acknowledged_total", "Messages consumed", |it| it.counters.acknowledged as f64),
    ("redelivered_total", "Deliveries that failed", |it| it.counters.redelivered as f64),
    ("expired_total", "Messages that expired", |it| it.counters.expired as f64),
    ("dead_lettered_total", "Messages dead-lettered", |it| it.counters.dead_lettered as f64),
    ("dropped_total", "Messages dropped for newer ones", |it| it.counters.dropped as f64),
];

const OF_TOPICS: [Reading<TopicFigures>; 3] = [
    ("subscriptions", "Subscriptions to the topic", |it| it.subscriptions as f64),
    ("received_total", "Messages sent to the topic", |it| it.received as f64),
    ("unwanted_total", "Messages that no subscription wanted", |it| it.unwanted as f64),
];

const OF_CORES: [Reading<Core>; 4] = [
    ("cpu_seconds_total", "CPU time of the core's thread", |it| it.cpu_seconds),
    ("connections", "Connections on the core", |it| it.connections as f64),
    ("destinations", "Destinations on the core", |it| it.destinations as f64),
    ("written_bytes_total", "Bytes appended to the core's logs", |it| it.written_bytes as f64),
];

const OF_MACHINE: [Reading<Machine>; 9] = [
    ("connections", "Open connections", |it| it.connections as f64),
    ("disk_used_bytes", "Size of the logs' segments", |it| it.disk.used_bytes as f64),
    ("disk_free_bytes", "Free space on the file system", |it| it.disk.free_bytes as f64),
    ("disk_limit_bytes", "The disk limit, or 0", |it| it.disk.limit_bytes.unwrap_or(0) as f64),
    ("disk_full", "1 while a log has no room", |it| it.disk.full.is_some().into()),
    ("memory_resident_bytes", "Memory, less mapped files", |it| it.memory.resident_bytes as f64),
    ("memory_message_bytes", "Non-persistent messages in memory", |it| {
        it.memory.message_bytes as f64
    }),
    ("memory_limit_bytes", "The memory limit", |it| it.memory.limit_bytes as f64),
    ("memory_spilling", "1 while non-persistent messages go to disk", |it| {
        it.memory.spilling.into()
    }),
];

const OF_BRIDGES: [Reading<BridgeStatus>; 6] = [
    ("running", "1 while connected and forwarding", |it| {
        matches!(it.state, BridgeState::Running).into()
    }),
    ("in_flight", "Messages that the target has yet to accept", |it| it.in_flight as f64),
    ("forwarded_total", "Messages that the target accepted", |it| it.forwarded as f64),
    ("rejected_total", "Messages that the target rejected", |it| it.rejected as f64),
    ("looped_total", "Messages that had passed the bridge before", |it| it.looped as f64),
    ("failures_total", "Connections that failed", |it| it.failures as f64),
];

const OF_CENSUS: [Reading<Census>; 3] = [
    ("queues", "Queues", |it| it.rows.queues.len() as f64),
    ("topics", "Topics", |it| it.rows.topics.len() as f64),
    ("subscriptions", "Subscriptions", |it| it.rows.subscriptions.len() as f64),
];

#[derive(Deserialize)]
pub(super) struct Scope {
    #[serde(default)]
    filter: String,
}

pub(super) async fn scrape(app: App, Query(Scope { filter }): Query<Scope>) -> impl IntoResponse {
    let (census, machine, mut text) = (app.census().await, app.machine().await, Text::default());
    let version = [("version", env!("CARGO_PKG_VERSION")), ("io", app.broker.io)];
    text.family("build_info", "The version and the I/O driver", [(labels(version), 1)]);
    text.family("uptime_seconds", "Time since the start", [("", app.started.elapsed().as_secs())]);
    text.readings("", &OF_MACHINE, &[(String::new(), &machine)]);
    text.readings("", &OF_CENSUS, &[(String::new(), &*census)]);
    text.readings("broker_", &OF_BACKLOGS, &[(String::new(), &census.totals)]);
    let cores = machine.cores.iter().map(|core| (labels([("core", core.core)]), core));
    text.readings("core_", &OF_CORES, &cores.collect::<Vec<_>>());
    let bridges = app.broker.bridges.list();
    let bridges = bridges.iter().map(|bridge| (labels([("bridge", &bridge.name)]), bridge));
    text.readings("bridge_", &OF_BRIDGES, &bridges.collect::<Vec<_>>());
    sync_times(&app.broker.sync_times, &mut text);
    route_hits(&app, &mut text);
    match filter.as_str() {
        "" => text.0 += census.series.get_or_init(|| series(&census, "")),
        filter => text.0 += &series(&census, filter),
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.0)
}

/// The metrics of single queues, topics and subscriptions whose names contain `filter`.
fn series(census: &Census, filter: &str) -> String {
    let (rows, mut text, mut omitted) = (&census.rows, Text::default(), 0);
    let wanted = |name: &str| name.contains(filter) && !name.starts_with(TEMPORARY_PREFIX);

    let queues = rows.queues.iter().filter(|row| wanted(&row.name));
    let queues = foremost(queues, |row| (&row.figures, &row.name), &mut omitted);
    let labelled = || queues.iter().map(|row| (labels([("queue", &row.name)]), row));
    let figures: Vec<_> = labelled().map(|(labels, row)| (labels, &row.figures)).collect();
    text.readings("queue_", &OF_BACKLOGS, &figures);
    text.family(
        "queue_paused",
        "1 while paused",
        labelled().map(|(it, row)| (it, u8::from(row.paused))),
    );

    let topics = rows.topics.iter().filter(|row| wanted(&row.name));
    let topics = foremost(topics, |row| (&row.figures, &row.name), &mut omitted);
    let topics =
        topics.iter().filter_map(|row| Some((labels([("topic", &row.name)]), row.topic.as_ref()?)));
    text.readings("topic_", &OF_TOPICS, &topics.collect::<Vec<_>>());

    let named = rows.subscriptions.iter().filter(|row| row.name.is_some() && wanted(&row.topic));
    let named = foremost(named, |row| (&row.figures, &row.topic), &mut omitted);
    let figures = named.iter().map(|row| {
        let labels = labels([
            ("topic", &*row.topic),
            ("subscription", row.name.as_deref().unwrap_or_default()),
            ("client_id", row.client_id.as_deref().unwrap_or_default()),
            ("durable", if row.durable { "true" } else { "false" }),
        ]);
        (labels, &row.figures)
    });
    text.readings("subscription_", &OF_BACKLOGS, &figures.collect::<Vec<_>>());

    let help = "Queues, topics and subscriptions beyond the limit on series";
    text.family("series_omitted", help, [("", omitted)]);
    text.0
}

fn foremost<'a, T>(
    rows: impl Iterator<Item = &'a T>,
    parts: impl Fn(&'a T) -> (&'a Figures, &'a str),
    omitted: &mut usize,
) -> Vec<&'a T> {
    let mut rows: Vec<_> = rows.collect();
    *omitted += rows.len().saturating_sub(SERIES_MAX);
    let rank = |row| {
        let (figures, name) = parts(row);
        (std::cmp::Reverse((figures.depth, figures.counters.enqueued)), name)
    };
    keep_first(&mut rows, SERIES_MAX, |a, b| rank(a).cmp(&rank(b)));
    rows
}

fn sync_times(logs: &[SyncTimes], text: &mut Text) {
    text.head("sync_seconds", "histogram", "Time to write and sync one batch");
    for (log, times) in logs.iter().enumerate() {
        let bounds = SyncTimes::BOUNDS_MICROS.map(|micros| (micros as f64 / 1e6).to_string());
        let (log, mut count) = (log.to_string(), 0);
        for (bound, writes) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(times.counts())
        {
            count += writes;
            text.sample(
                "sync_seconds_bucket",
                labels([("log", log.as_str()), ("le", bound)]),
                count,
            );
        }
        text.sample("sync_seconds_sum", labels([("log", &log)]), times.total().as_secs_f64());
        text.sample("sync_seconds_count", labels([("log", &log)]), count);
    }
}

fn route_hits(state: &State, text: &mut Text) {
    let routes = state.broker.shared.rules().routes;
    let hits = routes.configs().filter_map(|route| Some((&route.from, routes.hits(&route.from)?)));
    let samples = hits.flat_map(|(from, hits)| {
        let rules = (1..).zip(hits.rules).map(|(rule, hits): (usize, _)| (rule.to_string(), hits));
        let branches = rules.chain([("otherwise".into(), hits.otherwise)]);
        branches
            .map(move |(rule, hits)| (labels([("from", from.to_string()), ("rule", rule)]), hits))
    });
    text.family("route_hits_total", "Messages that a rule has taken", samples);
}

#[derive(Default)]
struct Text(String);

impl Text {
    fn readings<T>(&mut self, prefix: &str, readings: &[Reading<T>], subjects: &[(String, &T)]) {
        for (name, help, read) in readings {
            let samples = subjects.iter().map(|(labels, subject)| (labels, read(subject)));
            self.family(&format!("{prefix}{name}"), help, samples);
        }
    }

    fn family(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.head(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        samples.into_iter().for_each(|(labels, value)| self.sample(name, labels, value));
    }

    fn head(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP postino_{name} {help}.\n# TYPE postino_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: impl Display, value: impl Display) {
        let _ = writeln!(self.0, "postino_{name}{labels} {value}");
    }
}

fn labels<const N: usize>(pairs: [(&str, impl Display); N]) -> String {
    let pairs = pairs.map(|(name, value)| {
        let value =
            value.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        format!("{name}=\"{value}\"")
    });
    format!("{{{}}}", pairs.join(","))
}
