//! What a survey tells the operator. These types are also the JSON that the commands print.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use crate::log::snapshot::Snapshot;
use crate::log::walk::Piece;
use crate::log::{Position, segment_name};

/// The findings, for an operator.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub logs: usize,
    pub segments: usize,
    /// Those that are intact.
    pub records: u64,
    pub backlogs: Vec<Holding>,
    pub faults: Vec<Fault>,
    /// What is not damage, and what salvage has to decide for itself.
    pub notes: Vec<String>,
}

/// A queue or a durable subscription.
#[derive(Debug, Serialize)]
pub struct Holding {
    pub destination: String,
    pub subscription: Option<String>,
    /// The live ones that are intact.
    pub messages: u64,
    /// The live ones that are not.
    pub lost: u64,
}

#[derive(Debug, Serialize)]
pub struct Fault {
    pub file: PathBuf,
    pub offset: u32,
    pub what: String,
    pub messages: Vec<Affected>,
}

/// Messages of one destination, by their sequence numbers, which count from 0.
#[derive(Debug, Serialize)]
pub struct Affected {
    pub destination: String,
    pub fate: Fate,
    pub count: u64,
    pub seqs: Vec<Range<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Lost,
    /// These numbers were given out while the damaged records were written. Non-persistent
    /// messages have numbers too, and were never in the log.
    LostIfPersistent,
    /// The broker cannot reach them, and salvage can.
    Recoverable,
}

/// The faults in one log's segments.
pub struct Faults<'a> {
    pub snapshot: &'a Snapshot,
    /// By where each starts, with where it ends.
    pub found: BTreeMap<Position, (Position, Fault)>,
}

impl Faults<'_> {
    /// Adds messages to the fault at `at`.
    pub fn blame(&mut self, at: Position, destination: &str, fate: Fate, seqs: Vec<Range<u64>>) {
        if seqs.is_empty() {
            return;
        }
        let known = self
            .found
            .range(..=at)
            .next_back()
            .filter(|(start, (end, _))| at < *end || at == **start);
        let start = known.map(|(start, _)| *start).unwrap_or_else(|| {
            let length = self.snapshot.files.bytes(at.segment).len() as u32;
            match length {
                0 => self.note_damage(Piece::Missing(at.segment..at.segment + 1)),
                _ if length <= at.offset => self.note_damage(Piece::Damaged {
                    at: Position { offset: length, ..at },
                    bytes: u32::MAX - length,
                    held_records: true,
                }),
                _ => self.fault(at..at, "a record fails its checksum".into()),
            }
            Position { offset: at.offset.min(length), ..at }
        });
        let messages = &mut self.found.get_mut(&start).expect("just found or made").1.messages;
        let count = seqs.iter().map(|seqs| seqs.end - seqs.start).sum();
        let Some(same) = messages
            .iter_mut()
            .rev()
            .take(3)
            .find(|it| it.destination == destination && it.fate == fate)
        else {
            return messages.push(Affected { destination: destination.into(), fate, count, seqs });
        };
        same.count += count;
        for seqs in seqs {
            match same.seqs.last_mut() {
                Some(last) if last.end == seqs.start => last.end = seqs.end,
                _ => same.seqs.push(seqs),
            }
        }
    }

    pub fn note_damage(&mut self, piece: Piece) {
        match piece {
            Piece::Record(..) => {}
            Piece::Missing(Range { start, end }) => self.fault(
                Position { segment: start, offset: 0 }..Position { segment: end, offset: 0 },
                match end - start {
                    1 => "the file is missing".into(),
                    count => format!("the file is missing, and so are the {} after it", count - 1),
                },
            ),
            Piece::Damaged { at, bytes, held_records } => {
                let end = Position { offset: at.offset + bytes, ..at };
                let what = match held_records {
                    _ if end.offset as usize > self.snapshot.files.bytes(at.segment).len() => {
                        "the file is cut short".into()
                    }
                    true => format!("{bytes} bytes fail their checksums"),
                    false => "a batch's header is damaged; its records are intact".into(),
                };
                self.fault(at..end, what);
            }
        }
    }

    pub fn fault(&mut self, Range { start, end }: Range<Position>, what: String) {
        let file = self.snapshot.disk.path(&segment_name(start.segment));
        let fault = Fault { file, offset: start.offset, what, messages: Vec::new() };
        self.found.entry(start).or_insert((end, fault));
    }
}
