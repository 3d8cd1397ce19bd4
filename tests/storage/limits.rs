//! `docs/limits.md` says what the code does.

use postino::amqp::{Limits, codec};
use postino::broker::limits::*;
use postino::{auth, config, selector};

fn size(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} B"),
    }
}

#[test]
fn table_of_limits_equals_the_constants() {
    let engine = Limits::default();
    let expected = [
        ("Message", size(MESSAGE_BYTES_MAX)),
        ("Frame", size(engine.frame_bytes_max as usize)),
        ("Queue or topic name", size(config::NAME_BYTES_MAX)),
        ("Client ID, link name, address", size(engine.name_bytes_max)),
        ("Password", size(auth::PASSWORD_BYTES_MAX)),
        ("Nesting of AMQP values", codec::NESTING_MAX.to_string()),
        ("Values within an AMQP value", codec::VALUES_MAX.to_string()),
        ("Selector", size(selector::TEXT_BYTES_MAX)),
        ("Nesting in a selector", selector::NESTING_MAX.to_string()),
        ("Links per connection", engine.links_max.to_string()),
        ("Sessions per connection", engine.sessions_max.to_string()),
        ("Connections", "by descriptors".into()),
        ("Destinations", DESTINATIONS_MAX.to_string()),
        ("Open transaction", size(TRANSACTION_BYTES_MAX)),
        ("Open transactions per connection", TRANSACTIONS_MAX.to_string()),
        ("Handshake", format!("{} s", HANDSHAKE_MS / 1000)),
        ("Silence", format!("{} s", engine.idle_timeout_ms / 1000)),
    ];
    let rows = include_str!("../../docs/limits.md").lines().filter(|line| line.starts_with('|'));
    let cells = rows.skip(2).map(|row| row.split('|').map(str::trim).collect::<Vec<_>>());
    let documented: Vec<_> = cells.map(|cells| (cells[1], cells[2].replace(',', ""))).collect();
    assert_eq!(documented, expected);
}
