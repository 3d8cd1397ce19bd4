//! A whole broker and one client in one thread, on a clock that moves only when told to.
//!
//! Every call returns with all that it caused written and synced. The fuzzers use this too.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use postino::amqp::{
    Attach, Coordinator, DeliveryState, Engine, Event, ExpiryPolicy, Limits, LinkId, Open, Role,
    SaslInit, SessionId, Source, TargetKind, TxnId, TxnRequest,
};
use postino::broker::{self, ConnectionId, Now, Options, Peer, Rules, Shard};
use postino::client::Address;
use postino::config::Config;
use postino::log::{Disk, RecoveryError};
use postino::route::Routes;

/// Each log's directory and secret.
pub type Logs = Vec<(Arc<dyn Disk>, u64)>;

pub struct Rig {
    pub shards: Vec<Shard>,
    logs: Logs,
    now: Now,
}

pub fn rules(config: &str) -> Rules {
    let config = Config::parse(config).unwrap();
    Rules { routes: Arc::new(Routes::new(&config.routes).unwrap()), config: Arc::new(config) }
}

impl Rig {
    pub fn open(
        logs: Logs,
        cores: usize,
        segment_bytes: u64,
        rules: Rules,
    ) -> Result<Self, RecoveryError> {
        let options = Options {
            cores,
            segment_bytes,
            memory_limit: 64 << 20,
            disk_limit: None,
            allow_anonymous: true,
            seed: 1,
        };
        let now = Now { mono: 0, unix: 1_700_000_000_000 };
        let mut rig = Self { shards: broker::open(logs.clone(), options, rules, now)?, logs, now };
        rig.settle();
        Ok(rig)
    }

    /// Runs until there is nothing to do but wait.
    pub fn settle(&mut self) {
        for _ in 0..100_000 {
            if !(0..self.shards.len()).fold(false, |busy, core| self.turn(core) | busy) {
                return;
            }
        }
        panic!("the broker does not come to rest");
    }

    fn turn(&mut self, core: usize) -> bool {
        let shard = &mut self.shards[core];
        let mut busy = shard.turn().is_some_and(|due| due <= self.now.mono);
        while let Some((store, write)) = shard.take_write() {
            let name = postino::log::segment_name(write.segment);
            self.logs[store].0.write(&name, write.offset, &write.pieces).unwrap();
            shard.write_done(store);
            busy = true;
        }
        while let Some((store, job)) = shard.take_job() {
            shard.job_done(store, job.run(&*self.logs[store].0)).unwrap();
            busy = true;
        }
        while let Some(login) = shard.take_login() {
            shard.login_done(login.connection, None);
            busy = true;
        }
        shard.take_changed(&mut Vec::new());
        for other in (0..self.shards.len()).filter(|&other| other != core) {
            let mut letters = std::mem::take(self.shards[core].letters_for(other));
            busy |= !letters.is_empty();
            self.shards[other].read(&mut letters);
        }
        busy
    }

    pub fn pass(&mut self, ms: u64) {
        self.now = Now { mono: self.now.mono + ms, unix: self.now.unix + ms };
        self.shards.iter_mut().for_each(|shard| shard.set_time(self.now));
        self.settle();
    }

    /// Stops as the broker does when it is told to.
    pub fn stop(mut self) {
        for _ in 0..100 {
            self.pass(1);
            if self.shards.iter_mut().fold(true, |done, shard| shard.wind_down() & done) {
                return;
            }
        }
        panic!("the broker does not wind down");
    }

    pub fn accept(&mut self) -> ConnectionId {
        let address = Some(([127, 0, 0, 1], 1).into());
        self.shards[0].connect(Peer { address, ..Peer::default() })
    }

    /// Gives the broker a connection's bytes, and returns its answer.
    pub fn exchange(&mut self, connection: ConnectionId, bytes: &[u8]) -> Vec<u8> {
        self.shards[0].receive(connection, bytes);
        let mut slices = Vec::new();
        loop {
            self.settle();
            if !self.shards[0].take_output(connection, &mut slices) {
                return slices.concat();
            }
        }
    }

    pub fn connect(&mut self) -> Client<'_> {
        let open = Open { container_id: "client".into(), ..Open::default() };
        let mut client = Client {
            connection: self.accept(),
            rig: self,
            engine: Engine::client(Limits::default(), open, Some(SaslInit::anonymous())),
            senders: HashMap::new(),
            links: 0,
            deliveries: Vec::new(),
            answer: None,
            txn: None,
            transcript: Vec::new(),
        };
        client.talk();
        client.engine.begin().unwrap();
        client
    }
}

const SESSION: SessionId = SessionId(0);
const COORDINATOR: &str = "coordinator";

pub struct Client<'a> {
    pub rig: &'a mut Rig,
    connection: ConnectionId,
    pub engine: Engine,
    senders: HashMap<String, LinkId>,
    links: usize,
    deliveries: Vec<(u32, Vec<u8>)>,
    answer: Option<DeliveryState>,
    txn: Option<TxnId>,
    /// All that it has sent.
    transcript: Vec<u8>,
}

impl Client<'_> {
    /// Exchanges bytes until neither side has more to say.
    pub fn talk(&mut self) {
        loop {
            let mut slices = Vec::new();
            self.engine.take_output(&mut slices);
            let said = slices.concat();
            self.transcript.extend(&said);
            let heard = self.rig.exchange(self.connection, &said);
            let mut rest = &heard[..];
            while let Some(event) = self.engine.next_event(&mut rest).unwrap() {
                match event {
                    Event::Transfer { delivery_id, payload, .. } => {
                        self.deliveries.push((delivery_id, payload.into()))
                    }
                    Event::Disposition { role: Role::Receiver, state, .. } => self.answer = state,
                    Event::Detach { error, .. } => panic!("the broker closed a link: {error:?}"),
                    _ => {}
                }
            }
            if said.is_empty() && heard.is_empty() {
                return;
            }
        }
    }

    pub fn attach(&mut self, attach: Attach) -> LinkId {
        let link = self.engine.attach(SESSION, attach).unwrap();
        self.talk();
        link
    }

    /// Ends a link. Closing that of a durable subscription removes the subscription.
    pub fn detach(&mut self, link: LinkId, closed: bool) {
        self.engine.detach(link, closed, None);
        self.talk();
    }

    fn transfer(&mut self, to: &str, messages: &[Vec<u8>]) -> DeliveryState {
        if !self.senders.contains_key(to) {
            let mut attach = to.parse::<Address>().unwrap().sender(to.into());
            if to == COORDINATOR {
                attach.target = Some(TargetKind::Coordinator(Coordinator::default()));
            }
            let link = self.attach(attach);
            self.senders.insert(to.into(), link);
        }
        let state = self.txn.map(|txn| DeliveryState::Transactional { txn, outcome: None });
        for message in messages {
            if !self.engine.can_send(self.senders[to]) {
                self.talk();
            }
            let (owner, body) = (Bytes::copy_from_slice(message), 0..message.len());
            self.engine.send(self.senders[to], false, state.as_ref(), &[], &owner, body);
        }
        self.talk();
        self.answer.take().expect("the broker answers")
    }

    /// Sends messages in one burst.
    pub fn send(&mut self, to: &str, messages: &[Vec<u8>]) {
        assert_eq!(self.transfer(to, messages).outcome(), DeliveryState::ACCEPTED.outcome());
    }

    pub fn receiver(
        &mut self,
        from: &str,
        selector: Option<&str>,
        adjust: impl FnOnce(&mut Source),
    ) -> LinkId {
        self.links += 1;
        let name = format!("receiver-{}", self.links);
        self.attach(from.parse::<Address>().unwrap().receiver(name, selector, adjust))
    }

    /// Makes or resumes a durable subscription.
    pub fn subscribe(&mut self, topic: &str, name: &str, selector: Option<&str>) -> LinkId {
        self.attach(topic.parse::<Address>().unwrap().receiver(name.into(), selector, |source| {
            (source.durable, source.expiry_policy) = (2, ExpiryPolicy::Never)
        }))
    }

    /// Up to `count` messages that are ready, each with its delivery id.
    pub fn take(&mut self, link: LinkId, count: u32) -> Vec<(u32, Vec<u8>)> {
        self.engine.drain(link, count);
        self.talk();
        std::mem::take(&mut self.deliveries)
    }

    pub fn settle(&mut self, deliveries: &[(u32, Vec<u8>)], state: &DeliveryState) {
        let outcome = state.outcome().cloned();
        let enlisted = self.txn.map(|txn| DeliveryState::Transactional { txn, outcome });
        for &(id, _) in deliveries {
            self.engine.settle(SESSION, Role::Receiver, id, id, enlisted.as_ref().unwrap_or(state));
        }
        self.talk();
        self.rig.pass(5);
    }

    /// Commits what `work` sends and settles as one transaction.
    pub fn transact(&mut self, work: impl FnOnce(&mut Self)) {
        let mut request = Vec::new();
        TxnRequest::write_declare(&mut request);
        let DeliveryState::Declared(txn) = self.transfer(COORDINATOR, &[request]) else {
            panic!("no transaction was declared")
        };
        self.txn = Some(txn);
        work(self);
        self.txn = None;
        let mut request = Vec::new();
        TxnRequest::write_discharge(&mut request, txn, false);
        self.send(COORDINATOR, &[request]);
    }

    /// Closes the connection, and returns all that the client sent.
    pub fn close(mut self) -> Vec<u8> {
        self.engine.close(None);
        self.talk();
        self.rig.shards[0].disconnect(self.connection);
        self.rig.settle();
        self.transcript
    }
}
