//! Reads a set of fields from a message, each once, at a cost that does not grow with the set.

use hashbrown::HashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::field::{self, Field};
use super::value::Value;

/// Up to this many fields, looking for each in turn beats hashing every name in the message.
const DIRECT_MAX: usize = 2;

/// Fields, each with a small number that is its own for as long as anyone uses it.
#[derive(Debug, Default)]
pub(super) struct FieldSet {
    numbers: HashMap<Field, u32>,
    /// By number: the field and how many use it.
    users: Slab<(Field, usize)>,
    /// The headers and the first few properties.
    direct: SmallVec<[(Field, u32); DIRECT_MAX]>,
    /// The other properties, found in one pass.
    scanned: HashMap<Box<[u8]>, u32>,
}

/// Memory that is reused from one message to the next.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    places: Vec<u32>,
    /// Empty between messages.
    values: Vec<(u32, Value<'static>)>,
}

/// The values that one message has.
pub(super) struct Found<'a> {
    /// By number, an index into `values`. It is stale unless that entry has the same number, so
    /// nothing needs clearing between messages.
    places: &'a mut [u32],
    values: Vec<(u32, Value<'a>)>,
}

impl FieldSet {
    /// Counts one more user of `field`. Until the first release, numbers go up from 0.
    pub fn acquire(&mut self, field: &Field) -> u32 {
        let number = *self.numbers.entry(field.clone()).or_insert_with(|| {
            let number = self.users.insert((field.clone(), 0)) as u32;
            if field.is_property() && self.direct.len() >= DIRECT_MAX {
                self.scanned.insert(field.name().as_bytes().into(), number);
            } else {
                self.direct.push((field.clone(), number));
            }
            number
        });
        self.users[number as usize].1 += 1;
        number
    }

    pub fn release(&mut self, number: u32) {
        self.users[number as usize].1 -= 1;
        if self.users[number as usize].1 == 0 {
            let (field, _) = self.users.remove(number as usize);
            self.numbers.remove(&field);
            self.scanned.remove(field.name().as_bytes());
            self.direct.retain(|(_, other)| *other != number);
        }
    }

    /// The number of a field that is in use.
    pub fn number(&self, field: &Field) -> u32 {
        self.numbers[field]
    }

    /// Every number is less than this.
    pub fn bound(&self) -> usize {
        self.users.capacity()
    }

    /// Shows `visit` the message's values. It allocates only if `scratch` is not yet fitted to this set.
    #[inline]
    pub fn read<T>(
        &self,
        message: &[u8],
        scratch: &mut Scratch,
        visit: impl FnOnce(&Found) -> T,
    ) -> T {
        scratch.fit(self.bound());
        let mut found =
            Found { places: &mut scratch.places, values: std::mem::take(&mut scratch.values) };
        for (field, number) in &self.direct {
            *found.add(*number) = field.read(message);
        }
        if !self.scanned.is_empty() {
            let mut entries = field::properties(message);
            while let Some(Ok((name, item))) = entries.next() {
                if let Some(&number) = name.text_bytes().and_then(|name| self.scanned.get(name))
                    && found.place(number).is_none()
                {
                    *found.add(number) = field::property(item);
                }
            }
        }
        let result = visit(&found);
        // Collecting in place keeps the allocation and ends its borrow of the message.
        found.values.clear();
        scratch.values =
            found.values.into_iter().map(|(number, _)| (number, Value::Null)).collect();
        result
    }
}

impl Scratch {
    #[inline]
    pub(super) fn fit(&mut self, bound: usize) {
        if self.places.len() < bound {
            self.places.resize(bound, 0);
            self.values.reserve(bound);
        }
    }
}

impl<'a> Found<'a> {
    #[inline]
    pub fn get(&self, number: u32) -> &Value<'a> {
        self.place(number).map_or(&Value::Null, |(_, value)| value)
    }

    #[inline]
    pub fn all(&self) -> &[(u32, Value<'a>)] {
        &self.values
    }

    #[inline]
    fn place(&self, number: u32) -> Option<&(u32, Value<'a>)> {
        self.values.get(self.places[number as usize] as usize).filter(|(owner, _)| *owner == number)
    }

    /// Returns the place for the value, so that it is written once and not copied.
    #[inline(always)]
    fn add(&mut self, number: u32) -> &mut Value<'a> {
        let place = self.values.len();
        self.places[number as usize] = place as u32;
        self.values.push((number, Value::Null));
        &mut self.values[place].1
    }
}
