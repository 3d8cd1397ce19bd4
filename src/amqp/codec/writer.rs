//! Appends values to a buffer, each in its shortest encoding. Sizes must fit in 32 bits.

use std::ops::DerefMut;

use bytes::BytesMut;

use super::{Item, Value, code};

/// A buffer that AMQP values can be appended to.
pub trait Writer: DerefMut<Target = [u8]> + Sized {
    /// Appends bytes that are already encoded.
    fn raw(&mut self, bytes: &[u8]);

    /// Drops all but the first `length` bytes.
    fn cut(&mut self, length: usize);

    #[inline]
    fn null(&mut self) {
        self.raw(&[code::NULL]);
    }

    #[inline]
    fn boolean(&mut self, flag: bool) {
        self.raw(&[if flag { code::TRUE } else { code::FALSE }]);
    }

    #[inline]
    fn ubyte(&mut self, n: u8) {
        self.raw(&[code::UBYTE, n]);
    }

    #[inline]
    fn ushort(&mut self, n: u16) {
        let [high, low] = n.to_be_bytes();
        self.raw(&[code::USHORT, high, low]);
    }

    #[inline]
    fn uint(&mut self, n: u32) {
        match n.to_be_bytes() {
            [0, 0, 0, 0] => self.raw(&[code::UINT0]),
            [0, 0, 0, low] => self.raw(&[code::UINT8, low]),
            [a, b, c, d] => self.raw(&[code::UINT, a, b, c, d]),
        }
    }

    #[inline]
    fn ulong(&mut self, n: u64) {
        match u8::try_from(n) {
            Ok(0) => self.raw(&[code::ULONG0]),
            Ok(low) => self.raw(&[code::ULONG8, low]),
            Err(_) => fixed(self, code::ULONG, &n.to_be_bytes()),
        }
    }

    fn int(&mut self, n: i32) {
        match i8::try_from(n) {
            Ok(low) => fixed(self, code::INT8, &low.to_be_bytes()),
            Err(_) => fixed(self, code::INT, &n.to_be_bytes()),
        }
    }

    fn long(&mut self, n: i64) {
        match i8::try_from(n) {
            Ok(low) => fixed(self, code::LONG8, &low.to_be_bytes()),
            Err(_) => fixed(self, code::LONG, &n.to_be_bytes()),
        }
    }

    #[inline]
    fn binary(&mut self, bytes: &[u8]) {
        variable(self, code::BINARY8, bytes);
    }

    /// What goes before `length` bytes of binary that the caller sends separately.
    fn binary_start(&mut self, length: usize) {
        sized(self, code::BINARY8, length);
    }

    #[inline]
    fn string(&mut self, text: &str) {
        variable(self, code::STRING8, text.as_bytes());
    }

    #[inline]
    fn symbol(&mut self, text: &str) {
        variable(self, code::SYMBOL8, text.as_bytes());
    }

    /// An array of symbols.
    fn symbols(&mut self, names: &[String]) {
        self.value(&Value::Array(names.iter().map(Value::symbol).collect()));
    }

    fn value(&mut self, value: &Value) {
        value.write(self);
    }

    /// Copies a value without decoding it.
    fn item(&mut self, item: Item) {
        match item.code >> 4 {
            0xa | 0xc | 0xe => self.raw(&[item.code, item.data.len() as u8]),
            0xb | 0xd | 0xf => fixed(self, item.code, &(item.data.len() as u32).to_be_bytes()),
            _ => self.raw(&[item.code]),
        }
        self.raw(item.data);
    }

    /// Writes null for `None`, and anything else through `write`.
    #[inline]
    fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        match value {
            Some(value) => write(self, value),
            None => self.null(),
        }
    }

    /// Makes the next value a described one.
    #[inline]
    fn descriptor(&mut self, number: u64) {
        self.raw(&[code::DESCRIBED]);
        self.ulong(number);
    }

    /// A list of the values that `items` writes; it returns their number.
    #[inline]
    fn list(&mut self, items: impl FnOnce(&mut Self) -> usize) {
        compound(self, code::LIST8, items);
    }

    /// A map of the keys and values that `entries` writes; it returns the number of keys.
    fn map(&mut self, entries: impl FnOnce(&mut Self) -> usize) {
        compound(self, code::MAP8, |out| 2 * entries(out));
    }

    /// A described list of the fields that `fields` writes; it returns their number.
    #[inline]
    fn composite(&mut self, descriptor: u64, fields: impl FnOnce(&mut Self) -> usize) {
        self.descriptor(descriptor);
        self.list(fields);
    }

    /// A four-byte size and count, then what `items` writes; it returns the count.
    fn counted(&mut self, items: impl FnOnce(&mut Self) -> usize) {
        let start = self.len();
        self.raw(&[0; 8]);
        let count = items(self) as u32;
        let size = (self.len() - start - 4) as u32;
        self[start..start + 4].copy_from_slice(&size.to_be_bytes());
        self[start + 4..start + 8].copy_from_slice(&count.to_be_bytes());
    }
}

#[inline]
fn fixed(out: &mut impl Writer, code: u8, bytes: &[u8]) {
    out.raw(&[code]);
    out.raw(bytes);
}

#[inline]
fn variable(out: &mut impl Writer, narrow_code: u8, bytes: &[u8]) {
    sized(out, narrow_code, bytes.len());
    out.raw(bytes);
}

#[inline]
fn sized(out: &mut impl Writer, narrow_code: u8, length: usize) {
    match u8::try_from(length) {
        Ok(size) => out.raw(&[narrow_code, size]),
        Err(_) => fixed(out, narrow_code + code::WIDE, &(length as u32).to_be_bytes()),
    }
}

/// Writes the narrow form, which nearly always fits, and widens it afterwards if it does not.
#[inline]
fn compound<W: Writer>(out: &mut W, narrow_code: u8, items: impl FnOnce(&mut W) -> usize) {
    let start = out.len();
    out.raw(&[narrow_code, 0, 0]);
    let count = items(out);
    let end = out.len();
    let length = end - start - 3;
    if count == 0 && narrow_code == code::LIST8 {
        out[start] = code::LIST0;
        out.cut(start + 1);
    } else if length < 255 {
        out[start + 1..start + 3].copy_from_slice(&[length as u8 + 1, count as u8]);
    } else {
        out.raw(&[0; 6]);
        out.copy_within(start + 3..end, start + 9);
        out[start] += code::WIDE;
        out[start + 1..start + 5].copy_from_slice(&(length as u32 + 4).to_be_bytes());
        out[start + 5..start + 9].copy_from_slice(&(count as u32).to_be_bytes());
    }
}

impl Writer for Vec<u8> {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn cut(&mut self, length: usize) {
        self.truncate(length);
    }
}

impl Writer for BytesMut {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn cut(&mut self, length: usize) {
        self.truncate(length);
    }
}
