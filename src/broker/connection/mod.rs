//! One client's connection: AMQP events become letters to stores, and their answers become frames.
//!
//! An answer that tells the client something is over (detach, end, close) waits until all that the
//! connection sent and settled before it is synced, and answers keep the order of their requests.

mod attach;
mod consumer;
mod inspect;
mod login;
mod path;
mod producer;
mod transaction;
mod travel;
mod unsettled;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use smallvec::SmallVec;

use self::consumer::{Consumer, Session, Settling};
pub use self::inspect::{ConnectionRow, LinkRow};
pub use self::login::Login;
use self::producer::{Burst, Producer, Receipts};
use self::transaction::Transaction;
use self::travel::Journey;
use super::directory::Place;
use super::limits::{HANDSHAKE_MS, MESSAGE_BYTES_MAX};
use super::mail::{Command, Event as StoreEvent, Mail, Reply};
use super::work::Sender;
use super::{ConnectionId, Now, Refusal, Rules, Shared, StoreId};
use crate::amqp::{Accept, Engine, Error, Event, Limits, LinkId, Origin, SessionId};
use crate::config::User;

/// Deliveries are encoded only while less than this waits to be sent.
const OUTPUT_BYTES: usize = 1 << 20;
/// A peer that lets this much else pile up unread is not read from until it catches up.
const ANSWER_BYTES_MAX: usize = 4 << 20;
/// Credit keeps the sends that wait for the disk well below this, unless their size jumps.
const IN_FLIGHT_BYTES_MAX: usize = 32 << 20;
/// How long the peer has to take our last words and answer them.
const LINGER_MS: u64 = 5000;

/// Who is at the other end of a socket.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    /// `None` for a part of the broker itself, which needs no login.
    pub address: Option<SocketAddr>,
    pub tls: bool,
    /// The user named by a client certificate that has been verified.
    pub certificate_user: Option<String>,
    /// Whether the driver can hand the socket to another core. See [`super::Shard::moving_to`].
    pub can_move: bool,
}

/// What the connections of one core share.
pub struct Context {
    pub core: usize,
    pub shared: Arc<Shared>,
    pub rules: Rules,
    pub now: Now,
    pub mail: Mail,
    pub logins: VecDeque<Login>,
    /// As of the input being read.
    generation: u64,
    /// Of all the core's sends that wait for the disk.
    in_flight_bytes: usize,
}

impl Context {
    pub fn new(core: usize, shared: Arc<Shared>, now: Now) -> Self {
        let (rules, mail) = (shared.rules(), Mail::new(shared.options.cores));
        Self {
            core,
            shared,
            rules,
            now,
            mail,
            logins: VecDeque::new(),
            generation: 0,
            in_flight_bytes: 0,
        }
    }
}

pub struct Connection {
    id: ConnectionId,
    peer: Peer,
    engine: Engine,
    stage: Stage,
    /// `None` is allowed everything.
    user: Option<Arc<User>>,
    /// Registered in the directory.
    container_id: Option<String>,
    sender: Sender,
    /// Input that is less than a frame, or that came while the engine was paused or the connection moving.
    partial: Vec<u8>,
    journey: Option<Box<Journey>>,
    links: Vec<Option<Link>>,
    sessions: Vec<Session>,
    consumers: HashMap<u64, LinkId>,
    transactions: BTreeMap<u64, Transaction>,
    /// The last number given to a consumer, a transaction or a wait.
    serial: u64,
    burst: Burst,
    settling: Option<Settling>,
    waits: BTreeMap<u64, Wait>,
    /// Each goes out once no wait up to its number is left.
    answers: VecDeque<(u64, Answer)>,
    /// Stores that have had settlements since they were last asked to sync them.
    unflushed: SmallVec<[StoreId; 4]>,
    /// Consumers that may have something to send or to ask for.
    to_pump: VecDeque<LinkId>,
    /// Producers whose credit is held down by a full destination.
    starved: Vec<LinkId>,
    /// Producers to detach, because a message that they sent settled was refused.
    refused_presettled: Vec<(LinkId, Refusal)>,
    in_flight_bytes: usize,
    /// How much of the waiting output is there because of deliveries.
    delivery_bytes: usize,
    /// When the handshake or the close must be over.
    deadline: Option<u64>,
    alarm: Option<u64>,
    /// Whether it is on the shard's list for a flush.
    pub active: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Unknown,
    /// SASL is over. `anonymous` if it named nobody.
    LoggedIn {
        anonymous: bool,
    },
    /// All that it held is given back, and its close is sent or queued.
    Closing,
    Abandoned,
}

struct Link {
    session: SessionId,
    /// The temporary destination that lives as long as this link.
    temporary: Option<Arc<Place>>,
    role: LinkRole,
}

enum LinkRole {
    Producer(Box<Producer>),
    Consumer(Box<Consumer>),
    Coordinator,
}

/// Replies that stores owe this connection.
struct Wait {
    replies: usize,
    result: Result<(), Refusal>,
    bytes: usize,
    /// The deliveries to settle with the result.
    receipts: Receipts,
}

enum Answer {
    Accept(LinkId, Box<Accept>),
    Detach {
        link: LinkId,
        closed: bool,
        error: Option<Refusal>,
    },
    /// Goes with the detach of a producer that its client did not ask for.
    Doom(SessionId),
    End(SessionId),
    Close(Option<Refusal>),
}

/// How a consumer came to leave.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Parting {
    /// Its client said which messages the application saw.
    Orderly,
    Broken,
}

impl Connection {
    pub fn new(id: ConnectionId, peer: Peer, context: &Context) -> Self {
        let limits = Limits {
            message_bytes_max: MESSAGE_BYTES_MAX as u64,
            partial_bytes_max: MESSAGE_BYTES_MAX * 2,
            ..Limits::default()
        };
        Self {
            id,
            engine: Engine::server(limits, &login::mechanisms(&peer, context)),
            peer,
            stage: Stage::Unknown,
            user: None,
            container_id: None,
            sender: Sender::default(),
            partial: Vec::new(),
            journey: None,
            links: Vec::new(),
            sessions: Vec::new(),
            consumers: HashMap::new(),
            transactions: BTreeMap::new(),
            serial: 0,
            burst: Burst::default(),
            settling: None,
            waits: BTreeMap::new(),
            answers: VecDeque::new(),
            unflushed: SmallVec::new(),
            to_pump: VecDeque::new(),
            starved: Vec::new(),
            refused_presettled: Vec::new(),
            in_flight_bytes: 0,
            delivery_bytes: 0,
            deadline: Some(context.now.mono + HANDSHAKE_MS),
            alarm: None,
            active: false,
        }
    }

    pub fn receive(&mut self, mut bytes: &[u8], context: &mut Context) {
        context.generation = context.shared.generation.get();
        // Only the frame that straddles two reads is copied. The rest is read where it lies.
        while !self.partial.is_empty() {
            let mut partial = std::mem::take(&mut self.partial);
            let missing = self.engine.bytes_wanted(&partial).saturating_sub(partial.len());
            let (taken, rest) = bytes.split_at(missing.min(bytes.len()));
            partial.reserve_exact(missing);
            partial.extend_from_slice(taken);
            let left = self.read_frames(&partial, context).len();
            let stuck = taken.is_empty() && left == partial.len();
            partial.drain(..partial.len() - left);
            (self.partial, bytes) = (if left > 0 { partial } else { Vec::new() }, rest);
            if stuck {
                break;
            }
        }
        if self.partial.is_empty() {
            bytes = self.read_frames(bytes, context);
        }
        self.partial.extend_from_slice(bytes);
        self.submit(context);
    }

    /// Returns what is left over.
    fn read_frames<'a>(&mut self, mut input: &'a [u8], context: &mut Context) -> &'a [u8] {
        while self.journey.is_none() {
            while let Some(event) = self.engine.quick_event(&mut input) {
                self.on_frame(event, input.len(), context);
            }
            match self.engine.next_event(&mut input) {
                Ok(None) => break,
                Ok(Some(event)) => self.on_frame(event, input.len(), context),
                Err(error) => self.on_fault(&error, context),
            }
        }
        input
    }

    #[inline(always)]
    fn on_frame(&mut self, event: Event, bytes_after: usize, context: &mut Context) {
        match event {
            Event::Transfer { session, link, delivery_id, settled, txn, payload } => {
                self.burst.work.expected_bytes = bytes_after + payload.len();
                let incoming = producer::Incoming { session, link, delivery_id, settled, txn };
                self.on_transfer(incoming, &payload, context);
            }
            Event::Disposition { session, role, first, last, settled, state } => {
                self.on_disposition(
                    role,
                    Settling { session, first, last, settled, state },
                    context,
                );
            }
            Event::Flow { session, link, window_opened } => {
                self.on_flow(session, link, window_opened)
            }
            event => {
                if let Some(event) = self.unless_moving(event, context) {
                    self.submit(context);
                    self.on_control(event, context);
                }
            }
        }
    }

    /// Sends off the messages and settlements gathered so far.
    fn submit(&mut self, context: &mut Context) {
        self.submit_settling(context);
        self.submit_burst(context);
    }

    fn on_control(&mut self, event: Event, context: &mut Context) {
        if self.stage >= Stage::Closing {
            return;
        }
        match event {
            Event::SaslInit(init) => self.on_sasl(&init, context),
            Event::Open(open) => self.on_open(&open, context),
            Event::Begin { session } => {
                *slot(&mut self.sessions, session.index()) = Session::default()
            }
            Event::Attach { session, link, attach } => {
                if let Err(refusal) = self.on_attach(session, link, *attach, context) {
                    self.answers.push_back((
                        0,
                        Answer::Detach { link, closed: true, error: Some(refusal) },
                    ));
                }
            }
            Event::Aborted { link } => self.refill(link),
            Event::Detach { link, closed, origin, .. } => {
                if let Some(session) =
                    self.producer_session(link).filter(|_| origin == Origin::Fault)
                {
                    self.doom_all(session);
                }
                // Without a link here, our own refusal or detach is queued, and answers this too.
                if let Some(result) =
                    self.remove_link(link, closed && origin == Origin::Peer, context)
                {
                    self.answer_when_synced(
                        Answer::Detach {
                            link,
                            closed: closed || origin == Origin::Fault,
                            error: result.err(),
                        },
                        context,
                    );
                }
            }
            Event::End { session, origin, .. } => {
                let parting =
                    if origin == Origin::Peer { Parting::Orderly } else { Parting::Broken };
                self.remove_session(session, parting, context);
                self.answer_when_synced(Answer::End(session), context);
            }
            Event::Close { error } => {
                self.give_back(
                    if error.is_some() { Parting::Broken } else { Parting::Orderly },
                    context,
                );
                self.answer_when_synced(Answer::Close(None), context);
            }
            _ => {}
        }
    }

    fn on_fault(&mut self, error: &Error, context: &mut Context) {
        tracing::info!(connection = self.id.0, peer = ?self.peer.address, "closed: {error}");
        self.give_back(Parting::Broken, context);
        self.deadline = Some(context.now.mono + LINGER_MS);
    }

    pub fn on_event(&mut self, event: StoreEvent, context: &mut Context) {
        let StoreEvent::Done { token, result, .. } = event else {
            return self.on_consumer_event(event, context);
        };
        let wait = self.waits.get_mut(&token).expect("a reply has its wait");
        wait.replies -= 1;
        if result.is_err() {
            wait.result = result;
        }
        if wait.replies == 0 {
            let wait = self.waits.remove(&token).expect("just seen");
            self.in_flight_bytes -= wait.bytes;
            context.in_flight_bytes -= wait.bytes;
            self.issue_receipts(wait.receipts, &wait.result);
        }
    }

    /// Sends what can now be sent. Returns the time of a new alarm, if it needs one.
    pub fn flush(&mut self, context: &mut Context) -> Option<u64> {
        for (link, refusal) in std::mem::take(&mut self.refused_presettled) {
            self.drop_link(link, refusal, context);
        }
        let first_wait = self.waits.first_key_value().map_or(u64::MAX, |(token, _)| *token);
        while self.answers.front().is_some_and(|(token, _)| *token < first_wait) {
            let (_, answer) = self.answers.pop_front().expect("just seen");
            self.give_answer(answer, context);
        }
        self.pump_all(context);
        let now = context.now.mono;
        if !self.wants_input(context) {
            self.engine.excuse_silence();
        }
        let tick = self.engine.tick(now).map_err(|error| self.on_fault(&error, context)).ok();
        let poll = (!self.starved.is_empty()).then_some(now + producer::STARVED_POLL_MS);
        let at = [tick, poll, self.deadline]
            .into_iter()
            .flatten()
            .min()
            .filter(|_| self.stage != Stage::Abandoned)?;
        self.alarm.is_none_or(|alarm| at < alarm).then(|| *self.alarm.insert(at))
    }

    pub fn ring(&mut self, at: u64, context: &mut Context) {
        self.alarm.take_if(|alarm| *alarm == at);
        self.refill_starved();
        if self.deadline.is_some_and(|deadline| deadline <= context.now.mono) {
            self.give_back(Parting::Broken, context);
            self.stage = Stage::Abandoned;
        }
    }

    fn give_answer(&mut self, answer: Answer, context: &mut Context) {
        match answer {
            Answer::Accept(link, accept) => {
                self.engine.accept(link, *accept);
                self.on_accepted(link);
            }
            Answer::Detach { link, closed, error } => {
                self.engine.detach(link, closed, error.map(Error::from))
            }
            Answer::Doom(session) => self.doom_all(session),
            Answer::End(session) => self.engine.end(session, None),
            Answer::Close(error) => {
                self.engine.close(error.map(Error::from));
                self.deadline = Some(context.now.mono + LINGER_MS);
            }
        }
    }

    /// Waits for the replies to the commands that `send` posts. It returns how many those are.
    fn wait_for(
        &mut self,
        receipts: Receipts,
        bytes: usize,
        context: &mut Context,
        send: impl FnOnce(&Reply, &mut Context) -> usize,
    ) {
        self.serial += 1;
        let replies = send(&Reply::Connection(self.id, self.serial), context);
        if replies == 0 {
            return self.issue_receipts(receipts, &Ok(()));
        }
        self.in_flight_bytes += bytes;
        context.in_flight_bytes += bytes;
        self.waits.insert(self.serial, Wait { replies, result: Ok(()), bytes, receipts });
    }

    /// Sends one command, and holds later answers back until it is done.
    fn command(
        &mut self,
        store: StoreId,
        context: &mut Context,
        command: impl FnOnce(Reply) -> Command,
    ) {
        self.wait_for(Receipts::new(), 0, context, |reply, context| {
            context.mail.command(store, command(reply.clone()));
            1
        });
    }

    fn flush_stores(&mut self, context: &mut Context) {
        for store in std::mem::take(&mut self.unflushed) {
            self.command(store, context, Command::Flush);
        }
    }

    fn answer_when_synced(&mut self, answer: Answer, context: &mut Context) {
        self.flush_stores(context);
        self.answers.push_back((self.serial, answer));
    }

    fn link(&mut self, id: LinkId) -> Option<&mut LinkRole> {
        self.links.get_mut(id.index())?.as_mut().map(|link| &mut link.role)
    }

    fn producer_session(&self, id: LinkId) -> Option<SessionId> {
        let link = self.links.get(id.index())?.as_ref()?;
        matches!(link.role, LinkRole::Producer(_)).then_some(link.session)
    }

    /// Undoes an attach, if there is one. `unsubscribe` also ends a durable subscription, which may be refused.
    fn remove_link(
        &mut self,
        id: LinkId,
        unsubscribe: bool,
        context: &mut Context,
    ) -> Option<Result<(), Refusal>> {
        let link = self.links.get_mut(id.index())?.take()?;
        let result = match link.role {
            LinkRole::Consumer(consumer) => {
                self.remove_consumer(link.session, *consumer, unsubscribe, context)
            }
            LinkRole::Coordinator => {
                self.roll_back_all(id, context);
                Ok(())
            }
            LinkRole::Producer(_) => Ok(()),
        };
        if let Some(place) = link.temporary {
            place.deleted.store(true, std::sync::atomic::Ordering::Release);
            self.command(place.store, context, |reply| Command::Delete(place, reply));
        }
        Some(result)
    }

    /// Ends a link from the broker's side.
    fn drop_link(&mut self, link: LinkId, refusal: Refusal, context: &mut Context) {
        let doom = self.producer_session(link).map(|session| (self.serial, Answer::Doom(session)));
        self.answers.extend(doom);
        if self.remove_link(link, false, context).is_some() {
            self.answers.push_back((
                self.serial,
                Answer::Detach { link, closed: true, error: Some(refusal) },
            ));
        }
    }

    fn remove_links(&mut self, links: Vec<LinkId>, parting: Parting, context: &mut Context) {
        for link in links {
            if parting == Parting::Broken {
                self.lose_unsettled(link, context);
            }
            self.remove_link(link, false, context);
        }
    }

    fn remove_session(&mut self, session: SessionId, parting: Parting, context: &mut Context) {
        self.remove_links(self.engine.links(session).collect(), parting, context);
        *slot(&mut self.sessions, session.index()) = Session::default();
    }

    /// Lets go of everything that the connection holds in the broker.
    fn give_back(&mut self, parting: Parting, context: &mut Context) {
        self.submit(context);
        self.remove_links((0..self.links.len() as u32).map(LinkId).collect(), parting, context);
        self.sessions.clear();
        if let Some(container_id) = self.container_id.take() {
            context.shared.directory().disconnect(&container_id);
        }
        self.stage = self.stage.max(Stage::Closing);
    }

    pub fn close(&mut self, refusal: Refusal, context: &mut Context) {
        if self.stage < Stage::Closing {
            // The client has had no chance to say which of its messages the application saw.
            self.give_back(Parting::Broken, context);
            self.answer_when_synced(Answer::Close(Some(refusal)), context);
        }
    }

    pub fn end_of_input(&mut self, context: &mut Context) {
        // A peer that has said close may still be waiting for the answer.
        if !matches!(self.answers.back(), Some((_, Answer::Close(None))))
            && !self.engine.is_finished()
        {
            self.give_back(Parting::Broken, context);
            self.stage = Stage::Abandoned;
        }
    }

    pub fn disconnect(mut self: Box<Self>, context: &mut Context) {
        self.give_back(Parting::Broken, context);
        context.in_flight_bytes -= self.in_flight_bytes;
    }

    pub fn wants_input(&self, context: &Context) -> bool {
        let core_share =
            context.shared.options.memory_limit as usize / 8 / context.shared.options.cores;
        let too_much = self.in_flight_bytes > IN_FLIGHT_BYTES_MAX
            || self.in_flight_bytes > 0 && context.in_flight_bytes > core_share;
        !self.engine.is_paused()
            && self.journey.is_none()
            && !too_much
            && self.engine.output_len() < self.delivery_bytes + ANSWER_BYTES_MAX
    }

    /// Returns whether that output was holding anything back.
    pub fn take_output(&mut self, slices: &mut Vec<Bytes>) -> bool {
        let full = self.engine.output_len() >= OUTPUT_BYTES;
        self.engine.take_output(slices);
        self.delivery_bytes = 0;
        full
    }

    pub fn has_output(&self) -> bool {
        self.engine.output_len() > 0
    }

    pub fn is_finished(&self) -> bool {
        self.is_abandoned() || self.engine.is_finished()
    }

    pub fn is_abandoned(&self) -> bool {
        self.stage == Stage::Abandoned
    }

    /// Whether it has nothing left to say.
    pub fn is_quiet(&self) -> bool {
        self.answers.is_empty() && !self.has_output()
    }
}

/// An element of a table that is indexed by the engine's ids.
fn slot<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if table.len() <= index {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}
