//! Reads encoded values in place.
//!
//! Stepping over a value costs the same whatever it holds: only its size is read, and its contents
//! are checked when someone asks for them.

use super::{DecodeError, NESTING_MAX, code, descriptor};

type Result<T> = std::result::Result<T, DecodeError>;

/// A cursor over consecutive encoded values.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// The bytes not yet read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Steps over the next value and returns it undecoded.
    #[inline(always)]
    pub fn item(&mut self) -> Result<Item<'a>> {
        let (item, rest) = match *self.rest {
            [code @ 0x40..=0x4f, ref rest @ ..] => (Item { code, data: &[] }, rest),
            [code @ (0xa0..=0xaf | 0xc0..=0xcf), size, ref rest @ ..]
                if usize::from(size) <= rest.len() =>
            {
                let (data, rest) = rest.split_at(size.into());
                (Item { code, data }, rest)
            }
            [code, ref rest @ ..] => match split_primitive(code, rest) {
                Some((data, rest)) => (Item { code, data }, rest),
                None => split_described(code, rest)?,
            },
            [] => return Err(DecodeError::Truncated),
        };
        self.rest = rest;
        Ok(item)
    }

    /// Reads a described value: its descriptor as a number (see [`descriptor`]) and what it describes.
    #[inline(always)]
    pub fn described(&mut self) -> Result<(u64, Item<'a>)> {
        if let [code::DESCRIBED, code::ULONG8, number, rest @ ..] = self.rest {
            self.rest = rest;
            return Ok((u64::from(*number), self.item()?));
        }
        let (descriptor, item, rest) = self.described_unusually()?;
        self.rest = rest;
        Ok((descriptor, item))
    }

    /// Takes a copy of the reader, so that the caller's can stay in registers.
    #[cold]
    fn described_unusually(mut self) -> Result<(u64, Item<'a>, &'a [u8])> {
        let (descriptor, item) = self.item()?.described()?;
        Ok((descriptor, item, self.rest))
    }

    /// Reads a value whose format code is not in front of it.
    fn item_of(&mut self, code: u8) -> Result<Item<'a>> {
        let (data, rest) = split_primitive(code, self.rest).ok_or_else(|| malformed(code))?;
        self.rest = rest;
        Ok(Item { code, data })
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*taken)
    }
}

/// Splits the contents of a value that is not described from what follows it.
#[inline(always)]
fn split_primitive(code: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (width, bytes) = match code >> 4 {
        0x4 => (0, bytes),
        0x5..=0x9 => (1 << ((code >> 4) - 5), bytes),
        0xa | 0xc | 0xe => bytes.split_first().map(|(size, rest)| (usize::from(*size), rest))?,
        0xb | 0xd | 0xf => {
            let (size, rest) = bytes.split_first_chunk()?;
            (u32::from_be_bytes(*size) as usize, rest)
        }
        _ => return None,
    };
    bytes.split_at_checked(width)
}

/// Why [`split_primitive`] failed.
fn malformed(code: u8) -> DecodeError {
    if code < code::NULL { DecodeError::FormatCode(code) } else { DecodeError::Truncated }
}

/// Splits off a descriptor and its value, either of which may itself be described.
#[cold]
fn split_described(code: u8, bytes: &[u8]) -> Result<(Item<'_>, &[u8])> {
    if code != code::DESCRIBED {
        return Err(malformed(code));
    }
    let mut reader = Reader::new(bytes);
    let (mut wanted, mut depth) = (2, 1);
    while wanted > 0 {
        match reader.array()? {
            [code::DESCRIBED] if depth == NESTING_MAX => return Err(DecodeError::TooDeep),
            [code::DESCRIBED] => (wanted, depth) = (wanted + 1, depth + 1),
            [code] => {
                reader.item_of(code)?;
                wanted -= 1;
            }
        }
    }
    let (data, rest) = bytes.split_at(bytes.len() - reader.rest.len());
    Ok((Item { code, data }, rest))
}

/// One value, still encoded. The typed accessors return `None` for null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub(super) code: u8,
    /// What follows the format code and the size; its length fits the code.
    pub(super) data: &'a [u8],
}

impl<'a> Item<'a> {
    pub const NULL: Item<'static> = Item { code: code::NULL, data: &[] };

    #[inline]
    pub fn is_null(self) -> bool {
        self.code == code::NULL
    }

    #[inline]
    pub fn is_list(self) -> bool {
        matches!(self.code, code::LIST0 | code::LIST8 | code::LIST32)
    }

    #[inline]
    pub fn is_map(self) -> bool {
        matches!(self.code, code::MAP8 | code::MAP32)
    }

    #[inline]
    pub fn is_array(self) -> bool {
        matches!(self.code, code::ARRAY8 | code::ARRAY32)
    }

    #[inline(always)]
    pub fn boolean(self) -> Result<Option<bool>> {
        match (self.code, self.data) {
            (code::NULL, _) => Ok(None),
            (code::TRUE, _) | (code::BOOLEAN, [1]) => Ok(Some(true)),
            (code::FALSE, _) | (code::BOOLEAN, [0]) => Ok(Some(false)),
            _ => Err(DecodeError::Expected("a boolean")),
        }
    }

    /// A boolean that defaults to false.
    #[inline(always)]
    pub fn flag(self) -> Result<bool> {
        Ok(self.boolean()?.unwrap_or(false))
    }

    /// An unsigned integer of any width whose value fits `T`.
    #[inline(always)]
    pub fn unsigned<T: TryFrom<u64>>(self) -> Result<Option<T>> {
        let number = match self.code {
            code::NULL => return Ok(None),
            code::UINT0 | code::ULONG0 => 0,
            code::UBYTE | code::UINT8 | code::ULONG8 => u8::from_be_bytes(self.fixed()?).into(),
            code::UINT => u32::from_be_bytes(self.fixed()?).into(),
            code::USHORT => u16::from_be_bytes(self.fixed()?).into(),
            code::ULONG => u64::from_be_bytes(self.fixed()?),
            _ => return Err(DecodeError::Expected("an unsigned integer")),
        };
        T::try_from(number).map(Some).map_err(|_| DecodeError::Expected("a smaller integer"))
    }

    #[inline(always)]
    pub fn binary(self) -> Result<Option<&'a [u8]>> {
        match self.code {
            code::NULL => Ok(None),
            code::BINARY8 | code::BINARY32 => Ok(Some(self.data)),
            _ => Err(DecodeError::Expected("binary")),
        }
    }

    /// A string or a symbol.
    #[inline]
    pub fn text(self) -> Result<Option<&'a str>> {
        match self.text_bytes() {
            Some(bytes) => str::from_utf8(bytes).map(Some).map_err(|_| DecodeError::Utf8),
            None if self.is_null() => Ok(None),
            None => Err(DecodeError::Expected("a string or symbol")),
        }
    }

    /// The bytes of a string or a symbol, not checked to be UTF-8; `None` for any other type.
    #[inline(always)]
    pub fn text_bytes(self) -> Option<&'a [u8]> {
        matches!(self.code, code::STRING8 | code::STRING32 | code::SYMBOL8 | code::SYMBOL32)
            .then_some(self.data)
    }

    /// The descriptor as a number (see [`descriptor`]) and the value that it describes.
    #[inline]
    pub fn described(self) -> Result<(u64, Item<'a>)> {
        let (name, value) = self.descriptor_and_value()?;
        let number = match name.text_bytes() {
            Some(symbol) => descriptor::number_of(symbol),
            None => name.unsigned().ok().flatten().unwrap_or(descriptor::UNKNOWN),
        };
        Ok((number, value))
    }

    #[inline]
    pub(super) fn descriptor_and_value(self) -> Result<(Item<'a>, Item<'a>)> {
        if self.code != code::DESCRIBED {
            return Err(DecodeError::Expected("a described value"));
        }
        let mut reader = Reader::new(self.data);
        Ok((reader.item()?, reader.item()?))
    }

    /// The elements of a list. Null reads as an empty list.
    #[inline(always)]
    pub fn list(self) -> Result<Items<'a>> {
        match self.code {
            code::LIST8 | code::LIST32 => self.counted(),
            code::LIST0 | code::NULL => Ok(Items::EMPTY),
            _ => Err(DecodeError::Expected("a list")),
        }
    }

    /// The keys and values of a map. Null reads as an empty map.
    #[inline(always)]
    pub fn map(self) -> Result<Entries<'a>> {
        match self.code {
            code::MAP8 | code::MAP32 => match self.counted()? {
                items if items.left % 2 == 0 => Ok(Entries(items)),
                _ => Err(DecodeError::Expected("a value for each key of a map")),
            },
            code::NULL => Ok(Entries::EMPTY),
            _ => Err(DecodeError::Expected("a map")),
        }
    }

    /// The elements of an array, without the descriptor that they may share. Null reads as no
    /// element and any other value as one, as section 1.4 allows for `multiple` fields.
    pub fn multiple(self) -> Result<impl Iterator<Item = Result<Item<'a>>>> {
        let single = (!self.is_array() && !self.is_null()).then_some(Ok(self));
        let elements = self.is_array().then(|| self.array()).transpose()?;
        Ok(single.into_iter().chain(elements.into_iter().flatten()))
    }

    pub(super) fn array(self) -> Result<Elements<'a>> {
        let Items { mut reader, left } = self.counted()?;
        let mut descriptors = smallvec::SmallVec::new();
        loop {
            match reader.array()? {
                [code::DESCRIBED] if descriptors.len() == NESTING_MAX => {
                    return Err(DecodeError::TooDeep);
                }
                [code::DESCRIBED] => descriptors.push(reader.item()?),
                [code] => return Ok(Elements { descriptors, code, reader, left }),
            }
        }
    }

    #[inline(always)]
    fn counted(self) -> Result<Items<'a>> {
        let mut reader = Reader::new(self.data);
        let left = match self.code & code::WIDE {
            0 => reader.array::<1>()?[0].into(),
            _ => u32::from_be_bytes(reader.array()?),
        };
        Ok(Items { reader, left })
    }

    #[inline(always)]
    pub(super) fn fixed<const N: usize>(self) -> Result<[u8; N]> {
        self.data.first_chunk().copied().ok_or(DecodeError::Truncated)
    }
}

/// The elements of a list. As an iterator it ends after its first error.
#[derive(Clone, Copy, Debug)]
pub struct Items<'a> {
    reader: Reader<'a>,
    left: u32,
}

impl<'a> Items<'a> {
    pub const EMPTY: Items<'static> = Items { reader: Reader { rest: &[] }, left: 0 };

    /// The next field of a composite type: null once the list has ended.
    #[inline(always)]
    pub fn field(&mut self) -> Result<Item<'a>> {
        if self.left == 0 {
            return Ok(Item::NULL);
        }
        self.left -= 1;
        self.reader.item()
    }

    /// The next field, which is null or described: see [`Reader::described`].
    #[inline(always)]
    pub fn described_field(&mut self) -> Result<Option<(u64, Item<'a>)>> {
        if self.left == 0 || self.reader.rest.first() == Some(&code::NULL) {
            return self.field().map(|_| None);
        }
        self.left -= 1;
        self.reader.described().map(Some)
    }

    /// Steps over `count` fields and returns the one after them.
    #[inline(always)]
    pub fn field_after(&mut self, count: usize) -> Result<Item<'a>> {
        for _ in 0..count.min(self.left as usize) {
            self.field()?;
        }
        self.field()
    }

    /// Whether every element has been read.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.left == 0
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Result<Item<'a>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.left == 0 {
            return None;
        }
        Some(self.field().inspect_err(|_| self.left = 0))
    }
}

/// The keys and values of a map. It ends after its first error.
#[derive(Clone, Copy, Debug)]
pub struct Entries<'a>(Items<'a>);

impl<'a> Entries<'a> {
    pub const EMPTY: Entries<'static> = Entries(Items::EMPTY);

    /// The value of the first key that is this string or symbol.
    #[inline(always)]
    pub fn get(mut self, key: &str) -> Result<Option<Item<'a>>> {
        while !self.0.is_empty() {
            let (name, value) = (self.0.field()?, self.0.field()?);
            if name.text_bytes() == Some(key.as_bytes()) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Result<(Item<'a>, Item<'a>)>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        Some(match self.0.next()? {
            Ok(key) => self.0.next()?.map(|value| (key, value)),
            Err(error) => Err(error),
        })
    }
}

/// The elements of an array, which share their descriptors and format code.
pub(super) struct Elements<'a> {
    pub descriptors: smallvec::SmallVec<[Item<'a>; 1]>,
    code: u8,
    reader: Reader<'a>,
    left: u32,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Result<Item<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        Some(self.reader.item_of(self.code).inspect_err(|_| self.left = 0))
    }
}
