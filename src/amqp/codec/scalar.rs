//! One decoded value that borrows from its encoding.

use super::{DecodeError, Item, code};

/// A primitive value, whichever of its encodings carried it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// The 4, 8 or 16 bytes of an IEEE 754 decimal.
    Decimal(&'a [u8]),
    Char(char),
    /// Milliseconds since the Unix epoch.
    Timestamp(i64),
    Uuid([u8; 16]),
    Binary(&'a [u8]),
    String(&'a str),
    Symbol(&'a str),
    /// A list, map, array or described value, still encoded.
    Compound(Item<'a>),
}

impl<'a> Scalar<'a> {
    /// A string or a symbol.
    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::String(text) | Self::Symbol(text) => Some(text),
            _ => None,
        }
    }

    /// An integer of any type, or a timestamp, if it fits.
    #[inline]
    pub fn as_i64(self) -> Option<i64> {
        match self {
            Self::Ubyte(n) => Some(n.into()),
            Self::Ushort(n) => Some(n.into()),
            Self::Uint(n) => Some(n.into()),
            Self::Ulong(n) => n.try_into().ok(),
            Self::Byte(n) => Some(n.into()),
            Self::Short(n) => Some(n.into()),
            Self::Int(n) => Some(n.into()),
            Self::Long(n) | Self::Timestamp(n) => Some(n),
            _ => None,
        }
    }
}

impl<'a> Item<'a> {
    /// Decodes a primitive, and leaves anything else as [`Scalar::Compound`].
    #[inline]
    pub fn scalar(self) -> Result<Scalar<'a>, DecodeError> {
        use code::*;
        let text = || str::from_utf8(self.data).map_err(|_| DecodeError::Utf8);
        Ok(match self.code {
            NULL => Scalar::Null,
            TRUE | FALSE | BOOLEAN => Scalar::Bool(self.flag()?),
            UBYTE => Scalar::Ubyte(u8::from_be_bytes(self.fixed()?)),
            USHORT => Scalar::Ushort(u16::from_be_bytes(self.fixed()?)),
            UINT0 | UINT8 | UINT => Scalar::Uint(self.unsigned()?.unwrap_or(0)),
            ULONG0 | ULONG8 | ULONG => Scalar::Ulong(self.unsigned()?.unwrap_or(0)),
            BYTE => Scalar::Byte(i8::from_be_bytes(self.fixed()?)),
            SHORT => Scalar::Short(i16::from_be_bytes(self.fixed()?)),
            INT8 => Scalar::Int(i8::from_be_bytes(self.fixed()?).into()),
            INT => Scalar::Int(i32::from_be_bytes(self.fixed()?)),
            LONG8 => Scalar::Long(i8::from_be_bytes(self.fixed()?).into()),
            LONG => Scalar::Long(i64::from_be_bytes(self.fixed()?)),
            FLOAT => Scalar::Float(f32::from_be_bytes(self.fixed()?)),
            DOUBLE => Scalar::Double(f64::from_be_bytes(self.fixed()?)),
            DECIMAL32 | DECIMAL64 | DECIMAL128 => Scalar::Decimal(self.data),
            CHAR => Scalar::Char(
                char::from_u32(u32::from_be_bytes(self.fixed()?))
                    .ok_or(DecodeError::Expected("a Unicode character"))?,
            ),
            TIMESTAMP => Scalar::Timestamp(i64::from_be_bytes(self.fixed()?)),
            UUID => Scalar::Uuid(self.fixed()?),
            BINARY8 | BINARY32 => Scalar::Binary(self.data),
            STRING8 | STRING32 => Scalar::String(text()?),
            SYMBOL8 | SYMBOL32 => Scalar::Symbol(text()?),
            DESCRIBED | LIST0 | LIST8 | LIST32 | MAP8 | MAP32 | ARRAY8 | ARRAY32 => {
                Scalar::Compound(self)
            }
            other => return Err(DecodeError::FormatCode(other)),
        })
    }
}
