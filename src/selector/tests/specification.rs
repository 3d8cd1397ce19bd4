//! Cases from Jakarta Messaging 3.1, section 3.8.1, and the choices made where it is silent.

use super::selector;
use crate::amqp::message::{self, Builder, Value};
use crate::selector::Truth::{self, False, True, Unknown};
use crate::selector::{Cause, NESTING_MAX, Selector, TEXT_BYTES_MAX};

fn sample() -> Builder {
    Builder::new()
        .subject("car")
        .property("color", "blue")
        .property("weight", 3000)
        .property("digits", "2")
        .property("max", i32::MAX)
        .property("tenth", Value::Float(0.1))
        .property("yes", true)
        .property("no", false)
        .property("größe€", Value::Byte(-3))
        .property("with-dash", "it's")
        .property("uuid", Value::Uuid([1; 16]))
}

#[track_caller]
fn expect(message: &Builder, truth: Truth, texts: &[&str]) {
    for text in texts {
        assert_eq!(selector(text).explain(&message.build()).result, truth, "{text}");
    }
}

#[test]
fn blank_text_is_no_selector() {
    for text in ["", " \t\r\n\x0c", "\u{feff}"] {
        assert_eq!(Selector::parse(text), Ok(None));
    }
}

#[test]
fn literals_and_names_follow_java() {
    let texts = [
        "JMSType = 'car' AND color = 'blue' AND weight > 2500",
        "weight = 0xBB8 and weight = 05670 AnD weight = 3_000L AND weight = 0b101110111000",
        "weight = 3E3 AND weight = 3000. AND weight = .3e+4 AND weight = 3000f AND weight = 30000e-1D",
        "0xE+1 = 15 AND 0L = 0 AND 09.5 = 9.5 AND 0xFFFFFFFFFFFFFFFF = -1",
        "-9223372036854775808 < 9223372036854775807",
        "größe€ = -3 AND \"with-dash\" = 'it''s' AND Color IS NULL",
        "\u{feff}yes -- why\r\n AND /* and */ 1--1 = 2",
        "weight=3000AND yes",
    ];
    expect(&sample(), True, &texts);
}

#[test]
fn precedence_and_promotion_follow_java() {
    let texts = [
        "2 + 3 * 4 = 14 AND 10 - 3 - 2 = 5 AND 24 / 4 / 2 = 3 AND -weight % 7 = -4",
        "yes OR no AND no",
        "NOT weight > 5000 AND yes",
        "weight > 1 = TRUE",
        "weight / 7 = 428 AND weight / 7.0 > 428.5",
        "tenth = 0.1f AND tenth <> 0.1",
        "max + max = -2 AND max + 1 = 2147483648",
        "weight / 0.0 > 1e308",
    ];
    expect(&sample(), True, &texts);
    expect(&sample(), Unknown, &["weight / 0 = 1", "weight % 0 = 1"]);
}

#[test]
fn logic_has_three_values() {
    let operands = [["yes", "no", "absent"], ["TRUE", "FALSE", "1 / 0 = 1"]];
    let and = [[True, False, Unknown], [False, False, False], [Unknown, False, Unknown]];
    let or = [[True, True, True], [True, False, Unknown], [True, Unknown, Unknown]];
    for (row, left) in operands.iter().flat_map(|names| names.iter().enumerate()) {
        expect(&sample(), [False, True, Unknown][row], &[&format!("NOT {left}")]);
        for (column, right) in operands.iter().flat_map(|names| names.iter().enumerate()) {
            expect(&sample(), and[row][column], &[&format!("{left} AND {right}")]);
            expect(&sample(), or[row][column], &[&format!("{left} OR {right}")]);
        }
    }
}

#[test]
fn a_missing_value_is_unknown_except_to_is_null() {
    let texts = [
        "x = x",
        "x <> 1",
        "x + 1 > 0",
        "x IN ('a')",
        "x NOT IN ('a')",
        "x LIKE '%'",
        "x NOT LIKE 'a%'",
    ];
    expect(&sample(), Unknown, &texts);
    expect(&sample(), Unknown, &["weight IN ('1')", "weight NOT IN ('1')"]);
    expect(&sample(), True, &["x IS NULL", "color IS NOT NULL", "uuid IS NOT NULL"]);
    expect(&sample(), False, &["x IS NOT NULL", "weight BETWEEN x AND 1"]);
}

#[test]
fn unlike_types_compare_false() {
    let texts = [
        "digits = 2",
        "digits <> 2",
        "digits > 1",
        "yes = 1",
        "color >= color",
        "uuid = uuid",
        "1 <> 'a'",
    ];
    expect(&sample(), False, &texts);
    expect(&sample(), False, &["digits BETWEEN 1 AND 3", "digits NOT BETWEEN 1 AND 3"]);
    expect(&sample(), Unknown, &["digits + 1 = 3", "color", "NOT weight"]);
}

#[test]
fn like_matches_the_whole_value_by_characters() {
    let cases: [(&str, &[&str], &[&str]); 6] = [
        ("'12%3'", &["123", "12993"], &["1234", "12"]),
        ("'l_se'", &["lose", "l𝄞se", "l\nse"], &["loose", "lse", "Lose"]),
        (r"'\_%' ESCAPE '\'", &["_foo"], &["bar"]),
        ("'%é%éé_' ESCAPE 'é'", &["a%éb"], &["aéb"]),
        ("'.*[a]%'", &[".*[a]b"], &["xa"]),
        ("'ab%ba'", &["abba"], &["aba"]),
    ];
    for (pattern, matching, others) in cases {
        for (truth, opposite, values) in [(True, False, matching), (False, True, others)] {
            for value in values {
                let message = Builder::new().property("p", *value);
                expect(&message, truth, &[&format!("p LIKE {pattern}")]);
                expect(&message, opposite, &[&format!("p NOT LIKE {pattern}")]);
            }
        }
    }
}

/// A backtracking matcher would not finish.
#[test]
fn like_copes_with_patterns_that_almost_match_everywhere() {
    let message = Builder::new().property("p", "a".repeat(20_000));
    for pattern in ["%a".repeat(1000), "%a_".repeat(1000), format!("%{}", "a".repeat(10_000))] {
        expect(&message, False, &[&format!("p LIKE '{pattern}b%'")]);
        expect(&message, True, &[&format!("p LIKE '{pattern}a%'")]);
    }
}

#[test]
fn headers_have_their_jms_names_and_defaults() {
    let defaults = [
        "JMSDeliveryMode = 'NON_PERSISTENT' AND JMSPriority = 4 AND JMSTimestamp = 0 AND JMSXDeliveryCount = 1",
        "JMSMessageID IS NULL AND JMSCorrelationID IS NULL AND JMSType IS NULL",
        "JMSXGroupID IS NULL AND JMSXGroupSeq IS NULL AND JMSXUserID IS NULL",
    ];
    expect(&Builder::new(), True, &defaults);
    let message = (Builder::new()
        .durable(true)
        .priority(200)
        .delivery_count(2)
        .creation_time(77)
        .group_id("g"))
    .field(message::Field::GroupSequence, Value::Uint(5))
    .field(message::Field::UserId, Value::Binary(b"shop".to_vec()))
    .property("JMSPriority", 1);
    let set = [
        "JMSDeliveryMode = 'PERSISTENT' AND JMSPriority = 9 AND JMSTimestamp = 77 AND JMSXDeliveryCount = 3",
        "JMSXGroupID = 'g' AND JMSXGroupSeq = 5 AND JMSXUserID = 'shop'",
    ];
    expect(&message, True, &set);
}

#[test]
fn long_ids_match_and_hash_as_their_whole_text() {
    let cases = [
        (Value::Binary(vec![0xc3; 400]), format!("ID:AMQP_BINARY:{}", "C3".repeat(400))),
        ("é".repeat(400).into(), format!("ID:AMQP_NO_PREFIX:{}", "é".repeat(400))),
    ];
    for (id, text) in cases {
        let message = Builder::new().message_id(id).build();
        let selector = selector(&format!("JMSMessageID = '{text}'"));
        let key = selector.key().unwrap();
        assert!(selector.matches(&message));
        assert_eq!(key.hashes, [key.field.hash_in(&message).unwrap()]);
    }
}

#[test]
fn keys_come_from_equality_through_and_and_or() {
    let cases = [
        ("a = 'x'", Some(("a", 1))),
        ("'x' = a OR a IN ('x', 'y') OR a = 'z' AND b > 1", Some(("a", 3))),
        ("flag AND JMSPriority = 4 AND a = 1", Some(("a", 1))),
        ("a = 1 AND JMSCorrelationID = 'x'", Some(("JMSCorrelationID", 1))),
        ("a = 1 AND b = 1 OR c = 1 AND b = 2", Some(("b", 2))),
        ("a = 1 OR b = 1", None),
        ("a = 1 OR a > 5", None),
        ("NOT a = 1", None),
        ("a NOT IN ('x')", None),
    ];
    for (text, expected) in cases {
        assert_eq!(
            selector(text).key().map(|key| (key.field.name(), key.hashes.len())),
            expected,
            "{text}"
        );
    }
}

#[test]
fn errors_give_position_and_cause() {
    let cases = [
        ("größe = 'é", 9, "this string is never closed"),
        ("a /* b", 3, "this comment is never closed"),
        ("a = ", 5, "expected a name or a value, found the end"),
        ("(a = 1", 7, "expected an operator or `)`, found the end"),
        ("a = 1 'x\ny'", 7, r"expected an operator or the end, found `'x\ny'`"),
        ("a != 1", 3, "write <> instead of !="),
        ("a == 1", 3, "write = instead of =="),
        ("a.b = 1", 2, "unexpected character '.'"),
        ("a = NULL", 5, "NULL is not a value; write IS NULL or IS NOT NULL"),
        ("like = 1", 1, "expected a name or a value, found `like`"),
        ("a = 089", 5, "`089` is not a number"),
        ("a = 1e", 5, "`1e` is not a number"),
        ("a = 9223372036854775808", 5, "the number `9223372036854775808` is out of range"),
        ("a = 1e999", 5, "the number `1e999` is out of range"),
        ("2 * a", 1, "expected a condition, found a number"),
        ("a AND 'b'", 7, "expected a condition, found a string"),
        ("a > 'b'", 5, "expected a number, found a string"),
        ("a BETWEEN 'a' AND 'z'", 11, "expected a number, found a string"),
        ("a IN (1)", 7, "expected a string in single quotes, found `1`"),
        ("a IN ()", 7, "expected a string in single quotes, found `)`"),
        ("'a' LIKE 'a'", 1, "expected a name before LIKE, found a string"),
        ("a LIKE 'a' ESCAPE 'bc'", 19, "ESCAPE takes exactly one character"),
        ("a NOT NULL", 7, "expected BETWEEN, IN or LIKE, found `NULL`"),
    ];
    for (text, position, cause) in cases {
        let error = Selector::parse(text).expect_err(text);
        assert_eq!(error.to_string(), format!("invalid selector at position {position}: {cause}"));
    }
}

#[test]
fn chains_may_fill_the_length_limit() {
    for (link, end) in [("no OR ", "yes"), ("yes AND ", "yes"), ("max+", "1<>0.5"), ("yes=", "yes")]
    {
        let text = link.repeat((TEXT_BYTES_MAX - end.len()) / link.len()) + end;
        expect(&sample(), True, &[&text]);
    }
    let names: String = (0..6000).map(|n| format!("p{n} OR ")).collect();
    expect(&sample(), True, &[&(names + "yes")]);
    assert_eq!(Selector::parse(&"a".repeat(TEXT_BYTES_MAX + 1)).unwrap_err().cause, Cause::TooLong);
}

#[test]
fn nesting_works_up_to_its_limit_and_is_refused_beyond() {
    let nest = |open: &str, close: &str, depth| {
        format!("{}yes{}", open.repeat(depth), close.repeat(depth))
    };
    for (open, close) in [("(", ")"), ("NOT ", ""), ("no OR yes AND yes = (", ")")] {
        expect(&sample(), True, &[&nest(open, close, NESTING_MAX)]);
        assert_eq!(
            Selector::parse(&nest(open, close, NESTING_MAX + 1)).unwrap_err().cause,
            Cause::TooDeep
        );
    }
    assert_eq!(Selector::parse(&nest("-", "", 60_000)).unwrap_err().cause, Cause::TooDeep);
}
