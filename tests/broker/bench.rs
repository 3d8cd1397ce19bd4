//! Each workload of `postino-bench`, briefly, against a real broker.

use crate::bulk::bench;
use crate::support::Broker;

#[test]
fn every_queue_workload_delivers_each_message_once() {
    let broker = Broker::start(&[], "");
    for options in [
        "--producers 5 --consumers 3 --window 1 --credit 10 --ack each --threads 2",
        "--destinations 20 --producers 3 --consumers 2 --non-persistent --size 16",
        "--size 64KiB --window 10",
        "--rate 5000",
        "--priorities 10 --groups 7 --consumers 2",
        "--delay 50ms",
        "--property K=1 --selector K=1",
        "--selector-per-consumer --consumers 10 --connections 2",
        "--transaction 30 --ack transaction --destinations 2",
    ] {
        let options = format!("-n 200 --address queue://work.{{n}} {options}");
        assert_eq!(bench(&broker, &options), (200, 200));
    }
}

#[test]
fn subscribers_get_their_copies_and_requesters_their_replies() {
    let broker = Broker::start(&[], "");
    let topic = "-n 200 --address topic://news --consumers 5";
    assert_eq!(bench(&broker, topic), (200, 1000));
    assert_eq!(bench(&broker, &format!("{topic} --durable-subscribers")), (200, 1000));
    assert_eq!(bench(&broker, &format!("{topic} --selector-per-consumer")), (200, 200));
    assert_eq!(bench(&broker, "-n 200 --request-reply --producers 2 --consumers 2"), (200, 400));
}

#[test]
fn backlog_is_filled_and_drained() {
    let broker = Broker::start(&[], "");
    assert_eq!(bench(&broker, "-n 5000 --address backlog --consumers 0"), (5000, 0));
    assert_eq!(bench(&broker, "-n 5000 --address backlog --producers 0"), (0, 5000));
}
