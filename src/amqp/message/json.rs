//! Shows a message as JSON, in JMS terms. Binary is base64, and Java objects stay opaque bytes.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value as Json, json};

use super::{Body, DELIVERY_TIME, JMS_MESSAGE_TYPE, View, jms_correlation_id, jms_message_id};
use crate::amqp::codec::{Item, Value, descriptor};

const JAVA_OBJECT: &str = "application/x-java-serialized-object";

/// The headers, properties and body of a message. Headers that it lacks are left out.
///
/// `body_type` is `none`, `text`, `bytes`, `map`, `stream` or `object`. `body_encoding` is
/// `"base64"` when the body is binary, and `body_error` says why a body cannot be shown.
pub fn to_json(message: &[u8]) -> Json {
    let view = View::new(message);
    let header = view.header();
    let mut json = json!({
        "message_id": view.message_id().and_then(jms_message_id).map(|id| id.to_string()),
        "correlation_id":
            view.correlation_id().and_then(jms_correlation_id).map(|id| id.to_string()),
        "persistent": header.durable,
        "priority": header.priority,
        "ttl": header.ttl,
        "delivery_count": header.delivery_count,
        "to": view.to(),
        "reply_to": view.reply_to(),
        "type": view.subject(),
        "timestamp": view.creation_time(),
        "expiration": view.absolute_expiry(),
        "delivery_time": view.annotation(DELIVERY_TIME).and_then(|time| time.as_i64()),
        "user_id": view.user_id().map(String::from_utf8_lossy),
        "group_id": view.group_id(),
        "group_sequence": view.group_sequence(),
        "content_type": view.content_type(),
        "content_encoding": view.content_encoding(),
        "annotations": section(view, descriptor::MESSAGE_ANNOTATIONS),
        "properties": section(view, descriptor::APPLICATION_PROPERTIES),
    });
    if let Json::Object(fields) = &mut json {
        fields.retain(|_, value| !value.is_null());
    }
    add_body(&mut json, view);
    json
}

fn section(view: View, descriptor: u64) -> Map<String, Json> {
    let entries = view.entries(descriptor).map_while(Result::ok);
    let decoded = entries.filter_map(|(key, value)| key.value().ok().zip(value.value().ok()));
    decoded.map(|(key, value)| (key_of(&key), json_of(&value))).collect()
}

fn add_body(json: &mut Json, view: View) {
    use super::Scalar;
    let content_type = view.content_type().unwrap_or_default();
    let declared = view.annotation(JMS_MESSAGE_TYPE).and_then(Scalar::as_i64);
    let is_text = declared == Some(5) || (declared.is_none() && content_type.starts_with("text/"));
    let (inferred, body) = match view.body() {
        Body::None => ("none", Ok(Value::Null)),
        Body::Data(data) => match str::from_utf8(&data) {
            Ok(text) if is_text => ("text", Ok(text.into())),
            _ if content_type == JAVA_OBJECT => ("object", Ok(Value::Binary(data.into()))),
            _ => ("bytes", Ok(Value::Binary(data.into()))),
        },
        Body::Sequence(lists) => {
            let items = lists.into_iter().flat_map(|list| list.list().into_iter().flatten());
            let values: Result<_, _> = items.map(|item| item.and_then(Item::value)).collect();
            ("object", values.map(Value::List))
        }
        Body::Value(Scalar::Null | Scalar::String(_)) => ("text", view.body_item().value()),
        Body::Value(Scalar::Binary(_)) => ("bytes", view.body_item().value()),
        Body::Value(_) => ("object", view.body_item().value()),
    };
    let names = ["none", "object", "map", "bytes", "stream", "text"];
    let declared = declared.and_then(|number| names.get(usize::try_from(number).ok()?));
    json["body_type"] = json!(declared.unwrap_or(&inferred));
    if let Ok(Value::Binary(_)) = body {
        json["body_encoding"] = json!("base64");
    }
    match body {
        Ok(body) => json["body"] = json_of(&body),
        Err(error) => json["body_error"] = json!(error.to_string()),
    }
}

/// Any AMQP value as JSON. Types that JSON lacks become strings, and timestamps epoch milliseconds.
pub fn json_of(value: &Value) -> Json {
    let base64 = |bytes: &[u8]| json!(BASE64_STANDARD.encode(bytes));
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => json!(flag),
        Value::Ubyte(n) => json!(n),
        Value::Ushort(n) => json!(n),
        Value::Uint(n) => json!(n),
        Value::Ulong(n) => json!(n),
        Value::Byte(n) => json!(n),
        Value::Short(n) => json!(n),
        Value::Int(n) => json!(n),
        Value::Long(n) | Value::Timestamp(n) => json!(n),
        // Widening through the text keeps 0.1 from turning into 0.10000000149.
        Value::Float(n) => json_of(&Value::Double(n.to_string().parse().unwrap_or(f64::NAN))),
        Value::Double(n) if n.is_finite() => json!(n),
        Value::Double(n) => json!(n.to_string()),
        Value::Decimal32(bytes) => base64(bytes),
        Value::Decimal64(bytes) => base64(bytes),
        Value::Decimal128(bytes) => base64(bytes),
        Value::Char(c) => json!(c),
        Value::Uuid(bytes) => json!(uuid::Uuid::from_bytes(*bytes).to_string()),
        Value::Binary(bytes) => base64(bytes),
        Value::String(text) | Value::Symbol(text) => json!(text),
        Value::List(items) | Value::Array(items) => items.iter().map(json_of).collect(),
        // A compound key is not made text: each level of those would double the escapes within.
        Value::Map(entries) if entries.iter().any(|(key, _)| is_compound(key)) => {
            entries.iter().map(|(key, value)| json!([json_of(key), json_of(value)])).collect()
        }
        Value::Map(entries) => entries.iter().map(|(k, v)| (key_of(k), json_of(v))).collect(),
        Value::Described(pair) => {
            json!({ "descriptor": json_of(&pair.0), "value": json_of(&pair.1) })
        }
    }
}

fn is_compound(value: &Value) -> bool {
    matches!(value, Value::List(_) | Value::Map(_) | Value::Array(_) | Value::Described(_))
}

fn key_of(key: &Value) -> String {
    match json_of(key) {
        Json::String(text) => text,
        other => other.to_string(),
    }
}
