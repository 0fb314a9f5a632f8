//! The four shapes of a field: one value, an optional one, a list and a map.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::wire::{Wire, WireError, put_nested};
use super::{In, Out, Value, inside, next_present};
use crate::losses::{At, Audit};

pub(crate) trait Shape<F> {
    fn read<'de, A: MapAccess<'de>>(field: &mut F, map: &mut A) -> Result<(), A::Error>;
    /// A `required` field is written even when it holds its default.
    fn write<M: SerializeMap>(
        field: &F,
        key: &str,
        required: bool,
        map: &mut M,
    ) -> Result<(), M::Error>;
    fn merge(field: &mut F, wire: Wire<'_>) -> Result<(), WireError>;
    fn put(field: &F, number: u32, out: &mut Vec<u8>);
    fn audit(field: &F, at: &At<'_>, audit: &mut Audit<'_>);
}

pub(crate) struct Plain;
pub(crate) struct Optional;
pub(crate) struct List;
pub(crate) struct Map;

impl<T: Value> Shape<T> for Plain {
    fn read<'de, A: MapAccess<'de>>(field: &mut T, map: &mut A) -> Result<(), A::Error> {
        *field = next_present(map)?.unwrap_or_default();
        Ok(())
    }

    fn write<M: SerializeMap>(
        field: &T,
        key: &str,
        required: bool,
        map: &mut M,
    ) -> Result<(), M::Error> {
        let wanted = required || *field != T::default();
        if wanted { map.serialize_entry(key, &Out(field)) } else { Ok(()) }
    }

    fn merge(field: &mut T, wire: Wire<'_>) -> Result<(), WireError> {
        field.merge(wire)
    }

    fn put(field: &T, number: u32, out: &mut Vec<u8>) {
        if *field != T::default() {
            field.put(number, out);
        }
    }

    fn audit(field: &T, at: &At<'_>, audit: &mut Audit<'_>) {
        field.audit(at, audit);
    }
}

impl<T: Value> Shape<Option<T>> for Optional {
    fn read<'de, A: MapAccess<'de>>(field: &mut Option<T>, map: &mut A) -> Result<(), A::Error> {
        *field = next_present(map)?;
        Ok(())
    }

    fn write<M: SerializeMap>(
        field: &Option<T>,
        key: &str,
        required: bool,
        map: &mut M,
    ) -> Result<(), M::Error> {
        match field {
            Some(value) => map.serialize_entry(key, &Out(value)),
            None if required => map.serialize_entry(key, &Out(&T::default())),
            None => Ok(()),
        }
    }

    fn merge(field: &mut Option<T>, wire: Wire<'_>) -> Result<(), WireError> {
        field.get_or_insert_default().merge(wire)
    }

    fn put(field: &Option<T>, number: u32, out: &mut Vec<u8>) {
        field.iter().for_each(|value| value.put(number, out));
    }

    fn audit(field: &Option<T>, at: &At<'_>, audit: &mut Audit<'_>) {
        field.iter().for_each(|value| value.audit(at, audit));
    }
}

impl<T: Value> Shape<Vec<T>> for List {
    fn read<'de, A: MapAccess<'de>>(field: &mut Vec<T>, map: &mut A) -> Result<(), A::Error> {
        *field = map.next_value::<Option<Many<Vec<T>>>>()?.map(|list| list.0).unwrap_or_default();
        Ok(())
    }

    fn write<M: SerializeMap>(
        field: &Vec<T>,
        key: &str,
        required: bool,
        map: &mut M,
    ) -> Result<(), M::Error> {
        let wanted = required || !field.is_empty();
        if wanted { map.serialize_entry(key, &Many(field)) } else { Ok(()) }
    }

    fn merge(field: &mut Vec<T>, wire: Wire<'_>) -> Result<(), WireError> {
        if field.len() == MAX_ITEMS {
            return Err(WireError::TooMany);
        }
        field.push(wire.parse()?);
        Ok(())
    }

    fn put(field: &Vec<T>, number: u32, out: &mut Vec<u8>) {
        field.iter().for_each(|value| value.put(number, out));
    }

    fn audit(field: &Vec<T>, at: &At<'_>, audit: &mut Audit<'_>) {
        field.iter().enumerate().for_each(|(index, value)| value.audit(&at.index(index), audit));
    }
}

impl<T: Value> Shape<BTreeMap<String, T>> for Map {
    fn read<'de, A: MapAccess<'de>>(
        field: &mut BTreeMap<String, T>,
        map: &mut A,
    ) -> Result<(), A::Error> {
        let entries = map.next_value::<Option<Many<BTreeMap<String, T>>>>()?;
        *field = entries.map(|entries| entries.0).unwrap_or_default();
        Ok(())
    }

    fn write<M: SerializeMap>(
        field: &BTreeMap<String, T>,
        key: &str,
        required: bool,
        map: &mut M,
    ) -> Result<(), M::Error> {
        let wanted = required || !field.is_empty();
        if wanted { map.serialize_entry(key, &Many(field)) } else { Ok(()) }
    }

    fn merge(field: &mut BTreeMap<String, T>, wire: Wire<'_>) -> Result<(), WireError> {
        let (mut key, mut value) = (String::new(), T::default());
        for part in wire.fields()? {
            let part = part?;
            match part.number {
                1 => key.merge(part.value)?,
                2 => value.merge(part.value)?,
                _ => {}
            }
        }
        field.insert(key, value);
        Ok(())
    }

    fn put(field: &BTreeMap<String, T>, number: u32, out: &mut Vec<u8>) {
        for (key, value) in field {
            put_nested(number, out, |out| {
                key.put(1, out);
                value.put(2, out);
            });
        }
    }

    fn audit(field: &BTreeMap<String, T>, at: &At<'_>, audit: &mut Audit<'_>) {
        field.iter().for_each(|(key, value)| value.audit(&at.key(key), audit));
    }
}

/// An empty item takes two bytes on the wire and hundreds in memory, so lists have their own limit.
pub(super) const MAX_ITEMS: usize = 1 << 17;

/// Carries a collection of [`Value`]s to and from serde.
struct Many<C>(C);

impl<T: Value> Serialize for Many<&Vec<T>> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.0.iter().map(Out))
    }
}

impl<T: Value> Serialize for Many<&BTreeMap<String, T>> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().map(|(key, value)| (key, Out(value))))
    }
}

impl<'de, T: Value> Deserialize<'de> for Many<Vec<T>> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(ListVisitor(PhantomData)).map(Many)
    }
}

impl<'de, T: Value> Deserialize<'de> for Many<BTreeMap<String, T>> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let entries = BTreeMap::<String, In<T>>::deserialize(from)?;
        Ok(Many(entries.into_iter().map(|(key, value)| (key, value.0)).collect()))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Value> Visitor<'de> for ListVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut list = Vec::new();
        while let Some(In(item)) = items.next_element().map_err(|e| inside(&list.len(), e))? {
            match list.len() {
                // Most lists hold one item, and `push` alone would allocate for four.
                0 => list.reserve_exact(1),
                MAX_ITEMS => return Err(A::Error::custom(WireError::TooMany)),
                _ => {}
            }
            list.push(item);
        }
        Ok(list)
    }
}
