use serde_json::json;

use super::*;
use crate::amqp::codec::{Writer, descriptor::*};

fn full() -> Builder {
    Builder::new()
        .durable(true)
        .priority(200)
        .ttl(5000)
        .delivery_count(3)
        .delivery_time(1234)
        .annotation(JMS_DESTINATION, Value::Byte(1))
        .message_id(7u64)
        .to("orders")
        .absolute_expiry(9999)
        .group_id("g")
        .property("colour", "red")
        .property("weight", 12)
        .text("hello")
}

fn sections(sections: &[(u64, Value)]) -> Vec<u8> {
    let mut message = Vec::new();
    for (descriptor, value) in sections {
        message.value(&Value::described(*descriptor, value.clone()));
    }
    message
}

#[test]
fn summary_finds_the_fields_and_ranges_that_tile_the_message() {
    let message = full().build();
    let summary = Summary::scan(&message).unwrap();
    let Summary { durable, priority, ttl, delivery_count, .. } = summary;
    assert_eq!((durable, priority, ttl, delivery_count), (true, 9, Some(5000), 3));
    let Summary { absolute_expiry, delivery_time, grouped, .. } = summary;
    assert_eq!((absolute_expiry, delivery_time, grouped), (Some(9999), Some(1234), true));
    assert!(summary.delivery_annotations.is_empty());
    assert_eq!(&message[summary.body.clone()], b"\0\x53\x77\xa1\x05hello");
    let Summary { header, delivery_annotations, message_annotations, properties, .. } = summary;
    let front = [header, delivery_annotations, message_annotations, properties];
    let ranges = front.into_iter().chain([summary.application_properties, summary.body]);
    assert_eq!(ranges.flat_map(|range| message[range].to_vec()).collect::<Vec<_>>(), message);
}

#[test]
fn empty_message_has_the_defaults() {
    for message in [Vec::new(), Builder::new().absolute_expiry(0).build()] {
        let summary = Summary::scan(&message).unwrap();
        assert_eq!((summary.durable, summary.priority, summary.absolute_expiry), (false, 4, None));
        assert!(summary.body.is_empty() && !summary.grouped);
    }
}

#[test]
fn several_data_sections_are_one_body() {
    let data = |bytes: &[u8]| (DATA, Value::from(bytes));
    let message = sections(&[data(b"ab"), data(b"c"), (FOOTER, Value::Map(Vec::new()))]);
    assert_eq!(Summary::scan(&message).unwrap().body, 0..13);
    assert_eq!(View::new(&message).body(), Body::Data(b"abc"[..].into()));
}

#[test]
fn sections_out_of_order_or_of_the_wrong_type_are_refused() {
    let (value, header) = ((AMQP_VALUE, Value::Null), (HEADER, Value::List(Vec::new())));
    for bad in [
        sections(&[value.clone(), header.clone()]),
        sections(&[header.clone(), header]),
        sections(&[value.clone(), value]),
        sections(&[(DATA, "text".into())]),
        sections(&[(APPLICATION_PROPERTIES, 1.into())]),
        sections(&[(0x99, Value::Null)]),
        b"plain text".to_vec(),
    ] {
        assert!(Summary::scan(&bad).is_err(), "{bad:02x?}");
    }
}

#[test]
fn view_reads_single_fields() {
    let message = full().build();
    let view = View::new(&message);
    assert_eq!((view.to(), view.group_id(), view.subject()), (Some("orders"), Some("g"), None));
    assert_eq!(view.annotation(JMS_DESTINATION), Some(Scalar::Byte(1)));
    assert_eq!((view.property("weight"), view.property("size")), (Some(Scalar::Int(12)), None));
    assert_eq!(view.properties().map(|entry| entry.0).collect::<Vec<_>>(), ["colour", "weight"]);
    assert_eq!(view.body(), Body::Value(Scalar::String("hello")));
}

#[test]
fn ids_read_as_jms_shows_them() {
    let as_message_id = |id| jms_message_id(id).unwrap().to_string();
    let as_correlation_id = |id| jms_correlation_id(id).unwrap().to_string();
    let uuid = "ID:AMQP_UUID:abababab-abab-abab-abab-abababababab";
    assert_eq!(as_message_id(Scalar::Uuid([0xab; 16])), uuid);
    assert_eq!(as_message_id(Scalar::Ulong(7)), "ID:AMQP_ULONG:7");
    assert_eq!(as_message_id(Scalar::Binary(&[0x0a, 0xff])), "ID:AMQP_BINARY:0AFF");
    assert_eq!(as_message_id(Scalar::String("ID:x")), "ID:x");
    assert_eq!(as_message_id(Scalar::String("x")), "ID:AMQP_NO_PREFIX:x");
    assert_eq!(as_correlation_id(Scalar::String("x")), "x");
    assert_eq!(
        as_correlation_id(Scalar::String("ID:AMQP_ULONG:7")),
        "ID:AMQP_STRING:ID:AMQP_ULONG:7"
    );
}

#[test]
fn rewrite_clears_times_and_counts_and_keeps_the_rest() {
    let set = [("reason", "expired".into()), ("weight", 1.into())];
    let copy = rewrite(&full().build(), &set, &["colour"]);
    let expected = json!({
        "persistent": true, "priority": 9, "delivery_count": 0, "message_id": "ID:AMQP_ULONG:7",
        "to": "orders", "group_id": "g", "annotations": { "x-opt-jms-dest": 1 },
        "properties": { "reason": "expired", "weight": 1 }, "body_type": "text", "body": "hello",
    });
    assert_eq!(to_json(&copy), expected);
    assert!(Summary::scan(&copy).is_ok());
    assert_eq!(to_json(&rewrite(&[], &set, &[]))["properties"], expected["properties"]);
}

#[test]
fn json_names_each_jms_body_type() {
    let java = Builder::new().content_type("application/x-java-serialized-object");
    for (message, body_type, body) in [
        (Builder::new(), "none", json!(null)),
        (Builder::new().data([0xff]), "bytes", json!("/w==")),
        (Builder::new().content_type("text/plain").data(*b"hi"), "text", json!("hi")),
        (java.data([0xac, 0xed]), "object", json!("rO0=")),
        (Builder::new().map(vec![("a".into(), Value::Float(0.1))]), "map", json!({ "a": 0.1 })),
        (
            Builder::new().sequence(vec![true.into(), f64::NAN.into()]),
            "stream",
            json!([true, "NaN"]),
        ),
        (Builder::new().value(5), "object", json!(5)),
    ] {
        let json = to_json(&message.build());
        assert_eq!((&json["body_type"], &json["body"]), (&json!(body_type), &body));
    }
}

#[test]
fn any_damaged_byte_is_survived_and_a_valid_message_stays_valid_when_rewritten() {
    let original = full().build();
    for at in 0..original.len() {
        for byte in [0x00, 0x01, 0x40, 0x45, 0x53, 0x77, 0xa1, 0xc0, 0xd1, 0xe0, 0xff] {
            let mut message = original.clone();
            message[at] = byte;
            assert!(to_json(&message).is_object());
            let copy = rewrite(&message, &[("a", 1.into())], &[]);
            assert_eq!(Summary::scan(&copy).is_ok(), Summary::scan(&message).is_ok());
        }
    }
}
