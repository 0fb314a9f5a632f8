//! Reading a whole message, and keeping the fields that this version does not know.

use std::collections::BTreeSet;

use serde::de::{Error, MapAccess, Visitor};
use serde::ser::SerializeMap;

use super::wire::{Fields, Wire, WireError};
use super::{Key, Value, inside};
use crate::Json;
use crate::losses::{At, Audit};

pub(crate) trait Record: Value + 'static {
    fn number_of(key: &str) -> Option<u32>;
    fn read_field<'de, A: MapAccess<'de>>(
        &mut self,
        number: u32,
        map: &mut A,
    ) -> Result<(), A::Error>;
    /// Returns whether the field is a known one.
    fn merge_field(&mut self, number: u32, wire: Wire<'_>) -> Result<bool, WireError>;
    fn put_fields(&self, out: &mut Vec<u8>);
    fn unknown(&mut self) -> &mut Unknown;
}

/// Fields of a later version, in the encoding in which they came. Boxed because they are rare.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Unknown(Option<Box<UnknownFields>>);

#[derive(Clone, Debug, Default, PartialEq)]
struct UnknownFields {
    json: Vec<(String, Json)>,
    protobuf: Vec<u8>,
}

impl Unknown {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn write<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        let mut members = self.0.iter().flat_map(|fields| &fields.json);
        members.try_for_each(|(key, value)| map.serialize_entry(key, value))
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        if let Some(fields) = &self.0 {
            out.extend_from_slice(&fields.protobuf);
        }
    }

    pub(crate) fn audit(&self, at: &At<'_>, audit: &mut Audit<'_>) {
        let Some(fields) = &self.0 else { return };
        if !audit.keeps_unknown_json() {
            let set = fields.json.iter().filter(|(_, value)| value.as_str() != "null");
            set.for_each(|(key, _)| audit.lose(&at.key(key)));
        }
        if !audit.keeps_unknown_protobuf() {
            for field in Fields::new(&fields.protobuf, 0).map_while(Result::ok) {
                audit.lose(&at.key(&format!("#{}", field.number)));
            }
        }
    }
}

pub(crate) struct RecordVisitor<T>(pub(crate) T);

impl<'de, T: Record> Visitor<'de> for RecordVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    /// Refuses a repeated key: two readers could otherwise take different values from one request.
    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<T, A::Error> {
        let (mut seen, mut seen_unknown) = (0_u64, BTreeSet::new());
        while let Some(key) = map.next_key_seed(Key)? {
            let first = match T::number_of(&key) {
                Some(number) => {
                    self.0.read_field(number, &mut map).map_err(|error| inside(&key, error))?;
                    let first = seen & (1 << number) == 0;
                    seen |= 1 << number;
                    first
                }
                None => {
                    let member = (key.to_string(), map.next_value()?);
                    self.0.unknown().0.get_or_insert_default().json.push(member);
                    seen_unknown.insert(key.clone())
                }
            };
            if !first {
                let problem = "given twice, or in both its spellings; send it once";
                return Err(inside(&key, A::Error::custom(problem)));
            }
        }
        Ok(self.0)
    }
}

pub(crate) fn set_once<T, E: Error>(slot: &mut Option<T>, value: Option<T>) -> Result<(), E> {
    match value {
        Some(_) if slot.is_some() => Err(E::custom("excludes an earlier field; send one of them")),
        Some(_) => {
            *slot = value;
            Ok(())
        }
        None => Ok(()),
    }
}

pub(crate) fn merge_record<T: Record>(record: &mut T, wire: Wire<'_>) -> Result<(), WireError> {
    for field in wire.fields()? {
        let field = field?;
        if !record.merge_field(field.number, field.value)? {
            record.unknown().0.get_or_insert_default().protobuf.extend_from_slice(field.encoded);
        }
    }
    Ok(())
}
