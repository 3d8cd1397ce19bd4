//! What the broker may and must do, judged from what clients have said and heard.
//!
//! A message has a copy for each queue or subscription that should get it. Every send and every
//! transaction is a unit, whose fate is in doubt until an answer or a delivery reveals it; all later
//! evidence must then agree, which is what it means for a unit to be whole.

use bytes::Bytes;

use crate::catalogue::{Choice, LOSSY, QUEUES, RETRY, STRICT, To, WILDCARD};
use crate::clock::{Clock, DELAY_MAX, Time};
use crate::message::Message;

/// Orders what clients say and hear.
pub type Tick = u64;

#[derive(Default)]
pub struct Model {
    pub tick: Tick,
    /// Counts the broker's starts.
    pub run: u32,
    pub sent: Vec<Sent>,
    pub units: Vec<Unit>,
    pub backlogs: Vec<Backlog>,
    pub consumers: Vec<Consumer>,
    /// By connection, whether it ended without an answered close.
    pub broken: Vec<bool>,
    pub deliveries: u64,
    /// Whether the disk may have been short of room in this run, or have failed to give it.
    pub disk_is_short: bool,
}

#[derive(Debug)]
pub struct Sent {
    pub message: Message,
    pub bytes: Bytes,
    pub unit: usize,
    pub connection: usize,
    /// Unique within the connection.
    pub producer: u32,
    pub at: Tick,
    pub run: u32,
    pub copies: Vec<Copy>,
}

#[derive(Debug)]
pub struct Unit {
    pub fate: Fate,
    /// When the broker said that it had committed.
    pub committed_at: Tick,
    pub transactional: bool,
    /// Whether it was sent again, so that a refusal says nothing of the first attempt.
    pub repeated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Open,
    InDoubt,
    Committed,
    Aborted,
}

#[derive(Debug)]
pub struct Copy {
    pub backlog: usize,
    pub state: State,
    /// Whether it has been seen in the dead-letter queue, and so is no longer in its backlog.
    pub moved: bool,
    /// Copies up to this incarnation of the backlog need not survive.
    pub incarnation: u32,
    pub rejected: bool,
    /// The run in which it was last delivered.
    pub delivered_in: Option<u32>,
    /// Its delivery count then.
    pub failures: u32,
    /// The delivery count that it must have reached if this connection is still whole.
    pub failed: Option<(usize, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    Held {
        consumer: usize,
    },
    /// `heard` once the broker has read it.
    Accepted {
        consumer: usize,
        heard: bool,
    },
    Enlisted {
        unit: usize,
    },
    Consumed {
        at: Tick,
    },
}

#[derive(Debug, Default)]
pub struct Backlog {
    /// A queue's address, or a subscription's name.
    pub name: String,
    pub filter: Option<Filter>,
    pub durable: bool,
    /// Whether it is known to exist, so that it must get what is sent now.
    pub open: bool,
    /// Goes up whenever it may have been emptied.
    pub incarnation: u32,
    pub asked_at: Tick,
    /// The consumers that the broker may still know of, browsers aside.
    pub consumers: Vec<usize>,
    /// When the last one to leave has surely given its messages back.
    pub calm_at: Time,
}

/// What a subscription gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Filter {
    pub topic: usize,
    pub choice: Choice,
    pub not_from: Option<usize>,
}

#[derive(Debug)]
pub struct Consumer {
    pub backlog: usize,
    pub connection: usize,
    pub choice: Choice,
    pub browse: bool,
    pub run: u32,
    pub asked_at: Tick,
    pub asked_at_ms: u64,
    /// From the answer to its attach until its client lets go.
    pub active: bool,
    /// Whether no other consumer can have held messages back from it.
    pub alone: bool,
    pub seen: Vec<usize>,
    pub refused: Vec<usize>,
}

impl Filter {
    pub fn matches(&self, sent: &Sent) -> bool {
        let topic = sent.message.to.reaches(sent.message.colour).1;
        topic.is_some_and(|topic| self.topic == topic || self.topic == WILDCARD)
            && self.choice.matches(sent.message.colour)
            && self.not_from != Some(sent.connection)
    }
}

impl Copy {
    pub fn new(backlog: usize, incarnation: u32) -> Self {
        let (state, moved, rejected) = (State::Ready, false, false);
        Self {
            backlog,
            state,
            moved,
            incarnation,
            rejected,
            delivered_in: None,
            failures: 0,
            failed: None,
        }
    }
}

impl Model {
    pub fn new() -> Self {
        let mut model = Self::default();
        for (name, _) in QUEUES {
            let queue = model.add_backlog(format!("queue://{name}"), None, true);
            model.backlogs[queue].open = true;
        }
        model
    }

    pub fn tick(&mut self) -> Tick {
        self.tick += 1;
        self.tick
    }

    pub fn add_backlog(&mut self, name: String, filter: Option<Filter>, durable: bool) -> usize {
        let asked_at = self.tick();
        let backlog =
            Backlog { name, filter, durable, asked_at, incarnation: 1, ..Backlog::default() };
        self.backlogs.push(backlog);
        self.backlogs.len() - 1
    }

    /// The backlog may have been removed, with all that it held.
    pub fn doubt(&mut self, backlog: usize) {
        let backlog = &mut self.backlogs[backlog];
        (backlog.open, backlog.incarnation) = (false, backlog.incarnation + 1);
    }

    pub fn address(&self, to: To) -> String {
        match to {
            To::Queue(queue) => self.backlogs[queue].name.clone(),
            To::Topic(topic) => format!("topic://{}", crate::catalogue::TOPICS[topic]),
        }
    }

    pub fn add_unit(&mut self, fate: Fate) -> usize {
        let transactional = fate == Fate::Open;
        self.units.push(Unit { fate, committed_at: Tick::MAX, transactional, repeated: false });
        self.units.len() - 1
    }

    /// Takes evidence of a unit's fate.
    pub fn resolve(&mut self, number: usize, fate: Fate, evidence: std::fmt::Arguments) {
        let unit = &mut self.units[number];
        assert!(
            unit.fate == fate || unit.fate == Fate::InDoubt,
            "unit {number} is {:?}, yet {evidence}",
            unit.fate
        );
        unit.fate = fate;
    }

    /// The broker has said that a unit took effect.
    pub fn confirm(&mut self, unit: usize) {
        self.resolve(unit, Fate::Committed, format_args!("it is accepted"));
        self.units[unit].committed_at = self.tick().min(self.units[unit].committed_at);
    }

    pub fn send(
        &mut self,
        message: Message,
        unit: usize,
        connection: usize,
        producer: u32,
    ) -> usize {
        let (number, at, run) = (self.sent.len(), self.tick(), self.run);
        let bytes = message.encode(number, &self.address(message.to));
        let queues = message.to.reaches(message.colour).0;
        let mut sent = Sent { message, bytes, unit, connection, producer, at, run, copies: vec![] };
        for (index, backlog) in self.backlogs.iter().enumerate().filter(|(_, it)| it.open) {
            if backlog.filter.map_or(queues.contains(&index), |filter| filter.matches(&sent)) {
                sent.copies.push(Copy::new(index, backlog.incarnation));
            }
        }
        self.sent.push(sent);
        number
    }

    pub fn add_consumer(
        &mut self,
        backlog: usize,
        connection: usize,
        choice: Choice,
        browse: bool,
        clock: &Clock,
    ) -> usize {
        let (number, asked_at) = (self.consumers.len(), self.tick());
        let Backlog { consumers, calm_at, .. } = &mut self.backlogs[backlog];
        let alone = !browse && consumers.is_empty() && clock.now >= *calm_at;
        if !browse {
            consumers.iter().for_each(|&other| self.consumers[other].alone = false);
            consumers.push(number);
        }
        self.consumers.push(Consumer {
            backlog,
            connection,
            choice,
            browse,
            run: self.run,
            asked_at,
            asked_at_ms: clock.unix_ms(),
            active: false,
            alone,
            seen: Vec::new(),
            refused: Vec::new(),
        });
        number
    }

    pub fn consumer_attached(&mut self, consumer: usize) {
        self.consumers[consumer].active = true;
        self.backlogs[self.consumers[consumer].backlog].open = true;
    }

    /// The client lets go of a consumer.
    pub fn consumer_leaves(&mut self, consumer: usize) {
        self.consumers[consumer].active = false;
        let number = self.consumers[consumer].backlog;
        let Backlog { durable, consumers, .. } = &self.backlogs[number];
        if !durable && consumers.iter().all(|&other| !self.consumers[other].active) {
            self.doubt(number);
        }
    }

    /// The broker has let go of it too.
    pub fn consumer_gone(&mut self, consumer: usize, clock: &Clock) {
        let backlog = &mut self.backlogs[self.consumers[consumer].backlog];
        backlog.consumers.retain(|&other| other != consumer);
        backlog.calm_at = clock.now + 2 * DELAY_MAX;
    }

    pub fn restart(&mut self) {
        self.run += 1;
        for backlog in &mut self.backlogs {
            (backlog.consumers, backlog.calm_at) = (Vec::new(), 0);
        }
    }

    /// Whether some message could be on its way to the dead-letter queue.
    pub fn may_be_moving(&self) -> bool {
        let sent = self.sent.iter().filter(|sent| self.units[sent.unit].fate != Fate::Aborted);
        sent.flat_map(|sent| &sent.copies).any(|copy| {
            let consumed = matches!(copy.state, State::Consumed { .. });
            !consumed && !copy.moved && (copy.rejected || [RETRY, STRICT].contains(&copy.backlog))
        })
    }

    /// Checks that the backlogs that are `drained` have given up all that they had to.
    pub fn check_nothing_is_lost(&mut self, drained: impl Fn(&Backlog) -> bool) {
        let mut missing = Vec::new();
        for (number, sent) in self.sent.iter().enumerate() {
            for (index, copy) in sent.copies.iter().enumerate() {
                let backlog = &self.backlogs[copy.backlog];
                let kept = copy.moved
                    || copy.incarnation == backlog.incarnation
                        && !LOSSY.contains(&copy.backlog)
                        && (sent.message.expiry.is_none() || copy.backlog == RETRY);
                if kept && drained(backlog) && (sent.message.persistent || sent.run == self.run) {
                    missing.push((number, index, copy.state));
                }
            }
        }
        for &(number, _, state) in &missing {
            if let State::Enlisted { unit } = state {
                let evidence = format_args!("message {number}, which it acknowledged, is gone");
                self.resolve(unit, Fate::Committed, evidence);
            }
        }
        for (number, index, state) in missing {
            let sent = &self.sent[number];
            assert!(
                !matches!(state, State::Ready | State::Held { .. })
                    || self.units[sent.unit].fate != Fate::Committed,
                "message {number} is lost from {}: {:?} {:?}",
                self.backlogs[sent.copies[index].backlog].name,
                sent.message,
                sent.copies[index],
            );
        }
    }
}
