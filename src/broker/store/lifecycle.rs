//! The lives of a store's destinations, subscriptions and consumers.
//!
//! Each change takes effect in memory at once. Only the reply to it waits for its note to be synced.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::backlog::Backlog;
use super::destination::Destination;
use super::dispatch::Consumer;
use super::notes::{Note, SubscriptionImage};
use super::{Store, Waiter};
use crate::broker::Refusal;
use crate::broker::directory::{Place, Subscription};
use crate::broker::mail::{Attach, BacklogId, ConsumerId, Event, Mail, Reply, Source};

impl Store {
    /// Finds or creates a destination. A temporary one that was deleted stays deleted.
    pub(super) fn open(&mut self, place: &Arc<Place>) -> Option<&mut Destination> {
        if !self.numbers.contains_key(&place.id) && !place.deleted.load(Ordering::Acquire) {
            let (number, policy) =
                (self.next_destination, self.shared.rules().config.policy(&place.address));
            self.next_destination += 1;
            let mut destination = Destination::new(number, place.clone(), policy);
            if place.owner.is_none() {
                destination.created = self
                    .note(&Note::Declare { destination: number, name: (&place.address).into() });
            }
            self.adopt(Box::new(destination));
        }
        self.destinations.get_mut(self.numbers.get(&place.id)?).map(Box::as_mut)
    }

    /// Like [`Self::open`], except that only a subscription creates a wildcard topic.
    pub(super) fn open_for_sends(&mut self, place: &Arc<Place>) -> Option<&mut Destination> {
        if place.pattern.is_some() && !self.numbers.contains_key(&place.id) {
            None
        } else {
            self.open(place)
        }
    }

    pub(super) fn adopt(&mut self, destination: Box<Destination>) {
        let number = destination.number;
        self.numbers.insert(destination.place.id, number);
        self.destinations.insert(number, destination);
        self.touch(number);
    }

    pub(super) fn delete(&mut self, place: &Arc<Place>, mail: &mut Mail) {
        let Some(number) = self.numbers.remove(&place.id) else { return };
        let mut destination = self.destinations.remove(&number).expect("numbered");
        for backlog in destination.backlogs.drain() {
            self.close(backlog, &format!("{} was deleted", place.address), mail);
        }
        destination.index.trim(u64::MAX, &mut self.storage);
        self.upkeep.changed = true;
        if place.owner.is_none() {
            let mark = self.note(&Note::Delete { destination: number });
            self.after(mark, Waiter::Reply(Reply::Nobody, Some(place.clone())), mail);
        }
    }

    pub(super) fn unsubscribe(&mut self, subscription: &Arc<Subscription>, mail: &mut Mail) {
        let Some(&number) = self.numbers.get(&subscription.topic.id) else { return };
        let topic = self.destinations.get_mut(&number).expect("numbered");
        let Some(slot) = topic.slot(subscription.id) else { return };
        let backlog = topic.remove_backlog(slot);
        topic.untrimmed += 1;
        let unused_wildcard = topic.backlogs.is_empty() && topic.place.pattern.is_some();
        if backlog.durable {
            self.note(&Note::Unsubscribe { destination: number, subscription: subscription.id });
        }
        self.close(backlog, "the subscription was removed", mail);
        self.upkeep.changed = true;
        if unused_wildcard {
            self.delete(&subscription.topic, mail);
        } else {
            self.touch(number);
        }
    }

    /// Tells the consumers of a backlog that has been removed.
    fn close(&mut self, backlog: Backlog, why: &str, mail: &mut Mail) {
        self.retired += backlog.counters;
        if let Some(subscription) =
            backlog.subscription.filter(|subscription| !subscription.ended.load(Ordering::Acquire))
        {
            self.shared.directory().end(&subscription);
        }
        for (_, consumer) in backlog.consumers {
            self.consumers.remove(&consumer.id);
            mail.event(Event::Closed(consumer.id, Refusal::deleted(why)));
        }
    }

    pub(super) fn attach(
        &mut self,
        id: ConsumerId,
        Attach { place, source }: Attach,
        mail: &mut Mail,
    ) {
        let now = self.now.mono;
        let ended = matches!(&source, Source::Subscription(subscription) if subscription.ended.load(Ordering::Acquire));
        let Some(destination) = (if ended { None } else { self.open(&place) }) else {
            return mail.event(Event::Closed(
                id,
                Refusal::not_found(format!(
                    "{} or the subscription to it was deleted",
                    place.address
                )),
            ));
        };
        let number = destination.number;
        let (slot, consumer) = match source {
            Source::Queue { selector, browse } => {
                let ready = &destination.backlogs[0].ready;
                let candidates = match selector.as_ref().and_then(|selector| selector.key()) {
                    Some(key) => Some(destination.lookups.candidates(key, ready, now)),
                    None => (browse || selector.is_some()).then(|| ready.clone()),
                };
                (0, Consumer::new(id, selector, browse, candidates))
            }
            Source::Subscription(subscription) => {
                (self.subscribe(number, subscription), Consumer::new(id, None, false, None))
            }
        };
        let store = self.id;
        let (backlog, _) = self.work_on_slot(number, slot);
        let (mark, subscription, own_slot) =
            (backlog.created, backlog.subscription_id(), backlog.attach(consumer));
        self.consumers.insert(id, (number, slot, own_slot));
        self.after(
            mark,
            Waiter::Event(Event::Attached(
                id,
                BacklogId { store, destination: number, subscription },
            )),
            mail,
        );
    }

    /// Finds or creates a subscription's backlog, and returns its slot.
    pub(super) fn subscribe(&mut self, number: u64, subscription: Arc<Subscription>) -> usize {
        let topic = &self.destinations[&number];
        if let Some(slot) = topic.slot(subscription.id) {
            return slot;
        }
        let from_seq = topic.next_seq;
        let image = SubscriptionImage::new(subscription.id, from_seq, &subscription.terms);
        let mut backlog = Backlog::new(Some(subscription), from_seq, image.is_some());
        if let Some(subscription) = image {
            backlog.created = self.note(&Note::Subscribe { destination: number, subscription });
        }
        self.destinations.get_mut(&number).expect("just seen").add_backlog(backlog)
    }
}
