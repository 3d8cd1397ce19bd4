//! Reads single fields of an encoded message in place. Whatever is malformed reads as absent.

use std::borrow::Cow;

use super::{PRIORITY_DEFAULT, PRIORITY_MAX, summary::instant};
use crate::amqp::codec::{DecodeError, Entries, Item, Items, Reader, Scalar, descriptor::*};

/// An encoded message, or any run of its sections. Each call steps over the sections before its own.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    bytes: &'a [u8],
}

/// The header section, with defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub durable: bool,
    /// From 0 to 9.
    pub priority: u8,
    /// In milliseconds.
    pub ttl: Option<u32>,
    pub delivery_count: u32,
}

/// The fields of the properties section, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    MessageId,
    UserId,
    To,
    Subject,
    ReplyTo,
    CorrelationId,
    ContentType,
    ContentEncoding,
    AbsoluteExpiry,
    CreationTime,
    GroupId,
    GroupSequence,
    ReplyToGroupId,
}

/// The body of a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Body<'a> {
    None,
    /// The data sections; joined in a copy if there are several.
    Data(Cow<'a, [u8]>),
    /// The list of each amqp-sequence section.
    Sequence(Vec<Item<'a>>),
    Value(Scalar<'a>),
}

impl<'a> View<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }

    #[inline]
    pub fn header(&self) -> Header {
        Header::decode(self.section(HEADER)).unwrap_or_default()
    }

    pub fn durable(&self) -> bool {
        self.header().durable
    }

    pub fn priority(&self) -> u8 {
        self.header().priority
    }

    pub fn ttl(&self) -> Option<u32> {
        self.header().ttl
    }

    pub fn delivery_count(&self) -> u32 {
        self.header().delivery_count
    }

    /// One field of the properties section, unless it is null.
    #[inline]
    pub fn field(&self, field: Field) -> Option<Scalar<'a>> {
        Some(self.field_item(field)).filter(|item| !item.is_null())?.scalar().ok()
    }

    pub fn message_id(&self) -> Option<Scalar<'a>> {
        self.field(Field::MessageId)
    }

    pub fn correlation_id(&self) -> Option<Scalar<'a>> {
        self.field(Field::CorrelationId)
    }

    pub fn user_id(&self) -> Option<&'a [u8]> {
        self.field_item(Field::UserId).binary().ok()?
    }

    pub fn to(&self) -> Option<&'a str> {
        self.text(Field::To)
    }

    pub fn subject(&self) -> Option<&'a str> {
        self.text(Field::Subject)
    }

    pub fn reply_to(&self) -> Option<&'a str> {
        self.text(Field::ReplyTo)
    }

    pub fn content_type(&self) -> Option<&'a str> {
        self.text(Field::ContentType)
    }

    pub fn content_encoding(&self) -> Option<&'a str> {
        self.text(Field::ContentEncoding)
    }

    /// In epoch milliseconds.
    pub fn absolute_expiry(&self) -> Option<u64> {
        instant(self.field_item(Field::AbsoluteExpiry))
    }

    /// In epoch milliseconds.
    pub fn creation_time(&self) -> Option<i64> {
        self.field(Field::CreationTime)?.as_i64()
    }

    pub fn group_id(&self) -> Option<&'a str> {
        self.text(Field::GroupId)
    }

    pub fn group_sequence(&self) -> Option<u32> {
        self.field_item(Field::GroupSequence).unsigned().ok()?
    }

    /// The bytes of the group ID, with the group sequence.
    #[inline]
    pub fn group(&self) -> Option<(&'a [u8], Option<u32>)> {
        let mut fields = self.fields();
        let id = fields.field_after(Field::GroupId as usize).ok()?.text_bytes()?;
        Some((id, fields.field().and_then(Item::unsigned).unwrap_or(None)))
    }

    /// A message annotation.
    #[inline]
    pub fn annotation(&self, key: &str) -> Option<Scalar<'a>> {
        self.entries(MESSAGE_ANNOTATIONS).get(key).ok()??.scalar().ok()
    }

    pub fn annotations(&self) -> impl Iterator<Item = (&'a str, Scalar<'a>)> + use<'a> {
        decoded(self.entries(MESSAGE_ANNOTATIONS))
    }

    /// An application property. One that was set to null is `Some(Scalar::Null)`.
    #[inline]
    pub fn property(&self, name: &str) -> Option<Scalar<'a>> {
        self.entries(APPLICATION_PROPERTIES).get(name).ok()??.scalar().ok()
    }

    /// The application properties.
    pub fn properties(&self) -> impl Iterator<Item = (&'a str, Scalar<'a>)> + use<'a> {
        decoded(self.entries(APPLICATION_PROPERTIES))
    }

    /// The application properties with nothing decoded: the cheapest way to look for several.
    #[inline]
    pub fn raw_properties(&self) -> impl Iterator<Item = (&'a [u8], Item<'a>)> + use<'a> {
        let entries = self.entries(APPLICATION_PROPERTIES).map_while(Result::ok);
        entries.filter_map(|(name, value)| Some((name.text_bytes()?, value)))
    }

    #[inline]
    pub fn body(&self) -> Body<'a> {
        let mut body = Body::None;
        for (descriptor, item) in self.sections() {
            match (descriptor, &mut body) {
                (DATA, Body::Data(data)) => data.to_mut().extend_from_slice(data_of(item)),
                (DATA, _) => body = Body::Data(data_of(item).into()),
                (AMQP_SEQUENCE, Body::Sequence(lists)) => lists.push(item),
                (AMQP_SEQUENCE, _) => body = Body::Sequence(vec![item]),
                (AMQP_VALUE, _) => body = item.scalar().map_or(Body::None, Body::Value),
                _ => {}
            }
        }
        body
    }

    /// The first data section.
    #[inline(always)]
    pub fn data(&self) -> &'a [u8] {
        data_of(self.section(DATA))
    }

    /// The amqp-value body, undecoded; null if the body is of another kind.
    pub fn body_item(&self) -> Item<'a> {
        self.section(AMQP_VALUE)
    }

    #[inline]
    fn text(&self, field: Field) -> Option<&'a str> {
        self.field_item(field).text().ok()?
    }

    #[inline]
    fn field_item(&self, field: Field) -> Item<'a> {
        self.fields().field_after(field as usize).unwrap_or(Item::NULL)
    }

    #[inline]
    pub(super) fn fields(&self) -> Items<'a> {
        self.section(PROPERTIES).list().unwrap_or(Items::EMPTY)
    }

    #[inline(always)]
    pub(crate) fn entries(&self, descriptor: u64) -> Entries<'a> {
        self.section(descriptor).map().unwrap_or(Entries::EMPTY)
    }

    /// A plain loop, unlike an iterator's `find`, stays in registers.
    #[inline(always)]
    fn section(&self, wanted: u64) -> Item<'a> {
        let mut reader = Reader::new(self.bytes);
        loop {
            match reader.described() {
                Ok((descriptor, _)) if descriptor < wanted => {}
                Ok((descriptor, item)) if descriptor == wanted => return item,
                _ => return Item::NULL,
            }
        }
    }

    #[inline]
    fn sections(&self) -> impl Iterator<Item = (u64, Item<'a>)> + use<'a> {
        let mut reader = Reader::new(self.bytes);
        std::iter::from_fn(move || match reader.rest() {
            [] => None,
            _ => reader.described().ok(),
        })
    }
}

#[inline(always)]
fn data_of(item: Item<'_>) -> &[u8] {
    item.binary().ok().flatten().unwrap_or_default()
}

fn decoded(entries: Entries<'_>) -> impl Iterator<Item = (&str, Scalar<'_>)> {
    let entries = entries.map_while(Result::ok);
    entries.filter_map(|(name, value)| Some((name.text().ok()??, value.scalar().ok()?)))
}

impl Header {
    #[inline(always)]
    pub(super) fn decode(item: Item) -> Result<Self, DecodeError> {
        let mut fields = item.list()?;
        Ok(Self {
            durable: fields.field()?.flag()?,
            priority: fields.field()?.unsigned()?.unwrap_or(PRIORITY_DEFAULT).min(PRIORITY_MAX),
            ttl: fields.field()?.unsigned()?,
            delivery_count: fields.field_after(1)?.unsigned()?.unwrap_or(0),
        })
    }
}

impl Default for Header {
    fn default() -> Self {
        Self { durable: false, priority: PRIORITY_DEFAULT, ttl: None, delivery_count: 0 }
    }
}
