//! What an attach asks for: a producer, a consumer, a subscription, a temporary destination or a coordinator.

use std::sync::Arc;

use super::consumer::Consumer;
use super::login::{self, Right};
use super::path::Path;
use super::producer::Producer;
use super::{Answer, Connection, Context, Link, LinkRole, slot};
use crate::amqp::message::POSITION;
use crate::amqp::{
    Accept, Attach, Coordinator, ExpiryPolicy, Filter, LinkId, Role, SenderSettleMode, SessionId,
    Source, TargetKind, capability,
};
use crate::broker::Refusal;
use crate::broker::directory::{NoLocal, Place, SubscriptionKey, TEMPORARY_PREFIX, Terms};
use crate::broker::mail::{self, Command, ConsumerId, Reply};
use crate::config::{Address, Kind, check_name};
use crate::selector::Selector;

/// The kind that a terminus names among its capabilities.
pub(super) fn kind_of(capabilities: &[String]) -> Option<Kind> {
    capabilities.iter().find_map(|name| match name.as_str() {
        capability::QUEUE | capability::TEMPORARY_QUEUE => Some(Kind::Queue),
        capability::TOPIC | capability::TEMPORARY_TOPIC => Some(Kind::Topic),
        _ => None,
    })
}

/// The destination that an address means: by its prefix, else by `hint`, else by what exists.
pub(super) fn address_of(
    text: &str,
    hint: Option<Kind>,
    context: &Context,
) -> Result<Address, Refusal> {
    let (kind, name) = Address::split(text);
    check_name(name).map_err(|error| Refusal::invalid(error.to_string()))?;
    // Not every client keeps track of a temporary destination's kind, and its name is unique anyway.
    Ok(match kind.or(hint).filter(|_| !name.starts_with(TEMPORARY_PREFIX)) {
        Some(kind) => Address::new(kind, name),
        None => context.shared.directory().settle_kind(name),
    })
}

impl Connection {
    pub(super) fn on_attach(
        &mut self,
        session: SessionId,
        link: LinkId,
        attach: Attach,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        let mut accept = Box::new(Accept::echo(&attach));
        let offered = [capability::DELAYED_DELIVERY, capability::SHARED_SUBS];
        accept.offered_capabilities = attach
            .desired_capabilities
            .iter()
            .filter(|name| offered.contains(&name.as_str()))
            .cloned()
            .collect();
        let mut temporary = None;
        let role = if attach.role == Role::Receiver {
            LinkRole::Consumer(Box::new(self.attach_consumer(
                link,
                &attach,
                accept,
                &mut temporary,
                context,
            )?))
        } else {
            let role = self.attach_producer(&mut accept.target, &mut temporary, context)?;
            self.answers.push_back((0, Answer::Accept(link, accept)));
            role
        };
        *slot(&mut self.links, link.index()) = Some(Link { session, temporary, role });
        Ok(())
    }

    fn make_temporary(
        &self,
        capabilities: &[String],
        context: &mut Context,
    ) -> Result<Arc<Place>, Refusal> {
        let kind = kind_of(capabilities).unwrap_or(Kind::Queue);
        let place = context.shared.directory().place_temporary(kind, self.id, context.core)?;
        context.mail.command(place.store, Command::Declare(place.clone(), Reply::Nobody));
        Ok(place)
    }

    fn attach_producer(
        &self,
        target: &mut Option<TargetKind>,
        temporary: &mut Option<Arc<Place>>,
        context: &mut Context,
    ) -> Result<LinkRole, Refusal> {
        let target = match target.get_or_insert_with(|| TargetKind::Node(Default::default())) {
            TargetKind::Node(target) => target,
            TargetKind::Coordinator(coordinator) => {
                let offered = [
                    capability::LOCAL_TRANSACTIONS,
                    "amqp:multi-txns-per-ssn",
                    "amqp:multi-ssns-per-txn",
                ];
                *coordinator = Coordinator { capabilities: offered.map(String::from).into() };
                return Ok(LinkRole::Coordinator);
            }
        };
        if target.dynamic {
            let place = temporary.insert(self.make_temporary(&target.capabilities, context)?);
            target.address = Some(place.address.name.to_string());
        }
        let path = match target.address.as_deref() {
            None | Some("") => None,
            Some(text) => Some(Path::new(
                address_of(text, kind_of(&target.capabilities), context)?,
                self.user.as_deref(),
                context,
            )?),
        };
        Ok(LinkRole::Producer(Box::new(Producer::new(path))))
    }

    fn attach_consumer(
        &mut self,
        link: LinkId,
        attach: &Attach,
        mut accept: Box<Accept>,
        temporary: &mut Option<Arc<Place>>,
        context: &mut Context,
    ) -> Result<Consumer, Refusal> {
        if accept.source.is_none() {
            accept.source = Some(self.stored_source(attach, context)?);
        }
        let source = accept.source.as_mut().expect("set above");
        source.retain_known_filters();
        let selector = Selector::parse(source.selector().unwrap_or_default());
        let selector = selector.map_err(|error| Refusal::invalid(error.to_string()))?;
        let place = if source.dynamic {
            (source.durable, source.expiry_policy) = (0, ExpiryPolicy::LinkDetach);
            source.capabilities.retain(|name| name != capability::SHARED);
            let place = temporary.insert(self.make_temporary(&source.capabilities, context)?);
            source.address = Some(place.address.name.to_string());
            place.clone()
        } else {
            let text = source
                .address
                .as_deref()
                .ok_or_else(|| Refusal::invalid("the source has no address"))?;
            let address = address_of(text, kind_of(&source.capabilities), context)?;
            login::check(self.user.as_deref(), Right::Receive, &address)?;
            context.shared.place(&address, context.core)?
        };
        if place.owner.is_some_and(|owner| owner != self.id) {
            return Err(Refusal::unauthorized(format!(
                "only the connection that made {} may receive from it",
                place.address
            )));
        }
        let (browse, mut subscription) =
            (place.address.kind == Kind::Queue && source.is_copy(), None);
        let from = if place.address.kind == Kind::Queue {
            mail::Source::Queue { selector, browse }
        } else if source.durable > 0 && place.owner.is_some() {
            return Err(Refusal::invalid("a temporary topic cannot have a durable subscription"));
        } else {
            let terms = self.terms(&attach.name, source, selector);
            // One made before there were users has no owner, so its topic's permissions guard it.
            let old = terms
                .key
                .as_ref()
                .and_then(|key| context.shared.directory().subscription(key, None).ok());
            old.map_or(Ok(()), |old| {
                login::check(self.user.as_deref(), Right::Receive, &old.topic.address)
            })?;
            let (joined, replaced) = context.shared.directory().subscribe(place.clone(), terms)?;
            if let Some(old) = replaced {
                self.command(old.topic.store, context, |reply| Command::Unsubscribe(old, reply));
            }
            mail::Source::Subscription(subscription.insert(joined).clone())
        };
        self.serial += 1;
        let id = ConsumerId { connection: self.id, number: self.serial };
        self.consumers.insert(id.number, link);
        context.mail.command(
            place.store,
            Command::Attach(id, Box::new(mail::Attach { place: place.clone(), source: from })),
        );
        let presettled = attach.snd_settle_mode == SenderSettleMode::Settled
            || browse && attach.snd_settle_mode == SenderSettleMode::Mixed;
        let mut consumer = Consumer::new(id, place, subscription, accept, presettled, browse);
        consumer.positions = attach.desired_capabilities.iter().any(|name| name == POSITION);
        Ok(consumer)
    }

    fn terms(&self, link_name: &str, source: &Source, selector: Option<Selector>) -> Terms {
        let (durable, shared) = (source.durable > 0, source.has_capability(capability::SHARED));
        let name = if shared { subscription_name(link_name) } else { link_name };
        let key = (durable || shared)
            .then(|| self.key(name, source.has_capability(capability::GLOBAL), durable));
        let no_local = match (source.no_local(), &key) {
            (false, _) => NoLocal::Nobody,
            (true, None) => NoLocal::Connection(self.id),
            (true, Some(_)) => NoLocal::Client(self.sender.client),
        };
        Terms {
            key,
            selector,
            no_local,
            shared,
            user: self.user.as_ref().map(|user| user.name.clone()),
        }
    }

    fn key(&self, name: &str, global: bool, durable: bool) -> SubscriptionKey {
        SubscriptionKey {
            client_id: self.container_id.clone().filter(|_| !global),
            name: name.into(),
            durable,
        }
    }

    /// The source of the durable subscription that a link without one names, as for an unsubscribe.
    fn stored_source(&self, attach: &Attach, context: &Context) -> Result<Source, Refusal> {
        let global = attach.desired_capabilities.iter().any(|name| name == capability::GLOBAL);
        let key = self.key(
            if global { subscription_name(&attach.name) } else { &attach.name },
            global,
            true,
        );
        let subscription = context
            .shared
            .directory()
            .subscription(&key, self.user.as_ref().map(|user| user.name.as_str()))?;
        let terms = &subscription.terms;
        let capabilities = [
            (capability::TOPIC, true),
            (capability::SHARED, terms.shared),
            (capability::GLOBAL, global),
        ];
        let selector = terms.selector.as_ref().map(|selector| Filter::selector(selector.text()));
        Ok(Source {
            address: Some(subscription.topic.address.name.to_string()),
            durable: 2,
            expiry_policy: ExpiryPolicy::Never,
            filters: selector
                .into_iter()
                .chain((terms.no_local != NoLocal::Nobody).then(Filter::no_local))
                .collect(),
            capabilities: capabilities
                .into_iter()
                .filter(|it| it.1)
                .map(|it| it.0.into())
                .collect(),
            ..Source::default()
        })
    }

    /// Starts a link whose attach has just been answered.
    pub(super) fn on_accepted(&mut self, link: LinkId) {
        match self.link(link) {
            Some(LinkRole::Consumer(consumer)) => {
                consumer.answered = true;
                self.queue_pump(link);
            }
            Some(_) => self.refill(link),
            None => {}
        }
    }
}

/// The links of one shared subscription differ after a `|`.
fn subscription_name(link_name: &str) -> &str {
    link_name.split_once('|').map_or(link_name, |(name, _)| name)
}
