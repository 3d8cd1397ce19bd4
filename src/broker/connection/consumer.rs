//! Messages going out: from a store's records onto the wire, and their outcomes back to the store.
//!
//! The link's credit is the client's to change at any time. The store is granted part of it, and
//! messages that it has sent wait here for the socket. Unsettled deliveries are kept as ranges.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::unsettled::Unsettled;
use super::{Answer, Connection, Context, Link, LinkRole, OUTPUT_BYTES, transaction};
use crate::amqp::codec::{Writer, descriptor};
use crate::amqp::message::{POSITION, Summary, write_header};
use crate::amqp::{self, Accept, DeliveryState, Engine, LinkId, Role, SessionId, condition};
use crate::broker::Refusal;
use crate::broker::directory::{Place, Subscription};
use crate::broker::mail::{BacklogId, Command, ConsumerId, Delivery, Event, Mail, Outcome};
use crate::broker::prefetch::prefetch;
use crate::broker::seqset::ALL;
use crate::log::Messages;

/// The most of a link's credit that its store has at once.
const GRANT_MAX: u64 = 8192;
/// A session remembers the unsettled deliveries of this many detached links.
const ORPHANS_MAX: usize = 64;

pub(super) struct Consumer {
    pub id: ConsumerId,
    pub place: Arc<Place>,
    pub subscription: Option<Arc<Subscription>>,
    /// Our attach, until the store has taken the consumer.
    accept: Option<Box<Accept>>,
    backlog: Option<BacklogId>,
    /// Its key among the session's unsettled deliveries.
    owner: u32,
    /// Whether our attach has been sent.
    pub answered: bool,
    presettled: bool,
    pub browse: bool,
    /// Whether each delivery says where its message is kept.
    pub positions: bool,
    /// For a delivery that is settled without an outcome.
    default_outcome: Outcome,
    outbox: VecDeque<Delivery>,
    /// The messages in `outbox`.
    queued: u64,
    /// What the store may still send.
    granted: u64,
    drain: Drain,
    /// Whether it is in `to_pump`.
    listed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Drain {
    No,
    /// The store is to send all that it can and then answer.
    Asked,
    /// The store's answer will only mean that it has stopped.
    Stopping,
    /// The store had nothing more.
    Exhausted,
}

#[derive(Default)]
pub(super) struct Session {
    unsettled: Unsettled,
    /// Counted without wrapping.
    next_delivery: u64,
    orphans: usize,
}

/// Consecutive dispositions that say the same.
pub(super) struct Settling {
    pub session: SessionId,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
    pub state: Option<DeliveryState>,
}

fn outcome_of(outcome: &amqp::Outcome) -> Outcome {
    match *outcome {
        amqp::Outcome::Accepted => Outcome::Accepted,
        amqp::Outcome::Released => Outcome::Returned { failed: false, not_here: false },
        amqp::Outcome::Modified { delivery_failed, undeliverable_here } => {
            Outcome::Returned { failed: delivery_failed, not_here: undeliverable_here }
        }
        amqp::Outcome::Rejected(_) => Outcome::Rejected,
    }
}

/// A sequence number can come again after a crash or a deletion, but not with the same time.
fn write_position(out: &mut Vec<u8>, time: u64, seq: u64) {
    out.descriptor(descriptor::DELIVERY_ANNOTATIONS);
    out.map(|out| {
        out.symbol(POSITION);
        out.binary([time, seq].map(u64::to_be_bytes).as_flattened());
        1
    });
}

const FAILED: Outcome = Outcome::Returned { failed: true, not_here: false };

impl Consumer {
    pub fn new(
        id: ConsumerId,
        place: Arc<Place>,
        subscription: Option<Arc<Subscription>>,
        accept: Box<Accept>,
        presettled: bool,
        browse: bool,
    ) -> Self {
        let default_outcome = accept
            .source
            .as_ref()
            .and_then(|source| source.default_outcome.as_ref())
            .map_or(FAILED, outcome_of);
        Self {
            id,
            place,
            subscription,
            accept: Some(accept),
            backlog: None,
            owner: 0,
            answered: false,
            presettled,
            browse,
            positions: false,
            default_outcome,
            outbox: VecDeque::new(),
            queued: 0,
            granted: 0,
            drain: Drain::No,
            listed: false,
        }
    }

    /// Sends the next consecutive messages that credit, the session's window and the socket allow.
    fn send_some(&mut self, link: LinkId, engine: &mut Engine, now: u64) -> Option<Range<u64>> {
        let Delivery { record, seqs, failures } = self.outbox.front_mut()?;
        let messages = Messages::decode(record).expect("the store read it");
        let (first, mut header) = (seqs.start, Vec::new());
        while !seqs.is_empty() && engine.can_send(link) && engine.output_len() < OUTPUT_BYTES {
            let mut span = messages.span(seqs.start);
            // The header is all that changes on the way through the broker.
            header.clear();
            if (*failures > 0 || self.positions || messages.traits(seqs.start).expires())
                && let Ok(summary) = Summary::scan(&record[span.clone()])
            {
                let held_ms =
                    u32::try_from(now.saturating_sub(messages.head().time)).unwrap_or(u32::MAX);
                let ttl = summary.ttl.map(|ttl| ttl.saturating_sub(held_ms).max(1));
                write_header(
                    &mut header,
                    summary.durable,
                    summary.priority,
                    ttl,
                    summary.delivery_count.saturating_add(*failures),
                );
                span.start += summary.header.end;
                if self.positions {
                    write_position(&mut header, messages.head().time, seqs.start);
                }
            }
            engine.send(link, self.presettled, None, &header, record, span);
            seqs.start += 1;
        }
        let sent = first..seqs.start;
        if seqs.is_empty() {
            self.outbox.pop_front();
        }
        self.queued -= sent.end - sent.start;
        Some(sent).filter(|sent| !sent.is_empty())
    }

    fn return_unsent(&mut self, backlog: BacklogId, mail: &mut Mail) {
        for Delivery { seqs, .. } in self.outbox.drain(..).filter(|_| !self.browse) {
            mail.settle(backlog, self.id, seqs, Outcome::Unsent);
        }
        self.queued = 0;
    }

    /// Keeps the store's credit in step with the link's, and answers a drain.
    fn adjust_credit(
        &mut self,
        link: LinkId,
        backlog: BacklogId,
        engine: &mut Engine,
        context: &mut Context,
    ) {
        let mail = &mut context.mail;
        let (credit, drain) = (u64::from(engine.credit(link)), engine.drain_requested(link));
        match self.drain {
            Drain::Asked | Drain::Stopping => {}
            // The client has taken credit back. Only once the store has stopped can messages go back in order.
            _ if credit < self.queued + self.granted && self.granted > 0 => {
                self.drain = Drain::Stopping;
                mail.command(backlog.store, Command::Stop(self.id));
            }
            _ if credit == 0 || self.drain == Drain::Exhausted && self.queued == 0 => {
                self.return_unsent(backlog, mail);
                self.drain = Drain::No;
                if drain {
                    engine.drained(link);
                }
            }
            Drain::Exhausted => {}
            Drain::No => {
                let more = credit.min(GRANT_MAX).saturating_sub(self.queued + self.granted);
                if more > 0 {
                    self.granted += more;
                    mail.command(backlog.store, Command::Grant(self.id, more as u32));
                }
                if drain && self.granted > 0 {
                    self.drain = Drain::Asked;
                    mail.command(backlog.store, Command::Drain(self.id));
                }
            }
        }
    }
}

impl Connection {
    fn consumer(&mut self, link: LinkId) -> Option<&mut Consumer> {
        match self.link(link)? {
            LinkRole::Consumer(consumer) => Some(consumer),
            _ => None,
        }
    }

    /// For a delivery to this consumer that is soon to come.
    pub fn prefetch(&self, id: ConsumerId) {
        let link =
            self.consumers.get(&id.number).and_then(|link| self.links[link.index()].as_ref());
        if let Some(Link { role: LinkRole::Consumer(consumer), .. }) = link {
            prefetch(&**consumer);
            prefetch(consumer.outbox.as_slices().0.as_ptr());
        }
    }

    pub(super) fn queue_pump(&mut self, link: LinkId) {
        if self
            .consumer(link)
            .is_some_and(|consumer| !std::mem::replace(&mut consumer.listed, true))
        {
            self.to_pump.push_back(link);
        }
    }

    pub(super) fn on_flow(
        &mut self,
        session: SessionId,
        link: Option<LinkId>,
        window_opened: bool,
    ) {
        if let Some(link) = link {
            // What the store said about an earlier drain does not answer this flow.
            if let Some(consumer) = self.consumer(link) {
                consumer.drain = if matches!(consumer.drain, Drain::Asked | Drain::Stopping) {
                    Drain::Stopping
                } else {
                    Drain::No
                };
            }
            self.queue_pump(link);
        }
        if window_opened {
            self.engine
                .links(session)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|link| self.queue_pump(link));
        }
    }

    pub(super) fn on_consumer_event(&mut self, event: Event, context: &mut Context) {
        let (Event::Attached(id, _)
        | Event::Deliver(id, _)
        | Event::Drained(id)
        | Event::Closed(id, _)) = &event
        else {
            return;
        };
        // If the consumer has left, its store takes back what was on the way when it hears of that.
        let Some(&link) = self.consumers.get(&id.number) else { return };
        let consumer = self.consumer(link).expect("a consumer has its link");
        match event {
            Event::Attached(_, backlog) => {
                consumer.backlog = Some(backlog);
                let (accept, since) =
                    (consumer.accept.take().expect("attached once"), consumer.id.number);
                // A subscription that this one replaces must be gone first.
                let after = if consumer.subscription.as_ref().is_some_and(|it| it.is_durable()) {
                    since
                } else {
                    0
                };
                let session = &mut self.sessions[self.engine.session_of(link).index()];
                let owner = session.unsettled.add_consumer(since, backlog);
                self.consumer(link).expect("just seen").owner = owner;
                return self.answers.push_back((after, Answer::Accept(link, accept)));
            }
            Event::Deliver(_, deliveries) => {
                let count: u64 =
                    deliveries.iter().map(|delivery| delivery.seqs.end - delivery.seqs.start).sum();
                (consumer.granted, consumer.queued) =
                    (consumer.granted - count, consumer.queued + count);
                consumer.outbox.extend(deliveries);
            }
            Event::Drained(_) => {
                consumer.drain = if consumer.drain == Drain::Asked && consumer.granted > 0 {
                    Drain::Exhausted
                } else {
                    Drain::No
                };
                consumer.granted = 0;
            }
            Event::Closed(_, refusal) => return self.drop_link(link, refusal, context),
            Event::Done { .. } => {}
        }
        self.queue_pump(link);
    }

    /// Serves the waiting consumers in turn, until the output is full.
    pub(super) fn pump_all(&mut self, context: &mut Context) {
        let before = self.engine.output_len();
        while self.engine.output_len() < OUTPUT_BYTES
            && let Some(link) = self.to_pump.pop_front()
        {
            self.pump(link, context);
        }
        self.delivery_bytes += self.engine.output_len() - before;
    }

    fn pump(&mut self, link: LinkId, context: &mut Context) {
        let Some(Some(Link { session, role: LinkRole::Consumer(consumer), .. })) =
            self.links.get_mut(link.index())
        else {
            return;
        };
        consumer.listed = false;
        let Some(backlog) = consumer.backlog.filter(|_| consumer.answered) else { return };
        let session = &mut self.sessions[session.index()];
        while let Some(seqs) = consumer.send_some(link, &mut self.engine, context.now.unix) {
            let deliveries = session.next_delivery..session.next_delivery + (seqs.end - seqs.start);
            session.next_delivery = deliveries.end;
            if consumer.browse {
                continue;
            } else if consumer.presettled {
                context.mail.settle(backlog, consumer.id, seqs, Outcome::Accepted);
                note_unflushed(&mut self.unflushed, backlog);
            } else {
                session.unsettled.push(deliveries, consumer.owner, seqs.start);
            }
        }
        consumer.adjust_credit(link, backlog, &mut self.engine, context);
        if consumer.queued > 0 && self.engine.can_send(link) {
            self.queue_pump(link);
        }
    }

    #[inline(always)]
    pub(super) fn on_disposition(&mut self, role: Role, next: Settling, context: &mut Context) {
        if role != Role::Receiver {
            return;
        }
        // JMS clients settle one message per frame.
        match &mut self.settling {
            Some(run)
                if (run.session, run.settled, run.last.checked_add(1))
                    == (next.session, next.settled, Some(next.first))
                    && run.first <= run.last
                    && next.first <= next.last
                    && run.state == next.state =>
            {
                run.last = next.last;
            }
            _ => {
                self.submit_settling(context);
                self.settling = Some(next);
            }
        }
    }

    pub(super) fn submit_settling(&mut self, context: &mut Context) {
        let Some(Settling { session: id, first, last, settled, state }) = self.settling.take()
        else {
            return;
        };
        let Some(session) = self.sessions.get_mut(id.index()) else { return };
        let outcome = state.as_ref().and_then(DeliveryState::outcome).map(outcome_of);
        if outcome.is_none() && !settled {
            return;
        }
        let start = session.next_delivery as i64
            - i64::from((session.next_delivery as u32).wrapping_sub(first));
        let deliveries =
            start.max(0) as u64..(start + i64::from(last.wrapping_sub(first)) + 1).max(0) as u64;
        if deliveries.is_empty() {
            return;
        }
        let mut unsettled = std::mem::take(&mut session.unsettled);
        unsettled.take(deliveries, |consumer, backlog, seqs| {
            let mut outcome = outcome.unwrap_or_else(|| self.default_outcome(consumer));
            if let (Some(DeliveryState::Transactional { txn, .. }), Outcome::Accepted) =
                (&state, outcome)
            {
                // What an ended link held is back in its queue, and may be another consumer's by now.
                if !self.consumers.contains_key(&consumer) {
                    let why = "a message was accepted after its link had ended";
                    return self.doom(Some(*txn), &Refusal::new(condition::DETACH_FORCED, why));
                }
                outcome =
                    transaction::find(&mut self.transactions, *txn).map_or(FAILED, |transaction| {
                        transaction.work.acknowledge(backlog, seqs.clone());
                        Outcome::Enlisted
                    });
            }
            self.settle(backlog, consumer, seqs, outcome, context);
        });
        self.sessions[id.index()].unsettled = unsettled;
        if let Some(state) = state.filter(|_| !settled) {
            self.engine.settle(id, Role::Sender, first, last, &state);
        }
    }

    fn default_outcome(&mut self, consumer: u64) -> Outcome {
        let link = self.consumers.get(&consumer).copied();
        link.and_then(|link| self.consumer(link))
            .map_or(FAILED, |consumer| consumer.default_outcome)
    }

    pub(super) fn settle(
        &mut self,
        backlog: BacklogId,
        consumer: u64,
        seqs: Range<u64>,
        outcome: Outcome,
        context: &mut Context,
    ) {
        context.mail.settle(
            backlog,
            ConsumerId { connection: self.id, number: consumer },
            seqs,
            outcome,
        );
        if !matches!(outcome, Outcome::Enlisted | Outcome::Returned { failed: false, .. }) {
            note_unflushed(&mut self.unflushed, backlog);
        }
    }

    /// Counts a failed delivery for all that a consumer was sent and has not settled.
    pub(super) fn lose_unsettled(&mut self, link: LinkId, context: &mut Context) {
        let Some(consumer) = self.consumer(link).filter(|consumer| !consumer.presettled) else {
            return;
        };
        let Some(backlog) = consumer.backlog else { return };
        consumer.return_unsent(backlog, &mut context.mail);
        context.mail.settle(backlog, consumer.id, ALL, Outcome::Lost);
        note_unflushed(&mut self.unflushed, backlog);
    }

    pub(super) fn remove_consumer(
        &mut self,
        session: SessionId,
        consumer: Consumer,
        unsubscribe: bool,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        context.mail.command(consumer.place.store, Command::Detach(consumer.id));
        // A client may still accept a delivery after its link is gone, but most never speak of them again.
        let session = &mut self.sessions[session.index()];
        session.orphans += 1;
        if session.orphans > ORPHANS_MAX {
            session.unsettled.retain(|consumer| self.consumers.contains_key(&consumer));
            session.orphans = 0;
        }
        self.consumers.remove(&consumer.id.number);
        let Some(subscription) = consumer.subscription else { return Ok(()) };
        let mut directory = context.shared.directory();
        let mut ended = directory.leave(&subscription);
        if unsubscribe && subscription.is_durable() {
            directory.unsubscribe(&subscription)?;
            ended = true;
        }
        drop(directory);
        if ended {
            self.command(subscription.topic.store, context, |reply| {
                Command::Unsubscribe(subscription, reply)
            });
        }
        Ok(())
    }
}

fn note_unflushed(stores: &mut smallvec::SmallVec<[usize; 4]>, backlog: BacklogId) {
    if !stores.contains(&backlog.store) {
        stores.push(backlog.store);
    }
}
