//! The AMQP type system (part 1 of the specification).
//!
//! [`Reader`] and [`Item`] read in place and never allocate; [`Writer`] appends to a buffer;
//! [`Value`] owns its contents and is meant for cold paths. No input makes any of them panic.

pub mod descriptor;
mod reader;
mod scalar;
mod value;
mod writer;

pub use reader::{Entries, Item, Items, Reader};
pub use scalar::Scalar;
pub use value::Value;
pub use writer::Writer;

/// How deep lists, maps, arrays and descriptors may nest in a value that is decoded.
pub const NESTING_MAX: usize = 64;
/// In one decoded value, whatever its size. Each takes far more memory than it does on the wire.
pub const VALUES_MAX: usize = 4_000_000;

/// Why bytes are not the AMQP value that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the data ends inside a value")]
    Truncated,
    #[error("0x{0:02x} is not an AMQP format code")]
    FormatCode(u8),
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("the mandatory field {0} is missing")]
    Missing(&'static str),
    #[error("text is not valid UTF-8")]
    Utf8,
    #[error("values nest more than {NESTING_MAX} deep")]
    TooDeep,
    #[error("an array has far more elements than bytes")]
    TooMany,
}

/// Format codes (section 1.6). The high four bits give the width.
pub(super) mod code {
    pub const DESCRIBED: u8 = 0x00;
    pub const NULL: u8 = 0x40;
    pub const TRUE: u8 = 0x41;
    pub const FALSE: u8 = 0x42;
    pub const UINT0: u8 = 0x43;
    pub const ULONG0: u8 = 0x44;
    pub const LIST0: u8 = 0x45;
    pub const UBYTE: u8 = 0x50;
    pub const BYTE: u8 = 0x51;
    pub const UINT8: u8 = 0x52;
    pub const ULONG8: u8 = 0x53;
    pub const INT8: u8 = 0x54;
    pub const LONG8: u8 = 0x55;
    pub const BOOLEAN: u8 = 0x56;
    pub const USHORT: u8 = 0x60;
    pub const SHORT: u8 = 0x61;
    pub const UINT: u8 = 0x70;
    pub const INT: u8 = 0x71;
    pub const FLOAT: u8 = 0x72;
    pub const CHAR: u8 = 0x73;
    pub const DECIMAL32: u8 = 0x74;
    pub const ULONG: u8 = 0x80;
    pub const LONG: u8 = 0x81;
    pub const DOUBLE: u8 = 0x82;
    pub const TIMESTAMP: u8 = 0x83;
    pub const DECIMAL64: u8 = 0x84;
    pub const DECIMAL128: u8 = 0x94;
    pub const UUID: u8 = 0x98;
    pub const BINARY8: u8 = 0xa0;
    pub const STRING8: u8 = 0xa1;
    pub const SYMBOL8: u8 = 0xa3;
    pub const BINARY32: u8 = 0xb0;
    pub const STRING32: u8 = 0xb1;
    pub const SYMBOL32: u8 = 0xb3;
    pub const LIST8: u8 = 0xc0;
    pub const MAP8: u8 = 0xc1;
    pub const LIST32: u8 = 0xd0;
    pub const MAP32: u8 = 0xd1;
    pub const ARRAY8: u8 = 0xe0;
    pub const ARRAY32: u8 = 0xf0;
    /// Added to the code of a one-byte size, gives the code of the four-byte size.
    pub const WIDE: u8 = 0x10;
}

#[cfg(test)]
mod tests;
