//! Moving expired, rejected and undeliverable messages to the queues that are set for them.
//!
//! A move is one [`Work`]: the message leaves its backlog and arrives, with its origin and the
//! reason as properties, in the same commit.

use std::sync::Arc;

use super::Store;

use super::destination::Destination;
use crate::amqp::message::{Summary, Value, rewrite};
use crate::broker::directory::Place;
use crate::broker::mail::{BacklogId, Exit, Mail, Reply};
use crate::broker::seqset::ALL;
use crate::broker::work::{Order, Sender, Work};
use crate::config::Address;

/// The address that a moved message came from.
pub const ORIGIN_PROPERTY: &str = "JMS_postino_origin";
/// Why it was moved: `expired`, `rejected` or `max_deliveries`.
pub const REASON_PROPERTY: &str = "JMS_postino_reason";
/// The durable or shared subscription that it came from, if any.
pub const SUBSCRIPTION_PROPERTY: &str = "JMS_postino_subscription";

/// The client ID of that subscription, if it has one.
pub const CLIENT_PROPERTY: &str = "JMS_postino_client_id";

const MOVES_UNDER_WAY_MAX: usize = 4;
const MOVE_BYTES_MAX: u64 = 256 << 10;
/// The wait after a move has been refused, as on a full disk. It grows with each refusal in a row,
/// since a try can cost a write to the log.
pub(super) const MOVE_PAUSE_MS: std::ops::Range<u64> = 100..2000;

impl Store {
    /// Starts the next few moves. Returns when to try again, if moves are paused.
    pub(super) fn start_moves(&mut self, mail: &mut Mail) -> Option<u64> {
        if self.now.mono < self.moves_resume_at {
            return Some(self.moves_resume_at);
        }
        while self.moves_under_way < MOVES_UNDER_WAY_MAX
            && let Some(id) = self.leaving.pop_first()
        {
            let id = BacklogId { store: self.id, destination: id.0, subscription: id.1 };
            for exit in [Exit::Expired, Exit::Rejected, Exit::Exhausted] {
                let mut work = Work::default();
                self.gather(id, exit, &mut work);
                if !work.is_empty() {
                    self.moves_under_way += 1;
                    work.submit(&Reply::Mover(exit), &self.shared, mail);
                }
            }
        }
        None
    }

    fn gather(&mut self, id: BacklogId, exit: Exit, work: &mut Work) {
        let Some(destination) = self.destinations.get(&id.destination) else { return };
        let backlog = destination.slot(id.subscription).map(|slot| &destination.backlogs[slot]);
        if backlog
            .and_then(|backlog| backlog.rare.as_ref())
            .is_none_or(|rare| rare.leaving[exit as usize].is_empty())
        {
            return;
        }
        let targets = target(destination, exit).map(|target| self.shared.copies(&target, self.id));
        let reason = ["expired", "rejected", "max_deliveries"][exit as usize];
        let mut properties = vec![
            (ORIGIN_PROPERTY, Value::from(destination.place.address.to_string())),
            (REASON_PROPERTY, reason.into()),
        ];
        let key = backlog.and_then(|backlog| backlog.subscription.as_ref()?.terms.key.as_ref());
        properties.extend(key.map(|key| (SUBSCRIPTION_PROPERTY, key.name.as_str().into())));
        properties.extend(
            key.and_then(|key| key.client_id.as_deref()).map(|id| (CLIENT_PROPERTY, id.into())),
        );

        let move_bytes = MOVE_BYTES_MAX.min(self.storage.log.segment_bytes() / 16) as usize;
        let Some((backlog, mut turn)) = self.work_on(id) else { return };
        let Some(targets) = targets else {
            let leaving = backlog.rare().leaving[exit as usize].take(ALL);
            return leaving
                .into_iter()
                .for_each(|seqs| backlog.counters.dropped += backlog.remove(seqs));
        };
        while work.bytes() < move_bytes
            && let Some(seq) = backlog.rare().leaving[exit as usize].first_in(ALL)
        {
            backlog.rare().leaving[exit as usize].remove(seq..seq + 1);
            let Some(stored) = turn.index.find(seq, turn.storage) else {
                backlog.rare().damaged.insert(seq..seq + 1);
                continue;
            };
            backlog.enlisted.insert(seq..seq + 1);
            match &targets {
                Ok(targets)
                    if add_copy(
                        work,
                        targets,
                        &rewrite(stored.messages.get(seq), &properties, &[]),
                    ) =>
                {
                    work.acknowledge(id, seq..seq + 1);
                }
                _ => backlog.move_failed(seq..seq + 1, &mut turn),
            }
        }
    }
}

/// Adds a message that is being moved to `targets`, unless it is malformed.
pub fn add_copy(work: &mut Work, targets: &[Arc<Place>], message: &[u8]) -> bool {
    let Ok(summary) = Summary::scan(message) else { return false };
    targets.iter().for_each(|place| {
        _ = work.publish(place, Order::Arrival, Sender::MOVER, message, &summary)
    });
    true
}

/// A temporary destination has no dead-letter queue by default: its messages were to end with it.
fn target(destination: &Destination, exit: Exit) -> Option<Address> {
    let (policy, place) = (&destination.policy, &destination.place);
    let set = policy
        .expiry_queue
        .as_ref()
        .filter(|_| exit == Exit::Expired)
        .or(policy.dead_letter.as_ref());
    set.cloned().or_else(|| {
        place.owner.is_none().then(|| Address::queue(format!("DLQ.{}", place.address.name)))
    })
}
