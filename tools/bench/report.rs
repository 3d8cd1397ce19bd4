//! What a run counted and found, and how that is printed.

use hdrhistogram::Histogram;
use serde_json::json;

use crate::check::Ledger;
use crate::plan::Plan;

/// An hour.
const LATENCY_NS_MAX: u64 = 3_600_000_000_000;
const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

/// The progress of one worker, or of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub links_attached: u64,
    pub connections_ready: u64,
    pub producers_done: u64,
    pub sent: u64,
    pub confirmed: u64,
    /// The deliveries that the messages sent must lead to.
    pub owed: u64,
    pub received: u64,
    /// Acknowledgements that consumers have committed.
    pub committed: u64,
    /// The time from the start to the latest confirmation or delivery.
    pub active_ns: u64,
}

impl Counts {
    pub fn plus(self, other: Self) -> Self {
        Self {
            links_attached: self.links_attached + other.links_attached,
            connections_ready: self.connections_ready + other.connections_ready,
            producers_done: self.producers_done + other.producers_done,
            sent: self.sent + other.sent,
            confirmed: self.confirmed + other.confirmed,
            owed: self.owed + other.owed,
            received: self.received + other.received,
            committed: self.committed + other.committed,
            active_ns: self.active_ns.max(other.active_ns),
        }
    }
}

/// What workers hand back at the end.
pub struct Findings {
    /// Each stream and the number of messages sent on it.
    pub streams: Vec<(u32, u32)>,
    pub ledger: Ledger,
    pub latencies_ns: Histogram<u64>,
}

impl Findings {
    pub fn new() -> Self {
        let latencies_ns =
            Histogram::new_with_max(LATENCY_NS_MAX, 3).expect("the bounds are valid");
        Self { streams: Vec::new(), ledger: Ledger::default(), latencies_ns }
    }

    pub fn plus(mut self, other: Self) -> Self {
        self.streams.extend(other.streams);
        self.ledger.merge(other.ledger);
        self.latencies_ns += other.latencies_ns;
        self
    }
}

/// The result as a table, or as one line of JSON.
pub fn render(plan: &Plan, counts: Counts, latencies_ns: &Histogram<u64>) -> String {
    let seconds = counts.active_ns as f64 / 1e9;
    let per_second = |count: u64| if count == 0 { 0 } else { (count as f64 / seconds) as u64 };
    let messages = if plan.producers == 0 { counts.received } else { counts.confirmed };
    let latencies_us = PERCENTILES
        .iter()
        .filter(|_| !latencies_ns.is_empty())
        .map(|(name, quantile)| (*name, latencies_ns.value_at_quantile(*quantile) as f64 / 1e3));
    if plan.json {
        let latencies_us: serde_json::Value = latencies_us.collect();
        let result = json!({
            "sent": counts.confirmed,
            "received": counts.received,
            "seconds": seconds,
            "messages_per_second": per_second(messages),
            "deliveries_per_second": per_second(counts.received),
            "latency_us": latencies_us,
        });
        return format!("{result}\n");
    }
    let rows = [
        ("sent", counts.confirmed.to_string()),
        ("received", counts.received.to_string()),
        ("seconds", format!("{seconds:.3}")),
        ("messages/s", per_second(messages).to_string()),
        ("deliveries/s", per_second(counts.received).to_string()),
    ];
    let rows = rows.into_iter().map(|(name, value)| (name.to_owned(), value));
    let latencies =
        latencies_us.map(|(name, us)| (format!("latency {name} µs"), format!("{us:.1}")));
    rows.chain(latencies).map(|(name, value)| format!("{name:<18}{value:>12}\n")).collect()
}
