//! A transaction across cores, with the power cut after each step of its commit in turn.

use fastrand::Rng;
use postino::amqp::Outcome;

use crate::catalogue::{Choice, PLAIN, To, rules};
use crate::client::From;
use crate::clock::{SECOND, Time};
use crate::message::Message;
use crate::model::{Fate, State};
use crate::story::{drain_durable, options};
use crate::world::World;

/// The ways that the steps of the commit interleave, and that the cut tears what is being written.
const SCHEDULES: u64 = 12;

/// A transaction that takes a message from a queue on core 0 and sends one to each other core,
/// just as its client asks to commit. Also returns its unit.
fn about_to_commit(seed: u64, cores: usize) -> (World, usize) {
    let rules = rules(|queue| PLAIN.contains(&queue).then_some(queue));
    let mut world = World::new(Rng::with_seed(seed), rules, 1, false);
    world.boot(options(cores, 4 << 10));
    world.connect(0);
    world.run_for(SECOND);
    let (producer, consumer) = world.with(0, |client, scene| {
        client.attach_coordinator();
        let consumer = client.attach_consumer(From::Queue(PLAIN[0]), Choice::Any, scene);
        client.give_credit(consumer, 1, false, &scene.clock);
        (client.attach_producer(None, false, scene), consumer)
    });
    world.run_for(SECOND);
    let message = |queue| Message { size: 1500, ..Message::plain(To::Queue(queue)) };
    world.with(0, |client, scene| {
        client.send(producer, message(PLAIN[0]), false, scene);
        client.declare();
    });
    world.run_for(SECOND);
    world.with(0, |client, scene| {
        client.settle(consumer, 0, Outcome::Accepted, true, scene);
        PLAIN[1..cores]
            .iter()
            .for_each(|&queue| client.send(producer, message(queue), true, scene));
    });
    world.run_for(SECOND);
    world.with(0, |client, scene| client.discharge(true, scene));
    let unit = world.scene.model.sent[1].unit;
    (world, unit)
}

/// Whether the transaction had been answered before the cut, and whether it stands after it.
fn cut_after(steps: u32, seed: u64, cores: usize) -> (bool, bool) {
    let (mut world, unit) = about_to_commit(seed, cores);
    (0..steps).for_each(|_| _ = world.step(Time::MAX));
    let answered = world.scene.model.units[unit].fate == Fate::Committed;
    world.cut_power();
    world.boot(options(cores, 4 << 10));
    drain_durable(&mut world);
    let model = &mut world.scene.model;
    model.check_nothing_is_lost(|_| true);
    let found =
        model.sent.iter().map(|sent| matches!(sent.copies[0].state, State::Accepted { .. }));
    let found: Vec<_> = found.collect();
    assert!(found[1..].iter().all(|&sent| sent != found[0]), "step {steps} leaves {found:?}");
    (answered, !found[0])
}

#[test]
fn a_commit_across_cores_is_whole_wherever_the_power_is_cut() {
    let mut stood_unanswered = false;
    for seed in 0..SCHEDULES {
        let cores = 2 + seed as usize % 2;
        assert_eq!(cut_after(0, seed, cores), (false, false));
        for steps in 1.. {
            let (answered, stands) = cut_after(steps, seed, cores);
            stood_unanswered |= stands && !answered;
            if answered {
                assert!(stands, "schedule {seed} loses a commit that was answered");
                break;
            }
        }
    }
    assert!(stood_unanswered, "no cut fell between the syncs and the answer");
}
