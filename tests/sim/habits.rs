//! What clients choose to do. Each seed leaves out some features and leans on others, since a mix
//! of everything seldom goes deep into anything.

use fastrand::Rng;
use postino::amqp::{LinkId, Outcome};

use crate::catalogue::{COLOURS, Choice, DEAD, ONCE, PLAIN, QUEUES, TOPICS, To, WILDCARD};
use crate::client::{Awaited, Client, From, Link, LinkKind, Scene, Stage};
use crate::message::Message;
use crate::model::{Fate, Filter};

/// The longest delay or time to live.
pub const WAIT_MS_MAX: u64 = 600;
const LINKS_MAX: usize = 8;

pub struct Habits {
    queues: Vec<usize>,
    /// The durable and the other shared subscription.
    pub shared: [usize; 2],
    actions: Vec<Action>,
    /// Each of these is in percent.
    topics: u32,
    temporary: u32,
    transient: u32,
    presettled: u32,
    prioritised: u32,
    delayed: u32,
    expiring: u32,
    grouped: u32,
    medium: u32,
    huge: u32,
    browsing: u32,
    returning: u32,
    pub burst: usize,
    pub segment_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    AttachProducer,
    AttachConsumer,
    Send,
    Credit,
    Settle,
    Transact,
    Detach,
    Close,
    /// The last two are the network's doing.
    Break,
    Stall,
}

pub fn random_filter(rng: &mut Rng) -> Filter {
    Filter { topic: rng.usize(..TOPICS.len()), choice: Choice::random(rng), not_from: None }
}

impl Habits {
    pub fn new(scene: &mut Scene) -> Self {
        let Scene { clock, model, .. } = scene;
        let weights = [
            (Action::AttachProducer, [4, 4, 8]),
            (Action::AttachConsumer, [2, 6, 12]),
            (Action::Send, [12, 25, 40]),
            (Action::Credit, [8, 16, 25]),
            (Action::Settle, [10, 25, 40]),
            (Action::Transact, [0, 8, 25]),
            (Action::Detach, [0, 2, 6]),
            (Action::Close, [0, 1, 2]),
            (Action::Break, [0, 1, 2]),
            (Action::Stall, [0, 2, 5]),
        ];
        let actions =
            weights.into_iter().flat_map(|(it, weights)| vec![it; clock.pick(&weights)]).collect();
        let mut queues = vec![clock.pick(&PLAIN); clock.rng.usize(..2)];
        queues.extend((0..clock.rng.usize(1..4)).map(|_| clock.rng.usize(..DEAD)));
        let shared = [("team", true), ("crowd", false)].map(|(name, durable)| {
            model.add_backlog(name.into(), Some(random_filter(&mut clock.rng)), durable)
        });
        let mut share = |most: u32| if clock.rng.bool() { 0 } else { clock.rng.u32(1..=most) };
        Self {
            queues,
            shared,
            actions,
            topics: share(90),
            temporary: share(15),
            transient: share(90),
            presettled: share(40),
            prioritised: share(60),
            delayed: share(20),
            expiring: share(30),
            grouped: share(90),
            medium: share(80),
            huge: share(3),
            browsing: share(30),
            returning: share(60),
            burst: clock.pick(&[2, 5, 20]),
            segment_bytes: 0,
        }
    }

    /// Does one thing, if it can be done. Returns what it chose.
    pub fn act(&self, client: &mut Client, scene: &mut Scene) -> Action {
        let action = scene.clock.pick(&self.actions);
        if client.stage != Stage::Open {
            return action;
        }
        let producer = choose(client, scene, |link| matches!(link.kind, LinkKind::Producer { .. }));
        let consumer = choose(client, scene, |link| matches!(link.kind, LinkKind::Consumer(_)));
        let room = client.links.len() < LINKS_MAX;
        match (action, producer, consumer) {
            (Action::Send, Some(link), _) => self.send(client, link, scene),
            (Action::Send | Action::AttachProducer, ..) if room => {
                let to = Some(self.destination(scene)).filter(|_| !scene.clock.one_in(3));
                client.attach_producer(to, chance(self.presettled, scene), scene);
            }
            (Action::AttachConsumer, ..) if room => self.attach_consumer(client, scene),
            (Action::Credit, _, Some(link)) => credit(client, link, scene),
            (Action::Settle, _, Some(link)) => self.settle(client, link, scene),
            (Action::Transact, ..) => transact(client, scene),
            (Action::Detach, ..) => {
                if let Some(link) = if scene.clock.one_in(4) { producer } else { consumer } {
                    client.detach(link, scene.clock.one_in(3), scene);
                    if scene.clock.one_in(3) {
                        client.accept_orphan();
                    }
                }
            }
            (Action::Close, ..) => client.close(scene.clock.one_in(3), scene),
            _ => {}
        }
        action
    }

    fn destination(&self, scene: &mut Scene) -> To {
        if chance(self.topics, scene) {
            To::Topic(scene.clock.rng.usize(..WILDCARD))
        } else {
            To::Queue(scene.clock.pick(&self.queues))
        }
    }

    fn send(&self, client: &mut Client, link: LinkId, scene: &mut Scene) {
        let LinkKind::Producer { to, presettled, .. } = client.links[&link].kind else { return };
        let enlist = !scene.clock.one_in(8);
        for _ in 0..scene.clock.rng.usize(1..=self.burst) {
            if !client.engine.can_send(link) {
                return;
            }
            let mut backlogs = scene.model.backlogs.iter();
            let temporary = backlogs.rposition(|backlog| backlog.name.starts_with("queue://$"));
            let temporary = temporary.filter(|_| chance(self.temporary * 4, scene)).map(To::Queue);
            let to = to.or(temporary).unwrap_or_else(|| self.destination(scene));
            match (to == To::Queue(ONCE) && !presettled).then(|| repeatable(scene)).flatten() {
                Some(number) => client.repeat(link, number, scene),
                None => client.send(link, self.message(to, scene), enlist, scene),
            }
        }
    }

    fn message(&self, to: To, scene: &mut Scene) -> Message {
        let now = scene.clock.unix_ms();
        let size_max = match () {
            () if chance(self.huge, scene) => self.segment_bytes * 5 / 2,
            () if chance(self.medium, scene) => 3000,
            () => 200,
        };
        let mut sometimes =
            |percent, most| chance(percent, scene).then(|| scene.clock.rng.u64(..most));
        let wait = sometimes(self.expiring, WAIT_MS_MAX).map(|wait| wait + 1);
        Message {
            to,
            persistent: sometimes(self.transient, 1).is_none(),
            priority: sometimes(self.prioritised, 10).unwrap_or(4) as u8,
            group: sometimes(self.grouped, 3).map(|group| group as u8),
            due: sometimes(self.delayed, WAIT_MS_MAX).map(|wait| now + wait),
            expiry: wait.map(|wait| now + wait),
            ttl: wait.filter(|_| scene.clock.one_in(3)).map(|wait| wait as u32),
            colour: scene.clock.rng.u8(..COLOURS),
            size: scene.clock.rng.usize(..=size_max),
        }
    }

    fn attach_consumer(&self, client: &mut Client, scene: &mut Scene) {
        let is_own = |link: &Link| matches!(&link.kind, LinkKind::Consumer(it) if matches!(it.from, From::Own(_)));
        let from = if chance(self.temporary, scene) {
            From::Temporary(scene.model.add_backlog("temporary".into(), None, false))
        } else if chance(self.topics, scene) {
            match scene.clock.rng.usize(..5) {
                shared @ (0 | 1) => From::Shared(self.shared[shared]),
                2 | 3 if !client.links.values().any(is_own) => {
                    let current = scene.own[client.slot].current.unwrap_or(0);
                    From::Own(if scene.clock.one_in(4) { 1 - current } else { current })
                }
                _ => {
                    let not_from = scene.clock.one_in(3).then_some(client.connection);
                    let filter = Filter { not_from, ..random_filter(&mut scene.clock.rng) };
                    From::Live(scene.model.add_backlog("live".into(), Some(filter), false))
                }
            }
        } else {
            // Those that routes and moves fill have consumers too.
            let queue = match scene.clock.rng.u32(..10) {
                0 => DEAD,
                1 => scene.clock.pick(&PLAIN),
                _ => scene.clock.pick(&self.queues),
            };
            if chance(self.browsing, scene) { From::Browse(queue) } else { From::Queue(queue) }
        };
        let choice = Choice::random(&mut scene.clock.rng);
        let choice = if matches!(from, From::Temporary(_)) { Choice::Any } else { choice };
        let link = client.attach_consumer(from, choice, scene);
        credit(client, link, scene);
    }

    fn settle(&self, client: &mut Client, link: LinkId, scene: &mut Scene) {
        let (enlist, in_order) = (!scene.clock.one_in(8), !scene.clock.one_in(3));
        let from = client.receiver(link).expect("a consumer").from;
        let queue = matches!(from, From::Queue(queue) if queue != DEAD);
        for _ in 0..scene.clock.rng.usize(1..=self.burst * 3) {
            let held = client.receiver(link).expect("a consumer").held.len();
            if held == 0 {
                return;
            }
            let outcome = match chance(self.returning, scene).then(|| scene.clock.rng.u32(..5)) {
                None => Outcome::Accepted,
                Some(0) => Outcome::Released,
                Some(1) if queue || from == From::Shared(self.shared[0]) => Outcome::Rejected(None),
                Some(_) => Outcome::Modified {
                    delivery_failed: !scene.clock.one_in(4),
                    undeliverable_here: queue && scene.clock.one_in(6),
                },
            };
            let index = if in_order { 0 } else { scene.clock.rng.usize(..held) };
            client.settle(link, index, outcome, enlist, scene);
        }
    }

    /// Everything that outlives its consumers and can hold a message, as client `slot` reaches it.
    pub fn durable_sources(&self, slot: usize, scene: &Scene) -> Vec<From> {
        let mut sources: Vec<_> = scene.own[slot].current.map(From::Own).into_iter().collect();
        if slot == 0 {
            sources.extend((0..QUEUES.len()).map(From::Queue));
            sources.push(From::Shared(self.shared[0]));
        }
        sources
    }
}

fn chance(percent: u32, scene: &mut Scene) -> bool {
    scene.clock.rng.u32(..100) < percent
}

fn choose(client: &Client, scene: &mut Scene, fits: impl Fn(&Link) -> bool) -> Option<LinkId> {
    let links = || client.links.iter().filter(|(_, link)| !link.leaving && fits(link));
    links().nth(scene.clock.rng.usize(..links().count().max(1))).map(|(&id, _)| id)
}

fn credit(client: &mut Client, link: LinkId, scene: &mut Scene) {
    let credit = scene.clock.pick(&[0, 1, 2, 5, 20, 20, 200, 20_000]);
    client.give_credit(link, credit, scene.clock.one_in(5), &scene.clock);
}

fn transact(client: &mut Client, scene: &mut Scene) {
    match client.coordinator {
        None => client.attach_coordinator(),
        Some(link) if !client.engine.can_send(link) => {}
        Some(_) if client.transaction.is_some() => client.discharge(!scene.clock.one_in(4), scene),
        Some(_) if client.awaited.values().any(|it| matches!(it, Awaited::Declare)) => {}
        Some(_) => client.declare(),
    }
}

/// Sometimes, an earlier message that the queue with duplicate detection must not store twice.
fn repeatable(scene: &mut Scene) -> Option<usize> {
    let number = scene.clock.rng.usize(..=scene.model.sent.len());
    let sent = scene.model.sent.get(number)?;
    let unit = &scene.model.units[sent.unit];
    let plain = sent.message.persistent && !unit.transactional && unit.fate != Fate::Aborted;
    (plain && sent.message.to == To::Queue(ONCE)).then_some(number)
}

/// Accepts all that a client's consumers hold, and keeps them in credit.
pub fn take_everything(client: &mut Client, scene: &mut Scene) {
    let links: Vec<_> = client.links.iter().filter(|it| !it.1.leaving).map(|it| *it.0).collect();
    for link in links {
        let Some(held) = client.receiver(link).map(|receiver| receiver.held.len()) else {
            continue;
        };
        (0..held).for_each(|_| client.settle(link, 0, Outcome::Accepted, false, scene));
        if client.engine.credit(link) < 100 || client.engine.drain_requested(link) {
            client.give_credit(link, 1000, false, &scene.clock);
        }
    }
}
