//! Messages coming in: gathered into one commit per read, and settled by ranges when it is done.

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::attach::address_of;
use super::path::Path;
use super::{Connection, Context, Link, LinkRole};
use crate::amqp::message::{Field, JMS_DESTINATION, Summary, View};
use crate::amqp::{DeliveryState, LinkId, Outcome, Role, SessionId, TxnId, condition};
use crate::broker::Refusal;
use crate::broker::outlet::Blocking;
use crate::broker::work::{Sender, Work};
use crate::config::{Kind, User};

/// A producer gets credit for about this many bytes, within the bounds below.
const WINDOW_BYTES: u64 = 8 << 20;
const WINDOW_MIN: u64 = 16;
const WINDOW_MAX: u64 = 16_384;
/// What a producer's messages are taken to measure until some have come.
const FIRST_GUESS_BYTES: u64 = 8 << 10;
const COORDINATOR_CREDIT: u32 = 256;
/// An anonymous producer remembers this many addresses.
const PATHS_MAX: usize = 16_384;
/// How often a producer that is held down by a full destination looks for room.
pub(super) const STARVED_POLL_MS: u64 = 10;

pub(super) struct Producer {
    /// `None` if each message names its destination.
    pub path: Option<Path>,
    /// For those, by what the message says of the kind, then by its address.
    paths: [HashMap<String, Path>; 3],
    /// Received and not yet settled.
    in_flight: u64,
    /// The average over about the last 8 messages, times 8.
    recent_bytes: u64,
    starved: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Incoming {
    pub session: SessionId,
    pub link: LinkId,
    pub delivery_id: u32,
    pub settled: bool,
    pub txn: Option<TxnId>,
}

/// What has been read and not yet submitted.
#[derive(Default)]
pub(super) struct Burst {
    pub work: Work,
    receipts: Receipts,
    /// For sends within transactions, which need not wait for anything.
    enlisted: Receipts,
}

pub(super) type Receipts = SmallVec<[Receipt; 1]>;

/// Consecutive deliveries of one link.
pub(super) struct Receipt {
    first: Incoming,
    count: u32,
}

impl From<Incoming> for Receipt {
    fn from(first: Incoming) -> Self {
        Self { first, count: 1 }
    }
}

#[inline(always)]
fn add_receipt(receipts: &mut Receipts, next: &Incoming) {
    match receipts.last_mut() {
        Some(Receipt { first, count })
            if (first.link, first.settled, first.delivery_id.wrapping_add(*count))
                == (next.link, next.settled, next.delivery_id)
                && first.txn == next.txn =>
        {
            *count += 1;
        }
        _ => receipts.push((*next).into()),
    }
}

impl Producer {
    pub fn new(path: Option<Path>) -> Self {
        Self {
            path,
            paths: Default::default(),
            in_flight: 0,
            recent_bytes: FIRST_GUESS_BYTES * 8,
            starved: false,
        }
    }

    pub fn reload(&mut self, user: Option<&User>, context: &mut Context) -> Result<(), Refusal> {
        self.paths = Default::default();
        if let Some(path) = self.path.as_mut().filter(|path| {
            !path.address.name.starts_with(crate::broker::directory::TEMPORARY_PREFIX)
        }) {
            *path = Path::new(path.address.clone(), user, context)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn publish(
        &mut self,
        work: &mut Work,
        sender: Sender,
        user: Option<&User>,
        message: &[u8],
        context: &mut Context,
    ) -> Result<(), Refusal> {
        let summary = Summary::scan(message).map_err(|error| {
            Refusal::new(condition::DECODE_ERROR, format!("the message is malformed: {error}"))
        })?;
        if let Some(user) = user
            && names_another(&user.name, message, &summary)
        {
            return Err(Refusal::unauthorized(format!(
                "the message's user-id or JMSXUserID is not {:?}, who is logged in",
                user.name
            )));
        }
        let (path, blocking) = match &mut self.path {
            Some(path) => (path, Blocking::ByCredit),
            None => (path_of(&mut self.paths, message, user, context)?, Blocking::Impossible),
        };
        if path.is_stale(context) {
            *path = Path::new(path.address.clone(), user, context)?;
        }
        path.publish(work, sender, message, &summary, blocking)?;
        if blocking == Blocking::Impossible && path.is_routed() {
            path.flush_hits();
        }
        Ok(())
    }
}

/// Qpid JMS reads JMSXUserID from an application property of that name if there is no user-id.
fn names_another(user: &str, message: &[u8], summary: &Summary) -> bool {
    let other = |name: &[u8]| !name.is_empty() && name != user.as_bytes();
    let view = View::new(&message[summary.properties.clone()]);
    let in_field = view.user_id().map_or_else(|| view.field(Field::UserId).is_some(), other);
    let mut properties =
        View::new(&message[summary.application_properties.clone()]).raw_properties();
    in_field
        || properties.any(|(name, value)| {
            name == b"JMSXUserID" && !value.is_null() && value.text_bytes().is_none_or(other)
        })
}

/// The path to the destination that a message names.
fn path_of<'a>(
    paths: &'a mut [HashMap<String, Path>; 3],
    message: &[u8],
    user: Option<&User>,
    context: &mut Context,
) -> Result<&'a mut Path, Refusal> {
    let view = View::new(message);
    let to = view
        .to()
        .ok_or_else(|| Refusal::invalid("the link has no address, and the message has no `to`"))?;
    let kind = view
        .annotation(JMS_DESTINATION)
        .and_then(|kind| kind.as_i64())
        .map(|kind| kind as usize & 1);
    let paths = &mut paths[kind.unwrap_or(2)];
    if !paths.contains_key(to) {
        if paths.len() >= PATHS_MAX {
            paths.clear();
        }
        let address = address_of(to, kind.map(|kind| [Kind::Queue, Kind::Topic][kind]), context)?;
        paths.insert(to.into(), Path::new(address, user, context)?);
    }
    Ok(paths.get_mut(to).expect("just inserted"))
}

impl Connection {
    #[inline(always)]
    pub(super) fn on_transfer(
        &mut self,
        incoming: Incoming,
        message: &[u8],
        context: &mut Context,
    ) {
        let producer = match self.links.get_mut(incoming.link.index()) {
            Some(Some(Link { role: LinkRole::Producer(producer), .. })) => producer,
            Some(Some(Link { role: LinkRole::Coordinator, .. })) => {
                return self.on_request(incoming, message, context);
            }
            // Our detach is on its way, and tells the client that this went nowhere.
            _ => {
                return self.doom(
                    incoming.txn,
                    &Refusal::new(
                        condition::DETACH_FORCED,
                        "a message was sent on a link that had ended",
                    ),
                );
            }
        };
        producer.in_flight += 1;
        producer.recent_bytes =
            producer.recent_bytes - producer.recent_bytes / 8 + message.len() as u64;
        let (sender, user) = (self.sender, self.user.as_deref());
        let result = match incoming.txn {
            None => producer.publish(&mut self.burst.work, sender, user, message, context),
            Some(txn) => {
                super::transaction::find(&mut self.transactions, txn).and_then(|transaction| {
                    transaction.add(message.len(), context, |work, context| {
                        producer.publish(work, sender, user, message, context)
                    })
                })
            }
        };
        match result {
            Ok(()) if incoming.txn.is_none() => add_receipt(&mut self.burst.receipts, &incoming),
            Ok(()) => add_receipt(&mut self.burst.enlisted, &incoming),
            Err(refusal) => {
                self.doom(incoming.txn, &refusal);
                self.issue_receipts([incoming.into()].into(), &Err(refusal));
            }
        }
    }

    pub(super) fn submit_burst(&mut self, context: &mut Context) {
        if self.burst.receipts.is_empty() && self.burst.enlisted.is_empty() {
            return;
        }
        let Burst { work, receipts, enlisted } = std::mem::take(&mut self.burst);
        for receipt in receipts.iter().chain(&enlisted) {
            if let Some(LinkRole::Producer(producer)) = self.link(receipt.first.link) {
                producer.path.iter_mut().for_each(Path::flush_hits);
            }
        }
        self.issue_receipts(enlisted, &Ok(()));
        self.wait_for(receipts, work.bytes(), context, |reply, context| {
            work.submit(reply, &context.shared, &mut context.mail)
        });
    }

    /// Settles deliveries with the result of their commit, and gives their credit back.
    pub(super) fn issue_receipts(&mut self, receipts: Receipts, result: &Result<(), Refusal>) {
        let mut receipts = receipts.iter().peekable();
        // Those whose disposition the next receipt's will cover, since one frame can span links.
        let mut carried = 0;
        while let Some(&Receipt { first, count }) = receipts.next() {
            let end = first.delivery_id.wrapping_add(count);
            let follows = |next: &&Receipt| {
                (next.first.session, next.first.delivery_id, next.first.settled)
                    == (first.session, end, false)
                    && next.first.txn == first.txn
            };
            if !first.settled && receipts.peek().is_some_and(follows) {
                carried += count;
            } else if !first.settled {
                let outcome = result.clone().map_or_else(
                    |refusal| Outcome::Rejected(Some(Box::new(refusal.into()))),
                    |()| Outcome::Accepted,
                );
                let state = match first.txn {
                    None => DeliveryState::Outcome(outcome),
                    Some(txn) => DeliveryState::Transactional { txn, outcome: Some(outcome) },
                };
                let start = first.delivery_id.wrapping_sub(std::mem::take(&mut carried));
                self.engine.settle(
                    first.session,
                    Role::Receiver,
                    start,
                    end.wrapping_sub(1),
                    &state,
                );
            } else if let (Err(refusal), None) = (result, first.txn) {
                // The sender expects no outcome, so only the end of its link can tell it.
                self.refused_presettled.push((first.link, refusal.clone()));
            }
            if let Some(LinkRole::Producer(producer)) = self.link(first.link) {
                producer.in_flight -= u64::from(count);
            }
            self.refill(first.link);
        }
    }

    /// Tops up the credit of a link that we receive on.
    pub(super) fn refill(&mut self, link: LinkId) {
        let Some(Some(Link { role, .. })) = self.links.get_mut(link.index()) else { return };
        let credit = self.engine.credit(link);
        let producer = match role {
            LinkRole::Producer(producer) => producer,
            LinkRole::Coordinator if credit < COORDINATOR_CREDIT / 2 => {
                return self.engine.set_credit(link, COORDINATOR_CREDIT);
            }
            _ => return,
        };
        let message_bytes = (producer.recent_bytes / 8).max(1);
        let window = (WINDOW_BYTES / message_bytes).clamp(WINDOW_MIN, WINDOW_MAX);
        let room = producer.path.as_ref().map_or(u64::MAX, |path| path.room(message_bytes));
        let (credit, due) =
            (u64::from(credit), window.min(room).saturating_sub(producer.in_flight));
        if due >= credit + window.min(room).div_ceil(4).max(1)
            || credit == 0 && due > 0
            || room < credit
        {
            self.engine.set_credit(link, due as u32);
        }
        if room == 0 && !std::mem::replace(&mut producer.starved, true) {
            self.starved.push(link);
        }
    }

    pub(super) fn refill_starved(&mut self) {
        for link in std::mem::take(&mut self.starved) {
            if let Some(LinkRole::Producer(producer)) = self.link(link)
                && std::mem::take(&mut producer.starved)
            {
                self.refill(link);
            }
        }
    }
}
