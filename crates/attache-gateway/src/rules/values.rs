//! Reads JSON as the values that a condition sees.

use std::collections::HashMap;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString,
};
use cel::common::value::Val;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Up to here a double holds every whole number exactly.
const LARGEST_EXACT: f64 = 9_007_199_254_740_992.0;

pub(super) struct CelValue(pub(super) Box<dyn Val>);

impl CelValue {
    fn of<E>(value: impl Val + 'static) -> Result<Self, E> {
        Ok(Self(Box::new(value)))
    }
}

impl<'de> Deserialize<'de> for CelValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = CelValue;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<CelValue, E> {
        CelValue::of(CelNull)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<CelValue, E> {
        CelValue::of(CelBool::from(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<CelValue, E> {
        CelValue::of(CelInt::from(number))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<CelValue, E> {
        match i64::try_from(number) {
            Ok(number) => self.visit_i64(number),
            Err(_) => self.visit_f64(number as f64),
        }
    }

    /// gRPC has only doubles, and 5 must be the same value in every dialect.
    fn visit_f64<E: Error>(self, number: f64) -> Result<CelValue, E> {
        if number.fract() == 0.0 && number.abs() <= LARGEST_EXACT {
            return self.visit_i64(number as i64);
        }
        CelValue::of(CelDouble::from(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<CelValue, E> {
        CelValue::of(CelString::from(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<CelValue, A::Error> {
        let mut list = Vec::new();
        while let Some(CelValue(item)) = items.next_element()? {
            list.push(item);
        }
        CelValue::of(CelList::from(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<CelValue, A::Error> {
        let mut map = HashMap::new();
        while let Some((key, CelValue(value))) = entries.next_entry::<String, _>()? {
            // The agent might take the other value than the rule.
            if map.insert(CelMapKey::from(key), value).is_some() {
                return Err(A::Error::custom("it has a key twice"));
            }
        }
        CelValue::of(CelMap::from(map))
    }
}
