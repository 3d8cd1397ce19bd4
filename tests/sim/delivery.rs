//! The checks that every delivery must pass.

use postino::amqp::message::{Scalar, View};
use postino::broker::store::{ORIGIN_PROPERTY, REASON_PROPERTY, SUBSCRIPTION_PROPERTY};

use crate::catalogue::{Choice, DEAD, RETRY, STRICT, To};
use crate::clock::{Clock, trace};
use crate::message::{is_intact, number_of};
use crate::model::{Consumer, Copy, Fate, Model, State, Unit};

/// A message's number, and the index of one of its copies.
pub type CopyId = (usize, usize);

/// How far back in a consumer's deliveries order is checked.
const ORDER_WINDOW: usize = 24;

fn text<'a>(view: &View<'a>, property: &str) -> Option<&'a str> {
    match view.property(property)? {
        Scalar::String(text) => Some(text),
        _ => None,
    }
}

impl Model {
    pub fn copy(&mut self, (number, index): CopyId) -> &mut Copy {
        &mut self.sent[number].copies[index]
    }

    pub fn deliver(&mut self, to: usize, bytes: &[u8], clock: &Clock) -> CopyId {
        let number = number_of(bytes).filter(|&number| number < self.sent.len());
        let number = number.expect("a delivery is not a message that was sent");
        let (view, backlog) = (View::new(bytes), self.consumers[to].backlog);
        let count = view.delivery_count();
        trace!(clock, "consumer {to}: gets message {number}, failed {count} times");
        let sent = &self.sent[number];
        assert!(is_intact(&sent.bytes, bytes, backlog == DEAD), "message {number} has changed");
        self.deliveries += 1;
        let id = if backlog == DEAD {
            self.find_moved(number, &view, clock)
        } else {
            self.check_terms(number, to, clock);
            self.find_copy(number, backlog)
        };
        let unit = self.sent[number].unit;
        self.resolve(unit, Fate::Committed, format_args!("its message {number} is delivered"));
        if self.consumers[to].browse {
            self.check_browsed(id, to);
        } else {
            self.check_available(id);
            self.check_group(number, to);
            self.check_order(id, to, count);
            self.take(id, to, count);
        }
        self.consumers[to].seen.push(number);
        id
    }

    fn check_terms(&self, number: usize, to: usize, clock: &Clock) {
        let (message, consumer) = (&self.sent[number].message, &self.consumers[to]);
        assert!(consumer.choice.matches(message.colour), "message {number} fails the selector");
        assert!(!consumer.refused.contains(&number), "message {number} was refused here");
        assert!(message.due <= Some(clock.unix_ms()), "message {number} is early");
        let expiry = message.expiry.filter(|_| message.ttl.is_none()).unwrap_or(u64::MAX);
        assert!(expiry > consumer.asked_at_ms, "message {number} has expired");
    }

    /// The copy in a backlog. One that may have begun in time for the message gets it now.
    fn find_copy(&mut self, number: usize, backlog: usize) -> CopyId {
        let (sent, holder) = (&mut self.sent[number], &self.backlogs[backlog]);
        let index = sent.copies.iter().position(|copy| copy.backlog == backlog);
        let index = index.unwrap_or_else(|| {
            let matches =
                holder.filter.map_or(sent.message.to == To::Queue(backlog), |it| it.matches(sent));
            assert!(matches, "message {number} is not for {}", holder.name);
            let in_time = self.units[sent.unit].committed_at > holder.asked_at;
            assert!(in_time, "message {number} is older than {}", holder.name);
            sent.copies.push(Copy::new(backlog, 0));
            sent.copies.len() - 1
        });
        (number, index)
    }

    /// The copy that a message in the dead-letter queue was.
    fn find_moved(&mut self, number: usize, view: &View, clock: &Clock) -> CopyId {
        let origin = text(view, SUBSCRIPTION_PROPERTY).or(text(view, ORIGIN_PROPERTY));
        let backlog = self.backlogs.iter().position(|backlog| Some(&*backlog.name) == origin);
        let backlog = backlog.unwrap_or_else(|| panic!("message {number} comes from {origin:?}"));
        let id = self.find_copy(number, backlog);
        let (reason, expiry) = (text(view, REASON_PROPERTY), self.sent[number].message.expiry);
        let justified = match reason {
            Some("rejected") => self.copy(id).rejected,
            Some("expired") => backlog == RETRY && expiry.is_some_and(|at| at <= clock.unix_ms()),
            _ => [RETRY, STRICT].contains(&backlog),
        };
        assert!(justified, "message {number} was moved from {origin:?} as {reason:?}");
        if !self.copy(id).moved {
            self.check_available(id);
            let copy = self.copy(id);
            (copy.moved, copy.state, copy.failed) = (true, State::Ready, None);
        }
        id
    }

    /// A browser may lag behind consumers, but not by more than its own life.
    fn check_browsed(&self, (number, index): CopyId, to: usize) {
        let (sent, browser) = (&self.sent[number], &self.consumers[to]);
        let gone_at = match sent.copies[index].state {
            State::Consumed { at } => at,
            State::Enlisted { unit } => self.units[unit].committed_at,
            _ => u64::MAX,
        };
        assert!(gone_at > browser.asked_at, "message {number} is browsed after it was consumed");
        let again = browser.backlog != DEAD && browser.seen.contains(&number);
        assert!(!again, "message {number} is browsed twice");
    }

    /// Checks that nobody holds a copy or has consumed it.
    fn check_available(&mut self, id: CopyId) {
        let number = id.0;
        match self.copy(id).state {
            State::Ready => {}
            State::Held { consumer } => assert!(
                !self.consumers[consumer].active,
                "message {number} is delivered while consumer {consumer} holds it"
            ),
            State::Accepted { consumer, heard } => {
                let consumer = &self.consumers[consumer];
                let forgotten =
                    consumer.run < self.run || self.broken[consumer.connection] && !heard;
                assert!(forgotten, "message {number} returns after it was accepted");
            }
            State::Enlisted { unit } => {
                let evidence = format_args!("message {number}, which it acknowledged, returns");
                self.resolve(unit, Fate::Aborted, evidence);
            }
            State::Consumed { .. } => panic!("message {number} returns after it was consumed"),
        }
    }

    /// Checks that no other consumer is working on the message's group.
    fn check_group(&self, number: usize, to: usize) {
        // A group moves on from a consumer that will not take one of its messages.
        let choosy = |it: &Consumer| it.choice != Choice::Any || !it.refused.is_empty();
        let group = self.sent[number].message.group.filter(|_| !choosy(&self.consumers[to]));
        let Some(group) = group else { return };
        for &other in &self.backlogs[self.consumers[to].backlog].consumers {
            let rival = &self.consumers[other];
            if other == to || !rival.active || choosy(rival) {
                continue;
            }
            let shared =
                rival.seen.iter().find(|&&seen| self.sent[seen].message.group == Some(group));
            assert!(shared.is_none(), "the group of message {number} belongs to consumer {other}");
        }
    }

    /// Checks that a consumer that is alone was sent nothing earlier that should have come later.
    fn check_order(&self, (number, index): CopyId, to: usize, count: u32) {
        let (sent, consumer) = (&self.sent[number], &self.consumers[to]);
        let (message, unit) = (&sent.message, &self.units[sent.unit]);
        // A message waits for a retry after a failure, or after a move that the disk had no room for.
        let retries = consumer.backlog == RETRY || self.disk_is_short;
        let returned = sent.copies[index].delivered_in == Some(self.run) || count > 0 && retries;
        if !consumer.alone || consumer.backlog == DEAD || returned || message.due.is_some() {
            return;
        }
        for &other in consumer.seen.iter().rev().take(ORDER_WINDOW) {
            let earlier = &self.sent[other];
            let plain = |unit: &Unit| !unit.transactional && !unit.repeated;
            let one_stream = sent.unit == earlier.unit
                || (sent.connection, sent.producer) == (earlier.connection, earlier.producer)
                    && plain(unit)
                    && plain(&self.units[earlier.unit]);
            let before = unit.committed_at < earlier.at || one_stream && number < other;
            let waiting = unit.committed_at < consumer.asked_at;
            let overtaken = before && message.priority >= earlier.message.priority
                || waiting && message.priority > earlier.message.priority;
            let held_back =
                retries && message.group.is_some() && message.group != earlier.message.group;
            assert!(!overtaken || held_back, "message {number} comes after message {other}");
        }
    }

    fn take(&mut self, id: CopyId, to: usize, count: u32) {
        let (number, backlog) = (id.0, self.consumers[to].backlog);
        let copy = &mut self.sent[number].copies[id.1];
        assert!(copy.moved == (backlog == DEAD), "message {number} was moved, and is still here");
        if let Some((connection, least)) = copy.failed.take() {
            assert!(
                count >= least || self.broken[connection],
                "a failure of message {number} was not counted"
            );
        }
        (copy.state, copy.delivered_in) = (State::Held { consumer: to }, Some(self.run));
        copy.failures = count;
        if self.backlogs[backlog].open && !copy.moved {
            copy.incarnation = self.backlogs[backlog].incarnation;
        }
    }
}
