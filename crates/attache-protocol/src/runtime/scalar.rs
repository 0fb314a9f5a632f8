//! Strings, numbers, bytes and timestamps, read as leniently as ProtoJSON allows.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{
    STANDARD, STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT,
};
use bytes::Bytes;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, Visitor};
use serde::ser::Serializer;

use super::wire::{self, Wire, WireError};
use super::{Key, Value};
use crate::Timestamp;

impl Value for String {
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::deserialize(from)
    }

    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self)
    }

    fn merge(&mut self, wire: Wire<'_>) -> Result<(), WireError> {
        wire.text()?.clone_into(self);
        Ok(())
    }

    fn put(&self, number: u32, out: &mut Vec<u8>) {
        wire::put_bytes(number, self.as_bytes(), out);
    }
}

impl Value for bool {
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::deserialize(from)
    }

    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bool(*self)
    }

    fn merge(&mut self, wire: Wire<'_>) -> Result<(), WireError> {
        *self = wire.integer()? != 0;
        Ok(())
    }

    fn put(&self, number: u32, out: &mut Vec<u8>) {
        wire::put_integer(number, i64::from(*self), out);
    }
}

impl Value for i32 {
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(IntegerVisitor)
    }

    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_i32(*self)
    }

    fn merge(&mut self, wire: Wire<'_>) -> Result<(), WireError> {
        *self = wire.integer()? as i32;
        Ok(())
    }

    fn put(&self, number: u32, out: &mut Vec<u8>) {
        wire::put_integer(number, i64::from(*self), out);
    }
}

struct IntegerVisitor;

impl Visitor<'_> for IntegerVisitor {
    type Value = i32;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<i32, E> {
        let whole = number as i32;
        let exact = (f64::from(whole) == number).then_some(whole);
        exact.ok_or_else(|| E::custom("expected a whole number that fits in 32 bits"))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<i32, E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<i32, E> {
        self.visit_f64(number as f64)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<i32, E> {
        self.visit_f64(text.parse().unwrap_or(f64::NAN))
    }
}

impl Value for Bytes {
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Key.deserialize(from)?;
        // Python's `encodebytes` and the `base64` command break their output into lines.
        let joined = || decode_base64(text.replace(['\r', '\n'], "").as_bytes());
        let bytes = decode_base64(text.as_bytes()).or_else(joined);
        bytes.ok_or_else(|| D::Error::custom("expected base64"))
    }

    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&base64::display::Base64Display::new(self, &STANDARD))
    }

    fn merge(&mut self, wire: Wire<'_>) -> Result<(), WireError> {
        *self = Bytes::copy_from_slice(wire.bytes()?);
        Ok(())
    }

    fn put(&self, number: u32, out: &mut Vec<u8>) {
        wire::put_bytes(number, self, out);
    }
}

/// ProtoJSON allows both alphabets, with or without padding.
fn decode_base64(text: &[u8]) -> Option<Bytes> {
    let decoded = STANDARD_PAD_INDIFFERENT.decode(text);
    decoded.or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(text)).ok().map(Bytes::from)
}

impl Value for Timestamp {
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::deserialize(from)
    }

    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }

    fn merge(&mut self, wire: Wire<'_>) -> Result<(), WireError> {
        let (mut seconds, mut nanos) = (0, 0);
        for field in wire.fields()? {
            let field = field?;
            match field.number {
                1 => seconds = field.value.integer()?,
                2 => nanos = field.value.parse()?,
                _ => {}
            }
        }
        let time = Self::from_parts(seconds, nanos);
        *self = time.ok_or(WireError::Malformed("a timestamp is out of range"))?;
        Ok(())
    }

    fn put(&self, number: u32, out: &mut Vec<u8>) {
        let (seconds, nanos) = self.parts();
        wire::put_nested(number, out, |out| {
            wire::put_integer(1, seconds, out);
            nanos.put(2, out);
        });
    }
}

/// Reads an enum by name or by number, with the function that it holds.
pub(crate) struct EnumVisitor<T>(pub(crate) fn(&str) -> T);

impl<T> Visitor<'_> for EnumVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of an enum value")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }

    fn visit_i64<E>(self, number: i64) -> Result<T, E> {
        Ok(self.0(&number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<T, E> {
        Ok(self.0(&number.to_string()))
    }
}

/// The spelling that `input-required`, `TASK_STATE_CANCELLED` and their 1.0 names have in common.
pub(crate) fn normal_enum_name(prefix: &str, text: &str) -> String {
    let upper = text.to_ascii_uppercase().replace('-', "_");
    match upper.strip_prefix(prefix).unwrap_or(&upper) {
        "CANCELLED" => "CANCELED",
        "UNKNOWN" => "UNSPECIFIED",
        name => name,
    }
    .to_owned()
}
