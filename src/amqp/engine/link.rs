//! Links: attach, detach, and the credit that counts deliveries (section 2.6).
//!
//! A link is freed once both ends have sent their detach and the caller has called `detach`. Its
//! flows and its detach never overtake its transfers, so they wait while any of those is held back.

use super::{Engine, Event, Fault, LinkId, Origin, SessionId, Step, receive::Partial};
use crate::amqp::codec::{Items, Writer, descriptor};
use crate::amqp::fields::required;
use crate::amqp::performative::LinkFlow;
use crate::amqp::{Attach, Error, Fields, Role, Source, TargetKind, condition};

/// How many links over the limit may be waiting for the peer to confirm their refusal.
const REFUSED_LINKS_MAX: usize = 1024;

#[derive(Debug)]
pub(super) struct Link {
    pub session: SessionId,
    pub handle: u32,
    /// Meaningful while `theirs` is attached.
    pub peer_handle: u32,
    /// Ours.
    pub role: Role,
    pub ours: End,
    pub theirs: End,
    /// Whether the caller has given the id back.
    pub is_released: bool,
    /// Whether the engine refused it without the caller ever hearing of it.
    is_hidden: bool,
    /// The name and settle modes, while one end has yet to answer.
    request: Option<Box<Attach>>,
    pub delivery_count: u32,
    pub credit: u32,
    /// The deliveries that the peer may send: more than `credit` after that was lowered, since
    /// transfers may have been on their way.
    pub allowance: u32,
    pub drain: bool,
    pub message_bytes_max: u64,
    pub partial: Option<Box<Partial>>,
    pub held_count: u32,
    owed_flow: Option<Drain>,
    owed_detach: Option<(bool, Option<Box<Error>>)>,
}

impl Link {
    /// The allowance must not be zero.
    #[inline(always)]
    pub fn count_incoming_delivery(&mut self) {
        self.allowance -= 1;
        self.credit = self.credit.saturating_sub(1);
        self.delivery_count = self.delivery_count.wrapping_add(1);
    }
}

/// How far one end of a link has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Unattached,
    Attached,
    Detached,
}

/// The drain flag of a flow.
type Drain = bool;

/// Our half of a link that the peer asked for. Its name and settle modes are echoed.
#[derive(Clone, Debug, Default)]
pub struct Accept {
    pub source: Option<Source>,
    pub target: Option<TargetKind>,
    /// Defaults to that of [`super::Limits`].
    pub max_message_size: Option<u64>,
    pub offered_capabilities: Vec<String>,
    pub properties: Fields,
}

impl Accept {
    /// Agrees to the source and target that the peer named.
    pub fn echo(attach: &Attach) -> Self {
        Self { source: attach.source.clone(), target: attach.target.clone(), ..Self::default() }
    }
}

impl Engine {
    /// Asks for a link; [`Event::Attached`] brings the answer. Credit may be given at once.
    pub fn attach(&mut self, session: SessionId, attach: Attach) -> Result<LinkId, Error> {
        let id = self.add_link(session, &attach, attach.role)?;
        self.sessions[session.index()].unanswered.push_back(id);
        self.write_attach(id, attach);
        Ok(id)
    }

    /// Answers [`Event::Attach`]. Flows that came meanwhile made no event, so look at
    /// [`Self::credit`] and [`Self::drain_requested`] next.
    pub fn accept(&mut self, id: LinkId, accept: Accept) {
        let link = &mut self.links[id.index()];
        let Some(request) = link.request.take_if(|_| link.ours == End::Unattached) else { return };
        let Accept { source, target, max_message_size, offered_capabilities, properties } = accept;
        let attach = Attach {
            source,
            target,
            max_message_size,
            offered_capabilities,
            properties,
            ..*request
        };
        self.write_attach(id, attach);
        self.pay_owed(id);
    }

    /// Answers [`Event::Attach`] with a refusal, and gives the id back.
    pub fn refuse(&mut self, id: LinkId, error: Error) {
        self.detach(id, true, Some(error));
    }

    /// Detaches a link, or answers [`Event::Detach`], and gives the id back.
    pub fn detach(&mut self, id: LinkId, closed: bool, error: Option<Error>) {
        self.stop_link(id, closed, error.map(Box::new));
        self.links[id.index()].is_released = true;
        self.free_if_done(id);
    }

    #[inline]
    pub fn session_of(&self, id: LinkId) -> SessionId {
        self.links[id.index()].session
    }

    /// The deliveries that the sender of this link, whichever end that is, may still start.
    #[inline]
    pub fn credit(&self, id: LinkId) -> u32 {
        self.links[id.index()].credit
    }

    /// Lets the peer send `credit` deliveries from now, in place of what it had left.
    pub fn set_credit(&mut self, id: LinkId, credit: u32) {
        self.grant(id, credit, false);
    }

    /// As [`Self::set_credit`], and asks the peer to give up what it cannot use at once. The drain
    /// is over when [`Self::credit`] is zero.
    pub fn drain(&mut self, id: LinkId, credit: u32) {
        self.grant(id, credit, true);
    }

    /// Whether the peer waits for [`Self::drained`].
    #[inline]
    pub fn drain_requested(&self, id: LinkId) -> bool {
        self.links[id.index()].drain
    }

    /// Gives up the credit that is left, and tells the peer so after the transfers already sent.
    pub fn drained(&mut self, id: LinkId) {
        let link = &mut self.links[id.index()];
        link.delivery_count = link.delivery_count.wrapping_add(link.credit);
        (link.credit, link.drain) = (0, false);
        self.owe_flow(id, true);
    }

    fn grant(&mut self, id: LinkId, credit: u32, drain: Drain) {
        let link = &mut self.links[id.index()];
        debug_assert_eq!(link.role, Role::Receiver);
        if link.ours != End::Detached && link.theirs != End::Detached {
            (link.credit, link.drain) = (credit, drain);
            link.allowance = link.allowance.max(credit);
            self.owe_flow(id, drain);
        }
    }

    /// Applies the peer's flow, and returns whether the caller should hear of it.
    pub(super) fn on_link_flow(&mut self, id: LinkId, flow: LinkFlow, echo: bool) -> bool {
        let link = &mut self.links[id.index()];
        if link.ours == End::Detached {
            return false;
        }
        match (link.role, flow.link_credit, flow.delivery_count) {
            (Role::Sender, Some(link_credit), seen) => {
                let in_flight = link.delivery_count.wrapping_sub(seen.unwrap_or(0));
                (link.credit, link.drain) = (link_credit.saturating_sub(in_flight), flow.drain);
            }
            // Some senders count a delivery only at its last frame, and so seem to be behind.
            (Role::Receiver, _, Some(count)) if link.delivery_count.wrapping_sub(count) > 1 => {
                let given_up = count.wrapping_sub(link.delivery_count);
                link.delivery_count = count;
                link.credit = link.credit.saturating_sub(given_up);
                link.allowance = link.allowance.saturating_sub(given_up);
            }
            _ => {}
        }
        let (is_answered, drain) = (link.ours == End::Attached, link.drain);
        if echo {
            self.owe_flow(id, drain);
        }
        is_answered
    }

    fn owe_flow(&mut self, id: LinkId, drain: Drain) {
        let link = &mut self.links[id.index()];
        let answers_drain = link.role == Role::Sender && link.owed_flow == Some(true);
        link.owed_flow = Some(drain || answers_drain);
        self.pay_owed(id);
    }

    /// Writes the flow and the detach that are waiting, if their turn has come.
    pub(super) fn pay_owed(&mut self, id: LinkId) {
        let link = &mut self.links[id.index()];
        if link.held_count > 0 || link.ours == End::Unattached {
            return;
        }
        let (session, handle) = (link.session, link.handle);
        if let Some((closed, error)) = link.owed_detach.take() {
            let frame_bytes_max = self.peer_frame_bytes_max();
            self.write_on(session, |out| {
                out.composite(descriptor::DETACH, |out| {
                    out.uint(handle);
                    out.boolean(closed);
                    Error::write(error.as_deref(), out, frame_bytes_max);
                    3
                });
            });
            self.free_if_done(id);
        } else if let Some(drain) = link.owed_flow.take().filter(|_| link.ours == End::Attached) {
            // A receiver learns the count from the sender's attach.
            let is_known = link.role == Role::Sender || link.theirs != End::Unattached;
            let delivery_count = is_known.then_some(link.delivery_count);
            let flow = LinkFlow { handle, delivery_count, link_credit: Some(link.credit), drain };
            self.write_flow(session, Some(flow));
        }
    }

    fn add_link(&mut self, id: SessionId, attach: &Attach, role: Role) -> Result<LinkId, Error> {
        let session = &mut self.sessions[id.index()];
        let (handle, handle_max) = (session.handles.vacant_key() as u32, session.peer_handle_max);
        if handle > handle_max {
            let description = format!("the session has no handle left: handle-max is {handle_max}");
            return Err(Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description));
        }
        let request = Attach {
            name: attach.name.clone(),
            role,
            snd_settle_mode: attach.snd_settle_mode,
            rcv_settle_mode: attach.rcv_settle_mode,
            ..Attach::default()
        };
        let link = LinkId(self.links.insert(Link {
            session: id,
            handle,
            peer_handle: 0,
            role,
            ours: End::Unattached,
            theirs: End::Unattached,
            is_released: false,
            is_hidden: false,
            request: Some(Box::new(request)),
            delivery_count: 0,
            credit: 0,
            allowance: 0,
            drain: false,
            message_bytes_max: 0,
            partial: None,
            held_count: 0,
            owed_flow: None,
            owed_detach: None,
        }) as u32);
        session.handles.insert(link);
        Ok(link)
    }

    fn write_attach(&mut self, id: LinkId, mut attach: Attach) {
        let link = &mut self.links[id.index()];
        link.ours = End::Attached;
        if link.role == Role::Receiver {
            let default = self.limits.message_bytes_max;
            link.message_bytes_max = *attach.max_message_size.get_or_insert(default);
        }
        let (session, handle) = (link.session, link.handle);
        self.write_on(session, |out| attach.write(out, handle));
    }

    pub(super) fn on_attach(&mut self, session_id: SessionId, fields: Items) -> Step<'static> {
        let (attach, handle, initial_delivery_count) = Attach::read(fields)?;
        let session = &mut self.sessions[session_id.index()];
        if session.peer_handles.contains_key(&handle) {
            let description = format!("handle {handle} already has a link");
            return self.fail_session(session_id, condition::HANDLE_IN_USE, description);
        }
        let role = attach.role.opposite();
        let position = session.unanswered.iter().position(|id| {
            let request = self.links[id.index()].request.as_ref();
            request.is_some_and(|ours| ours.role == role && ours.name == attach.name)
        });
        let asked = position.and_then(|position| session.unanswered.remove(position));
        let id = match asked.map_or_else(|| self.add_link(session_id, &attach, role), Ok) {
            Ok(id) => id,
            Err(error) => {
                return self.fail_session(session_id, &error.condition, error.description);
            }
        };
        self.sessions[session_id.index()].peer_handles.insert(handle, id);
        let link = &mut self.links[id.index()];
        (link.theirs, link.peer_handle) = (End::Attached, handle);
        if role == Role::Receiver {
            link.delivery_count = initial_delivery_count;
        }
        let attach = Box::new(attach);
        if asked.is_some() {
            link.request = None;
            return Ok((!link.is_released).then_some(Event::Attached { link: id, attach }));
        }
        let Some(error) = self.check_attach(&attach) else {
            return Ok(Some(Event::Attach { session: session_id, link: id, attach }));
        };
        if self.links.len() > self.limits.links_max as usize + REFUSED_LINKS_MAX {
            return Err(Fault::Other(Box::new(error)));
        }
        self.links[id.index()].is_hidden = true;
        self.refuse(id, error);
        Ok(None)
    }

    /// The limit that a new link breaks, if any.
    fn check_attach(&self, attach: &Attach) -> Option<Error> {
        let count_max = self.limits.links_max;
        if self.links.len() > count_max as usize {
            let description = format!("a connection may have at most {count_max} links");
            return Some(Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description));
        }
        let source = attach.source.as_ref().and_then(|source| source.address.as_ref());
        let target = attach.target.as_ref().and_then(|target| target.node()?.address.as_ref());
        self.check_name("a link name", &attach.name).or_else(|| {
            source.into_iter().chain(target).find_map(|name| self.check_name("an address", name))
        })
    }

    pub(super) fn on_detach(&mut self, session: SessionId, mut fields: Items) -> Step<'static> {
        let handle: u32 = required(fields.field()?.unsigned()?, "handle")?;
        let closed = fields.field()?.flag()?;
        let error = Error::read(fields.field()?)?;
        let Some(id) = self.sessions[session.index()].peer_handles.remove(&handle) else {
            // fe2o3-amqp answers a refusal with two detaches.
            return Ok(None);
        };
        self.drop_partial(id);
        let link = &mut self.links[id.index()];
        (link.theirs, link.credit, link.drain) = (End::Detached, 0, false);
        let event = match (link.is_released, link.ours) {
            (true, _) => (!link.is_hidden).then_some(Event::Detached { link: id, error }),
            (false, End::Detached) => None,
            (false, _) => Some(Event::Detach { link: id, closed, error, origin: Origin::Peer }),
        };
        self.free_if_done(id);
        Ok(event)
    }

    /// Detaches a link that the peer has misused.
    #[cold]
    pub(super) fn fail_link(
        &mut self,
        id: LinkId,
        condition: &str,
        description: String,
    ) -> Step<'static> {
        let error = Some(Box::new(Error::new(condition, description)));
        self.stop_link(id, true, error.clone());
        Ok(Some(Event::Detach { link: id, closed: false, error, origin: Origin::Fault }))
    }

    /// Detaches our end, unless that is done. A link not yet answered is refused first.
    fn stop_link(&mut self, id: LinkId, closed: bool, error: Option<Box<Error>>) {
        self.drop_partial(id);
        let link = &mut self.links[id.index()];
        if link.ours == End::Detached {
            return;
        }
        link.owed_flow = None;
        self.accept(id, Accept::default());
        let link = &mut self.links[id.index()];
        (link.ours, link.credit, link.drain) = (End::Detached, 0, false);
        link.owed_detach = Some((closed, error));
        self.pay_owed(id);
    }

    fn free_if_done(&mut self, id: LinkId) {
        let link = &self.links[id.index()];
        if link.is_released && link.theirs == End::Detached && link.owed_detach.is_none() {
            self.sessions[link.session.index()].handles.remove(link.handle as usize);
            self.links.remove(id.index());
        }
    }
}
