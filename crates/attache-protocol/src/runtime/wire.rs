//! The protobuf wire format: tags, varints and length-delimited fields.

use std::fmt;

use super::Value;

#[derive(Debug)]
pub(crate) enum WireError {
    Malformed(&'static str),
    TooDeep,
    TooMany,
}

impl fmt::Display for WireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(problem) => f.write_str(problem),
            Self::TooDeep => f.write_str("it is nested too deeply"),
            Self::TooMany => {
                write!(f, "a list is over the limit of {} items", super::shape::MAX_ITEMS)
            }
        }
    }
}

const WRONG_TYPE: WireError = WireError::Malformed("a field has the wrong type");
const CUT_SHORT: WireError = WireError::Malformed("it ends in the middle of a field");

/// The value of one field.
#[derive(Clone, Copy)]
pub(crate) enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32,
    /// `depth` is how many more levels of JSON nesting its contents may amount to.
    Delimited {
        bytes: &'a [u8],
        depth: usize,
    },
}

impl<'a> Wire<'a> {
    pub(crate) fn parse<T: Value>(self) -> Result<T, WireError> {
        let mut value = T::default();
        value.merge(self)?;
        Ok(value)
    }

    pub(crate) fn integer(self) -> Result<i64, WireError> {
        if let Self::Varint(number) = self { Ok(number as i64) } else { Err(WRONG_TYPE) }
    }

    pub(crate) fn double(self) -> Result<f64, WireError> {
        if let Self::Fixed64(bits) = self { Ok(f64::from_bits(bits)) } else { Err(WRONG_TYPE) }
    }

    pub(crate) fn bytes(self) -> Result<&'a [u8], WireError> {
        if let Self::Delimited { bytes, .. } = self { Ok(bytes) } else { Err(WRONG_TYPE) }
    }

    pub(crate) fn text(self) -> Result<&'a str, WireError> {
        str::from_utf8(self.bytes()?).map_err(|_| WireError::Malformed("a string is not UTF-8"))
    }

    /// The fields of a message that is one level of nesting.
    pub(crate) fn fields(self) -> Result<Fields<'a>, WireError> {
        let mut fields = self.wrapped_fields()?;
        fields.depth = fields.depth.checked_sub(1).ok_or(WireError::TooDeep)?;
        Ok(fields)
    }

    /// The fields of a wrapper that JSON does not show, which counts as no level.
    pub(crate) fn wrapped_fields(self) -> Result<Fields<'a>, WireError> {
        match self {
            Self::Delimited { bytes, depth } => Ok(Fields::new(bytes, depth)),
            _ => Err(WRONG_TYPE),
        }
    }
}

pub(crate) struct Field<'a> {
    pub(crate) number: u32,
    pub(crate) value: Wire<'a>,
    pub(crate) encoded: &'a [u8],
}

pub(crate) struct Fields<'a> {
    rest: &'a [u8],
    depth: usize,
}

impl<'a> Fields<'a> {
    pub(crate) fn new(bytes: &'a [u8], depth: usize) -> Self {
        Self { rest: bytes, depth }
    }

    fn take(&mut self, count: u64) -> Result<&'a [u8], WireError> {
        let count = usize::try_from(count).map_err(|_| CUT_SHORT)?;
        self.rest.split_off(..count).ok_or(CUT_SHORT)
    }

    fn varint(&mut self) -> Result<u64, WireError> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.rest.split_off_first().ok_or(CUT_SHORT)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(WireError::Malformed("a number is longer than 64 bits"))
    }

    fn field(&mut self) -> Result<Field<'a>, WireError> {
        let start = self.rest;
        let tag = self.varint()?;
        let number = u32::try_from(tag >> 3).ok().filter(|number| *number > 0);
        let number = number.ok_or(WireError::Malformed("a field number is invalid"))?;
        let value = match tag & 7 {
            0 => Wire::Varint(self.varint()?),
            1 => Wire::Fixed64(u64::from_le_bytes(self.take(8)?.try_into().or(Err(CUT_SHORT))?)),
            2 => {
                let length = self.varint()?;
                Wire::Delimited { bytes: self.take(length)?, depth: self.depth }
            }
            5 => self.take(4).map(|_| Wire::Fixed32)?,
            _ => return Err(WRONG_TYPE),
        };
        Ok(Field { number, value, encoded: &start[..start.len() - self.rest.len()] })
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Field<'a>, WireError>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| self.field())
    }
}

fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(crate) fn put_integer(number: u32, value: i64, out: &mut Vec<u8>) {
    put_varint(u64::from(number) << 3, out);
    put_varint(value as u64, out);
}

pub(crate) fn put_double(number: u32, value: f64, out: &mut Vec<u8>) {
    put_varint(u64::from(number) << 3 | 1, out);
    out.extend_from_slice(&value.to_le_bytes());
}

pub(crate) fn put_bytes(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    put_varint(u64::from(number) << 3 | 2, out);
    put_varint(bytes.len() as u64, out);
    // The spare capacity lets the fields after a large one be written without doubling the buffer.
    out.reserve(bytes.len() + 1024.min(bytes.len()));
    out.extend_from_slice(bytes);
}

/// Writes a field whose length is known only once `contents` has run.
pub(crate) fn put_nested(number: u32, out: &mut Vec<u8>, contents: impl FnOnce(&mut Vec<u8>)) {
    put_varint(u64::from(number) << 3 | 2, out);
    out.push(0);
    let start = out.len();
    contents(out);
    let length = out.len() - start;
    if length < 0x80 {
        out[start - 1] = length as u8;
    } else {
        let mut prefix = Vec::with_capacity(5);
        put_varint(length as u64, &mut prefix);
        out.splice(start - 1..start, prefix);
    }
}
