//! The one pass over a message that the broker makes when it arrives.

use std::ops::Range;

use super::{DELIVERY_TIME, Field, Header, PRIORITY_DEFAULT};
use crate::amqp::codec::{DecodeError, Item, Reader, descriptor::*};

/// What decides how a message is stored and delivered, and where its sections lie.
///
/// A range covers its whole section, descriptor included. That of an absent section is empty and
/// lies where the section would, so `delivery_annotations.end..` is always the part to forward.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub durable: bool,
    /// From 0 to 9.
    pub priority: u8,
    /// In milliseconds.
    pub ttl: Option<u32>,
    pub delivery_count: u32,
    /// In epoch milliseconds.
    pub absolute_expiry: Option<u64>,
    /// In epoch milliseconds.
    pub delivery_time: Option<u64>,
    /// Whether it has a group-id.
    pub grouped: bool,
    pub header: Range<usize>,
    pub delivery_annotations: Range<usize>,
    pub message_annotations: Range<usize>,
    pub properties: Range<usize>,
    pub application_properties: Range<usize>,
    /// All the body sections, without the footer.
    pub body: Range<usize>,
}

impl Summary {
    /// Checks that `message` is a run of sections of the right types in the right order.
    #[inline(always)]
    pub fn scan(message: &[u8]) -> Result<Self, DecodeError> {
        let mut sections = Sections::new(message)?;
        let mut summary = Self {
            durable: false,
            priority: PRIORITY_DEFAULT,
            ttl: None,
            delivery_count: 0,
            absolute_expiry: None,
            delivery_time: None,
            grouped: false,
            header: 0..0,
            delivery_annotations: 0..0,
            message_annotations: 0..0,
            properties: 0..0,
            application_properties: 0..0,
            body: 0..0,
        };
        summary.header = sections.take(HEADER, |item| {
            let Header { durable, priority, ttl, delivery_count } = Header::decode(item)?;
            (summary.durable, summary.priority) = (durable, priority);
            (summary.ttl, summary.delivery_count) = (ttl, delivery_count);
            Ok(())
        })?;
        summary.delivery_annotations = sections.take(DELIVERY_ANNOTATIONS, is_map)?;
        summary.message_annotations = sections.take(MESSAGE_ANNOTATIONS, |item| {
            summary.delivery_time = item.map()?.get(DELIVERY_TIME)?.and_then(instant);
            Ok(())
        })?;
        summary.properties = sections.take(PROPERTIES, |item| {
            let mut fields = item.list()?;
            summary.absolute_expiry = instant(fields.field_after(Field::AbsoluteExpiry as usize)?);
            summary.grouped = !fields.field_after(1)?.is_null();
            Ok(())
        })?;
        summary.application_properties = sections.take(APPLICATION_PROPERTIES, is_map)?;
        let body_start = sections.start;
        match sections.descriptor {
            Some(DATA) => while !sections.take(DATA, |item| item.binary().map(drop))?.is_empty() {},
            Some(AMQP_SEQUENCE) => {
                while !sections.take(AMQP_SEQUENCE, |item| item.list().map(drop))?.is_empty() {}
            }
            _ => _ = sections.take(AMQP_VALUE, |_| Ok(()))?,
        }
        summary.body = body_start..sections.start;
        sections.take(FOOTER, is_map)?;
        match sections.descriptor {
            None => Ok(summary),
            Some(HEADER..=FOOTER) => Err(DecodeError::Expected("message sections in their order")),
            Some(_) => Err(DecodeError::Expected("a message section")),
        }
    }
}

#[inline(always)]
fn is_map(item: Item) -> Result<(), DecodeError> {
    item.map().map(drop)
}

/// A time in epoch milliseconds. Zero means none, and an earlier time is long past.
#[inline(always)]
pub(super) fn instant(item: Item) -> Option<u64> {
    if item.is_null() {
        return None;
    }
    item.scalar().ok()?.as_i64().filter(|ms| *ms != 0).map(|ms| ms.max(1) as u64)
}

/// A cursor that has read one section ahead.
struct Sections<'a> {
    reader: Reader<'a>,
    length: usize,
    start: usize,
    descriptor: Option<u64>,
    item: Item<'a>,
}

impl<'a> Sections<'a> {
    #[inline(always)]
    fn new(message: &'a [u8]) -> Result<Self, DecodeError> {
        let (reader, length) = (Reader::new(message), message.len());
        let mut sections = Self { reader, length, start: 0, descriptor: None, item: Item::NULL };
        sections.advance()?;
        Ok(sections)
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<(), DecodeError> {
        self.start = self.length - self.reader.rest().len();
        self.descriptor = None;
        if self.start < self.length {
            let (descriptor, item) = self.reader.described()?;
            (self.descriptor, self.item) = (Some(descriptor), item);
        }
        Ok(())
    }

    /// Passes the next section to `read` if it is of this kind, and returns its place.
    #[inline(always)]
    fn take(
        &mut self,
        descriptor: u64,
        read: impl FnOnce(Item<'a>) -> Result<(), DecodeError>,
    ) -> Result<Range<usize>, DecodeError> {
        let start = self.start;
        if self.descriptor == Some(descriptor) {
            read(self.item)?;
            self.advance()?;
        }
        Ok(start..self.start)
    }
}
