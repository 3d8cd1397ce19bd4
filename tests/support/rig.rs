//! One `Shard` and one client on the test's own thread, with real files and a clock that the test moves.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::sync::Arc;

use bytes::Bytes;
use postino::amqp::{Engine, Event, Limits, LinkId, Open, Role, SessionId};
use postino::broker::{self, ConnectionId, Now, Options, Peer, Rules, Shard};
use postino::client::Address;
use postino::config::Config;
use postino::log::{DataDir, segment_name};
use postino::route::Routes;
use tempfile::TempDir;

pub struct Rig {
    pub client: Engine,
    pub session: SessionId,
    pub now: Now,
    /// While it is set, no write or other disk job finishes.
    pub disk_stalled: bool,
    /// Wraps every call into the shard, and nothing else.
    pub around_shard: Around,
    /// How many of the client's sends have been settled.
    pub settled: u64,
    /// How many deliveries the client has had.
    pub delivered: u64,
    /// When the broker last said anything.
    pub heard_at: u64,
    shard: Shard,
    connection: ConnectionId,
    slices: Vec<Bytes>,
    changed: Vec<ConnectionId>,
    data_dir: DataDir,
    _dir: TempDir,
}

pub type Around = fn(&mut dyn FnMut());

impl Rig {
    /// The client announces `idle_timeout_ms`, unless it is 0.
    pub fn new(idle_timeout_ms: u32) -> Self {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let data_dir = DataDir::open(&dir.path().join("data"), 1).unwrap();
        let options = Options {
            cores: 1,
            segment_bytes: 4 << 20,
            memory_limit: 256 << 20,
            disk_limit: None,
            allow_anonymous: true,
            seed: 1,
        };
        let config = Config::default();
        let rules = Rules { routes: Arc::new(Routes::new(&[]).unwrap()), config: Arc::new(config) };
        let (logs, now) = (vec![(data_dir.disk(0), data_dir.secret(0))], Now::default());
        let mut shard = broker::open(logs, options, rules, now).unwrap().remove(0);
        let mut rig = Self {
            client: Engine::client(
                Limits { idle_timeout_ms, ..Limits::default() },
                Open::default(),
                None,
            ),
            session: SessionId(0),
            now,
            disk_stalled: false,
            around_shard: |call| call(),
            settled: 0,
            delivered: 0,
            heard_at: 0,
            connection: shard.connect(Peer::default()),
            shard,
            slices: Vec::new(),
            changed: Vec::new(),
            data_dir,
            _dir: dir,
        };
        rig.run();
        rig.session = rig.client.begin().unwrap();
        rig
    }

    /// Attaches a link on which the client has this role.
    pub fn attach(&mut self, address: &str, role: Role, selector: Option<&str>) -> LinkId {
        let (address, name) = (address.parse::<Address>().unwrap(), postino::client::unique_name());
        let attach = match role {
            Role::Sender => address.sender(name),
            Role::Receiver => address.receiver(name, selector, |_| {}),
        };
        let link = self.client.attach(self.session, attach).unwrap();
        self.run();
        link
    }

    pub fn send(&mut self, link: LinkId, message: &Bytes) {
        assert!(self.client.can_send(link), "the broker gave too little credit");
        self.client.send(link, false, None, &[], message, 0..message.len());
    }

    pub fn advance(&mut self, ms: u64) {
        self.now = Now { mono: self.now.mono + ms, unix: self.now.unix + ms };
        self.run();
    }

    /// Lets both ends and the disk work until none has more to do at this time.
    pub fn run(&mut self) {
        loop {
            let mut output = Vec::new();
            self.client.take_output(&mut output);
            let (input, connection, now) = (output.concat(), self.connection, self.now);
            let mut due = None;
            let (slices, changed) = (&mut self.slices, &mut self.changed);
            (self.around_shard)(&mut || {
                self.shard.set_time(now);
                self.shard.receive(connection, &input);
                due = self.shard.turn();
                self.shard.take_changed(changed);
                self.shard.take_output(connection, slices);
            });
            let answer = slices.concat();
            slices.clear();
            changed.clear();
            self.hear(&answer);
            let worked = !self.disk_stalled && self.work_disk();
            if !worked && answer.is_empty() && due.is_none_or(|due| due > now.mono) {
                return;
            }
        }
    }

    fn hear(&mut self, mut answer: &[u8]) {
        if !answer.is_empty() {
            self.heard_at = self.now.mono;
        }
        while let Some(event) = self.client.next_event(&mut answer).unwrap() {
            match event {
                Event::Transfer { .. } => self.delivered += 1,
                Event::Disposition { first, last, .. } => {
                    self.settled += u64::from(last - first) + 1
                }
                _ => {}
            }
        }
    }

    fn work_disk(&mut self) -> bool {
        let (disk, mut write, mut job) = (self.data_dir.disk(0), None, None);
        (self.around_shard)(&mut || {
            (write, job) = (self.shard.take_write(), self.shard.take_job())
        });
        let worked = write.is_some() || job.is_some();
        if let Some((_, write)) = write {
            disk.write(&segment_name(write.segment), write.offset, &write.pieces).unwrap();
            (self.around_shard)(&mut || self.shard.write_done(0));
        }
        let mut done = job.map(|(_, job)| job.run(&*disk));
        (self.around_shard)(&mut || {
            done.take().into_iter().for_each(|done| self.shard.job_done(0, done).unwrap())
        });
        worked
    }
}
