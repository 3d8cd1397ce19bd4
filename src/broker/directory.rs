//! The names that all cores share: where each destination lives, subscriptions, and client IDs.
//!
//! The directory's lock is taken when a link or connection opens or closes, never per message.
//! A destination's [`Place`] stays the same for as long as anyone holds it, so two stores never
//! own one name at once.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use blake2::{Blake2s256, Digest};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::limits::DESTINATIONS_MAX;
use super::{ConnectionId, Refusal, StoreId};
use crate::config::{Address, Kind, Pattern};
use crate::selector::Selector;

/// Names with this prefix are the broker's to give out.
pub const TEMPORARY_PREFIX: &str = "$temp/";

/// A destination as every core knows it.
#[derive(Debug)]
pub struct Place {
    pub address: Address,
    pub store: StoreId,
    /// Unique within this process.
    pub id: u64,
    /// The connection that a temporary destination belongs to.
    pub owner: Option<ConnectionId>,
    /// For the topic that stands for a wildcard: it gets a copy of what matching topics are sent.
    pub pattern: Option<Pattern>,
    /// Set once a temporary destination is gone.
    pub deleted: AtomicBool,
    /// The messages and bytes in its deepest backlog. Kept only if it has a limit.
    pub depth: AtomicU64,
    pub bytes: AtomicU64,
    /// Messages and bytes admitted under that limit, and not yet counted there.
    pub incoming: AtomicU64,
    pub incoming_bytes: AtomicU64,
    subscriptions: AtomicUsize,
    counts: Arc<Counts>,
}

#[derive(Debug)]
struct Counts {
    /// Destinations by store.
    places: Vec<AtomicUsize>,
    generation: AtomicU64,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.counts.places[self.store].fetch_sub(1, Ordering::Relaxed);
    }
}

/// What makes a named subscription the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SubscriptionKey {
    /// `None` for one that is shared across client IDs.
    pub client_id: Option<String>,
    pub name: String,
    pub durable: bool,
}

/// Whose messages a subscription leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoLocal {
    Nobody,
    Connection(ConnectionId),
    /// By the hash of a client ID.
    Client(u64),
}

/// What a subscriber asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    /// `None` for a subscription that lives and dies with one link.
    pub key: Option<SubscriptionKey>,
    pub selector: Option<Selector>,
    pub no_local: NoLocal,
    pub shared: bool,
    /// Who made it. No other user may consume or end it.
    pub user: Option<String>,
}

/// A subscription to a topic.
#[derive(Debug)]
pub struct Subscription {
    /// Unique within the data directory, and never 0.
    pub id: u64,
    pub topic: Arc<Place>,
    pub terms: Terms,
    pub ended: AtomicBool,
}

impl Subscription {
    pub fn is_durable(&self) -> bool {
        self.terms.key.as_ref().is_some_and(|key| key.durable)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.topic.subscriptions.fetch_sub(1, Ordering::AcqRel) == 1
            && self.topic.pattern.is_some()
        {
            self.topic.counts.generation.fetch_add(1, Ordering::AcqRel);
        }
    }
}

/// A number that changes whenever a send to some address would go elsewhere than before.
#[derive(Clone, Debug)]
pub struct Generation(Arc<Counts>);

impl Generation {
    pub fn get(&self) -> u64 {
        self.0.generation.load(Ordering::Acquire)
    }

    pub fn advance(&self) {
        self.0.generation.fetch_add(1, Ordering::AcqRel);
    }
}

pub struct Directory {
    places: HashMap<Address, Weak<Place>>,
    /// The size at which `places` is next cleared of dead entries.
    prune_at: usize,
    wildcards: Vec<Weak<Place>>,
    /// Each with its number of consumers.
    subscriptions: HashMap<SubscriptionKey, (Arc<Subscription>, usize)>,
    /// By container ID: its connections, and whether the one there asked to be alone.
    clients: HashMap<String, (usize, bool)>,
    counts: Arc<Counts>,
    cores: usize,
    secret: u64,
    next_place: u64,
    next_subscription: u64,
}

impl Directory {
    /// `secret` must differ from run to run: temporary names are made from it.
    pub fn new(stores: usize, cores: usize, secret: u64) -> Self {
        let counts = Counts {
            places: (0..stores).map(|_| AtomicUsize::new(0)).collect(),
            generation: AtomicU64::new(0),
        };
        Self {
            places: HashMap::new(),
            prune_at: 1024,
            wildcards: Vec::new(),
            subscriptions: HashMap::new(),
            clients: HashMap::new(),
            counts: Arc::new(counts),
            cores,
            secret,
            next_place: 0,
            next_subscription: 1,
        }
    }

    pub fn generation(&self) -> Generation {
        Generation(self.counts.clone())
    }

    pub fn find(&self, address: &Address) -> Option<Arc<Place>> {
        self.places.get(address)?.upgrade().filter(|place| !place.deleted.load(Ordering::Acquire))
    }

    /// The address that `name` means when nothing says its kind: an existing destination, the queue first.
    pub fn settle_kind(&self, name: &str) -> Address {
        let (queue, topic) = (Address::queue(name), Address::topic(name));
        if self.find(&queue).is_none() && self.find(&topic).is_some() { topic } else { queue }
    }

    /// Finds a destination, or gives it a place: on core `pinned`, else on the one with the fewest
    /// destinations, `near` among equals.
    pub fn place(
        &mut self,
        address: &Address,
        pinned: Option<usize>,
        near: usize,
    ) -> Result<Arc<Place>, Refusal> {
        if let Some(place) = self.find(address) {
            return Ok(place);
        }
        if address.name.starts_with(TEMPORARY_PREFIX) {
            return Err(Refusal::not_found(format!(
                "the temporary destination {} no longer exists",
                address.name
            )));
        }
        self.check_count()?;
        let load =
            |&store: &usize| (self.counts.places[store].load(Ordering::Relaxed), store != near);
        let store = pinned.map_or_else(
            || (0..self.cores).min_by_key(load).unwrap_or(0),
            |core| core % self.cores,
        );
        Ok(self.add(address.clone(), store, None))
    }

    pub fn place_temporary(
        &mut self,
        kind: Kind,
        owner: ConnectionId,
        store: StoreId,
    ) -> Result<Arc<Place>, Refusal> {
        self.check_count()?;
        // Knowing the name is what allows a send, so it must not be guessable from earlier ones.
        let digest =
            Blake2s256::digest([self.secret, self.next_place].map(u64::to_le_bytes).as_flattened());
        let token = u128::from_le_bytes(digest[..16].try_into().expect("the digest has 32 bytes"));
        Ok(self.add(
            Address::new(kind, format!("{TEMPORARY_PREFIX}{token:032x}")),
            store,
            Some(owner),
        ))
    }

    fn check_count(&self) -> Result<(), Refusal> {
        if self.counts.places.iter().map(|count| count.load(Ordering::Relaxed)).sum::<usize>()
            >= DESTINATIONS_MAX
        {
            return Err(Refusal::limit(format!(
                "the broker has its limit of {DESTINATIONS_MAX} destinations"
            )));
        }
        Ok(())
    }

    fn add(&mut self, address: Address, store: StoreId, owner: Option<ConnectionId>) -> Arc<Place> {
        let place = self.make_place(address, store, owner);
        self.publish(&place);
        place
    }

    /// A place that cannot be found until it is published.
    pub(super) fn make_place(
        &mut self,
        address: Address,
        store: StoreId,
        owner: Option<ConnectionId>,
    ) -> Arc<Place> {
        self.next_place += 1;
        self.counts.places[store].fetch_add(1, Ordering::Relaxed);
        let wildcard = address.kind == Kind::Topic && Pattern::is_pattern(&address.name);
        Arc::new(Place {
            pattern: wildcard.then(|| Pattern::new(&address.name)),
            address,
            store,
            id: self.next_place,
            owner,
            deleted: AtomicBool::new(false),
            depth: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            incoming: AtomicU64::new(0),
            incoming_bytes: AtomicU64::new(0),
            subscriptions: AtomicUsize::new(0),
            counts: self.counts.clone(),
        })
    }

    pub(super) fn publish(&mut self, place: &Arc<Place>) {
        if self.places.len() >= self.prune_at {
            self.places.retain(|_, place| place.strong_count() > 0);
            self.prune_at = self.places.len() * 2 + 1024;
        }
        if place.pattern.is_some() {
            self.wildcards.retain(|place| place.strong_count() > 0);
            self.wildcards.push(Arc::downgrade(place));
        }
        self.places.insert(place.address.clone(), Arc::downgrade(place));
    }

    /// Where a message for `place` is stored: there, and for a topic also under each wildcard
    /// that matches it and has subscribers.
    pub fn copies(&self, place: Arc<Place>) -> SmallVec<[Arc<Place>; 1]> {
        let mut copies: SmallVec<[_; 1]> = smallvec![place.clone()];
        if place.address.kind == Kind::Topic && place.owner.is_none() {
            let matches = |wildcard: &Arc<Place>| {
                wildcard.subscriptions.load(Ordering::Acquire) > 0
                    && wildcard
                        .pattern
                        .as_ref()
                        .is_some_and(|pattern| pattern.matches(&place.address.name))
            };
            copies.extend(self.wildcards.iter().filter_map(Weak::upgrade).filter(matches));
        }
        copies
    }

    /// Adds a consumer to the subscription that `terms` name, making it if need be. Also returns the
    /// idle subscription that it replaces, which the caller must remove from its store.
    pub fn subscribe(
        &mut self,
        topic: Arc<Place>,
        terms: Terms,
    ) -> Result<(Arc<Subscription>, Option<Arc<Subscription>>), Refusal> {
        if let Some(key) = &terms.key
            && let Some((old, consumers)) = self.subscriptions.get_mut(key)
        {
            check_user(old, terms.user.as_deref())?;
            let locked =
                |why| Err(Refusal::locked(format!("the subscription {:?} {why}", key.name)));
            let same = old.topic.id == topic.id
                && old.terms.selector == terms.selector
                && old.terms.no_local == terms.no_local;
            if old.terms.shared != terms.shared {
                return locked(if terms.shared {
                    "exists and is not shared"
                } else {
                    "exists and is shared"
                });
            } else if *consumers > 0 && !terms.shared {
                return locked("already has a consumer");
            } else if same {
                *consumers += 1;
                return Ok((old.clone(), None));
            } else if *consumers > 0 {
                return locked("has consumers with another topic or selector");
            }
        }
        let subscription = self.make_subscription(self.next_subscription, topic, terms);
        let replaced = self.register(&subscription, 1);
        Ok((subscription, replaced))
    }

    /// A subscription that cannot be found until it is registered.
    pub(super) fn make_subscription(
        &mut self,
        id: u64,
        topic: Arc<Place>,
        terms: Terms,
    ) -> Arc<Subscription> {
        self.next_subscription = self.next_subscription.max(id + 1);
        if topic.subscriptions.fetch_add(1, Ordering::AcqRel) == 0 && topic.pattern.is_some() {
            self.generation().advance();
        }
        Arc::new(Subscription { id, topic, terms, ended: AtomicBool::new(false) })
    }

    /// Returns the subscription with the same key, which this ends.
    pub(super) fn register(
        &mut self,
        subscription: &Arc<Subscription>,
        consumers: usize,
    ) -> Option<Arc<Subscription>> {
        let (old, _) = self
            .subscriptions
            .insert(subscription.terms.key.clone()?, (subscription.clone(), consumers))?;
        old.ended.store(true, Ordering::Release);
        Some(old)
    }

    pub fn subscription(
        &self,
        key: &SubscriptionKey,
        user: Option<&str>,
    ) -> Result<Arc<Subscription>, Refusal> {
        let missing =
            || Refusal::not_found(format!("there is no durable subscription {:?}", key.name));
        let (subscription, _) = self.subscriptions.get(key).ok_or_else(missing)?;
        check_user(subscription, user).map(|()| subscription.clone())
    }

    /// Whoever it belongs to.
    pub fn find_subscription(&self, key: &SubscriptionKey) -> Option<Arc<Subscription>> {
        self.subscriptions.get(key).map(|(subscription, _)| subscription.clone())
    }

    /// Takes a consumer off a subscription, and says whether that ended it.
    pub fn leave(&mut self, subscription: &Arc<Subscription>) -> bool {
        let left = self.consumers(subscription).map_or(0, |consumers| {
            *consumers -= 1;
            *consumers
        });
        let ends = left == 0 && !subscription.is_durable();
        if ends {
            self.end(subscription);
        }
        ends
    }

    /// Ends a durable subscription, unless it has consumers.
    pub fn unsubscribe(&mut self, subscription: &Arc<Subscription>) -> Result<(), Refusal> {
        if self.consumers(subscription).is_some_and(|consumers| *consumers > 0) {
            return Err(Refusal::locked(
                "the subscription cannot be removed while it has consumers",
            ));
        }
        self.end(subscription);
        Ok(())
    }

    /// Ends a subscription whatever its consumers.
    pub fn end(&mut self, subscription: &Arc<Subscription>) {
        subscription.ended.store(true, Ordering::Release);
        if let Some(key) = &subscription.terms.key
            && self.consumers(subscription).is_some()
        {
            self.subscriptions.remove(key);
        }
    }

    fn consumers(&mut self, subscription: &Arc<Subscription>) -> Option<&mut usize> {
        let (current, consumers) = self.subscriptions.get_mut(subscription.terms.key.as_ref()?)?;
        Arc::ptr_eq(current, subscription).then_some(consumers)
    }

    /// Registers a connection's container ID, unless it or one already there wants to be alone with it.
    pub fn connect(&mut self, container_id: &str, sole: bool) -> bool {
        let (connections, alone) = self.clients.entry_ref(container_id).or_insert((0, sole));
        let allowed = *connections == 0 || !(sole || *alone);
        *connections += usize::from(allowed);
        allowed
    }

    pub fn disconnect(&mut self, container_id: &str) {
        if let Some((connections, _)) = self.clients.get_mut(container_id) {
            *connections -= 1;
            if *connections == 0 {
                self.clients.remove(container_id);
            }
        }
    }
}

fn check_user(subscription: &Subscription, user: Option<&str>) -> Result<(), Refusal> {
    if subscription.terms.user.as_deref().is_some_and(|owner| Some(owner) != user) {
        return Err(Refusal::unauthorized("the subscription belongs to another user"));
    }
    Ok(())
}
