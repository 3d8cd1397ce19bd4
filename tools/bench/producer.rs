//! One producer: a session that sends round its routes and lanes, within a window and at a pace.

use postino::amqp::{DeliveryState, Engine, LinkId, SessionId};
use postino::client::unique_name;

use crate::Failure;
use crate::plan::{Plan, numbered};
use crate::stamp::{Stamp, Template};
use crate::transaction::Transactions;
use crate::worker::Context;

/// A connection stops producing when this much waits to be written.
pub const BACKLOG_BYTES_MAX: usize = 256 * 1024;

pub struct Producer {
    number: u32,
    routes: Vec<Route>,
    templates: Vec<Template>,
    next_route: usize,
    transactions: Option<Transactions>,
    quota: u64,
    sent: u64,
    /// Accepted, or committed.
    confirmed: u64,
    replied: u64,
    is_done: bool,
}

struct Route {
    link: LinkId,
    first_stream: u32,
    /// The deliveries that each message must lead to.
    fan_out: u64,
    next_lane: usize,
    /// How many messages each lane has had.
    lengths: Vec<u32>,
}

impl Producer {
    pub fn attach(
        plan: &Plan,
        number: u32,
        engine: &mut Engine,
        session: SessionId,
    ) -> Result<Self, Failure> {
        let mut routes = Vec::new();
        for route in plan.routes_of(number) {
            let address = numbered(&plan.address, route % plan.destinations);
            let first_stream = route * plan.lanes();
            routes.push(Route {
                link: engine.attach(session, address.sender(unique_name()))?,
                first_stream,
                fan_out: plan.audiences(first_stream).len() as u64,
                next_lane: 0,
                lengths: vec![0; plan.lanes() as usize],
            });
        }
        let transactions = plan.transaction.map(|size| Transactions::attach(engine, session, size));
        Ok(Self {
            number,
            routes,
            templates: (0..plan.lanes())
                .map(|lane| Template::request(plan, number, lane))
                .collect(),
            next_route: 0,
            transactions: transactions.transpose()?,
            quota: plan.quota(number),
            sent: 0,
            confirmed: 0,
            replied: 0,
            is_done: false,
        })
    }

    /// Sends what it may, and returns whether it stopped only because too much waits to be written.
    pub fn pump(&mut self, engine: &mut Engine, context: &mut Context) -> bool {
        let plan = context.plan;
        if !context.is_sending {
            self.quota = self.sent;
        }
        let answered = if plan.request_reply { self.replied } else { self.confirmed };
        let window = if self.transactions.is_some() { u64::MAX } else { plan.window };
        while self.sent < self.quota && self.sent.saturating_sub(answered) < window {
            let sent_ns = self.due_ns(plan).unwrap_or(context.now_ns);
            if sent_ns > context.now_ns {
                context.wake_by(sent_ns);
                break;
            }
            if engine.output_len() >= BACKLOG_BYTES_MAX {
                return true;
            }
            if !self.send(engine, context, sent_ns) {
                break;
            }
        }
        if let Some(transactions) = &mut self.transactions {
            if self.sent == self.quota {
                transactions.commit(engine);
            } else {
                transactions.current(engine);
            }
        }
        if !self.is_done && self.sent == self.quota && self.confirmed == self.sent {
            self.is_done = true;
            context.counts.producers_done += 1;
        }
        false
    }

    /// When the next message is meant to go. The producers take turns on one schedule.
    #[inline]
    fn due_ns(&self, plan: &Plan) -> Option<u64> {
        let turn = self.sent * u64::from(plan.producers) + u64::from(self.number);
        plan.rate.map(|rate| (turn as f64 * 1e9 / rate as f64) as u64)
    }

    #[inline]
    fn send(&mut self, engine: &mut Engine, context: &mut Context, sent_ns: u64) -> bool {
        let route = &mut self.routes[self.next_route];
        if !engine.can_send(route.link) {
            return false;
        }
        let mut state = None;
        if let Some(transactions) = &mut self.transactions {
            let Some(txn) = transactions.current(engine) else { return false };
            transactions.add_one();
            state = Some(DeliveryState::Transactional { txn, outcome: None });
        }
        let lane = route.next_lane;
        let (stream, sequence) = (route.first_stream + lane as u32, route.lengths[lane]);
        let stamp = Stamp { run: context.run, stream, sequence, sent_ns };
        let head = self.templates[lane].stamped(stamp, context.delivery_time_ms(sent_ns));
        let padding = &context.padding;
        engine.send(route.link, false, state.as_ref(), head, padding, 0..padding.len());
        route.lengths[lane] += 1;
        route.next_lane = if lane + 1 == route.lengths.len() { 0 } else { lane + 1 };
        context.counts.sent += 1;
        context.counts.owed += route.fan_out;
        self.next_route =
            if self.next_route + 1 == self.routes.len() { 0 } else { self.next_route + 1 };
        self.sent += 1;
        true
    }

    /// Takes note of a successful outcome.
    pub fn on_outcome(
        &mut self,
        first: u32,
        last: u32,
        state: &DeliveryState,
        context: &mut Context,
    ) -> Result<(), Failure> {
        let count = match &mut self.transactions {
            Some(transactions) => transactions.on_outcome(first, last, state),
            None => u64::from(last.wrapping_sub(first)) + 1,
        };
        self.confirmed += count;
        context.counts.confirmed += count;
        context.counts.active_ns = context.now_ns;
        if self.confirmed > self.sent {
            return Err("the broker accepted more messages than were sent".into());
        }
        Ok(())
    }

    pub fn on_reply(&mut self) {
        self.replied += 1;
    }

    /// Each stream and the number of messages sent on it.
    pub fn streams(&self) -> impl Iterator<Item = (u32, u32)> {
        self.routes
            .iter()
            .flat_map(|route| (route.first_stream..).zip(route.lengths.iter().copied()))
    }
}
