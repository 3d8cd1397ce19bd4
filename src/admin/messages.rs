//! Messages as JSON: browsing a backlog, and sending a new one.

use std::time::{Duration, Instant};

use axum::extract::Query;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Map, Value as JsonValue, json};

use super::cores::{for_a_slice, listen, unix_ms};
use super::destinations::Backlog;
use super::error::{Error, Result};
use super::guard::Audit;
use super::{App, State, page};
use crate::amqp::message::{
    Builder, JMS_DESTINATION, JMS_REPLY_TO, PRIORITY_MAX, Summary, Value, to_json,
};
use crate::broker::store::scan::{Found, Scan};
use crate::config::{Address, Kind};
use crate::selector::Selector;

/// A search answers with what it has after this long.
const SEARCH_TIME: Duration = Duration::from_millis(500);
/// A list leaves out the body of a larger message, and a page ends early at the second size.
const LISTED_BYTES_MAX: usize = 64 << 10;
const PAGE_BYTES_MAX: usize = 8 << 20;
/// A list shows this much of a text, or of binary in base64.
const PREVIEW_BYTES: usize = 1024;
const PROPERTIES_MAX: usize = 10_000;

#[derive(Deserialize)]
pub(super) struct Search {
    #[serde(default)]
    selector: String,
    #[serde(default)]
    cursor: u64,
    limit: Option<usize>,
}

#[derive(Deserialize)]
pub(super) struct Key {
    seq: u64,
}

impl Backlog {
    /// A walk through all that it has now, and how many messages that is.
    pub async fn scan(&self, state: &State) -> Result<(Scan, u64)> {
        let id = self.id;
        state.on_store(id.store, move |store, _| store.scan(id)).await.ok_or_else(|| self.gone())
    }

    /// Takes a walk one slice further, and says whether it has messages ahead of it.
    async fn read(&self, state: &State, mut scan: Scan) -> (Scan, Vec<Found>, bool) {
        let slice = state.on_store(self.id.store, move |store, _| {
            let mut found = Vec::new();
            for_a_slice(|| store.browse_step(&mut scan, &mut found) == Some(true));
            let more = store.has_more(&scan);
            (scan, found, more)
        });
        slice.await
    }
}

pub(super) async fn browse(
    app: App,
    backlog: Backlog,
    Query(search): Query<Search>,
) -> Result<Json<JsonValue>> {
    let (mut scan, _) = backlog.scan(&app).await?;
    scan.selector = Selector::parse(&search.selector)?;
    scan.wanted = page::limit(search.limit)? as u64;
    scan.rest.start = search.cursor.min(scan.rest.end);
    let (started, mut found, mut more) = (Instant::now(), Vec::new(), true);
    while more && scan.wanted > 0 && started.elapsed() < SEARCH_TIME {
        let slice;
        (scan, slice, more) = backlog.read(&app, scan).await;
        found.extend(slice);
    }
    let (mut items, mut bytes, mut cursor) = (Vec::new(), 0, more.then_some(scan.rest.start));
    for found in &found {
        if bytes > PAGE_BYTES_MAX {
            cursor = Some(found.seq);
            break;
        }
        let shown = listed_part(&found.message);
        bytes += shown.len();
        items.push(preview(found, shown));
    }
    Ok(Json(json!({ "items": items, "cursor": cursor, "scanned": scan.scanned })))
}

pub(super) async fn show(
    app: App,
    backlog: Backlog,
    Query(Key { seq }): Query<Key>,
) -> Result<Json<JsonValue>> {
    let (mut scan, _) = backlog.scan(&app).await?;
    scan.rest = seq.min(scan.rest.end)..scan.rest.end.min(seq.saturating_add(1));
    let found = backlog.read(&app, scan).await.1.pop();
    let found =
        found.ok_or_else(|| Error::not_found(format!("message {seq} is no longer there")))?;
    // A large message takes a while, in which the admin thread must go on answering.
    let json = tokio::task::spawn_blocking(move || describe(&found, &found.message)).await;
    json.map(Json).map_err(Error::invalid)
}

fn listed_part(message: &[u8]) -> &[u8] {
    match Summary::scan(message) {
        Ok(summary) if message.len() > LISTED_BYTES_MAX => &message[..summary.body.start],
        _ => message,
    }
}

fn preview(found: &Found, shown: &[u8]) -> JsonValue {
    let mut json = describe(found, shown);
    if shown.len() < found.message.len() {
        if let JsonValue::Object(fields) = &mut json {
            fields.retain(|name, _| !name.starts_with("body"));
        }
        json["truncated"] = json!(true);
    } else if let Some(JsonValue::String(body)) = json.get_mut("body")
        && body.len() > PREVIEW_BYTES
    {
        let end = (0..=PREVIEW_BYTES).rfind(|&end| body.is_char_boundary(end));
        body.truncate(end.unwrap_or(0));
        json["truncated"] = json!(true);
    }
    json
}

fn describe(found: &Found, shown: &[u8]) -> JsonValue {
    let mut json = if found.message.is_empty() { json!({}) } else { to_json(shown) };
    json["seq"] = json!(found.seq);
    json["state"] = json!(found.state);
    json["size"] = json!(found.message.len());
    json["enqueued"] = json!(found.enqueued);
    json["failures"] = json!(found.failures);
    json["truncated"] = json!(false);
    json
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sending {
    to: Address,
    message: NewMessage,
}

pub(super) async fn send(
    app: App,
    Json(Sending { to, message }): Json<Sending>,
) -> Result<impl IntoResponse> {
    let (audit, message) = (Audit(format!("to {to}")), message.encode(&to)?);
    let targets = app.broker.shared.rules().routes.explain(&to, &message).targets;
    let (reply, replies) = listen();
    let count = app.broker.ask(0, move |shard| shard.send(to, &message, &reply)).await?;
    replies.wait(count).await?;
    Ok((Extension(audit), Json(json!({ "targets": targets }))))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMessage {
    #[serde(default)]
    body: JsonValue,
    body_encoding: Option<Encoding>,
    #[serde(default)]
    properties: Map<String, JsonValue>,
    persistent: Option<bool>,
    priority: Option<u8>,
    ttl: Option<u32>,
    delay: Option<u32>,
    message_id: Option<String>,
    correlation_id: Option<String>,
    #[serde(rename = "type")]
    subject: Option<String>,
    reply_to: Option<Address>,
    group_id: Option<String>,
    content_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Base64,
}

impl NewMessage {
    pub fn encode(self, to: &Address) -> Result<Vec<u8>> {
        fn with<T>(
            builder: Builder,
            value: Option<T>,
            set: impl FnOnce(Builder, T) -> Builder,
        ) -> Builder {
            match value {
                Some(value) => set(builder, value),
                None => builder,
            }
        }
        if self.priority.is_some_and(|priority| priority > PRIORITY_MAX) {
            return Err(Error::invalid(format!("`priority` must be from 0 to {PRIORITY_MAX}")));
        }
        if self.content_type.as_ref().is_some_and(|name| !name.is_ascii()) {
            return Err(Error::invalid("`content_type` must be ASCII"));
        }
        if self.properties.len() > PROPERTIES_MAX {
            return Err(Error::invalid(format!("a message may have {PROPERTIES_MAX} properties")));
        }
        let now = unix_ms();
        let mut new = Builder::jms(&to.name, now, self.ttl.unwrap_or(0).into())
            .durable(self.persistent.unwrap_or(true));
        new = with(new, self.message_id, Builder::message_id);
        new = new.annotation(JMS_DESTINATION, kind_code(to));
        new = with(new, self.priority, Builder::priority);
        new = with(new, self.delay, |new, delay| new.delivery_time(now + u64::from(delay)));
        new = with(new, self.correlation_id, Builder::correlation_id);
        new = with(new, self.subject.as_deref(), Builder::subject);
        new = with(new, self.group_id.as_deref(), Builder::group_id);
        new = with(new, self.content_type.as_deref(), Builder::content_type);
        new = with(new, self.reply_to, |new, to| {
            new.reply_to(&to.name).annotation(JMS_REPLY_TO, kind_code(&to))
        });
        for (name, value) in self.properties {
            new = new.property(&name, scalar(&name, value)?);
        }
        Ok(with_body(new, self.body, self.body_encoding)?.build())
    }
}

fn with_body(new: Builder, body: JsonValue, encoding: Option<Encoding>) -> Result<Builder> {
    Ok(match (body, encoding) {
        (JsonValue::String(text), Some(Encoding::Base64)) => {
            let bytes = BASE64_STANDARD.decode(text);
            new.data(
                bytes
                    .map_err(|error| Error::invalid(format!("the body is not base64: {error}")))?,
            )
        }
        (JsonValue::String(text), None) => new.text(text),
        (JsonValue::Null, None) => new.value(Value::Null),
        (JsonValue::Object(entries), None) => {
            let entry =
                |(name, value): (String, _)| Ok((name.as_str().into(), scalar(&name, value)?));
            new.map(entries.into_iter().map(entry).collect::<Result<_>>()?)
        }
        _ => {
            return Err(Error::invalid(
                "`body` must be a string or, without an encoding, an object",
            ));
        }
    })
}

fn kind_code(address: &Address) -> Value {
    Value::Byte((address.kind == Kind::Topic).into())
}

/// A whole number becomes an int if it fits, as it does in a selector.
fn scalar(name: &str, value: JsonValue) -> Result<Value> {
    Ok(match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(flag) => Value::Bool(flag),
        JsonValue::String(text) => text.into(),
        JsonValue::Number(number) => match number.as_i64() {
            Some(whole) => whole.try_into().map_or(Value::Long(whole), Value::Int),
            None => Value::Double(number.as_f64().unwrap_or(f64::NAN)),
        },
        _ => {
            return Err(Error::invalid(format!(
                "{name:?} must be a string, a number or a boolean"
            )));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ttl_of_zero_never_expires() {
        let expiry = |ttl: u32| {
            let new: NewMessage = serde_json::from_value(json!({ "ttl": ttl })).unwrap();
            let summary = Summary::scan(&new.encode(&Address::queue("q")).unwrap()).unwrap();
            (summary.ttl, summary.absolute_expiry.is_some())
        };
        assert_eq!(expiry(0), (None, false));
        assert_eq!(expiry(5), (Some(5), true));
    }
}
