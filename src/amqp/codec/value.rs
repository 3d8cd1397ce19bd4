//! An owned value of any AMQP type. Decoding one takes memory in proportion to its encoding.

use super::{DecodeError, Item, NESTING_MAX, Reader, Scalar, VALUES_MAX, Writer, code};

/// Any AMQP value.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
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
    Decimal32([u8; 4]),
    Decimal64([u8; 8]),
    Decimal128([u8; 16]),
    Char(char),
    /// Milliseconds since the Unix epoch.
    Timestamp(i64),
    Uuid([u8; 16]),
    Binary(Vec<u8>),
    String(String),
    Symbol(String),
    List(Vec<Value>),
    Map(Vec<(Value, Value)>),
    /// Written as a list if its elements differ in type.
    Array(Vec<Value>),
    /// A descriptor and the value that it describes.
    Described(Box<(Value, Value)>),
}

impl Value {
    /// Decodes the value that `bytes` starts with.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        Reader::new(bytes).item()?.value()
    }

    pub fn symbol(name: impl Into<String>) -> Self {
        Self::Symbol(name.into())
    }

    pub fn described(descriptor: u64, value: Value) -> Self {
        Self::Described(Box::new((Self::Ulong(descriptor), value)))
    }

    /// A string or a symbol.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) | Self::Symbol(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn write(&self, out: &mut impl Writer) {
        match self {
            Self::Bool(flag) => out.boolean(*flag),
            Self::Uint(n) => out.uint(*n),
            Self::Ulong(n) => out.ulong(*n),
            Self::Int(n) => out.int(*n),
            Self::Long(n) => out.long(*n),
            Self::Binary(bytes) => out.binary(bytes),
            Self::String(text) => out.string(text),
            Self::Symbol(text) => out.symbol(text),
            Self::List(items) => out.list(|out| write_items(out, items)),
            Self::Map(entries) => out.map(|out| write_entries(out, entries) / 2),
            Self::Described(pair) => {
                out.raw(&[code::DESCRIBED]);
                pair.0.write(out);
                pair.1.write(out);
            }
            _ => {
                self.write_constructor(out);
                self.write_element(out);
            }
        }
    }

    /// Writes the constructor that suits every value of this type.
    fn write_constructor(&self, out: &mut impl Writer) {
        let (descriptors, code) = self.constructor();
        for descriptor in descriptors.into_iter().rev() {
            out.raw(&[code::DESCRIBED]);
            descriptor.write(out);
        }
        out.raw(&[code]);
    }

    /// The descriptors, innermost first, and the format code.
    fn constructor(&self) -> (Vec<&Self>, u8) {
        let code = match self {
            Self::Null => code::NULL,
            Self::Bool(_) => code::BOOLEAN,
            Self::Ubyte(_) => code::UBYTE,
            Self::Ushort(_) => code::USHORT,
            Self::Uint(_) => code::UINT,
            Self::Ulong(_) => code::ULONG,
            Self::Byte(_) => code::BYTE,
            Self::Short(_) => code::SHORT,
            Self::Int(_) => code::INT,
            Self::Long(_) => code::LONG,
            Self::Float(_) => code::FLOAT,
            Self::Double(_) => code::DOUBLE,
            Self::Decimal32(_) => code::DECIMAL32,
            Self::Decimal64(_) => code::DECIMAL64,
            Self::Decimal128(_) => code::DECIMAL128,
            Self::Char(_) => code::CHAR,
            Self::Timestamp(_) => code::TIMESTAMP,
            Self::Uuid(_) => code::UUID,
            Self::Binary(_) => code::BINARY32,
            Self::String(_) => code::STRING32,
            Self::Symbol(_) => code::SYMBOL32,
            Self::Array(items) if is_uniform(items) => code::ARRAY32,
            Self::List(_) | Self::Array(_) => code::LIST32,
            Self::Map(_) => code::MAP32,
            Self::Described(pair) => {
                let (mut descriptors, code) = pair.1.constructor();
                descriptors.push(&pair.0);
                return (descriptors, code);
            }
        };
        (Vec::new(), code)
    }

    /// Writes what follows [`Self::write_constructor`].
    fn write_element<W: Writer>(&self, out: &mut W) {
        let sized = |out: &mut W, bytes: &[u8]| {
            out.raw(&(bytes.len() as u32).to_be_bytes());
            out.raw(bytes);
        };
        match self {
            Self::Null => {}
            Self::Bool(flag) => out.raw(&[u8::from(*flag)]),
            Self::Ubyte(n) => out.raw(&n.to_be_bytes()),
            Self::Ushort(n) => out.raw(&n.to_be_bytes()),
            Self::Uint(n) => out.raw(&n.to_be_bytes()),
            Self::Ulong(n) => out.raw(&n.to_be_bytes()),
            Self::Byte(n) => out.raw(&n.to_be_bytes()),
            Self::Short(n) => out.raw(&n.to_be_bytes()),
            Self::Int(n) => out.raw(&n.to_be_bytes()),
            Self::Long(n) | Self::Timestamp(n) => out.raw(&n.to_be_bytes()),
            Self::Float(n) => out.raw(&n.to_be_bytes()),
            Self::Double(n) => out.raw(&n.to_be_bytes()),
            Self::Decimal32(bytes) => out.raw(bytes),
            Self::Decimal64(bytes) => out.raw(bytes),
            Self::Decimal128(bytes) | Self::Uuid(bytes) => out.raw(bytes),
            Self::Char(c) => out.raw(&u32::from(*c).to_be_bytes()),
            Self::Binary(bytes) => sized(out, bytes),
            Self::String(text) | Self::Symbol(text) => sized(out, text.as_bytes()),
            Self::Array(items) if is_uniform(items) => out.counted(|out| {
                items.first().unwrap_or(&Self::Null).write_constructor(out);
                items.iter().for_each(|item| item.write_element(out));
                items.len()
            }),
            Self::List(items) | Self::Array(items) => out.counted(|out| write_items(out, items)),
            Self::Map(entries) => out.counted(|out| write_entries(out, entries)),
            Self::Described(pair) => pair.1.write_element(out),
        }
    }
}

fn write_items(out: &mut impl Writer, items: &[Value]) -> usize {
    items.iter().for_each(|item| item.write(out));
    items.len()
}

fn write_entries(out: &mut impl Writer, entries: &[(Value, Value)]) -> usize {
    for (key, value) in entries {
        key.write(out);
        value.write(out);
    }
    entries.len() * 2
}

/// It must not encode descriptors to compare them: they can hold arrays, so each level of nesting
/// would multiply the work.
fn is_uniform(items: &[Value]) -> bool {
    let mut constructors = items.iter().map(Value::constructor);
    let first = constructors.next();
    constructors.all(|other| Some(other) == first)
}

impl Item<'_> {
    /// Decodes this value and all that it holds.
    pub fn value(self) -> Result<Value, DecodeError> {
        // Array elements can be zero bytes wide, so their number is not bounded by the input.
        let length = self.data.len();
        let mut values_left = (4 * length + 256).min(VALUES_MAX + length / size_of::<Value>());
        self.value_within(NESTING_MAX, &mut values_left)
    }

    fn value_within(self, depth: usize, values_left: &mut usize) -> Result<Value, DecodeError> {
        let depth = depth.checked_sub(1).ok_or(DecodeError::TooDeep)?;
        let cost = match self.scalar()? {
            Scalar::Compound(_) => 1,
            _ => 1 + self.data.len() / size_of::<Value>(),
        };
        *values_left = values_left.checked_sub(cost).ok_or(DecodeError::TooMany)?;
        let mut inner = |item: Item| item.value_within(depth, values_left);
        Ok(match self.scalar()? {
            Scalar::Null => Value::Null,
            Scalar::Bool(flag) => Value::Bool(flag),
            Scalar::Ubyte(n) => Value::Ubyte(n),
            Scalar::Ushort(n) => Value::Ushort(n),
            Scalar::Uint(n) => Value::Uint(n),
            Scalar::Ulong(n) => Value::Ulong(n),
            Scalar::Byte(n) => Value::Byte(n),
            Scalar::Short(n) => Value::Short(n),
            Scalar::Int(n) => Value::Int(n),
            Scalar::Long(n) => Value::Long(n),
            Scalar::Float(n) => Value::Float(n),
            Scalar::Double(n) => Value::Double(n),
            Scalar::Decimal([_, _, _, _]) => Value::Decimal32(self.fixed()?),
            Scalar::Decimal([_, _, _, _, _, _, _, _]) => Value::Decimal64(self.fixed()?),
            Scalar::Decimal(_) => Value::Decimal128(self.fixed()?),
            Scalar::Char(c) => Value::Char(c),
            Scalar::Timestamp(ms) => Value::Timestamp(ms),
            Scalar::Uuid(bytes) => Value::Uuid(bytes),
            Scalar::Binary(bytes) => Value::Binary(bytes.into()),
            Scalar::String(text) => Value::String(text.into()),
            Scalar::Symbol(text) => Value::Symbol(text.into()),
            Scalar::Compound(_) if self.is_list() => {
                Value::List(self.list()?.map(|item| inner(item?)).collect::<Result<_, _>>()?)
            }
            Scalar::Compound(_) if self.is_map() => Value::Map(
                (self.map()?)
                    .map(|entry| entry.and_then(|(key, value)| Ok((inner(key)?, inner(value)?))))
                    .collect::<Result<_, _>>()?,
            ),
            Scalar::Compound(_) if self.is_array() => self.array_within(depth, values_left)?,
            Scalar::Compound(_) => {
                let (descriptor, value) = self.descriptor_and_value()?;
                Value::Described(Box::new((inner(descriptor)?, inner(value)?)))
            }
        })
    }

    fn array_within(self, depth: usize, values_left: &mut usize) -> Result<Value, DecodeError> {
        let elements = self.array()?;
        let descriptors = elements.descriptors.clone();
        let depth = depth.saturating_sub(descriptors.len());
        let mut items = Vec::new();
        for element in elements {
            let mut value = element?.value_within(depth, values_left)?;
            for descriptor in descriptors.iter().rev() {
                let descriptor = descriptor.value_within(depth, values_left)?;
                value = Value::Described(Box::new((descriptor, value)));
            }
            items.push(value);
        }
        Ok(Value::Array(items))
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )*};
}

value_from!(bool => Bool, u32 => Uint, u64 => Ulong, i32 => Int, i64 => Long, f64 => Double);
value_from!(&str => String, String => String, &[u8] => Binary, Vec<u8> => Binary);
