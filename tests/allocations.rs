//! In steady state a shard allocates per batch and per record, and never per message.
//!
//! A test program of its own, since it replaces the allocator.

#[path = "support/rig.rs"]
mod rig;

use std::cell::Cell;

use bytes::Bytes;
use postino::amqp::message::Builder;
use postino::amqp::{DeliveryState, Role};
use rig::Rig;

const BATCHES: u64 = 20;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

/// The shard's allocations for one batch of `size` messages: sent, stored, delivered, and
/// acknowledged with a frame each.
fn per_batch(size: u64, address: &str, selector: Option<&str>, message: &Bytes) -> f64 {
    let mut rig = Rig::new(0);
    let consumer = rig.attach(address, Role::Receiver, selector);
    let producer = rig.attach(address, Role::Sender, None);
    let run = |rig: &mut Rig| {
        for _ in 0..BATCHES {
            let first = rig.delivered;
            rig.client.set_credit(consumer, 5000);
            (0..size).for_each(|_| rig.send(producer, message));
            rig.advance(1);
            assert_eq!((rig.settled, rig.delivered), (first + size, first + size));
            for id in first as u32..rig.delivered as u32 {
                rig.client.settle(rig.session, Role::Receiver, id, id, &DeliveryState::ACCEPTED);
            }
        }
    };
    run(&mut rig);
    ALLOCATIONS.set(0);
    rig.around_shard =
        |call| ALLOCATIONS.set(ALLOCATIONS.get() + allocation_counter::measure(call).count_total);
    run(&mut rig);
    ALLOCATIONS.get() as f64 / BATCHES as f64
}

fn assert_none_per_message(durable: bool, address: &str, selector: Option<&str>) {
    let count = |size, body_bytes| {
        let message = Builder::new().durable(durable).property("kind", "a");
        per_batch(size, address, selector, &message.data(vec![7; body_bytes]).build().into())
    };
    // Each 64 KiB record of a batch has a few buffers of its own. These two batches fill one.
    let (few, many) = (count(100, 16), count(1000, 16));
    let five_records = count(1000, 256);
    println!(
        "allocations: {few} for 100 messages, {many} for 1000, {five_records} for 1000 of 256 B"
    );
    assert!(few > 0.0, "the counter saw nothing");
    assert!(many <= few + 2.0, "100 messages took {few} allocations, and 1000 took {many}");
    assert!(five_records < 50.0, "1000 messages of 256 B took {five_records} allocations");
}

#[test]
fn persistent_messages_allocate_nothing_each() {
    assert_none_per_message(true, "queue://q", None);
}

#[test]
fn non_persistent_messages_allocate_nothing_each() {
    assert_none_per_message(false, "queue://q", None);
}

#[test]
fn selected_messages_allocate_nothing_each() {
    assert_none_per_message(true, "queue://q", Some("kind LIKE 'a%'"));
}

#[test]
fn published_messages_allocate_nothing_each() {
    assert_none_per_message(true, "topic://t", Some("kind = 'a'"));
}
