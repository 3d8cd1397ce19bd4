//! Where the messages sent to one address are stored: through its route, and under matching wildcards.
//!
//! A path is worked out once and kept by its producer, until the directory's generation changes.

use smallvec::SmallVec;

use super::Context;
use super::login::{self, Right};
use crate::amqp::message::Summary;
use crate::broker::Refusal;
use crate::broker::mail::{Command, Reply};
use crate::broker::outlet::{Blocking, Outlet};
use crate::broker::work::{Sender, Work};
use crate::config::{Address, User};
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
                outlets.push(Outlet::new(place, &rules.config));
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
    #[inline(always)]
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
        self.publish_to_many(work, sender, message, summary, blocking)
    }

    fn publish_to_many(
        &mut self,
        work: &mut Work,
        sender: Sender,
        message: &[u8],
        summary: &Summary,
        blocking: Blocking,
    ) -> Result<(), Refusal> {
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
        self.outlets
            .iter()
            .filter_map(|outlet| outlet.room(message_bytes))
            .min()
            .unwrap_or(u64::MAX)
    }
}
