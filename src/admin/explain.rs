//! Says in plain words why a backlog's messages are waiting, and what holds the disk space.

use std::cmp::Reverse;
use std::time::Duration;

use axum::Json;
use bytesize::ByteSize;
use serde::Serialize;
use serde_json::{Value, json};

use super::census::Census;
use super::destinations::Backlog;
use super::error::Result;
use super::page::keep_first;
use super::{App, State, connections};
use crate::broker::store::inspect::{ConsumerRow, Detail};
use crate::config::{Address, WhenFull};

/// How many consumers one cause names.
const NAMED_MAX: usize = 5;
const HOLDERS_SHOWN: usize = 10;

#[derive(Serialize)]
struct Cause {
    cause: &'static str,
    messages: u64,
    text: String,
}

#[derive(Default)]
struct Causes(Vec<Cause>);

impl Causes {
    /// Adds a cause that concerns some messages, as "N messages: `text`".
    fn add(&mut self, cause: &'static str, messages: u64, text: impl std::fmt::Display) {
        if messages > 0 {
            self.0.push(Cause { cause, messages, text: format!("{}: {text}.", count(messages)) });
        }
    }

    /// Adds a cause that keeps new messages out.
    fn add_for_sends(&mut self, cause: &'static str, text: String) {
        self.0.push(Cause { cause, messages: 0, text });
    }
}

pub(super) async fn explain(app: App, backlog: Backlog) -> Result<Json<Value>> {
    let detail = backlog.detail(&app).await?;
    let mut causes = Causes::default();
    why_ready(&app, &detail, &mut causes).await;
    why_not_ready(&app, &detail, &mut causes).await;
    why_no_sends(&detail, &mut causes);
    let (depth, oldest) = (detail.figures.depth, detail.figures.oldest_ms.unwrap_or(0));
    let summary = match depth {
        0 => "No messages are waiting.".to_owned(),
        1 => format!("1 message has been waiting for {}.", span(oldest)),
        _ => format!("{depth} messages are waiting, the oldest for {}.", span(oldest)),
    };
    let space = &app.broker.shared.space;
    let text = format!(
        "This {} has {} in {} segment file(s). The logs take {} in all{}, with spare segments. \
         A segment is freed once its messages are consumed or copied forward.",
        backlog.address.kind,
        ByteSize(detail.log_bytes),
        detail.segments,
        ByteSize(space.used()),
        space.limit.map(|limit| format!(" of the {} allowed", ByteSize(limit))).unwrap_or_default(),
    );
    Ok(Json(json!({
        "address": backlog.address,
        "depth": depth,
        "summary": summary,
        "causes": causes.0,
        "disk": {
            "text": text,
            "bytes": detail.log_bytes,
            "segments": detail.segments,
            "holders": holders(&*app.census().await),
        },
    })))
}

/// Why messages that could be delivered are not.
async fn why_ready(state: &State, detail: &Detail, causes: &mut Causes) {
    let ready = detail.figures.ready;
    if detail.paused {
        let text = "Delivery is paused; resume it to let messages out.".to_owned();
        causes.0.push(Cause { cause: "paused", messages: ready, text });
    }
    if detail.figures.consumers == 0 {
        return causes.add("no_consumer", ready, "no consumer is attached");
    }
    if detail.paused || ready == 0 {
        return;
    }
    let takers = || detail.consumers.iter().filter(|consumer| !consumer.browser);
    let no_detail = |_: &ConsumerRow| String::new();
    if let Some(who) = name(state, takers().filter(|it| it.credit == 0), no_detail).await {
        let text = "A consumer that is busy, slow to read or not started asks for no more";
        causes.add("no_credit", ready, format!("there is no credit from {who}. {text}"));
    }
    let sated = || takers().filter(|consumer| consumer.credit > 0 && consumer.wants_none);
    let selector =
        |it: &ConsumerRow| format!(" selects {}", it.selector.as_deref().unwrap_or_default());
    if let Some(who) = name(state, sated().filter(|it| it.selector.is_some()), selector).await {
        causes.add(
            "no_selector_matches",
            ready,
            format!("no waiting consumer's selector matches: {who}"),
        );
    }
    if let Some(who) = name(state, sated().filter(|it| it.has_refused), no_detail).await {
        causes.add("refused", ready, format!("returned as undeliverable there by {who}"));
    }
    if let Some(rate) = detail.policy.max_rate {
        causes.add("rate_limit", ready, format!("max_rate lets out {rate} a second"));
    }
}

async fn why_not_ready(state: &State, detail: &Detail, causes: &mut Causes) {
    let (waiting, mut consumers) = (&detail.waiting, detail.consumers.iter().collect::<Vec<_>>());
    consumers.sort_by_key(|consumer| Reverse(consumer.unacknowledged));
    let holding = consumers.iter().copied().filter(|consumer| consumer.unacknowledged > 0);
    if let Some(who) = name(state, holding, |it| format!(" holds {}", it.unacknowledged)).await {
        let text =
            format!("delivered and not acknowledged: {who}. Closing a connection returns them");
        causes.add("unacknowledged", detail.figures.unacknowledged, text);
    }
    let owners = || detail.consumers.iter().filter(|consumer| consumer.assigned > 0);
    if let Some(who) = name(state, owners(), |_| String::new()).await {
        let assigned = owners().map(|consumer| consumer.assigned).sum();
        causes.add("held_by_group", assigned, format!("their message groups belong to {who}"));
    }
    causes.add(
        "held_by_group",
        waiting.parked,
        "an earlier message of their group waits to be redelivered",
    );
    let due = span(waiting.delayed_for_ms);
    causes.add(
        "delayed",
        waiting.delayed,
        format!("delayed by the sender; the next is due in {due}"),
    );
    causes.add(
        "redelivery_delay",
        waiting.retrying,
        "waiting out the delay after a failed delivery",
    );
    causes.add(
        "in_transaction",
        waiting.enlisted,
        "consumed in a transaction or a move that has not ended",
    );
    causes.add("leaving", waiting.leaving, "on the way to the dead-letter or expiry queue");
    causes.add("damaged", waiting.damaged, "damaged on disk and withheld; run `postino check`");
}

fn why_no_sends(detail: &Detail, causes: &mut Causes) {
    let (policy, figures) = (&detail.policy, &detail.figures);
    let limits = [
        ("max_messages", policy.max_messages, figures.depth),
        ("max_bytes", policy.max_bytes, figures.bytes),
    ];
    for (setting, limit, level) in limits {
        let Some(limit) = limit.filter(|&limit| level >= limit) else { continue };
        let effect = match policy.when_full {
            WhenFull::Block => "producers wait",
            WhenFull::Reject => "sends are rejected",
            WhenFull::DropOldest => "each send drops the oldest message",
        };
        causes.add_for_sends(
            "queue_full",
            format!("It is at its {setting} of {limit}, so {effect}."),
        );
    }
    if let Some(reason) = &detail.shortage {
        let text = format!(
            "The disk is full ({reason}), so persistent sends and moves are refused. \
             Consume or purge the largest backlogs, or add space."
        );
        causes.add_for_sends("disk_full", text);
    }
}

/// Names the first few consumers by their connections, each followed by what `about` says of it.
async fn name<'a>(
    state: &State,
    consumers: impl Iterator<Item = &'a ConsumerRow>,
    about: impl Fn(&ConsumerRow) -> String,
) -> Option<String> {
    let consumers: Vec<_> = consumers.collect();
    let (named, others) = consumers.split_at(consumers.len().min(NAMED_MAX));
    let peers = connections::find(state, named.iter().map(|it| it.connection).collect()).await;
    let names = named.iter().map(|consumer| {
        let mut facts = Vec::new();
        if let Some(row) = peers.get(&consumer.connection) {
            facts.extend(row.client_id.as_ref().map(|id| format!("client {id:?}")));
            facts.extend(row.user.as_ref().map(|user| format!("user {user:?}")));
            facts.extend(row.peer.map(|peer| format!("from {peer}")));
        }
        format!("connection {} ({}){}", consumer.connection.0, facts.join(", "), about(consumer))
    });
    let others = (!others.is_empty()).then(|| format!("and {} more", others.len()));
    (!named.is_empty()).then(|| names.chain(others).collect::<Vec<_>>().join("; "))
}

/// The backlogs with the most bytes.
fn holders(census: &Census) -> Vec<Value> {
    let queues = census.rows.queues.iter().map(|row| (&row.figures, &row.name, None));
    let subscriptions =
        census.rows.subscriptions.iter().map(|row| (&row.figures, &row.topic, Some(row)));
    let mut all: Vec<_> = queues.chain(subscriptions).filter(|it| it.0.bytes > 0).collect();
    keep_first(&mut all, HOLDERS_SHOWN, |a, b| (b.0.bytes, a.1).cmp(&(a.0.bytes, b.1)));
    let holders = all.into_iter().map(|(figures, name, subscription)| {
        let address = if subscription.is_some() { Address::topic } else { Address::queue };
        json!({
            "address": address(name.clone()),
            "subscription": subscription.map(|row| row.name.clone().unwrap_or_else(|| row.id.to_string())),
            "depth": figures.depth,
            "bytes": figures.bytes,
            "oldest_ms": figures.oldest_ms,
        })
    });
    holders.collect()
}

fn count(messages: u64) -> String {
    format!("{messages} message{}", if messages == 1 { "" } else { "s" })
}

fn span(ms: u64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_millis(if ms < 1000 { ms } else { ms - ms % 1000 }))
}
