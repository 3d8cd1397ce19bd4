//! An operator's changes to a store, and where the messages of a move or a retry go.
//!
//! Every reply comes once the change is synced.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use hashbrown::HashMap;

use super::notes::Note;
use super::{CLIENT_PROPERTY, ORIGIN_PROPERTY, REASON_PROPERTY, SUBSCRIPTION_PROPERTY};
use super::{Store, Waiter};
use crate::amqp::message::{Scalar, Summary, View, rewrite};
use crate::broker::directory::{Place, Subscription, SubscriptionKey};
use crate::broker::mail::{BacklogId, Command, Mail, Reply};
use crate::broker::outlet::{Blocking, Outlet};
use crate::broker::work::{Sender, Work};
use crate::broker::{Refusal, Shared};
use crate::config::{Address, Kind};

impl Store {
    pub fn pause(&mut self, place: &Place, paused: bool, reply: Reply, mail: &mut Mail) {
        let Some(&number) = self.numbers.get(&place.id) else {
            return mail.reply(reply, Err(gone(&place.address)));
        };
        self.destinations.get_mut(&number).expect("numbered").paused = paused;
        self.upkeep.changed = true;
        self.touch_all(number);
        let note = Note::Pause { destination: number, paused };
        let mark = if place.owner.is_none() { self.note(&note) } else { 0 };
        self.after(mark, Waiter::Reply(reply, None), mail);
    }

    /// Gives a subscription its backlog, with no consumer.
    pub fn add_subscription(
        &mut self,
        subscription: Arc<Subscription>,
        reply: Reply,
        mail: &mut Mail,
    ) {
        let ended = subscription.ended.load(Acquire);
        let Some(topic) = (if ended { None } else { self.open(&subscription.topic) }) else {
            return mail.reply(reply, Err(Refusal::not_found("the subscription was removed")));
        };
        let number = topic.number;
        let slot = self.subscribe(number, subscription);
        let mark = self.work_on_slot(number, slot).0.created;
        self.after(mark, Waiter::Reply(reply, None), mail);
    }

    /// Ends a subscription, and detaches its consumers.
    pub fn remove_subscription(&mut self, id: BacklogId, reply: Reply, mail: &mut Mail) {
        match self.backlog(id).and_then(|(_, backlog)| backlog.subscription.clone()) {
            Some(subscription) => self.handle(Command::Unsubscribe(subscription, reply), mail),
            None => mail.reply(reply, Err(Refusal::not_found("the subscription was removed"))),
        }
    }
}

fn gone(address: &Address) -> Refusal {
    Refusal::not_found(format!("there is no {} {:?}", address.kind, address.name))
}

/// Gathers one commit's worth of messages that leave a backlog for other places.
pub struct Carrier {
    pub work: Work,
    shared: Arc<Shared>,
    /// `None` sends each message back to its origin.
    to: Option<Target>,
    origins: HashMap<Origin, Result<Target, String>>,
    /// With users, a sender must not pick the target of a retry by setting the origin itself.
    distrustful: bool,
}

/// What a dead letter says of where it came from: its address, subscription and client ID.
type Origin = [Option<String>; 3];

struct Target {
    outlet: Outlet,
    /// The one subscription to a topic that gets the message.
    subscription: Option<Arc<Subscription>>,
}

impl Carrier {
    /// For a move to the queue `to`, or else for a retry.
    pub fn new(shared: Arc<Shared>, to: Option<Arc<Place>>) -> Self {
        Self {
            work: Work::default(),
            to: to.map(|place| Target::new(place, None, &shared)),
            origins: HashMap::new(),
            distrustful: shared.rules().config.has_users(),
            shared,
        }
    }

    /// Adds a message, or says why it must stay. `moved` is whether the broker put it where it is.
    pub(super) fn add(&mut self, message: &[u8], moved: bool) -> Result<(), String> {
        if let Some(outlet) = &self.to {
            return outlet.take(message, &mut self.work);
        }
        let view = View::new(message);
        let origin =
            [ORIGIN_PROPERTY, SUBSCRIPTION_PROPERTY, CLIENT_PROPERTY].map(|name| {
                match view.property(name) {
                    Some(Scalar::String(text)) => Some(text.to_owned()),
                    _ => None,
                }
            });
        if origin[0].is_some() && self.distrustful && !moved {
            return Err(format!("its {ORIGIN_PROPERTY} was set by its sender, not by the broker"));
        }
        let outlet = self.origins.entry(origin).or_insert_with_key(|it| way_back(it, &self.shared));
        let marks = [ORIGIN_PROPERTY, REASON_PROPERTY, SUBSCRIPTION_PROPERTY, CLIENT_PROPERTY];
        outlet.as_ref().map_err(String::clone)?.take(&rewrite(message, &[], &marks), &mut self.work)
    }
}

fn way_back([address, name, client_id]: &Origin, shared: &Shared) -> Result<Target, String> {
    let address = address.as_ref().ok_or_else(|| format!("it has no {ORIGIN_PROPERTY}"))?;
    let address: Address =
        address.parse().map_err(|error| format!("its origin is not an address: {error}"))?;
    if address.kind == Kind::Queue {
        let place = shared.place(&address, 0).map_err(|refusal| refusal.reason)?;
        return Ok(Target::new(place, None, shared));
    }
    let name = name.as_ref().ok_or_else(|| {
        format!("it came from an unnamed subscription to {address}, which cannot be addressed")
    })?;
    let subscription = [true, false].into_iter().find_map(|durable| {
        let key = SubscriptionKey { client_id: client_id.clone(), name: name.clone(), durable };
        let found = shared.directory().find_subscription(&key);
        found.filter(|subscription| subscription.topic.address == address)
    });
    let subscription =
        subscription.ok_or_else(|| format!("its subscription {name:?} to {address} is gone"))?;
    Ok(Target::new(subscription.topic.clone(), Some(subscription), shared))
}

impl Target {
    fn new(place: Arc<Place>, subscription: Option<Arc<Subscription>>, shared: &Shared) -> Self {
        Self { outlet: Outlet::new(place, &shared.rules().config), subscription }
    }

    fn take(&self, message: &[u8], work: &mut Work) -> Result<(), String> {
        let subscription = self.subscription.as_ref();
        let summary = Summary::scan(message).map_err(|_| "it is not a valid message")?;
        let selector = subscription.and_then(|subscription| subscription.terms.selector.as_ref());
        if selector.is_some_and(|selector| !selector.matches(message)) {
            return Err("its subscription's selector no longer matches it".into());
        }
        self.outlet.check(Blocking::Impossible).map_err(|refusal| refusal.reason)?;
        let sender = Sender { client: subscription.map_or(0, |it| it.id), ..Sender::MOVER };
        self.outlet.publish(work, sender, message, &summary);
        Ok(())
    }
}
