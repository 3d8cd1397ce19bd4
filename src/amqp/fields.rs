//! The owned field types that performatives share, and how each is read and written.

use super::codec::{DecodeError, Item, Items, Value, Writer};

/// A map whose keys are symbols.
pub type Fields = Vec<(String, Value)>;

/// The most symbols that one field may list.
const SYMBOLS_MAX: usize = 1024;

pub(super) fn read_text(item: Item) -> Result<Option<String>, DecodeError> {
    Ok(item.text()?.map(str::to_owned))
}

pub(super) fn read_symbols(item: Item) -> Result<Vec<String>, DecodeError> {
    let mut symbols = Vec::new();
    for (index, element) in item.multiple()?.enumerate() {
        if index == SYMBOLS_MAX {
            return Err(DecodeError::Expected("at most 1024 symbols in a field"));
        }
        symbols.extend(read_text(element?)?);
    }
    Ok(symbols)
}

pub(super) fn read_fields(item: Item) -> Result<Fields, DecodeError> {
    let entries = match item.value()? {
        Value::Null => Vec::new(),
        Value::Map(entries) => entries,
        _ => return Err(DecodeError::Expected("a map")),
    };
    let entries = entries.into_iter().map(|entry| match entry {
        (Value::Symbol(key) | Value::String(key), value) => Ok((key, value)),
        _ => Err(DecodeError::Expected("symbols as the keys of a map")),
    });
    entries.collect()
}

/// The fields of a composite that must have this descriptor, unless it is null.
pub(super) fn read_composite<'a>(
    item: Item<'a>,
    descriptor: u64,
    name: &'static str,
) -> Result<Option<Items<'a>>, DecodeError> {
    if item.is_null() {
        return Ok(None);
    }
    match item.described()? {
        (found, list) if found == descriptor => list.list().map(Some),
        _ => Err(DecodeError::Expected(name)),
    }
}

#[inline(always)]
pub(super) fn required<T>(value: Option<T>, name: &'static str) -> Result<T, DecodeError> {
    value.ok_or(DecodeError::Missing(name))
}

pub(super) fn write_symbols(out: &mut impl Writer, symbols: &[String]) {
    out.optional(Some(symbols).filter(|symbols| !symbols.is_empty()), Writer::symbols);
}

pub(super) fn write_fields<'a>(
    out: &mut impl Writer,
    fields: impl ExactSizeIterator<Item = (&'a String, &'a Value)>,
) {
    let count = fields.len();
    if count == 0 {
        return out.null();
    }
    out.map(|out| {
        for (key, value) in fields {
            out.symbol(key);
            out.value(value);
        }
        count
    });
}

pub(super) fn pairs(fields: &Fields) -> impl ExactSizeIterator<Item = (&String, &Value)> {
    fields.iter().map(|(key, value)| (key, value))
}
