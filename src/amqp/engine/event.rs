//! What the engine tells its caller, and the ids that it uses to do so.

use std::borrow::Cow;

use crate::amqp::{Attach, DeliveryState, Error, Open, Role, SaslInit, TxnId};

/// Something that the peer did.
#[derive(Debug, PartialEq)]
pub enum Event<'a> {
    /// A client wants to log in. No input is consumed until `sasl_outcome` answers.
    SaslInit(Box<SaslInit>),
    /// On a server, no input is consumed until `open` answers or `close` refuses.
    Open(Box<Open>),
    /// The peer began a session, which has been answered, or it answered our `begin`.
    Begin { session: SessionId },
    /// The peer asks for a link. Answer, now or later, with `accept` or `refuse`.
    Attach { session: SessionId, link: LinkId, attach: Box<Attach> },
    /// The peer answered our `attach`; see [`Attach::is_refusal`].
    Attached { link: LinkId, attach: Box<Attach> },
    /// The credit or drain flag of `link` may have changed, or the session's window, which was
    /// shut, has opened, so that any of its links may be able to send again; or both.
    Flow { session: SessionId, link: Option<LinkId>, window_opened: bool },
    /// A whole message. It is borrowed from the input unless it came in several frames.
    Transfer {
        session: SessionId,
        link: LinkId,
        delivery_id: u32,
        settled: bool,
        txn: Option<TxnId>,
        payload: Cow<'a, [u8]>,
    },
    /// The peer gave up a delivery, which used one credit and needs no settling.
    Aborted { link: LinkId },
    /// The peer, as `role`, speaks of the deliveries from `first` to `last`. The range is unchecked:
    /// it may wrap, span all 2^32 ids, or name deliveries that were never sent.
    Disposition {
        session: SessionId,
        role: Role,
        first: u32,
        last: u32,
        settled: bool,
        state: Option<DeliveryState>,
    },
    /// The link is over. Answer, now or later, with `detach`. `closed` is set only if the peer asked
    /// to close it.
    Detach { link: LinkId, closed: bool, error: Option<Box<Error>>, origin: Origin },
    /// The peer answered our `detach` or `refuse`. The id may now be given to another link.
    Detached { link: LinkId, error: Option<Box<Error>> },
    /// The session is over, and its links with it: they get no event of their own. Answer, now or
    /// later, with `end`.
    End { session: SessionId, error: Option<Box<Error>>, origin: Origin },
    /// The peer answered our `end`. The id may now be given to another session.
    Ended { session: SessionId },
    /// The peer is closing the connection. Answer, now or later, with `close`.
    Close { error: Option<Box<Error>> },
    /// The peer answered our `close`.
    Closed { error: Option<Box<Error>> },
}

/// Who ended a link or a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Peer,
    /// The engine did, because the peer broke the protocol or a limit, and has told the peer so.
    Fault,
}

/// A link of one connection. Ids are small and dense, to index a `Vec`.
///
/// It is the caller's from `Event::Attach` or `attach` until the caller passes it to `detach` or
/// `refuse`, or passes its session to `end`, whatever the peer does meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LinkId(pub u32);

/// A session of one connection. Ids are small and dense, to index a `Vec`.
///
/// It is the caller's from `Event::Begin` or `begin` until the caller passes it to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SessionId(pub u16);

impl LinkId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl SessionId {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}
