//! Many selectors against one message.
//!
//! A selector with a key is filed under each of the key's hashes, and is run only if the message's
//! value has one of them. A message has one value per field, so no selector is met twice. The rest
//! are run on every message. One that only compares its field with texts is not run at all: its
//! bucket knows the answer, which among thousands of selectors saves several misses of the cache.

use hashbrown::HashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::field_set::{FieldSet, Found, Scratch};
use super::value::Value;
use super::{Key, Selector};

/// Selectors under ids of the caller's choosing. An empty index holds no heap.
#[derive(Debug, Default)]
pub struct SelectorIndex {
    filled: Option<Box<(Table, Scratch)>>,
}

impl SelectorIndex {
    pub const fn new() -> Self {
        Self { filled: None }
    }

    /// Replaces whatever `id` had. `None` matches every message.
    pub fn insert(&mut self, id: u32, selector: Option<Selector>) {
        let (table, scratch) = &mut **self.filled.get_or_insert_default();
        table.insert(id, selector);
        table.fit(scratch);
    }

    /// Returns whether `id` was there.
    pub fn remove(&mut self, id: u32) -> bool {
        let removed = self.filled.as_mut().is_some_and(|filled| filled.0.remove(id));
        self.filled.take_if(|filled| filled.0.entries.is_empty());
        removed
    }

    pub fn len(&self) -> usize {
        self.filled.as_ref().map_or(0, |filled| filled.0.entries.len())
    }

    pub fn is_empty(&self) -> bool {
        self.filled.is_none()
    }

    /// Reports each id whose selector matches, once, in no particular order. Allocates nothing.
    #[inline]
    pub fn matching(&mut self, message: &[u8], found: impl FnMut(u32)) {
        if let Some((table, scratch)) = self.filled.as_deref_mut() {
            table.matching(message, scratch, found);
        }
    }
}

/// The part of an index that matching leaves unchanged, so that threads can share it.
#[derive(Debug, Default)]
pub(crate) struct Table {
    entries: Slab<Entry>,
    by_id: HashMap<u32, u32>,
    fields: FieldSet,
    /// By field number, how many entries are keyed on it.
    keyed: Vec<u32>,
    /// By field number and hash. None is empty.
    buckets: HashMap<(u32, u64), Bucket>,
    unkeyed: Bucket,
}

#[derive(Debug, Default)]
struct Bucket {
    /// A text with the bucket's hash, if its first member gave one.
    text: SmallVec<[u8; 16]>,
    members: SmallVec<[Member; 1]>,
}

#[derive(Clone, Copy, Debug)]
struct Member {
    /// Into `Table::entries`.
    index: u32,
    id: u32,
    /// Whether it matches every message whose value is the bucket's text.
    is_sure: bool,
}

#[derive(Debug)]
struct Entry {
    selector: Option<Selector>,
    /// The field number of each of the selector's slots.
    numbers: SmallVec<[u32; 4]>,
    /// Each bucket that holds this entry, sorted by key, with the entry's place in it.
    filed: SmallVec<[(BucketKey, u32); 1]>,
}

/// `None` names `Table::unkeyed`.
type BucketKey = Option<(u32, u64)>;

impl Table {
    pub fn insert(&mut self, id: u32, selector: Option<Selector>) {
        self.remove(id);
        let fields = selector.iter().flat_map(|selector| &selector.0.program.fields);
        let numbers = fields.map(|field| self.fields.acquire(field)).collect();
        self.keyed.resize(self.fields.bound(), 0);

        let index = self.entries.vacant_key() as u32;
        let filed = match selector.as_ref().and_then(|it| Some((it, self.least_crowded(it)?))) {
            Some((selector, (number, key))) => {
                self.keyed[number as usize] += 1;
                let file = |&hash| {
                    self.file(Some((number, hash)), index, id, selector.sufficient_text(hash))
                };
                key.hashes.iter().map(file).collect()
            }
            None => SmallVec::from_buf([self.file(None, index, id, None)]),
        };
        self.entries.insert(Entry { selector, numbers, filed });
        self.by_id.insert(id, index);
    }

    /// Of `room = 'lobby' AND user = 'u17'`, the term that fewer selectors have so far.
    fn least_crowded<'s>(&self, selector: &'s Selector) -> Option<(u32, &'s Key)> {
        let keys = selector.0.keys.iter().map(|key| (self.fields.number(&key.field), key));
        keys.min_by_key(|(number, key)| {
            let buckets = key.hashes.iter().filter_map(|hash| self.buckets.get(&(*number, *hash)));
            buckets.map(|bucket| bucket.members.len()).sum::<usize>()
        })
    }

    fn file(
        &mut self,
        key: BucketKey,
        index: u32,
        id: u32,
        sufficient: Option<&[u8]>,
    ) -> (BucketKey, u32) {
        let Bucket { text, members } = self.bucket(key);
        if members.is_empty() {
            *text = sufficient.unwrap_or_default().into();
        }
        members.push(Member { index, id, is_sure: sufficient == Some(text) });
        (key, members.len() as u32 - 1)
    }

    fn bucket(&mut self, key: BucketKey) -> &mut Bucket {
        key.map_or(&mut self.unkeyed, |key| self.buckets.entry(key).or_default())
    }

    fn remove(&mut self, id: u32) -> bool {
        let Some(index) = self.by_id.remove(&id) else { return false };
        let entry = self.entries.remove(index as usize);
        for &(key, place) in &entry.filed {
            let bucket = &mut self.bucket(key).members;
            bucket.swap_remove(place as usize);
            if let Some(&moved) = bucket.get(place as usize) {
                let filed = &mut self.entries[moved.index as usize].filed;
                let at = filed
                    .binary_search_by_key(&key, |(key, _)| *key)
                    .expect("an entry lists its buckets");
                filed[at].1 = place;
            } else if let Some(key) = key.filter(|_| bucket.is_empty()) {
                self.buckets.remove(&key);
            }
        }
        if let (Some((number, _)), _) = entry.filed[0] {
            self.keyed[number as usize] -= 1;
        }
        entry.numbers.iter().for_each(|number| self.fields.release(*number));
        true
    }

    /// Grows `scratch` so that matching with it allocates nothing.
    pub fn fit(&self, scratch: &mut Scratch) {
        scratch.fit(self.fields.bound());
    }

    #[inline]
    pub fn matching(&self, message: &[u8], scratch: &mut Scratch, mut found: impl FnMut(u32)) {
        self.candidates(message, scratch, |member, values| {
            if self.matches(member, values) {
                found(member.id);
            }
        });
    }

    /// The least id whose selector matches.
    #[inline]
    pub fn first(&self, message: &[u8], scratch: &mut Scratch) -> Option<u32> {
        let mut first = None;
        self.candidates(message, scratch, |member, values| {
            if first.is_none_or(|id| member.id < id) && self.matches(member, values) {
                first = Some(member.id);
            }
        });
        first
    }

    /// Visits the members that may match. Only those that match this message stay sure.
    #[inline]
    fn candidates(
        &self,
        message: &[u8],
        scratch: &mut Scratch,
        mut visit: impl FnMut(Member, &Found),
    ) {
        self.fields.read(message, scratch, |values| {
            for &(number, ref value) in values.all() {
                if self.keyed[number as usize] > 0
                    && let Some(bucket) =
                        value.hash().and_then(|hash| self.buckets.get(&(number, hash)))
                {
                    let is_it = matches!(value, Value::Text(text) if **text == *bucket.text);
                    for member in &bucket.members {
                        visit(Member { is_sure: member.is_sure && is_it, ..*member }, values);
                    }
                }
            }
            self.unkeyed.members.iter().for_each(|member| visit(*member, values));
        });
    }

    #[inline]
    fn matches(&self, member: Member, values: &Found) -> bool {
        member.is_sure || {
            let Entry { selector, numbers, .. } = &self.entries[member.index as usize];
            let load = |slot: usize| values.get(numbers[slot]);
            selector.as_ref().is_none_or(|selector| selector.0.program.run(load) == Some(true))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amqp::message::Builder;

    fn candidates(selector: impl Fn(u32) -> String, message: Builder) -> usize {
        let mut table = Table::default();
        (0..10_000).for_each(|id| table.insert(id, Selector::parse(&selector(id)).unwrap()));
        let mut count = 0;
        table.candidates(&message.build(), &mut Scratch::default(), |_, _| count += 1);
        count
    }

    #[test]
    fn a_message_meets_only_the_selectors_that_name_its_value() {
        let chat = |id| format!("user = 'u{id}' OR user = 'all'");
        assert_eq!(candidates(chat, Builder::new().property("user", "u17")), 1);
        assert_eq!(candidates(chat, Builder::new().property("user", "all")), 10_000);
        assert_eq!(candidates(|id| format!("p{id} = 1"), Builder::new().property("p17", 1)), 1);
        let order = |id| format!("order = {}", 1_700_000_000_000 + u64::from(id));
        assert_eq!(candidates(order, Builder::new().property("order", 1_700_000_000_017_i64)), 1);
    }

    #[test]
    fn only_selectors_that_compare_one_field_with_texts_are_spared_a_run() {
        let message = Builder::new().property("a", "x").property("b", "y").build();
        for (selector, expected) in [
            ("a = 'x'", true),
            ("'w' = a OR a IN ('v', 'x')", true),
            ("a = 'x' AND b = 'z'", false),
            ("a = 'x' AND a = 'w' OR a = 'v'", false),
            ("a = 'x' OR b = 'x'", false),
        ] {
            let (mut table, mut is_sure) = (Table::default(), false);
            table.insert(0, Selector::parse("a = 'x'").unwrap());
            table.insert(1, Selector::parse(selector).unwrap());
            table.candidates(&message, &mut Scratch::default(), |member, _| {
                is_sure |= member.id == 1 && member.is_sure
            });
            assert_eq!(is_sure, expected, "{selector}");
        }
    }

    #[test]
    fn a_term_that_all_selectors_share_is_not_their_key() {
        let message = Builder::new().property("room", "lobby").property("user", "u17");
        assert!(candidates(|id| format!("room = 'lobby' AND user = 'u{id}'"), message) <= 2);
    }

    #[test]
    fn removal_leaves_nothing_behind() {
        let mut index = SelectorIndex::new();
        index.insert(0, None);
        for id in 1..100 {
            index.insert(
                id,
                Selector::parse(&format!("a IN ('all', '{id}') AND p{id} > 1")).unwrap(),
            );
        }
        assert!((1..100).all(|id| index.remove(id)));
        let table = &index.filled.as_ref().unwrap().0;
        assert!(table.buckets.is_empty() && table.keyed.iter().all(|count| *count == 0));
        assert!(index.remove(0) && !index.remove(0));
        assert!(index.filled.is_none());
    }
}
