//! One connection, with a session for each producer or consumer on it.

use postino::amqp::{DeliveryState, Engine, Event, Outcome, Role, SessionId, Source};
use postino::client::{Error, reason, unique_name};

use crate::Failure;
use crate::consumer::Consumer;
use crate::plan::Plan;
use crate::producer::Producer;
use crate::report::Findings;
use crate::socket::{Dialer, Input, Socket};
use crate::worker::Context;

/// A producer or a consumer, by number.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Producer(u32),
    Consumer(u32),
}

pub struct Connection {
    pub socket: Socket,
    input: Input,
    engine: Engine,
    /// Those that wait for the connection to open.
    parts: Vec<Part>,
    /// By session id.
    actors: Vec<Actor>,
    /// The actors that may have something to send.
    woken: Vec<usize>,
    unanswered_links: usize,
    is_ready: bool,
}

struct Actor {
    producer: Option<Producer>,
    consumer: Option<Consumer>,
    is_woken: bool,
}

impl Connection {
    pub fn new(dialer: &Dialer, parts: Vec<Part>) -> Result<Self, Failure> {
        Ok(Self {
            socket: dialer.connect()?,
            input: Input::default(),
            engine: dialer.endpoint.engine(unique_name()),
            parts,
            actors: Vec::new(),
            woken: Vec::new(),
            unanswered_links: 0,
            is_ready: false,
        })
    }

    pub fn is_finished(&self) -> bool {
        self.engine.is_finished()
    }

    /// Whether to call `pump` as soon as the socket takes more.
    pub fn wants_to_write(&self) -> bool {
        self.socket.is_blocked() || !self.woken.is_empty()
    }

    pub fn tick(&mut self, now_ms: u64) -> Result<(), Failure> {
        Ok(self.engine.tick(now_ms).map(drop).map_err(Error::Connection)?)
    }

    /// Reads once, and handles all that came.
    pub fn read(&mut self, context: &mut Context) -> Result<(), Failure> {
        self.socket.read(&mut self.input, &self.engine)?;
        context.read_clock();
        let mut input = std::mem::take(&mut self.input);
        let mut rest = input.bytes();
        loop {
            while let Some(event) = self.engine.quick_event(&mut rest) {
                self.handle(event, context)?;
            }
            let Some(event) = self.engine.next_event(&mut rest).map_err(Error::Connection)? else {
                break;
            };
            self.handle(event, context)?;
        }
        input.keep(rest.len());
        self.input = input;
        Ok(())
    }

    /// Wakes every actor, or only the producers.
    pub fn wake_all(&mut self, only_producers: bool) {
        // Producers and consumers never share a connection.
        if !only_producers || self.actors.first().is_some_and(|actor| actor.producer.is_some()) {
            (0..self.actors.len()).for_each(|index| _ = self.wake(SessionId(index as u16)));
        }
    }

    pub fn grant_credit(&mut self, plan: &Plan) {
        let consumers = self.actors.iter().filter_map(|actor| actor.consumer.as_ref());
        for link in consumers.flat_map(Consumer::links) {
            self.engine.set_credit(link, plan.credit);
        }
    }

    /// Lets the woken actors send, and writes what the socket takes.
    pub fn pump(&mut self, context: &mut Context) -> Result<(), Failure> {
        self.socket.write(&mut self.engine)?;
        let (engine, is_blocked) = (&mut self.engine, self.socket.is_blocked());
        self.woken.retain(|index| {
            let actor = &mut self.actors[*index];
            if let Some(consumer) = &mut actor.consumer {
                consumer.pump(engine, context);
            }
            let producer = actor.producer.as_mut().filter(|_| context.has_started);
            actor.is_woken = producer.is_some_and(|it| is_blocked || it.pump(engine, context));
            actor.is_woken
        });
        // Those that found the output full go in turn, or the first would starve the rest.
        let turn = self.woken.len().min(1);
        self.woken.rotate_left(turn);
        if context.is_closing && !self.engine.is_closed() {
            self.close_if_settled(context.plan);
        }
        Ok(self.socket.write(&mut self.engine)?)
    }

    pub fn report(self, findings: &mut Findings) {
        for Actor { producer, consumer, .. } in self.actors {
            findings.streams.extend(producer.iter().flat_map(Producer::streams));
            consumer.into_iter().for_each(|consumer| consumer.report(&mut findings.ledger));
        }
    }

    fn close_if_settled(&mut self, plan: &Plan) {
        let consumers = || self.actors.iter().filter_map(|actor| actor.consumer.as_ref());
        if consumers().all(Consumer::is_settled) {
            for link in consumers().flat_map(Consumer::links).filter(|_| plan.durable_subscribers) {
                self.engine.detach(link, true, None);
            }
            self.engine.close(None);
        }
    }

    #[inline]
    fn wake(&mut self, session: SessionId) -> Option<(&mut Actor, &mut Engine)> {
        let actor = self.actors.get_mut(session.index())?;
        if !std::mem::replace(&mut actor.is_woken, true) {
            self.woken.push(session.index());
        }
        Some((actor, &mut self.engine))
    }

    #[inline(always)]
    fn handle(&mut self, event: Event, context: &mut Context) -> Result<(), Failure> {
        match event {
            Event::Transfer { session, link, delivery_id, settled, payload, .. } => {
                if let Some((Actor { consumer: Some(consumer), producer, .. }, engine)) =
                    self.wake(session)
                {
                    consumer.on_message(link, &payload, engine, context)?;
                    if !settled {
                        consumer.acknowledge(delivery_id, engine, context.plan);
                    }
                    producer.iter_mut().for_each(Producer::on_reply);
                }
            }
            Event::Disposition {
                session,
                role: Role::Receiver,
                first,
                last,
                settled: true,
                state,
            } => {
                let state = success(state)?;
                match self.wake(session) {
                    Some((Actor { producer: Some(producer), .. }, _)) => {
                        producer.on_outcome(first, last, &state, context)?;
                    }
                    Some((Actor { consumer: Some(consumer), .. }, _)) => {
                        consumer.on_outcome(first, last, &state, context);
                    }
                    _ => {}
                }
            }
            Event::Flow { session, .. } => _ = self.wake(session),
            other => self.handle_control(other, context)?,
        }
        Ok(())
    }

    fn handle_control(&mut self, event: Event, context: &mut Context) -> Result<(), Failure> {
        let plan = context.plan;
        match event {
            Event::Open(_) => self.attach_all(plan)?,
            Event::Attached { attach, .. } if !attach.is_refusal() && !self.is_ready => {
                let wants_selector = attach.role == Role::Sender
                    && plan.selector_of(0).is_some_and(|text| !text.trim().is_empty())
                    && self.actors.iter().take(1).all(|actor| actor.producer.is_none());
                if wants_selector && attach.source.as_ref().and_then(Source::selector).is_none() {
                    return Err(Error::SelectorIgnored.into());
                }
                self.unanswered_links = self.unanswered_links.saturating_sub(1);
                self.is_ready = self.unanswered_links == 0;
                context.counts.links_attached += 1;
                context.counts.connections_ready += u64::from(self.is_ready);
                // A backlog's consumers get theirs when the clock starts.
                if self.is_ready && plan.producers > 0 {
                    self.grant_credit(plan);
                }
            }
            Event::Detach { error, .. } => return Err(Error::Link(reason(error)).into()),
            Event::End { error, .. } | Event::Close { error } => {
                return Err(Error::Connection(reason(error)).into());
            }
            _ => {}
        }
        Ok(())
    }

    fn attach_all(&mut self, plan: &Plan) -> Result<(), Failure> {
        for part in std::mem::take(&mut self.parts) {
            let (session, engine) = (self.engine.begin()?, &mut self.engine);
            let (producer, consumer) = match part {
                Part::Consumer(n) => (None, Some(Consumer::attach(plan, n, engine, session)?)),
                Part::Producer(n) => {
                    let replies =
                        plan.request_reply.then(|| Consumer::of_replies(plan, n, engine, session));
                    (Some(Producer::attach(plan, n, engine, session)?), replies.transpose()?)
                }
            };
            self.unanswered_links += engine.links(session).count();
            self.actors.push(Actor { producer, consumer, is_woken: false });
        }
        Ok(())
    }
}

/// The state of a delivery that the broker took.
#[inline]
fn success(state: Option<DeliveryState>) -> Result<DeliveryState, Failure> {
    let state = state.ok_or("the broker settled a message without an outcome")?;
    match state.outcome() {
        None | Some(Outcome::Accepted) => Ok(state),
        Some(Outcome::Rejected(error)) => Err(Error::NotAccepted(reason(error.clone())).into()),
        Some(other) => Err(format!("the broker did not accept a message: {other:?}").into()),
    }
}
