//! Where the messages sent to one address are stored: through its route, and under matching wildcards.
//!
//! A path is worked out once and kept by its producer, until the directory's generation changes.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use smallvec::SmallVec;

use super::Context;
use super::login::{self, Right};
use crate::amqp::message::Summary;
use crate::broker::Refusal;
use crate::broker::directory::Place;
use crate::broker::mail::{Command, Reply};
use crate::broker::work::{Sender, Work};
use crate::config::{Address, User, WhenFull};
use crate::route::Router;

pub(super) struct Path {
    pub address: Address,
    generation: u64,
    router: Option<Box<Router>>,
    /// Every place that a message can reach, each once.
    outlets: SmallVec<[Outlet; 1]>,
    /// By the router's target, its outlets.
    targets: Vec<SmallVec<[usize; 2]>>,
}

struct Outlet {
    place: Arc<Place>,
    limit: Option<Limit>,
}

struct Limit {
    messages: u64,
    bytes: u64,
    blocks: bool,
}

/// What a full destination with the `block` policy does to a send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Blocking {
    /// Takes it, since its link had credit.
    ByCredit,
    /// Rejects it, since its link also serves other destinations.
    Impossible,
}

impl Path {
    pub fn new(
        address: Address,
        user: Option<&User>,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        login::check(user, Right::Send, &address)?;
        let (generation, rules) = (context.shared.generation.get(), context.shared.rules());
        let router = rules.routes.router(&address).map(Box::new);
        let (mut outlets, mut targets) = (SmallVec::<[Outlet; 1]>::new(), Vec::new());
        for target in
            router.as_ref().map_or(std::slice::from_ref(&address), |router| router.targets())
        {
            let mut indexes = SmallVec::new();
            for place in context.shared.copies(target, context.core)? {
                let known = place
                    .pattern
                    .as_ref()
                    .and_then(|_| outlets.iter().position(|outlet| outlet.place.id == place.id));
                indexes.push(known.unwrap_or(outlets.len()));
                if known.is_some() {
                    continue;
                }
                if place.pattern.is_none() {
                    context
                        .mail
                        .command(place.store, Command::Declare(place.clone(), Reply::Nobody));
                }
                let policy = rules.config.policy(&place.address);
                let limited = policy.max_messages.or(policy.max_bytes).is_some()
                    && policy.when_full != WhenFull::DropOldest;
                let (messages, bytes) =
                    (policy.max_messages.unwrap_or(u64::MAX), policy.max_bytes.unwrap_or(u64::MAX));
                outlets.push(Outlet {
                    place,
                    limit: limited.then_some(Limit {
                        messages,
                        bytes,
                        blocks: policy.when_full == WhenFull::Block,
                    }),
                });
            }
            targets.extend(router.is_some().then_some(indexes));
        }
        Ok(Self { address, generation, router, outlets, targets })
    }

    #[inline]
    pub fn is_stale(&self, context: &Context) -> bool {
        self.generation < context.generation
    }

    /// Adds a message to `work` for each place that it goes to, or for none.
    #[inline]
    pub fn publish(
        &mut self,
        work: &mut Work,
        sender: Sender,
        message: &[u8],
        summary: &Summary,
        blocking: Blocking,
    ) -> Result<(), Refusal> {
        if let ([outlet], None) = (&self.outlets[..], &self.router) {
            outlet.check(blocking)?;
            outlet.publish(work, sender, message, summary);
            return Ok(());
        }
        let mut chosen = SmallVec::<[usize; 16]>::new();
        match &mut self.router {
            None => chosen.extend(0..self.outlets.len()),
            Some(router) => {
                router.route(message, |target| chosen.extend_from_slice(&self.targets[target]))
            }
        }
        if chosen.len() > 1 {
            chosen.sort_unstable();
            chosen.dedup();
        }
        chosen.iter().try_for_each(|&outlet| self.outlets[outlet].check(blocking))?;
        chosen
            .iter()
            .for_each(|&outlet| self.outlets[outlet].publish(work, sender, message, summary));
        Ok(())
    }

    pub fn flush_hits(&mut self) {
        if let Some(router) = &mut self.router {
            router.flush_hits();
        }
    }

    pub fn is_routed(&self) -> bool {
        self.router.is_some()
    }

    /// How many more messages of this size the destinations that block when full will take.
    pub fn room(&self, message_bytes: u64) -> u64 {
        let room = |Outlet { place, limit }: &Outlet| {
            let limit = limit.as_ref().filter(|limit| limit.blocks)?;
            let by_bytes = limit
                .bytes
                .saturating_sub(place.bytes.load(Relaxed))
                .div_ceil(message_bytes.max(1));
            Some(by_bytes.min(limit.messages.saturating_sub(place.depth.load(Relaxed))))
        };
        self.outlets.iter().filter_map(room).min().unwrap_or(u64::MAX)
    }
}

impl Outlet {
    #[inline]
    fn check(&self, blocking: Blocking) -> Result<(), Refusal> {
        let place = &*self.place;
        if place.owner.is_some() && place.deleted.load(Acquire) {
            return Err(Refusal::not_found(format!(
                "the temporary destination {} no longer exists",
                place.address.name
            )));
        }
        match self.limit.as_ref().filter(|limit| !limit.blocks || blocking == Blocking::Impossible)
        {
            Some(limit)
                if place.incoming.load(Relaxed) + place.depth.load(Relaxed) >= limit.messages =>
            {
                Err(Refusal::limit(format!(
                    "{} is full: it has its max_messages of {}",
                    place.address, limit.messages
                )))
            }
            Some(limit)
                if place.incoming_bytes.load(Relaxed) + place.bytes.load(Relaxed)
                    >= limit.bytes =>
            {
                Err(Refusal::limit(format!(
                    "{} is full: it has its max_bytes of {}",
                    place.address, limit.bytes
                )))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn publish(&self, work: &mut Work, sender: Sender, message: &[u8], summary: &Summary) {
        let publish = work.publish(&self.place, sender, message, summary);
        if self.limit.is_some() {
            publish.admit(message.len() as u64);
        }
    }
}
