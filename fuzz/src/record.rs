//! Bytes as the records of a log, parsed bare, and as damage done to a real log before a restart.
//!
//! After damage the broker may refuse to start. If it starts, it delivers only what it was sent.

use bytes::Bytes;
use postino::amqp::message::{Builder, View};
use postino::broker::store::notes::Note;
use postino::log::checkpoint::Checkpoint;
use postino::log::walk::{Files, Piece};
use postino::log::{BatchHeader, Bundle, Disk, Head, Log, Record, Resume, Salt, Traits};
use postino::log::{list_segments, segment_name, share};

use crate::broker::{logs, start};

const DAMAGE: u8 = 0xff;
const WRITTEN_BYTES: usize = 1024;

pub fn run(input: &[u8]) {
    match input {
        [DAMAGE, 0x5a, edits @ ..] => restart_after(edits),
        _ => parse(input),
    }
}

fn parse(input: &[u8]) {
    let salt = Salt::new(1, 1);
    let _ = (BatchHeader::decode(input, salt, 0), Record::verify(input, salt, 0));
    let _ = Checkpoint::decode(Bytes::copy_from_slice(input));
    match Record::frame(input, 0).and_then(Record::decode) {
        Some(Record::Messages(messages)) => {
            assert_eq!(messages.head().first_seq, messages.seqs().start);
            for seq in messages.seqs() {
                let rest = seq..messages.seqs().end;
                assert!(messages.get(seq).len() < input.len());
                assert!(messages.alike_until(&rest) > seq);
                let _ = (messages.size(&rest), messages.traits(seq));
            }
        }
        Some(Record::Note(note)) => {
            if let Ok(note) = postcard::from_bytes::<Note>(note) {
                let record = Log::encode_note(&note);
                let again: Note = postcard::from_bytes(&record[Record::HEADER_BYTES..]).unwrap();
                assert_eq!(Log::encode_note(&again), record);
            }
        }
        None => {}
    }
}

/// Each edit is a file, a 16-bit offset and the bits to flip there.
fn restart_after(edits: &[u8]) {
    let (logs, texts) = (logs(), ["one", "two", "three", "four"]);
    let mut rig = start(&logs).unwrap();
    let mut client = rig.connect();
    for text in texts {
        client.send("a", &[Builder::new().durable(true).text(text).build()]);
        if text == "two" {
            client.rig.shards[0].stores().0[0].take_checkpoint();
        }
    }
    client.close();
    rig.stop();
    let disk = &logs[0].0;
    let names = disk.list().unwrap();
    for edit in edits.chunks_exact(4) {
        let name = &names[usize::from(edit[0]) % names.len()];
        let at = usize::from(u16::from_le_bytes([edit[1], edit[2]])) % WRITTEN_BYTES;
        let byte = disk.map(name).unwrap().bytes()[at] ^ edit[3];
        disk.write(name, at as u64, &[vec![byte].into()]).unwrap();
    }
    walk(&**disk, logs[0].1, edits.len() / 4);
    let Ok(mut rig) = start(&logs) else { return };
    let mut client = rig.connect();
    let link = client.receiver("a", None, |_| {});
    let mut sent = texts.iter().map(|text| Builder::new().text(*text).build());
    for (_, message) in client.take(link, 10) {
        assert!(sent.any(|sent| View::new(&sent).body() == View::new(&message).body()));
    }
}

/// Salvage must find the four records of messages, less at most one for each edit.
fn walk(disk: &dyn Disk, secret: u64, edits: usize) {
    let (mut files, mut found) = (Files::default(), 0);
    for id in list_segments(disk).unwrap() {
        let bytes = share(&disk.map(&segment_name(id)).unwrap());
        files.segments.insert(id, (bytes, Salt::new(secret, id)));
    }
    let mut damaged = false;
    files.walk(Resume::default(), None, |piece| match piece {
        Piece::Record(_, record) => found += usize::from(matches!(record, Record::Messages(_))),
        _ => damaged = true,
    });
    // Damage to both of the last batches can pass for a torn tail, and it takes an edit for each batch.
    assert!(found <= 4 && found + edits >= 4, "{found} records");
    assert!(found == 4 || damaged || edits >= 2);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut bundle = Bundle::with_capacity(0);
    for message in crate::message::seeds() {
        bundle.push(&[], &message, Traits::new(4, false, false, false));
    }
    let notes = [
        Note::Acknowledge { destination: 1, subscription: 2, seqs: vec![0..3, 7..9] },
        Note::Failures { destination: 1, subscription: 0, counts: vec![(0..3, 2)] },
        Note::Joint { parties: vec![(0, 1), (1, 5)], records: 2 },
    ];
    let others = [bundle.finish(&Head::default()), vec![DAMAGE, 0x5a, 0, 100, 0, 1]];
    notes.iter().map(Log::encode_note).chain(others).collect()
}
