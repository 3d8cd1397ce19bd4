//! One consumer: a session that checks, times and acknowledges messages, and perhaps replies.

use std::collections::VecDeque;

use hashbrown::HashMap;
use postino::amqp::message::View;
use postino::amqp::{
    Attach, DeliveryState, Engine, ExpiryPolicy, LinkId, Outcome, Role, SessionId, Source, Target,
    TargetKind,
};
use postino::client::{Address, unique_name};

use crate::Failure;
use crate::check::{Ledger, Tallies};
use crate::plan::{Ack, Audience, Plan, numbered};
use crate::stamp::{Stamp, Template};
use crate::transaction::Transactions;
use crate::worker::Context;

pub struct Consumer {
    session: SessionId,
    audience: Audience,
    links: HashMap<LinkId, Tallies>,
    /// The first and last of the deliveries that one frame will acknowledge.
    run: Option<(u32, u32)>,
    transactions: Option<Transactions>,
    /// Deliveries that wait for a transaction to be acknowledged in.
    unacknowledged: VecDeque<u32>,
    responder: Option<Responder>,
}

/// Sends replies through the anonymous relay, as a JMS service does.
struct Responder {
    link: LinkId,
    templates: HashMap<u32, Template>,
    /// Requests, with their producer, that wait for credit.
    waiting: VecDeque<(u32, Stamp)>,
}

impl Consumer {
    pub fn attach(
        plan: &Plan,
        number: u32,
        engine: &mut Engine,
        session: SessionId,
    ) -> Result<Self, Failure> {
        let mut consumer = Self::new(session, plan.audience_of(number));
        let selector = plan.selector_of(number);
        for template in plan.sources() {
            for destination in plan.destinations_of(number) {
                consumer.add_link(
                    plan,
                    engine,
                    &numbered(template, destination),
                    selector.as_deref(),
                )?;
            }
        }
        if let (Ack::Transaction, Some(size)) = (plan.ack, plan.transaction) {
            consumer.transactions = Some(Transactions::attach(engine, session, size)?);
        }
        if plan.request_reply {
            let target = Some(TargetKind::Node(Target::default()));
            let relay = Attach { target, ..plan.reply_address.sender(unique_name()) };
            let (link, waiting) = (engine.attach(session, relay)?, VecDeque::new());
            consumer.responder = Some(Responder { link, templates: HashMap::new(), waiting });
        }
        Ok(consumer)
    }

    /// The consumer of one producer's replies.
    pub fn of_replies(
        plan: &Plan,
        producer: u32,
        engine: &mut Engine,
        session: SessionId,
    ) -> Result<Self, Failure> {
        let mut consumer = Self::new(session, Audience::Requester);
        consumer.add_link(plan, engine, &numbered(&plan.reply_address, producer), None)?;
        Ok(consumer)
    }

    fn new(session: SessionId, audience: Audience) -> Self {
        let (links, unacknowledged) = Default::default();
        Self {
            session,
            audience,
            links,
            run: None,
            transactions: None,
            unacknowledged,
            responder: None,
        }
    }

    fn add_link(
        &mut self,
        plan: &Plan,
        engine: &mut Engine,
        address: &Address,
        selector: Option<&str>,
    ) -> Result<(), Failure> {
        let attach = address.receiver(unique_name(), selector, |source: &mut Source| {
            if plan.durable_subscribers {
                (source.durable, source.expiry_policy) = (2, ExpiryPolicy::Never);
            }
        });
        self.links.insert(engine.attach(self.session, attach)?, Tallies::default());
        Ok(())
    }

    pub fn links(&self) -> impl Iterator<Item = LinkId> {
        self.links.keys().copied()
    }

    /// Checks and times a message, and renews the credit of its link.
    #[inline(always)]
    pub fn on_message(
        &mut self,
        link: LinkId,
        message: &[u8],
        engine: &mut Engine,
        context: &mut Context,
    ) -> Result<(), Failure> {
        let plan = context.plan;
        let is_draining = plan.producers == 0;
        let body = View::new(message).data();
        let stamp = Stamp::read(body).filter(|_| is_draining || body.len() as u64 == plan.size);
        let Some(stamp) = stamp.filter(|stamp| is_draining || stamp.run == context.run) else {
            return Err("a message came that this run did not send; use another --address, or \
                        drain what an earlier run left with --producers 0"
                .into());
        };
        let is_reply = self.audience == Audience::Requester;
        let tallies = self.links.get_mut(&link).ok_or("a message came on an unknown link")?;
        // Several consumers reply, each at its own speed.
        tallies.record(stamp, !is_reply || plan.consumers == 1)?;
        context.counts.received += 1;
        context.counts.active_ns = context.now_ns;
        if let Some(responder) = &mut self.responder {
            responder.waiting.push_back((stamp.stream / plan.lanes() % plan.producers, stamp));
        } else if !is_draining {
            context.record_latency(stamp);
        }
        if engine.credit(link) <= plan.credit / 2 {
            engine.set_credit(link, plan.credit);
        }
        Ok(())
    }

    #[inline]
    pub fn acknowledge(&mut self, id: u32, engine: &mut Engine, plan: &Plan) {
        match (plan.ack, &mut self.run) {
            (Ack::Transaction, _) => self.unacknowledged.push_back(id),
            (Ack::Range, Some((_, last))) if id == last.wrapping_add(1) => *last = id,
            _ => {
                self.settle_run(engine);
                self.run = Some((id, id));
            }
        }
    }

    /// Sends the acknowledgements and replies that are due.
    pub fn pump(&mut self, engine: &mut Engine, context: &mut Context) {
        if let Some(Responder { link, templates, waiting }) = &mut self.responder {
            while engine.can_send(*link)
                && let Some((producer, stamp)) = waiting.pop_front()
            {
                let Context { plan, padding, .. } = &*context;
                let template = templates.entry(producer).or_insert_with(|| {
                    Template::reply(plan, &numbered(&plan.reply_address, producer).name)
                });
                engine.send(
                    *link,
                    false,
                    None,
                    template.stamped(stamp, 0),
                    padding,
                    0..padding.len(),
                );
            }
        }
        self.settle_run(engine);
        if let Some(transactions) = &mut self.transactions {
            while let Some(txn) = transactions.current(engine)
                && let Some(id) = self.unacknowledged.pop_front()
            {
                let state = DeliveryState::Transactional { txn, outcome: Some(Outcome::Accepted) };
                engine.settle(self.session, Role::Receiver, id, id, &state);
                transactions.add_one();
            }
            if context.is_closing && self.unacknowledged.is_empty() {
                transactions.commit(engine);
            }
        }
    }

    /// Takes note of a successful outcome.
    pub fn on_outcome(
        &mut self,
        first: u32,
        last: u32,
        state: &DeliveryState,
        context: &mut Context,
    ) {
        if let Some(transactions) = &mut self.transactions {
            let committed = transactions.on_outcome(first, last, state);
            context.counts.committed += committed;
            if committed > 0 && !context.is_closing {
                context.counts.active_ns = context.now_ns;
            }
        }
    }

    /// Whether every message is acknowledged.
    pub fn is_settled(&self) -> bool {
        self.unacknowledged.is_empty() && self.transactions.iter().all(Transactions::is_settled)
    }

    pub fn report(self, ledger: &mut Ledger) {
        self.links.into_values().for_each(|tallies| ledger.add(self.audience, tallies));
    }

    #[inline]
    fn settle_run(&mut self, engine: &mut Engine) {
        if let Some((first, last)) = self.run.take() {
            engine.settle(self.session, Role::Receiver, first, last, &DeliveryState::ACCEPTED);
        }
    }
}
