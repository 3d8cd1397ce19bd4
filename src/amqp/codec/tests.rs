use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn any_value() -> impl Strategy<Value = Value> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..300);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any::<u8>().prop_map(Value::Ubyte),
        any::<u16>().prop_map(Value::Ushort),
        prop_oneof![0..300u32, any::<u32>()].prop_map(Value::Uint),
        prop_oneof![0..300u64, any::<u64>()].prop_map(Value::Ulong),
        any::<i8>().prop_map(Value::Byte),
        any::<i16>().prop_map(Value::Short),
        prop_oneof![-200..200, any::<i32>()].prop_map(Value::Int),
        prop_oneof![-200..200i64, any::<i64>()].prop_map(Value::Long),
        any::<f32>().prop_map(Value::Float),
        any::<f64>().prop_map(Value::Double),
        any::<[u8; 4]>().prop_map(Value::Decimal32),
        any::<[u8; 8]>().prop_map(Value::Decimal64),
        any::<[u8; 16]>().prop_map(Value::Decimal128),
        any::<char>().prop_map(Value::Char),
        any::<i64>().prop_map(Value::Timestamp),
        any::<[u8; 16]>().prop_map(Value::Uuid),
        bytes().prop_map(Value::Binary),
        bytes().prop_map(|bytes| Value::String(String::from_utf8_lossy(&bytes).into())),
        "[a-z:-]{0,20}".prop_map(Value::Symbol),
    ];
    leaf.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::List),
            prop::collection::vec((inner.clone(), inner.clone()), 0..3).prop_map(Value::Map),
            (inner.clone(), 0..4usize).prop_map(|(item, count)| Value::Array(vec![item; count])),
            (any::<u64>(), inner).prop_map(|(number, value)| Value::described(number, value)),
        ]
    })
}

fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.value(value);
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn value_survives_a_round_trip(value in any_value()) {
        let bytes = encode(&value);
        let mut reader = Reader::new(&bytes);
        let item = reader.item().unwrap();
        prop_assert!(reader.rest().is_empty());
        prop_assert_eq!(item.value(), Ok(value));
        let mut copy = Vec::new();
        copy.item(item);
        prop_assert_eq!(copy, bytes);
    }

    #[test]
    fn cut_value_is_an_error(value in any_value(), cut: prop::sample::Index) {
        let bytes = encode(&value);
        prop_assert_eq!(Value::decode(&bytes[..cut.index(bytes.len())]), Err(DecodeError::Truncated));
    }

    #[test]
    fn damaged_value_is_refused_or_can_be_written_again(
        value in any_value(), at: prop::sample::Index, byte: u8,
    ) {
        let mut bytes = encode(&value);
        *at.get_mut(&mut bytes) = byte;
        if let Ok(value) = Value::decode(&bytes) {
            let bytes = encode(&value);
            prop_assert_eq!(Value::decode(&bytes).map(|again| encode(&again)), Ok(bytes));
        }
    }
}

#[test]
fn every_encoding_of_a_type_reads_alike() {
    let list = || Value::List(vec![Value::Null]);
    let map = || Value::Map(vec![(true.into(), false.into())]);
    let array = || Value::Array(vec![Value::Uint(1), Value::Uint(2)]);
    let cases: &[(&[u8], Value)] = &[
        (b"\x41", true.into()),
        (b"\x56\x01", true.into()),
        (b"\x56\x00", false.into()),
        (b"\x43", Value::Uint(0)),
        (b"\x52\x00", Value::Uint(0)),
        (b"\x70\0\0\0\0", Value::Uint(0)),
        (b"\x44", Value::Ulong(0)),
        (b"\x53\xff", Value::Ulong(255)),
        (b"\x80\0\0\0\0\0\0\x01\0", Value::Ulong(256)),
        (b"\x54\xff", Value::Int(-1)),
        (b"\x71\xff\xff\xff\xff", Value::Int(-1)),
        (b"\x55\x80", Value::Long(-128)),
        (b"\x72\x3f\xc0\0\0", Value::Float(1.5)),
        (b"\x73\0\x01\xf6\0", Value::Char('😀')),
        (b"\xa1\x01a", "a".into()),
        (b"\xb1\0\0\0\x01a", "a".into()),
        (b"\xb3\0\0\0\x01a", Value::symbol("a")),
        (b"\x45", Value::List(Vec::new())),
        (b"\xc0\x02\x01\x40", list()),
        (b"\xd0\0\0\0\x05\0\0\0\x01\x40", list()),
        (b"\xc1\x03\x02\x41\x42", map()),
        (b"\xd1\0\0\0\x06\0\0\0\x02\x41\x42", map()),
        (b"\xe0\x04\x02\x52\x01\x02", array()),
        (b"\xf0\0\0\0\x07\0\0\0\x02\x52\x01\x02", array()),
        (b"\xe0\x02\x02\x41", Value::Array(vec![true.into(); 2])),
    ];
    for (bytes, value) in cases {
        assert_eq!(Value::decode(bytes).as_ref(), Ok(value), "{bytes:02x?}");
    }
}

#[test]
fn descriptor_may_be_a_number_of_any_width_or_a_symbol() {
    let forms: [&[u8]; 3] =
        [b"\0\x53\x24\x45", b"\0\x80\0\0\0\0\0\0\0\x24\x45", b"\0\xa3\x12amqp:accepted:list\x45"];
    for bytes in forms {
        assert_eq!(Reader::new(bytes).described().unwrap().0, descriptor::ACCEPTED);
    }
}

#[test]
fn one_value_stands_for_an_array_of_one() {
    let texts = |bytes| {
        let elements = Reader::new(bytes).item().unwrap().multiple().unwrap();
        elements.map(|item| item.unwrap().text().unwrap().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(texts(b"\xa3\x01a"), ["a"]);
    assert_eq!(texts(b"\xe0\x06\x02\xa3\x01a\x01b"), ["a", "b"]);
    assert!(texts(b"\x40").is_empty());
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |depth| (1..depth).fold(Value::Null, |inner, _| Value::List(vec![inner]));
    assert_eq!(Value::decode(&encode(&nested(NESTING_MAX))), Ok(nested(NESTING_MAX)));
    assert_eq!(Value::decode(&encode(&nested(NESTING_MAX + 1))), Err(DecodeError::TooDeep));
    assert_eq!(Value::decode(&[0; 100_000]), Err(DecodeError::TooDeep));
}

#[test]
fn arrays_nested_in_descriptors_are_written_at_once() {
    let wrap = |inner, _| Value::Array(vec![Value::Described(Box::new((inner, Value::Null)))]);
    let value = (0..30).fold(Value::Null, wrap);
    assert_eq!(Value::decode(&encode(&value)), Ok(value));
}

#[test]
fn array_keeps_the_order_of_its_descriptors_and_needs_them_to_agree() {
    let described = |inner| Value::described(1, Value::described(inner, Value::Null));
    let (alike, unlike) = (vec![described(2), described(2)], vec![described(2), described(3)]);
    assert_eq!(Value::decode(&encode(&Value::Array(alike.clone()))), Ok(Value::Array(alike)));
    assert_eq!(Value::decode(&encode(&Value::Array(unlike.clone()))), Ok(Value::List(unlike)));
}

#[test]
fn billions_of_elements_in_ten_bytes_are_refused() {
    assert_eq!(Value::decode(b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40"), Err(DecodeError::TooMany));
}
