//! One client's connection: what it can do, and what it makes of the broker's answers.
//!
//! It tells the model of each thing that it does before the bytes leave, and of each answer as it
//! is read. `habits.rs` decides what to do.

use std::collections::BTreeMap;

use bytes::Bytes;
use postino::amqp::{
    Attach, Coordinator, DeliveryState, Engine, Event, Filter, Limits, LinkId, Open, Origin,
    Outcome, Role, SenderSettleMode, SessionId, Source, Target, TargetKind, TxnId, TxnRequest,
};

use crate::catalogue::{CASUAL, Choice, LIMITED, QUEUES, To};
use crate::clock::{Clock, MS, trace};
use crate::delivery::CopyId;
use crate::message::Message;
use crate::model::{Fate, Model, State};

/// A transaction below this size is never refused for want of memory.
const SMALL_TRANSACTION_BYTES: usize = 3 << 10;

/// What a client works on besides its connection.
pub struct Scene {
    pub clock: Clock,
    pub model: Model,
    /// The durable subscription of each client, which has two sets of terms.
    pub own: Vec<Own>,
}

#[derive(Clone, Copy)]
pub struct Own {
    pub backlogs: [usize; 2],
    pub current: Option<usize>,
}

pub struct Client {
    pub slot: usize,
    pub connection: usize,
    pub engine: Engine,
    pub session: Option<SessionId>,
    pub links: BTreeMap<LinkId, Link>,
    pub transaction: Option<Transaction>,
    pub coordinator: Option<LinkId>,
    /// By delivery id.
    pub awaited: BTreeMap<u32, Awaited>,
    pub stage: Stage,
    input: Vec<u8>,
    links_made: u32,
    /// A delivery that was unsettled when its link was last detached.
    orphan: Option<u32>,
    /// Accepted outside transactions, and how many of those the broker has read.
    accepted: Vec<CopyId>,
    heard: usize,
    /// Sends that get no answer of their own, and that the broker has no reason to refuse.
    unanswered: Vec<usize>,
    /// Whether the broker may end a link to refuse a message, and drop the sends that follow it.
    risks_links: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Opening,
    Open,
    Closing,
    Closed,
}

#[derive(Debug)]
pub struct Link {
    pub kind: LinkKind,
    pub attached: bool,
    pub leaving: bool,
}

#[derive(Debug)]
pub enum LinkKind {
    /// Without `to`, each message names its destination.
    Producer {
        to: Option<To>,
        presettled: bool,
        number: u32,
    },
    Consumer(Receiver),
    Coordinator,
}

#[derive(Debug)]
pub struct Receiver {
    /// In the model.
    pub consumer: usize,
    pub from: From,
    /// By delivery id.
    pub held: Vec<(u32, CopyId)>,
    pub draining: bool,
    /// The most that may still arrive, counting credit that is being taken back.
    allowed: u32,
    unsubscribing: bool,
}

/// What a consumer attaches to. Numbers are backlogs of the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum From {
    Queue(usize),
    Browse(usize),
    Temporary(usize),
    Live(usize),
    Shared(usize),
    /// The client's durable subscription, with its first or second terms.
    Own(usize),
}

#[derive(Debug)]
pub struct Transaction {
    id: TxnId,
    unit: usize,
    bytes: usize,
    refusable: bool,
    /// Whether its commit has to fail.
    doomed: bool,
}

#[derive(Debug)]
pub enum Awaited {
    Send { unit: usize, refusable: bool },
    SendInTransaction,
    Declare,
    Commit { unit: usize, refusable: bool },
    Rollback,
}

impl Client {
    pub fn new(slot: usize, scene: &mut Scene) -> Self {
        let limits = Limits {
            frame_bytes_max: scene.clock.pick(&[700, 4096, 1 << 20, 1 << 20]),
            session_window: scene.clock.pick(&[4, 64, 1 << 30, 1 << 30]),
            idle_timeout_ms: 0,
            ..Limits::default()
        };
        let open = Open { container_id: format!("client-{slot}"), ..Open::default() };
        scene.model.broken.push(false);
        Self {
            slot,
            connection: scene.model.broken.len() - 1,
            engine: Engine::client(limits, open, None),
            session: None,
            links: BTreeMap::new(),
            transaction: None,
            coordinator: None,
            awaited: BTreeMap::new(),
            stage: Stage::Opening,
            input: Vec::new(),
            links_made: 0,
            orphan: None,
            accepted: Vec::new(),
            heard: 0,
            unanswered: Vec::new(),
            risks_links: false,
        }
    }

    fn attach(&mut self, attach: Attach, kind: LinkKind) -> LinkId {
        let id = self.engine.attach(self.session.expect("open"), attach).unwrap();
        self.links.insert(id, Link { kind, attached: false, leaving: false });
        id
    }

    fn link_name(&mut self, stem: &str) -> String {
        self.links_made += 1;
        format!("{stem}|{}", self.links_made)
    }

    pub fn attach_producer(&mut self, to: Option<To>, presettled: bool, scene: &Scene) -> LinkId {
        let target = Target { address: to.map(|to| scene.model.address(to)), ..Target::default() };
        let (name, target) = (self.link_name("out"), Some(TargetKind::Node(target)));
        let kind = LinkKind::Producer { to, presettled, number: self.links_made };
        self.attach(Attach { name, target, ..Attach::default() }, kind)
    }

    pub fn attach_coordinator(&mut self) {
        let target = Some(TargetKind::Coordinator(Coordinator::default()));
        let attach = Attach { name: self.link_name("transactions"), target, ..Attach::default() };
        self.coordinator = Some(self.attach(attach, LinkKind::Coordinator));
    }

    /// `choice` is for a queue. A subscription has its own.
    pub fn attach_consumer(&mut self, from: From, choice: Choice, scene: &mut Scene) -> LinkId {
        let Scene { clock, model, own, .. } = scene;
        let backlog = match from {
            From::Own(terms) => {
                let own = &mut own[self.slot];
                own.current = Some(terms);
                model.doubt(own.backlogs[1 - terms]);
                own.backlogs[terms]
            }
            From::Queue(it) | From::Browse(it) | From::Temporary(it) => it,
            From::Live(it) | From::Shared(it) => it,
        };
        let (holder, browse) = (&model.backlogs[backlog], from == From::Browse(backlog));
        let choice = holder.filter.map_or(choice, |filter| filter.choice);
        let address =
            model.address(holder.filter.map_or(To::Queue(backlog), |it| To::Topic(it.topic)));
        let no_local = holder.filter.and_then(|filter| filter.not_from).map(|_| Filter::no_local());
        let shared = ["shared", "global"].into_iter().filter(|_| from == From::Shared(backlog));
        let source = Source {
            dynamic: from == From::Temporary(backlog),
            address: Some(address).filter(|_| from != From::Temporary(backlog)),
            durable: u32::from(holder.durable && holder.filter.is_some()),
            distribution_mode: browse.then(|| "copy".into()),
            filters: choice
                .text()
                .iter()
                .map(|text| Filter::selector(text))
                .chain(no_local)
                .collect(),
            capabilities: shared.map(String::from).collect(),
            ..Source::default()
        };
        let name =
            if matches!(from, From::Own(_)) { "own".into() } else { self.link_name(&holder.name) };
        let mut attach =
            Attach { name, role: Role::Receiver, source: Some(source), ..Attach::default() };
        if from == From::Queue(CASUAL) {
            attach.snd_settle_mode = SenderSettleMode::Settled;
        }
        let consumer = model.add_consumer(backlog, self.connection, choice, browse, clock);
        trace!(
            clock,
            "client {}: attaches consumer {consumer} to {from:?} {:?} {choice:?}",
            self.slot,
            model.backlogs[backlog]
        );
        let (held, draining, unsubscribing) = (Vec::new(), false, false);
        let receiver = Receiver { consumer, from, held, draining, allowed: 0, unsubscribing };
        self.attach(attach, LinkKind::Consumer(receiver))
    }

    pub fn receiver(&mut self, link: LinkId) -> Option<&mut Receiver> {
        match &mut self.links.get_mut(&link)?.kind {
            LinkKind::Consumer(receiver) => Some(receiver),
            _ => None,
        }
    }

    pub fn give_credit(&mut self, link: LinkId, credit: u32, drain: bool, clock: &Clock) {
        let coming = credit + u32::from(self.engine.is_receiving(link));
        let receiver = self.receiver(link).expect("a consumer");
        trace!(clock, "consumer {}: has credit {credit}, drain {drain}", receiver.consumer);
        (receiver.allowed, receiver.draining) = (receiver.allowed.max(coming), drain);
        if drain { self.engine.drain(link, credit) } else { self.engine.set_credit(link, credit) }
    }

    /// Sends on a link that has credit, within the open transaction if `enlist`.
    pub fn send(&mut self, link: LinkId, message: Message, enlist: bool, scene: &mut Scene) {
        let LinkKind::Producer { presettled, number, .. } = self.links[&link].kind else { return };
        let refusable = scene.model.disk_is_short
            || matches!(message.to, To::Queue(queue) if queue >= QUEUES.len() || LIMITED.contains(&queue));
        let Scene { clock, model, .. } = scene;
        let mut transaction = self.transaction.as_mut().filter(|_| enlist);
        let unit = transaction.as_ref().map_or_else(|| model.add_unit(Fate::InDoubt), |it| it.unit);
        trace!(
            clock,
            "client {}: sends message {} in unit {unit}: {message:?}",
            self.slot,
            model.sent.len()
        );
        let number = model.send(message, unit, self.connection, number);
        let bytes = &model.sent[number].bytes;
        let state = transaction.as_mut().map(|transaction| {
            transaction.bytes += bytes.len() * 3 + 1000;
            transaction.refusable |= refusable || transaction.bytes > SMALL_TRANSACTION_BYTES;
            DeliveryState::Transactional { txn: transaction.id, outcome: None }
        });
        let id = self.engine.send(link, presettled, state.as_ref(), &[], bytes, 0..bytes.len());
        if presettled {
            self.unanswered.extend(state.is_none().then_some(unit));
            self.risks_links |= refusable;
        } else if state.is_some() {
            self.awaited.insert(id, Awaited::SendInTransaction);
        } else {
            self.awaited.insert(id, Awaited::Send { unit, refusable });
        }
    }

    /// Sends a message again, as a client does after a failover.
    pub fn repeat(&mut self, link: LinkId, number: usize, scene: &mut Scene) {
        trace!(scene.clock, "client {}: repeats message {number}", self.slot);
        let (unit, bytes) = (scene.model.sent[number].unit, &scene.model.sent[number].bytes);
        let id = self.engine.send(link, false, None, &[], bytes, 0..bytes.len());
        self.awaited.insert(id, Awaited::Send { unit, refusable: scene.model.disk_is_short });
        scene.model.units[unit].repeated = true;
    }

    /// Settles the delivery at `index` of those that a link holds.
    pub fn settle(
        &mut self,
        link: LinkId,
        index: usize,
        outcome: Outcome,
        enlist: bool,
        scene: &mut Scene,
    ) {
        let receiver = self.receiver(link).expect("a consumer");
        let (consumer, (delivery, id)) = (receiver.consumer, receiver.held.remove(index));
        let transaction =
            self.transaction.as_ref().filter(|_| enlist && outcome == Outcome::Accepted);
        let (model, unit) = (&mut scene.model, transaction.map(|it| it.unit));
        trace!(
            scene.clock,
            "consumer {consumer}: settles message {} as {outcome:?} in {unit:?}", id.0
        );
        model.copy(id).state = State::Ready;
        match (&outcome, unit) {
            (_, Some(unit)) => model.copy(id).state = State::Enlisted { unit },
            (Outcome::Accepted, _) => {
                model.copy(id).state = State::Accepted { consumer, heard: false };
                self.accepted.push(id);
            }
            (Outcome::Rejected(_), _) => model.copy(id).rejected = true,
            (&Outcome::Modified { delivery_failed, undeliverable_here }, _) => {
                model.consumers[consumer].refused.extend(undeliverable_here.then_some(id.0));
                let copy = model.copy(id);
                copy.failed = delivery_failed.then_some((self.connection, copy.failures + 1));
            }
            (Outcome::Released, _) => {}
        }
        let state = match transaction {
            Some(it) => DeliveryState::Transactional { txn: it.id, outcome: Some(outcome) },
            None => DeliveryState::Outcome(outcome),
        };
        self.engine.settle(self.session.expect("open"), Role::Receiver, delivery, delivery, &state);
    }

    /// Accepts, in the open transaction, a message that went back to its queue when its link ended.
    pub fn accept_orphan(&mut self) {
        let (Some(transaction), Some(id)) = (&mut self.transaction, self.orphan.take()) else {
            return;
        };
        let state =
            DeliveryState::Transactional { txn: transaction.id, outcome: Some(Outcome::Accepted) };
        self.engine.settle(self.session.expect("open"), Role::Receiver, id, id, &state);
        transaction.doomed = true;
    }

    fn request(&mut self, body: Vec<u8>, awaited: Awaited) {
        let (link, body) = (self.coordinator.expect("attached"), Bytes::from(body));
        let id = self.engine.send(link, false, None, &[], &body, 0..body.len());
        self.awaited.insert(id, awaited);
    }

    pub fn declare(&mut self) {
        let mut body = Vec::new();
        TxnRequest::write_declare(&mut body);
        self.request(body, Awaited::Declare);
    }

    pub fn discharge(&mut self, commit: bool, scene: &mut Scene) {
        let Some(Transaction { id, unit, refusable, doomed, .. }) = self.transaction.take() else {
            return;
        };
        trace!(scene.clock, "client {}: discharges unit {unit}, commit {commit}", self.slot);
        scene.model.units[unit].fate =
            if commit && !doomed { Fate::InDoubt } else { Fate::Aborted };
        let (mut body, refusable) = (Vec::new(), refusable || doomed || scene.model.disk_is_short);
        TxnRequest::write_discharge(&mut body, id, !commit);
        self.request(
            body,
            if commit { Awaited::Commit { unit, refusable } } else { Awaited::Rollback },
        );
    }

    /// Detaches a link. `unsubscribe` also ends the client's own subscription.
    pub fn detach(&mut self, id: LinkId, unsubscribe: bool, scene: &mut Scene) {
        let (link, mut closed) = (self.links.get_mut(&id).expect("a link"), true);
        link.leaving = true;
        if let LinkKind::Consumer(receiver) = &mut link.kind {
            trace!(
                scene.clock,
                "consumer {}: detaches, unsubscribe {unsubscribe}", receiver.consumer
            );
            scene.model.consumer_leaves(receiver.consumer);
            self.orphan = receiver.held.first().map(|held| held.0);
            receiver.unsubscribing = unsubscribe && matches!(receiver.from, From::Own(_));
            closed =
                receiver.unsubscribing || !matches!(receiver.from, From::Own(_) | From::Shared(_));
            if receiver.unsubscribing {
                scene.model.doubt(scene.model.consumers[receiver.consumer].backlog);
            }
        }
        self.engine.detach(id, closed, None);
    }

    /// Starts an orderly close, with or without ending the session first.
    pub fn close(&mut self, end_session: bool, scene: &mut Scene) {
        trace!(scene.clock, "client {}: closes", self.slot);
        self.let_go(&mut scene.model);
        for awaited in std::mem::take(&mut self.awaited).into_values() {
            if let Awaited::Send { unit, refusable: false }
            | Awaited::Commit { unit, refusable: false } = awaited
            {
                self.unanswered.push(unit);
            }
        }
        self.stage = Stage::Closing;
        match self.session.take().filter(|_| end_session) {
            Some(session) => self.engine.end(session, None),
            None => self.engine.close(None),
        }
    }

    /// The connection is gone, in whatever state.
    pub fn vanish(mut self, model: &mut Model) {
        if self.stage != Stage::Closed {
            self.let_go(model);
            model.broken[self.connection] = true;
        }
    }

    fn let_go(&mut self, model: &mut Model) {
        if let Some(transaction) = self.transaction.take() {
            model.units[transaction.unit].fate = Fate::Aborted;
        }
        for link in std::mem::take(&mut self.links).into_values().filter(|link| !link.leaving) {
            if let LinkKind::Consumer(receiver) = link.kind {
                model.consumer_leaves(receiver.consumer);
            }
        }
    }

    /// Something that the broker still owes this client an answer to.
    pub fn owed(&self) -> Option<String> {
        let waits = |&(&id, link): &(&LinkId, &Link)| {
            let draining = matches!(&link.kind, LinkKind::Consumer(it) if it.draining);
            !link.attached || link.leaving || draining && self.engine.credit(id) > 0
        };
        let stage = (self.stage != Stage::Open).then(|| format!("{:?}", self.stage));
        let link = || self.links.iter().find(waits).map(|(_, link)| format!("{link:?}"));
        stage.or_else(link).or_else(|| self.awaited.values().next().map(|it| format!("{it:?}")))
    }
}

/// The broker's side of the conversation.
impl Client {
    pub fn receive(&mut self, bytes: &[u8], scene: &mut Scene) {
        let mut input = std::mem::take(&mut self.input);
        input.extend_from_slice(bytes);
        let mut rest = &input[..];
        while let Some(event) = self.engine.next_event(&mut rest).expect("the broker's frames") {
            self.on_event(event, scene);
        }
        input.drain(..input.len() - rest.len());
        self.input = input;
    }

    pub fn beat(&mut self, clock: &Clock) {
        self.engine.tick(clock.now / MS).expect("it has no idle timeout");
    }

    /// The broker has read all that this client has said. If `quiet`, the reverse holds too.
    pub fn caught_up(&mut self, quiet: bool, model: &mut Model) {
        for &id in &self.accepted[std::mem::replace(&mut self.heard, self.accepted.len())..] {
            if let State::Accepted { heard, .. } = &mut model.copy(id).state {
                *heard = true;
            }
        }
        for (&id, link) in self.links.iter_mut().filter(|(_, link)| quiet && !link.leaving) {
            if let LinkKind::Consumer(receiver) = &mut link.kind {
                receiver.allowed = self.engine.credit(id) + u32::from(self.engine.is_receiving(id));
            }
        }
    }

    fn on_event(&mut self, event: Event, scene: &mut Scene) {
        match event {
            Event::Open(_) if self.stage == Stage::Opening => {
                (self.session, self.stage) = (Some(self.engine.begin().unwrap()), Stage::Open);
            }
            Event::Open(_) | Event::Begin { .. } | Event::Flow { .. } => {}
            Event::Attached { link, attach } => self.on_attached(link, &attach, scene),
            Event::Transfer { link, delivery_id, settled, payload, .. } => {
                let receiver = self.receiver(link).expect("a consumer");
                receiver.allowed =
                    receiver.allowed.checked_sub(1).expect("a delivery has no credit");
                let consumer = receiver.consumer;
                let id = scene.model.deliver(consumer, &payload, &scene.clock);
                if !settled {
                    receiver.held.push((delivery_id, id));
                } else if !matches!(receiver.from, From::Browse(_)) {
                    scene.model.copy(id).state = State::Accepted { consumer, heard: true };
                    self.accepted.push(id);
                }
            }
            Event::Disposition { first, last, state: Some(state), .. } => {
                (first..=last).for_each(|id| self.on_answer(id, &state, scene));
            }
            // The only way to refuse a message that was sent settled.
            Event::Detach { link, origin: Origin::Peer, error: Some(_), .. }
                if matches!(
                    self.links[&link].kind,
                    LinkKind::Producer { presettled: true, .. }
                ) && (self.risks_links || scene.model.disk_is_short) =>
            {
                self.links.remove(&link);
                self.engine.detach(link, true, None);
            }
            Event::Detached { link, error } => self.on_detached(link, error.is_some(), scene),
            Event::Ended { .. } => {
                self.on_closed(scene);
                self.engine.close(None);
            }
            Event::Closed { error: None } => {
                self.on_closed(scene);
                self.stage = Stage::Closed;
            }
            other => panic!("client {} did not expect {other:?}", self.slot),
        }
    }

    fn on_attached(&mut self, id: LinkId, attach: &Attach, scene: &mut Scene) {
        assert!(!attach.is_refusal(), "the link {} is refused", attach.name);
        let link = self.links.get_mut(&id).expect("a link");
        link.attached = true;
        let LinkKind::Consumer(receiver) = &link.kind else { return };
        trace!(scene.clock, "consumer {}: is attached", receiver.consumer);
        scene.model.consumer_attached(receiver.consumer);
        match receiver.from {
            From::Own(terms) => scene.renew_own(self.slot, 1 - terms),
            From::Temporary(backlog) => {
                let address = attach.source.as_ref().and_then(|source| source.address.as_ref());
                scene.model.backlogs[backlog].name = format!("queue://{}", address.unwrap());
            }
            _ => {}
        }
    }

    fn on_detached(&mut self, id: LinkId, failed: bool, scene: &mut Scene) {
        let Some(Link { kind: LinkKind::Consumer(receiver), .. }) = self.links.remove(&id) else {
            return;
        };
        trace!(scene.clock, "consumer {}: is detached", receiver.consumer);
        assert!(!failed, "consumer {} is detached with an error", receiver.consumer);
        scene.model.consumer_gone(receiver.consumer, &scene.clock);
        self.consume_accepted(Some(receiver.consumer), &mut scene.model);
        if let (From::Own(terms), true) = (receiver.from, receiver.unsubscribing) {
            scene.renew_own(self.slot, terms);
        }
    }

    fn on_closed(&mut self, scene: &mut Scene) {
        trace!(scene.clock, "client {}: is closed", self.slot);
        self.consume_accepted(None, &mut scene.model);
        let safe = !self.risks_links && !scene.model.disk_is_short;
        for unit in self.unanswered.drain(..).filter(|_| safe) {
            scene.model.confirm(unit);
        }
    }

    /// What `only`, or else any consumer here, has accepted is gone for good.
    fn consume_accepted(&self, only: Option<usize>, model: &mut Model) {
        let at = model.tick();
        for &id in &self.accepted {
            if let State::Accepted { consumer, .. } = model.copy(id).state
                && only.is_none_or(|only| only == consumer)
            {
                model.copy(id).state = State::Consumed { at };
            }
        }
    }

    fn on_answer(&mut self, id: u32, state: &DeliveryState, scene: &mut Scene) {
        let awaited = self.awaited.remove(&id).expect("a delivery is settled twice");
        trace!(scene.clock, "client {}: {awaited:?} is answered {state:?}", self.slot);
        let model = &mut scene.model;
        match (awaited, state, state.outcome()) {
            (Awaited::Declare, &DeliveryState::Declared(id), _) => {
                let unit = model.add_unit(Fate::Open);
                self.transaction =
                    Some(Transaction { id, unit, bytes: 0, refusable: false, doomed: false });
            }
            (Awaited::SendInTransaction, DeliveryState::Transactional { .. }, Some(_)) => {}
            (Awaited::Rollback, _, Some(Outcome::Accepted)) => {}
            (
                Awaited::Send { unit, .. } | Awaited::Commit { unit, .. },
                _,
                Some(Outcome::Accepted),
            ) => {
                model.confirm(unit);
            }
            (
                Awaited::Send { unit, refusable } | Awaited::Commit { unit, refusable },
                _,
                Some(Outcome::Rejected(Some(error))),
            ) => {
                assert!(
                    refusable || model.disk_is_short || self.risks_links,
                    "unit {unit} is refused: {error}"
                );
                if !model.units[unit].repeated {
                    model.resolve(unit, Fate::Aborted, format_args!("it is refused: {error}"));
                }
            }
            (awaited, ..) => panic!("{awaited:?} is answered {state:?}"),
        }
    }
}

impl Scene {
    /// One form of a client's own subscription is known to be gone. The next will be a new one.
    fn renew_own(&mut self, slot: usize, terms: usize) {
        let backlog = &mut self.own[slot].backlogs[terms];
        let filter = self.model.backlogs[*backlog].filter;
        *backlog = self.model.add_backlog("own".into(), filter, true);
    }
}
