//! Prepares a message for its crossing, and notices one that has crossed before.
//!
//! Application properties, body and footer keep their bytes. So does the properties section, unless
//! it lacks a message-id that the source can supply, or has a user-id that the target would refuse.

use std::fmt;
use std::ops::Range;

use blake2::{Blake2s256, Digest};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::amqp::codec::{DecodeError, Entries, Item, Items, Reader, Writer, descriptor};
use crate::amqp::message::{Field, POSITION, Summary, View, write_header};

/// The message annotation that lists the bridges crossed, with commas between them. It is a string
/// because some brokers keep only annotations of simple types.
const TRAIL: &str = "x-opt-postino-bridges";
/// The message annotation that keeps a user-id which the target's login may not claim.
const USER_ID: &str = "x-opt-postino-user-id";

/// One bridge of one broker. It lasts as long as the data directory and the bridge's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Identity(u64);

pub(super) struct Marker {
    identity: Identity,
    /// This bridge's entry in the trail. It changes with the ends, so that the messages of a loop
    /// can be retried once the loop is undone.
    step: String,
    /// The user that the target knows the bridge as, if any.
    login: Option<String>,
}

/// Why a message cannot cross.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Unfit {
    #[error("it has crossed this bridge before, so the bridges form a loop")]
    Looped,
    #[error("it is malformed: {0}")]
    Malformed(#[from] DecodeError),
}

impl Identity {
    /// The identity is public, so the hash is one that does not give `broker_secret` away.
    pub fn new(broker_secret: u64, name: &str) -> Self {
        let digest = Blake2s256::new().chain_update(broker_secret.to_be_bytes()).chain_update(name);
        Self(digest.finalize()[..8].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Marker {
    pub fn new(identity: Identity, ends: &str, login: Option<&str>) -> Self {
        let step = format!("{:016x}", xxh3_64_with_seed(ends.as_bytes(), identity.0));
        Self { identity, step, login: login.map(String::from) }
    }

    /// The message as the target gets it.
    pub fn mark(&self, message: &[u8]) -> Result<Vec<u8>, Unfit> {
        let (summary, view) = (Summary::scan(message)?, View::new(message));
        let trail = view.annotation(TRAIL).and_then(|trail| trail.as_str());
        if trail.is_some_and(|trail| trail.split(',').any(|step| step == self.step)) {
            return Err(Unfit::Looped);
        }
        let is_foreign = |id: &&[u8]| self.login.as_ref().is_some_and(|it| it.as_bytes() != *id);
        let foreign_user = view.user_id().filter(is_foreign);

        let mut out = Vec::with_capacity(message.len() + 128);
        match summary.delivery_count {
            0 => out.raw(&message[summary.header.clone()]),
            // The attempts at the source are not to count against those at the target.
            _ => write_header(&mut out, summary.durable, summary.priority, summary.ttl, 0),
        }
        let trail = trail.map_or(self.step.clone(), |trail| format!("{trail},{}", self.step));
        write_annotations(
            &mut out,
            entries(message, &summary.message_annotations)?,
            &trail,
            foreign_user,
        )?;

        let new_id =
            if view.message_id().is_none() { self.id_for(message, &summary)? } else { None };
        if new_id.is_some() || foreign_user.is_some() {
            let fields =
                section(message, &summary.properties)?.map_or(Ok(Items::EMPTY), Item::list)?;
            write_properties(&mut out, fields, new_id.as_deref(), foreign_user.is_some())?;
        } else {
            out.raw(&message[summary.properties.clone()]);
        }
        out.raw(&message[summary.properties.end..]);
        Ok(out)
    }

    /// An id that is the same each time the source delivers this message, and differs for a twin
    /// with the same content. Only a source that tells where it keeps the message makes that possible.
    fn id_for(&self, message: &[u8], summary: &Summary) -> Result<Option<String>, DecodeError> {
        let Some(position) = entries(message, &summary.delivery_annotations)?.get(POSITION)? else {
            return Ok(None);
        };
        Ok(position.binary()?.map(|position| {
            let content = xxh3_64_with_seed(&message[summary.properties.start..], self.identity.0);
            format!("ID:postino:{:032x}", xxh3_128_with_seed(position, content))
        }))
    }
}

fn section<'a>(message: &'a [u8], at: &Range<usize>) -> Result<Option<Item<'a>>, DecodeError> {
    (!at.is_empty()).then(|| Ok(Reader::new(&message[at.clone()]).described()?.1)).transpose()
}

fn entries<'a>(message: &'a [u8], at: &Range<usize>) -> Result<Entries<'a>, DecodeError> {
    section(message, at)?.map_or(Ok(Entries::EMPTY), Item::map)
}

fn write_annotations(
    out: &mut Vec<u8>,
    old: Entries,
    trail: &str,
    user_id: Option<&[u8]>,
) -> Result<(), DecodeError> {
    let mut kept = old.collect::<Result<Vec<_>, _>>()?;
    let is = |key: &Item, name: &str| key.text_bytes() == Some(name.as_bytes());
    kept.retain(|(key, _)| !(is(key, TRAIL) || user_id.is_some() && is(key, USER_ID)));
    out.descriptor(descriptor::MESSAGE_ANNOTATIONS);
    out.map(|out| {
        for &(key, value) in &kept {
            out.item(key);
            out.item(value);
        }
        out.symbol(TRAIL);
        out.string(trail);
        if let Some(user_id) = user_id {
            out.symbol(USER_ID);
            out.binary(user_id);
        }
        kept.len() + 1 + usize::from(user_id.is_some())
    });
    Ok(())
}

fn write_properties(
    out: &mut Vec<u8>,
    old: Items,
    new_id: Option<&str>,
    drops_user: bool,
) -> Result<(), DecodeError> {
    let mut fields = old.collect::<Result<Vec<_>, _>>()?;
    fields.resize(fields.len().max(Field::UserId as usize + 1), Item::NULL);
    if drops_user {
        fields[Field::UserId as usize] = Item::NULL;
    }
    out.composite(descriptor::PROPERTIES, |out| {
        match new_id {
            Some(id) => out.string(id),
            None => out.item(fields[Field::MessageId as usize]),
        }
        fields[1..].iter().for_each(|field| out.item(*field));
        fields.len()
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amqp::message::{Builder, Scalar, Value};

    fn marker(broker: u64, login: Option<&str>) -> Marker {
        Marker::new(Identity::new(broker, "out"), "a -> b", login)
    }

    #[test]
    fn message_crosses_each_bridge_once() {
        let (first, second) = (marker(1, None), marker(2, None));
        let twice = second.mark(&first.mark(&Builder::new().text("x").build()).unwrap()).unwrap();
        assert_eq!(marker(1, None).mark(&twice), Err(Unfit::Looped));
        assert_eq!(second.mark(&twice), Err(Unfit::Looped));
        assert!(Marker::new(Identity::new(1, "out"), "a -> c", None).mark(&twice).is_ok());
    }

    #[test]
    fn only_the_trail_and_the_delivery_count_change() {
        let message = Builder::new().durable(true).priority(7).ttl(9).message_id("m").text("x");
        let message = message.annotation("x-opt-a", 1).property("p", 2.5).subject("s");
        let marked = marker(1, None).mark(&message.clone().delivery_count(3).build()).unwrap();
        assert_eq!(marked, message.annotation(TRAIL, marker(1, None).step).build());
    }

    #[test]
    fn user_id_moves_aside_only_if_the_login_is_another_user() {
        let message =
            Builder::new().field(Field::UserId, Value::Binary(b"ann".into())).subject("s");
        for (login, stays) in [(None, true), (Some("ann"), true), (Some("hub"), false)] {
            let marked = marker(1, login).mark(&message.build()).unwrap();
            let view = View::new(&marked);
            assert_eq!(view.user_id(), stays.then_some(&b"ann"[..]));
            assert_eq!(view.annotation(USER_ID), (!stays).then_some(Scalar::Binary(b"ann")));
            assert_eq!(view.subject(), Some("s"));
        }
    }

    #[test]
    fn missing_id_is_made_from_the_position_or_not_at_all() {
        let id_at = |position: Option<u8>| {
            let mut message = Vec::new();
            if let Some(position) = position {
                message.descriptor(descriptor::DELIVERY_ANNOTATIONS);
                message.value(&Value::Map(vec![(
                    Value::symbol(POSITION),
                    Value::Binary(vec![position]),
                )]));
            }
            message.extend(Builder::new().text("twin").build());
            let marked = marker(1, None).mark(&message).unwrap();
            View::new(&marked).message_id().and_then(Scalar::as_str).map(String::from)
        };
        assert_eq!(id_at(None), None);
        assert_eq!(id_at(Some(1)), id_at(Some(1)));
        assert_ne!(id_at(Some(1)), id_at(Some(2)));
    }

    #[test]
    fn bytes_that_are_no_message_are_unfit() {
        assert!(matches!(marker(1, None).mark(b"\x00\x53"), Err(Unfit::Malformed(_))));
    }
}
