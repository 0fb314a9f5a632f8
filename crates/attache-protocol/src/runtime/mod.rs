//! Support code for the generated types. It reads and writes each kind of value and field in JSON
//! and in protobuf, and finds what a dialect cannot carry.

mod macros;
mod record;
mod scalar;
mod shape;
mod struct_value;
pub(crate) mod wire;

use serde::{Deserializer, Serializer, de::DeserializeSeed};

pub(crate) use macros::{enumeration, record};
pub(crate) use record::{Record, RecordVisitor, Unknown, merge_record, set_once};
pub(crate) use scalar::{EnumVisitor, normal_enum_name};
pub(crate) use shape::{List, Map, Optional, Plain, Shape};
pub(crate) use struct_value::encode_value;
use wire::{Wire, WireError};

use crate::losses::{At, Audit};

/// A type that a field can hold.
pub(crate) trait Value: Default + PartialEq {
    /// Whether JSON `null` is a value of this type, where it otherwise means "absent".
    const NULLABLE: bool = false;

    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error>;
    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error>;
    fn merge(&mut self, wire: Wire<'_>) -> Result<(), WireError>;
    fn put(&self, number: u32, out: &mut Vec<u8>);
    fn audit(&self, _at: &At<'_>, _audit: &mut Audit<'_>) {}
}

/// Gives a [`Value`] to serde.
pub(crate) struct Out<'a, T>(pub(crate) &'a T);

impl<T: Value> serde::Serialize for Out<'_, T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.write(to)
    }
}

/// Takes a [`Value`] from serde.
pub(crate) struct In<T>(pub(crate) T);

impl<'de, T: Value> serde::Deserialize<'de> for In<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::read(from).map(In)
    }
}

/// Reads the value of an object's member, where `null` is absence.
pub(crate) fn next_present<'de, A: serde::de::MapAccess<'de>, T: Value>(
    map: &mut A,
) -> Result<Option<T>, A::Error> {
    if T::NULLABLE {
        map.next_value::<In<T>>().map(|value| Some(value.0))
    } else {
        map.next_value::<Option<In<T>>>().map(|value| value.map(|value| value.0))
    }
}

/// Reads an object's key, without a copy unless it has escapes.
pub(crate) struct Key;

impl<'de> DeserializeSeed<'de> for Key {
    type Value = std::borrow::Cow<'de, str>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_str(self)
    }
}

impl<'de> serde::de::Visitor<'de> for Key {
    type Value = std::borrow::Cow<'de, str>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.to_owned().into())
    }
}

/// Adds one step to the front of the JSON pointer that an error's text begins with.
#[cold]
pub(crate) fn inside<E: serde::de::Error>(step: &dyn std::fmt::Display, error: E) -> E {
    let text = error.to_string();
    let separator = if text.starts_with('/') { "" } else { ": " };
    E::custom(format_args!("/{step}{separator}{text}"))
}
