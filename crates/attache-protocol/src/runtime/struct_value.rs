//! JSON text to and from protobuf's `Struct` and `Value`, with no tree in between.

use std::borrow::Cow;
use std::fmt::Write;

use serde::de::{Deserialize, DeserializeSeed, Deserializer};
use serde::ser::{Serialize, Serializer};

use super::wire::{self, Wire, WireError};
use super::{Key, Value};
use crate::json::{Token, Tokens};
use crate::losses::{At, Audit};
use crate::{Json, JsonObject};

const NULL: u32 = 1;
const NUMBER: u32 = 2;
const STRING: u32 = 3;
const BOOL: u32 = 4;
const STRUCT: u32 = 5;
const LIST: u32 = 6;

impl Value for Json {
    const NULLABLE: bool = true;

    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::deserialize(from)
    }

    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.serialize(to)
    }

    fn merge(&mut self, wire: Wire<'_>) -> Result<(), WireError> {
        let mut text = String::new();
        take_value(wire, &mut text)?;
        *self = text.parse().or(Err(WireError::Malformed("a value is not JSON")))?;
        Ok(())
    }

    fn put(&self, number: u32, out: &mut Vec<u8>) {
        let mut tokens = Tokens::new(self.as_str());
        if let Some(first) = tokens.next() {
            put_value(number, first, &mut tokens, out);
        }
    }

    fn audit(&self, at: &At<'_>, audit: &mut Audit<'_>) {
        if audit.is_protobuf() {
            let mut tokens = Tokens::new(self.as_str());
            if let Some(first) = tokens.next() {
                audit_value(first, &mut tokens, at, audit);
            }
        }
    }
}

impl Value for JsonObject {
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::deserialize(from)
    }

    fn write<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.serialize(to)
    }

    fn merge(&mut self, wire: Wire<'_>) -> Result<(), WireError> {
        let mut text = String::new();
        take_struct(wire, &mut text)?;
        *self = text.parse().or(Err(WireError::Malformed("a struct is not JSON")))?;
        Ok(())
    }

    fn put(&self, number: u32, out: &mut Vec<u8>) {
        let mut tokens = Tokens::new(self.as_str());
        tokens.next();
        put_members(number, &mut tokens, out);
    }

    fn audit(&self, at: &At<'_>, audit: &mut Audit<'_>) {
        Json::audit(self, at, audit);
    }
}

/// The bytes of a `google.protobuf.Value` that stands alone.
pub(crate) fn encode_value(value: &Json) -> Vec<u8> {
    let mut field = Vec::new();
    value.put(1, &mut field);
    let contents = wire::Fields::new(&field, 0).find_map(|field| field.ok()?.value.bytes().ok());
    contents.unwrap_or_default().to_vec()
}

fn take_value(wire: Wire<'_>, text: &mut String) -> Result<(), WireError> {
    let mut last = None;
    for field in wire.wrapped_fields()? {
        last = Some(field?).filter(|field| field.number <= LIST).or(last);
    }
    match last.map(|field| (field.number, field.value)) {
        Some((NUMBER, value)) => take_number(value.double()?, text)?,
        Some((STRING, value)) => take_string(value.text()?, text),
        Some((BOOL, value)) => text.push_str(if value.parse()? { "true" } else { "false" }),
        Some((STRUCT, value)) => take_struct(value, text)?,
        Some((LIST, value)) => take_items(value, ['[', ']'], text, take_value)?,
        _ => text.push_str("null"),
    }
    Ok(())
}

fn take_number(number: f64, text: &mut String) -> Result<(), WireError> {
    let finite = serde_json::Number::from_f64(number);
    let finite = finite.ok_or(WireError::Malformed("JSON has no infinity or NaN"))?;
    // Rust prints a whole double without a fraction, as its sender most likely wrote it.
    let whole = number.fract() == 0.0 && number.abs() < 1e21;
    let _ = if whole { write!(text, "{number}") } else { write!(text, "{finite}") };
    Ok(())
}

fn take_string(string: &str, text: &mut String) {
    let _ = write!(text, "{}", serde_json::Value::from(string));
}

fn take_struct(wire: Wire<'_>, text: &mut String) -> Result<(), WireError> {
    take_items(wire, ['{', '}'], text, |entry, text| {
        let (mut key, mut value) = ("", Wire::Delimited { bytes: &[], depth: 0 });
        for field in entry.wrapped_fields()? {
            let field = field?;
            match field.number {
                1 => key = field.value.text()?,
                2 => value = field.value,
                _ => {}
            }
        }
        take_string(key, text);
        text.push(':');
        take_value(value, text)
    })
}

fn take_items(
    wire: Wire<'_>,
    [open, close]: [char; 2],
    text: &mut String,
    take: fn(Wire<'_>, &mut String) -> Result<(), WireError>,
) -> Result<(), WireError> {
    text.push(open);
    let start = text.len();
    for field in wire.fields()? {
        let field = field?;
        if field.number == 1 {
            if text.len() > start {
                text.push(',');
            }
            take(field.value, text)?;
        }
    }
    text.push(close);
    Ok(())
}

fn put_value(number: u32, token: Token<'_>, rest: &mut Tokens<'_>, out: &mut Vec<u8>) {
    wire::put_nested(number, out, |out| match token {
        Token::OpenObject => put_members(STRUCT, rest, out),
        Token::OpenList => wire::put_nested(LIST, out, |out| {
            while let Some(item) = rest.next_inside() {
                put_value(1, item, rest, out);
            }
        }),
        Token::String(quoted) => put_string(STRING, quoted, out),
        Token::Word(word @ ("true" | "false")) => (word == "true").put(BOOL, out),
        Token::Word("null") | Token::Close => wire::put_integer(NULL, 0, out),
        Token::Word(digits) => wire::put_double(NUMBER, nearest_double(digits), out),
    });
}

fn put_members(number: u32, rest: &mut Tokens<'_>, out: &mut Vec<u8>) {
    wire::put_nested(number, out, |out| {
        while let Some(Token::String(key)) = rest.next_inside() {
            let Some(value) = rest.next() else { break };
            wire::put_nested(1, out, |out| {
                put_string(1, key, out);
                put_value(2, value, rest, out);
            });
        }
    });
}

fn put_string(number: u32, quoted: &str, out: &mut Vec<u8>) {
    let text = unquote(quoted).unwrap_or(Cow::Borrowed("\u{fffd}"));
    wire::put_bytes(number, text.as_bytes(), out);
}

/// Fails on half a surrogate pair, which JSON can hold and UTF-8 cannot.
fn unquote(quoted: &str) -> Option<Cow<'_, str>> {
    Key.deserialize(&mut serde_json::Deserializer::from_str(quoted)).ok()
}

fn nearest_double(digits: &str) -> f64 {
    digits.parse::<f64>().unwrap_or_default().clamp(f64::MIN, f64::MAX)
}

/// Whether a number comes back from a double with the digits that it was written with.
fn survives_as_double(digits: &str) -> bool {
    fn significant(number: &str) -> String {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    }
    let short = digits.len() <= 15 && !digits.contains(['e', 'E']);
    short || significant(digits) == significant(&format!("{:e}", nearest_double(digits)))
}

fn audit_value(token: Token<'_>, rest: &mut Tokens<'_>, at: &At<'_>, audit: &mut Audit<'_>) {
    match token {
        Token::OpenObject => {
            while let Some(Token::String(quoted)) = rest.next_inside() {
                let key = unquote(quoted);
                let member = at.key(key.as_deref().unwrap_or(quoted));
                audit.lose_if(key.is_none(), &member);
                let Some(value) = rest.next() else { break };
                audit_value(value, rest, &member, audit);
            }
        }
        Token::OpenList => {
            for index in 0.. {
                let Some(item) = rest.next_inside() else { break };
                audit_value(item, rest, &at.index(index), audit);
            }
        }
        Token::String(quoted) => {
            audit.lose_if(quoted.contains("\\u") && unquote(quoted).is_none(), at);
        }
        Token::Word("true" | "false" | "null") | Token::Close => {}
        Token::Word(word) => audit.lose_if(!survives_as_double(word), at),
    }
}
