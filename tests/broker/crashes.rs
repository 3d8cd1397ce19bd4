//! Stopping and starting: SIGKILL under load, SIGTERM, and a log that cannot be written.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use postino::amqp::message::Builder;
use postino::client::{Client, Error};

use crate::bulk::{self, bench, take_all};
use crate::peer::{Peer, bodies, fill, soon, text};
use crate::support::Broker;

const QUEUES: [&str; 4] = ["a", "b", "c", "d"];
const WINDOW: usize = 50;
const SENDS_MAX: usize = 100_000;

/// Sends `round:0`, `round:1`, ... until the broker dies, and counts those that it accepts.
async fn produce(
    mut client: Client,
    queue: &str,
    round: usize,
    accepted: Rc<Cell<usize>>,
) -> Result<(), Error> {
    let link = client.sender(&queue.parse().unwrap()).await?;
    let mut unanswered = VecDeque::new();
    for n in 0..SENDS_MAX {
        let body = format!("{round}:{n}{}", " ".repeat(n * 613 % 6000));
        let message = Builder::new().durable(true).text(body).build();
        unanswered.push_back(client.start_send(link, message.into()).await?);
        if unanswered.len() == WINDOW {
            client.accepted(unanswered.pop_front().unwrap()).await?;
            accepted.set(accepted.get() + 1);
        }
    }
    Ok(())
}

/// Returns how many messages each queue accepted.
async fn kill_under_load(broker: &mut Broker, round: usize, after: usize) -> [usize; 4] {
    let (accepted, producers) =
        (QUEUES.map(|_| Rc::new(Cell::new(0))), tokio::task::LocalSet::new());
    for (queue, accepted) in QUEUES.into_iter().zip(&accepted) {
        producers.spawn_local(produce(bulk::connect(broker).await, queue, round, accepted.clone()));
    }
    let enough = producers.run_until(async {
        while accepted.iter().map(|count| count.get()).sum::<usize>() < after {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    });
    soon("accepted sends", enough).await;
    broker.kill();
    soon("the producers to notice", producers).await;
    accepted.map(|count| count.get())
}

#[tokio::test]
async fn every_accepted_message_survives_sigkill_in_order_and_no_consumed_one_returns() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut broker = Broker::start(&[], "");
    let cores = std::thread::available_parallelism().unwrap().get().min(4);
    let mut unchecked = Vec::new();
    for round in 0..18 {
        unchecked.push((round, kill_under_load(&mut broker, round, random.usize(1..1500)).await));
        broker.set_flag("--io", ["auto", "epoll"][random.usize(..2)]);
        broker.set_flag("--cores", &random.usize(1..=cores).to_string());
        broker.set_flag("--segment-size", ["1MiB", "2MiB"][random.usize(..2)]);
        broker.restart();
        if round % 3 < 2 {
            continue;
        }
        for (index, queue) in QUEUES.into_iter().enumerate() {
            let found = take_all(&broker, queue).await;
            let mut found = found.iter().map(|body| body.trim_end()).peekable();
            for (round, accepted) in &unchecked {
                let in_order = |n: &usize| found.next_if_eq(&format!("{round}:{n}")).is_some();
                let kept = (0..).take_while(in_order).count();
                assert!(kept >= accepted[index], "{queue}, round {round}: {kept} of {accepted:?}");
            }
            assert_eq!(found.next(), None, "out of order in {queue}");
        }
        unchecked.clear();
    }
}

#[tokio::test]
async fn new_queue_keeps_its_first_message_when_killed_at_once() {
    let mut broker = Broker::start(&[], "");
    for n in 0..8 {
        let mut peer = Peer::connect(&broker).await;
        let mut producer = peer.producer(&format!("new-{n}")).await;
        producer.send(n).await;
        broker.restart_on_the_same_port();
    }
    for n in 0..8 {
        assert_eq!(take_all(&broker, &format!("new-{n}")).await, [n.to_string()]);
    }
}

#[test]
fn tiny_segments_under_many_senders_lose_nothing() {
    let mut broker = Broker::start(&[], "");
    let load = "-n 4000 --size 8KiB --destinations 8";
    assert_eq!(bench(&broker, &format!("{load} --producers 40 --window 4")), (4000, 4000));
    assert_eq!(bench(&broker, &format!("{load} --producers 40 --consumers 0")), (4000, 0));
    broker.restart();
    assert_eq!(bench(&broker, &format!("{load} --producers 0")), (0, 4000));
}

#[tokio::test]
async fn core_that_cannot_write_stops_the_whole_process() {
    for io in ["auto", "epoll"] {
        let mut broker = Broker::start(&["--io", io], "");
        fill(&broker, "q", ["first"]).await;
        let mut client = bulk::connect(&broker).await;
        let link = bulk::sender(&mut client, "q").await;
        std::fs::rename(broker.data_dir(), broker.dir().join("elsewhere")).unwrap();
        let message = Builder::new().durable(true).data(vec![0; 600_000]).build();
        for _ in 0..3 {
            let _ = soon("an outcome", client.send(link, message.clone().into())).await;
        }
        assert_eq!(broker.wait().code(), Some(1));
        assert!(broker.log().contains("No such file or directory (os error 2); stopping"));
    }
}

#[test]
fn start_replays_only_the_tail_and_says_so() {
    let mut broker = Broker::start(&["--cores", "1"], "");
    bench(&broker, "-n 4000 --size 8KiB --window 20 --consumers 0");
    bench(&broker, "-n 1 --address tail --consumers 0");
    broker.restart();
    let log = broker.log();
    let replayed = log.split("replaying ").nth(1).and_then(|rest| rest.split(' ').next());
    let replayed: u64 = replayed.expect("a line about the replay").parse().unwrap();
    assert!(replayed < 8 << 20, "{replayed} bytes of 32 MiB");
    assert_eq!(bench(&broker, "-n 4000 --size 8KiB --producers 0"), (0, 4000));
}

#[tokio::test]
async fn sigterm_tells_clients_and_keeps_what_was_not_consumed() {
    for io in ["auto", "epoll"] {
        let mut broker = Broker::start(&["--io", io], "");
        fill(&broker, "q", (0..6).map(text)).await;
        let mut peer = Peer::connect(&broker).await;
        let mut consumer = peer.consumer("q", 4).await;
        consumer.take(2).await;
        consumer.hold(2).await;
        peer.round_trip().await;
        let _silent = std::net::TcpStream::connect(broker.address()).unwrap();
        assert!(broker.terminate().success());
        let farewell = peer.closed().await;
        assert!(farewell.contains("the broker is stopping"), "{farewell}");
        broker.restart();
        assert_eq!(take_all(&broker, "q").await, bodies(2..6));
    }
}
