//! Message groups: which consumer has each, and which are held back by a retry.

use hashbrown::HashMap;

use crate::amqp::message::View;
use crate::broker::mail::ConsumerId;
use crate::broker::seqset::Lanes;

/// Beyond this many groups, those with nothing in flight forget their consumer.
const REMEMBERED_MIN: usize = 100_000;

/// A hash of a message's group ID, and whether it ends the group, as JMSXGroupSeq -1 does.
/// Groups that share a hash merely share a consumer.
pub fn group_of(message: &[u8]) -> Option<(u64, bool)> {
    let (id, sequence) = View::new(message).group()?;
    Some((xxhash_rust::xxh3::xxh3_64(id), sequence == Some(u32::MAX)))
}

#[derive(Default)]
pub struct Groups {
    owners: HashMap<u64, Owner>,
    prune_at: usize,
    /// How many of a group's messages wait for a retry, and the later ones parked behind them.
    held_back: HashMap<u64, (usize, Lanes)>,
}

#[derive(Clone, Copy)]
pub struct Owner {
    pub slot: usize,
    pub consumer: ConsumerId,
    /// The last message of the group that it was given.
    pub seq: u64,
}

impl Groups {
    /// Whether no grouped message was ever delivered.
    pub fn is_empty(&self) -> bool {
        self.prune_at == 0
    }

    pub fn owner(&self, group: u64) -> Option<Owner> {
        self.owners.get(&group).copied()
    }

    pub fn assign(&mut self, group: u64, owner: Owner, live: &Lanes) {
        if self.owners.len() >= self.prune_at {
            self.owners.retain(|_, owner| live.contains(owner.seq));
            self.prune_at = REMEMBERED_MIN.max(self.owners.len() * 2);
        }
        self.owners.insert(group, owner);
    }

    pub fn close(&mut self, group: u64) {
        self.owners.remove(&group);
    }

    pub fn hold_back(&mut self, group: u64) {
        self.held_back.entry(group).or_default().0 += 1;
    }

    /// Where the messages of a group wait, if it is held back.
    pub fn parking(&mut self, group: u64) -> Option<&mut Lanes> {
        self.held_back.get_mut(&group).map(|(_, parked)| parked)
    }

    /// Ends one hold on a group. After the last, returns what was parked.
    pub fn let_go(&mut self, group: u64) -> Option<Lanes> {
        let (holds, _) = self.held_back.get_mut(&group)?;
        *holds -= 1;
        (*holds == 0).then(|| self.held_back.remove(&group)).flatten().map(|(_, parked)| parked)
    }

    /// How many messages are parked behind retries.
    pub fn parked(&self) -> u64 {
        self.held_back.values().map(|(_, parked)| parked.len()).sum()
    }
}
