//! Moving a connection to the core of the first destination that it attaches to.
//!
//! Up to that attach no store has heard of the connection, so no letter can be on its way to it, and
//! it can take a new id on another core. The attach, and all input after it, wait for that.

use std::sync::Arc;

use super::attach::{address_of, kind_of};
use super::{Connection, Context};
use crate::amqp::{Attach, Event, Role, TargetKind};
use crate::broker::ConnectionId;
use crate::broker::directory::Place;

pub(super) struct Journey {
    attach: Event<'static>,
    /// Held so that a new destination keeps the core that it was given.
    place: Arc<Place>,
}

impl Connection {
    /// Puts an attach off if the connection is to move first, and otherwise gives the event back.
    pub(super) fn unless_moving<'a>(
        &mut self,
        event: Event<'a>,
        context: &Context,
    ) -> Option<Event<'a>> {
        let Event::Attach { session, link, attach } = event else { return Some(event) };
        let is_coordinator = matches!(attach.target, Some(TargetKind::Coordinator(_)))
            && attach.role == Role::Sender;
        let is_first = !is_coordinator && std::mem::take(&mut self.peer.can_move);
        let elsewhere = is_first
            .then(|| place_of(&attach, context))
            .flatten()
            .filter(|place| context.shared.core_of(place) != context.core);
        let attach = Event::Attach { session, link, attach };
        let Some(place) = elsewhere else { return Some(attach) };
        self.journey = Some(Box::new(Journey { attach, place }));
        None
    }

    pub fn moving_to(&self, context: &Context) -> Option<usize> {
        self.journey.as_ref().map(|journey| context.shared.core_of(&journey.place))
    }

    /// Goes on from the attach that was put off.
    pub fn arrive(&mut self, id: ConnectionId, context: &mut Context) {
        self.id = id;
        self.sender.connection = Some(id);
        self.alarm = None;
        // The rules may have changed while it was on neither core.
        self.reload(context);
        if let Some(journey) = self.journey.take() {
            self.on_control(journey.attach, context);
        }
        self.receive(&[], context);
    }
}

/// Where the destination that an attach names is, or would be. Asking creates nothing.
fn place_of(attach: &Attach, context: &Context) -> Option<Arc<Place>> {
    let (text, capabilities) = match (attach.role, &attach.source, &attach.target) {
        (Role::Receiver, Some(source), _) if !source.dynamic => {
            (&source.address, &source.capabilities)
        }
        (Role::Sender, _, Some(TargetKind::Node(target))) if !target.dynamic => {
            (&target.address, &target.capabilities)
        }
        _ => return None,
    };
    let address = address_of(text.as_deref()?, kind_of(capabilities), context).ok()?;
    context.shared.place(&address, context.core).ok()
}
