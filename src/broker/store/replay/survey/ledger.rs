//! Whether a commit across logs stands, when some of the logs are damaged.

use hashbrown::HashSet;
use rangemap::RangeSet;

use crate::broker::StoreId;
use crate::broker::store::notes::{Image, Note};
use crate::log::Record;
use crate::log::snapshot::Snapshot;
use crate::log::walk::Piece;

/// What one log knows of joint commits.
pub struct Ledger {
    /// The tickets whose parts it has in full, and those of which it has lost some.
    whole: RangeSet<u64>,
    broken: HashSet<u64>,
    /// Whether damage may have taken others.
    has_gaps: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Stands,
    /// Part of it is lost. Its sends count and its acknowledgements do not.
    InDoubt,
    Void,
}

impl Ledger {
    pub fn read(id: StoreId, snapshot: &Snapshot, image: &Image) -> Self {
        let whole = image.tickets.iter().cloned().collect();
        let mut ledger = Self { whole, broken: HashSet::new(), has_gaps: false };
        let (mut ticket, mut awaited) = (0, 0);
        snapshot.files.walk(image.resume, None, |piece| match piece {
            Piece::Record(..) if awaited > 0 => awaited -= 1,
            Piece::Record(_, Record::Note(note)) => {
                if let Ok(Note::Joint { parties, records }) = postcard::from_bytes(note)
                    && let Some(party) = parties.iter().find(|party| party.0 == id)
                {
                    (ticket, awaited) = (party.1, records);
                    ledger.whole.insert(ticket..ticket + 1);
                }
            }
            Piece::Record(..) | Piece::Damaged { held_records: false, .. } => {}
            Piece::Damaged { .. } | Piece::Missing(_) => {
                ledger.has_gaps = true;
                ledger.broken.extend((std::mem::take(&mut awaited) > 0).then_some(ticket));
            }
        });
        ledger
    }

    pub fn verdict(&self, ticket: u64) -> Verdict {
        match self.whole.contains(&ticket) {
            true if !self.broken.contains(&ticket) => Verdict::Stands,
            false if !self.has_gaps => Verdict::Void,
            _ => Verdict::InDoubt,
        }
    }
}
