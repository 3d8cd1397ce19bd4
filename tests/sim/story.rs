//! One seed's life: rounds of traffic, each ended by some disaster, and then the reckoning.

use fastrand::Rng;
use postino::broker::Options;

use crate::catalogue::{Choice, PLAIN, To, rules};
use crate::client::Stage;
use crate::clock::{MS, SECOND, Time, trace};
use crate::disk::Trouble;
use crate::message::Message;
use crate::model::Fate;
use crate::world::World;

const CORES_MAX: usize = 3;
/// What a log's two checkpoint files take.
const CHECKPOINT_BYTES: u64 = 512 << 10;
/// Longer than any delay, retry or wait for room.
const SILENCE: Time = 5 * SECOND;
/// An empty log keeps the segment that it writes to, and its spares.
const SEGMENTS_AT_REST: usize = 6;

/// How a run differs from the usual.
#[derive(Clone, Copy, Default)]
pub struct Variant {
    pub tracing: bool,
    pub sync_does_nothing: bool,
}

/// How the disk is short of room. The numbers are segments for each log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Room {
    Plenty,
    Limit(u64),
    Small(u64),
    /// Something else takes all that is left, at any moment.
    Taken,
}

struct Story {
    world: World,
    room: Room,
    options: Options,
    segment_bytes_max: u64,
    /// Whether everything has been consumed.
    reckoned: bool,
}

/// Runs one seed, and panics at the first wrong thing. Returns a digest of all that the broker said.
pub fn run(seed: u64, variant: Variant) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let rules = rules(|_| rng.bool().then(|| rng.usize(..CORES_MAX)));
    let segments = rng.u64(3..9);
    let rooms = [Room::Limit(segments), Room::Small(segments), Room::Taken];
    let room = rooms.get(rng.usize(..10)).copied().unwrap_or(Room::Plenty);
    let world = World::new(rng.fork(), rules, rng.usize(1..5), variant.tracing);
    world.drive.volume().syncs = !variant.sync_does_nothing;
    trace!(world.scene.clock, "room on the disk: {room:?}");
    let mut story =
        Story { world, room, options: options(1, 0), segment_bytes_max: 0, reckoned: false };
    for _ in 0..rng.u32(1..5) {
        story.start(true);
        story.round(rng.u32(20..200));
    }
    story.start(true);
    if rng.bool() {
        story.world.play(rng.u32(20..200));
    }
    story.reckon();
    story.world.digest
}

pub fn options(cores: usize, segment_bytes: u64) -> Options {
    let (memory_limit, disk_limit) = (64 << 20, None);
    Options { cores, segment_bytes, memory_limit, disk_limit, allow_anonymous: true, seed: 0 }
}

impl Story {
    /// Starts the broker, perhaps with other settings. With `accidents`, recovery may be cut short first.
    fn start(&mut self, accidents: bool) {
        let Self { world, options, .. } = self;
        let clock = &mut world.scene.clock;
        clock.now += clock.rng.u64(..300 * MS);
        if world.logs == 0 || accidents && clock.one_in(3) {
            options.cores = clock.rng.usize(1..=CORES_MAX);
            options.segment_bytes = clock.pick(&[2, 4, 4, 4, 8, 8, 16, 64]) << 10;
            options.memory_limit = clock.pick(&[16 << 10, 128 << 10, 64 << 20]);
        }
        options.seed = clock.rng.u64(..);
        self.segment_bytes_max = self.segment_bytes_max.max(options.segment_bytes);
        let logs = world.logs.max(options.cores) as u64;
        let mut volume = world.drive.volume();
        volume.capacity = match self.room {
            Room::Small(segments) => logs * (CHECKPOINT_BYTES + segments * self.segment_bytes_max),
            Room::Taken if logs == world.logs as u64 && clock.rng.bool() => volume.capacity,
            _ => u64::MAX,
        };
        options.disk_limit = match self.room {
            Room::Limit(segments) => Some(logs * segments * self.segment_bytes_max),
            _ => None,
        };
        drop(volume);
        world.scene.model.disk_is_short = self.room != Room::Plenty;
        while world.machine.is_none() {
            let clock = &mut world.scene.clock;
            if accidents && clock.one_in(3) {
                let trouble = clock.pick(&[Trouble::Stop, Trouble::Stop, Trouble::Error]);
                world.drive.volume().fuse = Some((clock.rng.u32(..20 * logs as u32), trouble));
            }
            world.boot(options.clone());
            let mut volume = world.drive.volume();
            (volume.fuse, volume.trouble) = (None, None);
            drop(volume);
            if world.machine.is_none() && world.scene.clock.rng.bool() {
                world.cut_power();
            }
        }
    }

    fn round(&mut self, actions: u32) {
        let world = &mut self.world;
        world.play(actions / 2);
        if self.room == Room::Taken {
            let mut volume = world.drive.volume();
            volume.capacity = volume.used("");
        }
        world.play(actions / 2);
        let clock = &mut world.scene.clock;
        match clock.rng.u32(..10) {
            0..4 => {
                let trouble = clock.pick(&[Trouble::Stop, Trouble::Stop, Trouble::Error]);
                world.scene.model.disk_is_short |= trouble == Trouble::Error;
                world.drive.volume().fuse = Some((clock.rng.u32(..40), trouble));
                world.play(actions);
            }
            4 => self.be_patient(World::await_answers),
            5 => self.close_and_rest(),
            6 if self.room == Room::Plenty => world.wind_down(),
            _ => {}
        }
        if self.world.scene.clock.one_in(3) { self.world.stop() } else { self.world.cut_power() }
    }

    /// Waits for something that may not come while the disk is full, and must once it has room.
    fn be_patient(&mut self, wait: impl Fn(&mut World) -> Result<(), String>) {
        let mut result = wait(&mut self.world);
        if result.is_err() && self.room == Room::Taken {
            self.world.drive.volume().capacity = u64::MAX;
            result = wait(&mut self.world);
        }
        // Where only consuming makes room, the operator restarts the broker on the same full disk,
        // and the reckoning must still get through.
        if result.is_err() && self.is_cramped() && !self.reckoned {
            self.world.stop();
            return self.start(false);
        }
        result.unwrap_or_else(|what| panic!("{what}"));
    }

    fn is_cramped(&self) -> bool {
        matches!(self.room, Room::Limit(_) | Room::Small(_))
    }

    fn close_and_rest(&mut self) {
        self.be_patient(close_all);
        // A message that has no room in the dead-letter queue is tried again for as long as that lasts.
        if self.reckoned || !self.is_cramped() {
            self.be_patient(rest);
        }
    }

    /// Consumes everything, and checks that it was all there and stays gone.
    fn reckon(&mut self) {
        trace!(self.world.scene.clock, "the reckoning begins");
        if self.room == Room::Taken {
            self.world.drive.volume().capacity = u64::MAX;
        }
        self.be_patient(World::await_answers);
        let world = &mut self.world;
        for slot in world.clients.keys().copied().collect::<Vec<_>>() {
            world.with(slot, |client, scene| client.discharge(false, scene));
        }
        drain(world);
        world.scene.model.check_nothing_is_lost(|backlog| !backlog.durable);
        drain_durable(world);
        // A dead letter needs room for its copy before it frees any, so a full disk can hold it up.
        if self.is_cramped() && self.world.scene.model.may_be_moving() {
            self.world.stop();
            self.room = Room::Plenty;
            self.start(false);
            drain_durable(&mut self.world);
        }
        self.check_sends_are_taken();
        self.world.scene.model.check_nothing_is_lost(|backlog| backlog.durable);
        self.reckoned = true;
        self.close_and_rest();
        let listing = self.world.drive.volume().listing();
        for log in 0..self.world.logs {
            let ours =
                |line: &&String| line.starts_with(&format!("{log}/")) && line.contains(".segment");
            let segments = listing.iter().filter(ours).count();
            assert!(segments <= SEGMENTS_AT_REST, "all is consumed, and the disk has {listing:?}");
        }
        self.world.cut_power();
        self.start(false);
        drain_durable(&mut self.world);
    }

    /// However full the disk was, an empty broker takes messages on every core.
    fn check_sends_are_taken(&mut self) {
        let world = &mut self.world;
        let link = world.with(0, |client, scene| client.attach_producer(None, false, scene));
        world.run_for(SECOND);
        for queue in PLAIN {
            let taken = (0..10).any(|_| {
                let message = Message::plain(To::Queue(queue));
                world.with(0, |client, scene| client.send(link, message, false, scene));
                world.run_for(SECOND);
                world.scene.model.units.last().is_some_and(|unit| unit.fate == Fate::Committed)
            });
            assert!(
                taken,
                "all is consumed, and sends are refused: {:?}",
                world.drive.volume().listing()
            );
        }
        drain(world);
    }
}

fn close_all(world: &mut World) -> Result<(), String> {
    for slot in world.clients.keys().copied().collect::<Vec<_>>() {
        match world.clients[&slot].stage {
            Stage::Opening => world.hang_up(slot),
            Stage::Open => world.with(slot, |client, scene| client.close(false, scene)),
            Stage::Closing | Stage::Closed => {}
        }
    }
    world.await_answers()
}

/// Waits until the broker asks for no more turns.
fn rest(world: &mut World) -> Result<(), String> {
    world.wait(|world| {
        let idle = world.machine.as_ref().is_none_or(|machine| machine.is_idle());
        (!idle).then(|| "the broker does not come to rest".into())
    })
}

/// Has the consumers that exist accept all that they can get.
fn drain(world: &mut World) {
    world.greedy = true;
    for slot in world.clients.keys().copied().collect::<Vec<_>>() {
        world.with(slot, |_, _| {});
    }
    let mut before = None;
    while before.replace(world.scene.model.deliveries) != Some(world.scene.model.deliveries) {
        world.run_for(SILENCE);
    }
    world.await_answers().unwrap_or_else(|what| panic!("{what}"));
}

/// Empties every queue and durable subscription, through new connections.
pub fn drain_durable(world: &mut World) {
    close_all(world).unwrap_or_else(|what| panic!("{what}"));
    world.run_for(100 * MS);
    let sources = |slot| Some((slot, world.habits.durable_sources(slot, &world.scene)));
    let sources: Vec<_> = (0..world.scene.own.len()).filter_map(sources).collect();
    // All attach before any waits: on a full disk, one's answer may need the room that another frees.
    sources.iter().filter(|it| !it.1.is_empty()).for_each(|it| world.connect(it.0));
    world.await_answers().unwrap_or_else(|what| panic!("{what}"));
    for (slot, sources) in sources {
        for from in sources {
            world.with(slot, |client, scene| client.attach_consumer(from, Choice::Any, scene));
        }
    }
    drain(world);
}
