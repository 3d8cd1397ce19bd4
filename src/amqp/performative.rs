//! The bodies of frames (section 2.7). Flows, transfers and dispositions are read without allocating.

use super::codec::{DecodeError, Item, Items, Writer, descriptor::*};
use super::fields::*;
use super::{DeliveryState, Source, TargetKind, TxnId};

type Result<T> = std::result::Result<T, DecodeError>;

/// Which way messages go, for one end of a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Sender,
    Receiver,
}

impl Role {
    pub fn opposite(self) -> Self {
        match self {
            Self::Sender => Self::Receiver,
            Self::Receiver => Self::Sender,
        }
    }

    #[inline(always)]
    fn read(item: Item) -> Result<Self> {
        Ok(if required(item.boolean()?, "role")? { Self::Receiver } else { Self::Sender })
    }
}

/// Whether the sender of a link settles its deliveries as it sends them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SenderSettleMode {
    Unsettled,
    Settled,
    #[default]
    Mixed,
}

/// Whether the receiver of a link settles first, or waits for the sender to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReceiverSettleMode {
    #[default]
    First,
    Second,
}

/// How one end introduces itself. The sizes and timeouts of our own come from [`super::Limits`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Open {
    pub container_id: String,
    pub hostname: Option<String>,
    pub offered_capabilities: Vec<String>,
    pub desired_capabilities: Vec<String>,
    pub properties: Fields,
}

/// The fields of an open that the engine acts on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    pub frame_bytes_max: u32,
    pub channel_max: u16,
    /// Zero for none.
    pub idle_timeout_ms: u32,
}

impl Open {
    pub(super) fn read(mut fields: Items) -> Result<(Self, Tuning)> {
        let container_id = required(read_text(fields.field()?)?, "container-id")?;
        let hostname = read_text(fields.field()?)?;
        let tuning = Tuning {
            frame_bytes_max: fields.field()?.unsigned()?.unwrap_or(u32::MAX),
            channel_max: fields.field()?.unsigned()?.unwrap_or(u16::MAX),
            idle_timeout_ms: fields.field()?.unsigned()?.unwrap_or(0),
        };
        let open = Self {
            container_id,
            hostname,
            offered_capabilities: read_symbols(fields.field_after(2)?)?,
            desired_capabilities: read_symbols(fields.field()?)?,
            properties: read_fields(fields.field()?)?,
        };
        Ok((open, tuning))
    }

    pub(super) fn write(&self, out: &mut impl Writer, tuning: Tuning) {
        out.composite(OPEN, |out| {
            out.string(&self.container_id);
            out.optional(self.hostname.as_deref(), Writer::string);
            out.uint(tuning.frame_bytes_max);
            out.ushort(tuning.channel_max);
            out.optional(Some(tuning.idle_timeout_ms).filter(|ms| *ms > 0), Writer::uint);
            out.null();
            out.null();
            write_symbols(out, &self.offered_capabilities);
            write_symbols(out, &self.desired_capabilities);
            write_fields(out, pairs(&self.properties));
            10
        });
    }
}

/// We never limit what we send by a window of our own.
const OUTGOING_WINDOW: u32 = i32::MAX as u32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Begin {
    pub remote_channel: Option<u16>,
    pub next_outgoing_id: u32,
    pub incoming_window: u32,
    pub handle_max: u32,
}

impl Begin {
    pub fn read(mut fields: Items) -> Result<Self> {
        Ok(Self {
            remote_channel: fields.field()?.unsigned()?,
            next_outgoing_id: required(fields.field()?.unsigned()?, "next-outgoing-id")?,
            incoming_window: required(fields.field()?.unsigned()?, "incoming-window")?,
            handle_max: fields.field_after(1)?.unsigned()?.unwrap_or(u32::MAX),
        })
    }

    pub fn write(&self, out: &mut impl Writer) {
        out.composite(BEGIN, |out| {
            out.optional(self.remote_channel, Writer::ushort);
            out.uint(self.next_outgoing_id);
            out.uint(self.incoming_window);
            out.uint(OUTGOING_WINDOW);
            out.uint(self.handle_max);
            5
        });
    }
}

/// How one end describes a link.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attach {
    pub name: String,
    /// The role of the end that wrote this.
    pub role: Role,
    pub snd_settle_mode: SenderSettleMode,
    pub rcv_settle_mode: ReceiverSettleMode,
    pub source: Option<Source>,
    pub target: Option<TargetKind>,
    /// The largest message that the writing end takes. Ours defaults to that of [`super::Limits`].
    pub max_message_size: Option<u64>,
    pub offered_capabilities: Vec<String>,
    pub desired_capabilities: Vec<String>,
    pub properties: Fields,
}

impl Attach {
    /// Whether this answer refuses the link, in which case a detach follows with the reason.
    pub fn is_refusal(&self) -> bool {
        match self.role {
            Role::Sender => self.source.is_none(),
            Role::Receiver => self.target.is_none(),
        }
    }

    /// Also returns the handle and the initial delivery count.
    pub(super) fn read(mut fields: Items) -> Result<(Self, u32, u32)> {
        let name = required(read_text(fields.field()?)?, "name")?;
        let handle = required(fields.field()?.unsigned()?, "handle")?;
        let role = Role::read(fields.field()?)?;
        let snd_settle_mode = match fields.field()?.unsigned::<u8>()? {
            Some(0) => SenderSettleMode::Unsettled,
            Some(1) => SenderSettleMode::Settled,
            Some(2) | None => SenderSettleMode::Mixed,
            _ => return Err(DecodeError::Expected("a snd-settle-mode from 0 to 2")),
        };
        let rcv_settle_mode = match fields.field()?.unsigned::<u8>()? {
            Some(0) | None => ReceiverSettleMode::First,
            Some(1) => ReceiverSettleMode::Second,
            _ => return Err(DecodeError::Expected("a rcv-settle-mode of 0 or 1")),
        };
        let source = Source::read(fields.field()?)?;
        let target = TargetKind::read_field(&mut fields)?;
        let initial_delivery_count = fields.field_after(2)?.unsigned()?.unwrap_or(0);
        let attach = Self {
            name,
            role,
            snd_settle_mode,
            rcv_settle_mode,
            source,
            target,
            max_message_size: fields.field()?.unsigned()?.filter(|size| *size > 0),
            offered_capabilities: read_symbols(fields.field()?)?,
            desired_capabilities: read_symbols(fields.field()?)?,
            properties: read_fields(fields.field()?)?,
        };
        Ok((attach, handle, initial_delivery_count))
    }

    /// Our delivery counts always start at zero.
    pub(super) fn write(&self, out: &mut impl Writer, handle: u32) {
        out.composite(ATTACH, |out| {
            out.string(&self.name);
            out.uint(handle);
            out.boolean(self.role == Role::Receiver);
            out.ubyte(self.snd_settle_mode as u8);
            out.ubyte(self.rcv_settle_mode as u8);
            out.optional(self.source.as_ref(), |out, source| source.write(out));
            out.optional(self.target.as_ref(), |out, target| target.write(out));
            out.null();
            out.null();
            out.optional((self.role == Role::Sender).then_some(0), Writer::uint);
            out.optional(self.max_message_size, Writer::ulong);
            write_symbols(out, &self.offered_capabilities);
            write_symbols(out, &self.desired_capabilities);
            write_fields(out, pairs(&self.properties));
            14
        });
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Flow {
    pub next_incoming_id: Option<u32>,
    pub incoming_window: u32,
    pub next_outgoing_id: u32,
    pub link: Option<LinkFlow>,
    pub echo: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LinkFlow {
    pub handle: u32,
    pub delivery_count: Option<u32>,
    pub link_credit: Option<u32>,
    pub drain: bool,
}

impl Flow {
    #[inline]
    pub fn read(mut fields: Items) -> Result<Self> {
        let next_incoming_id = fields.field()?.unsigned()?;
        let incoming_window = required(fields.field()?.unsigned()?, "incoming-window")?;
        let next_outgoing_id = required(fields.field()?.unsigned()?, "next-outgoing-id")?;
        let handle = fields.field_after(1)?.unsigned()?;
        let delivery_count = fields.field()?.unsigned()?;
        let link_credit = fields.field()?.unsigned()?;
        let drain = fields.field_after(1)?.flag()?;
        let link = handle.map(|handle| LinkFlow { handle, delivery_count, link_credit, drain });
        let echo = fields.field()?.flag()?;
        Ok(Self { next_incoming_id, incoming_window, next_outgoing_id, link, echo })
    }

    #[inline]
    pub fn write(&self, out: &mut impl Writer) {
        out.composite(FLOW, |out| {
            out.optional(self.next_incoming_id, Writer::uint);
            out.uint(self.incoming_window);
            out.uint(self.next_outgoing_id);
            out.uint(OUTGOING_WINDOW);
            let Some(link) = self.link else { return 4 };
            out.uint(link.handle);
            out.optional(link.delivery_count, Writer::uint);
            out.optional(link.link_credit, Writer::uint);
            out.null();
            out.boolean(link.drain);
            out.boolean(self.echo);
            10
        });
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub message_format: u32,
    pub settled: bool,
    pub more: bool,
    pub txn: Option<TxnId>,
    pub aborted: bool,
}

impl Transfer {
    #[inline(always)]
    pub fn read(mut fields: Items) -> Result<Self> {
        let mut transfer = Self {
            handle: required(fields.field()?.unsigned()?, "handle")?,
            delivery_id: fields.field()?.unsigned()?,
            message_format: fields.field_after(1)?.unsigned()?.unwrap_or(0),
            settled: fields.field()?.flag()?,
            more: fields.field()?.flag()?,
            txn: None,
            aborted: false,
        };
        if !fields.is_empty() {
            fields.field()?;
            if let Some((TRANSACTIONAL_STATE, state)) = fields.described_field()? {
                transfer.txn = Some(TxnId::read(state.list()?.field()?)?);
            }
            transfer.aborted = fields.field_after(1)?.flag()?;
        }
        Ok(transfer)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Disposition {
    pub role: Role,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
    pub state: Option<DeliveryState>,
}

impl Disposition {
    #[inline(always)]
    pub fn read(mut fields: Items) -> Result<Self> {
        let role = Role::read(fields.field()?)?;
        let first = required(fields.field()?.unsigned()?, "first")?;
        Ok(Self {
            role,
            first,
            last: fields.field()?.unsigned()?.unwrap_or(first),
            settled: fields.field()?.flag()?,
            state: DeliveryState::read_field(&mut fields)?,
        })
    }
}
