//! JSON kept as it was written, so that no number is rounded and no key moves.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::de::{DeserializeOwned, Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Error, ErrorKind};

/// Any JSON value, with its numbers and the order of its keys as they were written.
///
/// Two values are equal when their text is, white space aside.
#[derive(Clone)]
pub struct Json(Box<RawValue>);

/// A [`Json`] that is known to be an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct JsonObject(Json);

impl Json {
    /// Writes `value` as JSON.
    pub fn new(value: &impl Serialize) -> Result<Self, Error> {
        serde_json::value::to_raw_value(value).map(Self::on_one_line).map_err(invalid)
    }

    /// Reads the value as a `T`.
    pub fn to<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(self.as_str()).map_err(invalid)
    }

    /// The text, which is always on one line.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Replaces each string for which `change` gives a new one, and keeps the rest as it was
    /// written. `change` is also told whether the string is a key.
    #[doc(hidden)]
    pub fn replace_strings(&mut self, mut change: impl FnMut(&str, bool) -> Option<String>) {
        let (text, mut changed, mut copied) = (self.as_str(), String::new(), 0);
        let mut tokens = Tokens::new(text);
        while let Some(token) = tokens.next() {
            let Token::String(written) = token else { continue };
            let inside = &written[1..written.len() - 1];
            // Half of a surrogate pair cannot be read, and the string is then taken as written.
            let read = inside.contains('\\').then(|| serde_json::from_str::<String>(written).ok());
            let is_key = tokens.0.trim_ascii_start().starts_with(':');
            if let Some(new) = change(read.flatten().as_deref().unwrap_or(inside), is_key) {
                let end = text.len() - tokens.0.len();
                changed += &text[copied..end - written.len()];
                changed += &serde_json::Value::from(new).to_string();
                copied = end;
            }
        }
        if copied > 0 {
            *self = RawValue::from_string(changed + &text[copied..]).map(Self).unwrap_or_default();
        }
    }

    /// Event streams and JSON Lines are cut at line breaks. Valid JSON has none inside its strings.
    fn on_one_line(raw: Box<RawValue>) -> Self {
        if memchr::memchr2(b'\n', b'\r', raw.get().as_bytes()).is_none() {
            return Self(raw);
        }
        let joined = raw.get().split(['\n', '\r']).map(str::trim_ascii).collect();
        Self(RawValue::from_string(joined).unwrap_or(raw))
    }
}

fn invalid(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::InvalidParams, error.to_string())
}

impl JsonObject {
    /// Writes `value`, which must be a map or a struct, as JSON.
    pub fn new(value: &impl Serialize) -> Result<Self, Error> {
        Json::new(value)?.try_into()
    }

    /// The members, in order.
    pub(crate) fn members(&self) -> Vec<(String, Json)> {
        let mut reader = serde_json::Deserializer::from_str(self.as_str());
        reader.deserialize_map(MembersVisitor).unwrap_or_default()
    }

    pub(crate) fn from_members(members: &[(String, Json)]) -> Self {
        struct Members<'a>(&'a [(String, Json)]);
        impl Serialize for Members<'_> {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_map(self.0.iter().map(|(key, value)| (key, value)))
            }
        }
        Self::new(&Members(members)).unwrap_or_default()
    }
}

struct MembersVisitor;

impl<'de> Visitor<'de> for MembersVisitor {
    type Value = Vec<(String, Json)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

impl Default for Json {
    fn default() -> Self {
        Self(RawValue::NULL.to_owned())
    }
}

impl Default for JsonObject {
    fn default() -> Self {
        Self("{}".parse().unwrap_or_default())
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        Tokens::new(self.as_str()).eq(Tokens::new(other.as_str()))
    }
}

impl Eq for Json {}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Json {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        serde_json::from_str(text).map_err(invalid)
    }
}

impl FromStr for JsonObject {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        serde_json::from_str(text).map_err(invalid)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Box::deserialize(from).map(Self::on_one_line)
    }
}

impl<'de> Deserialize<'de> for JsonObject {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Json::deserialize(from)?
            .try_into()
            .map_err(|error: Error| D::Error::custom(error.message()))
    }
}

impl TryFrom<Json> for JsonObject {
    type Error = Error;

    fn try_from(json: Json) -> Result<Self, Error> {
        if json.as_str().starts_with('{') {
            Ok(Self(json))
        } else {
            Err(Error::new(ErrorKind::InvalidParams, "expected a JSON object"))
        }
    }
}

impl From<JsonObject> for Json {
    fn from(object: JsonObject) -> Self {
        object.0
    }
}

impl Deref for JsonObject {
    type Target = Json;

    fn deref(&self) -> &Json {
        &self.0
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Token<'a> {
    OpenObject,
    OpenList,
    Close,
    /// With its quotes and escapes.
    String(&'a str),
    /// A number, `true`, `false` or `null`.
    Word(&'a str),
}

/// Splits JSON text without checking it, and passes over commas and colons.
pub(crate) struct Tokens<'a>(&'a str);

impl<'a> Tokens<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self(text)
    }

    /// The next token, unless it closes the object or list being read.
    pub(crate) fn next_inside(&mut self) -> Option<Token<'a>> {
        self.next().filter(|token| *token != Token::Close)
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.0.split_at_checked(length).unwrap_or((self.0, ""));
        self.0 = rest;
        taken
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let is_gap = |byte: u8| byte <= b' ' || byte == b',' || byte == b':';
        self.take(self.0.bytes().position(|byte| !is_gap(byte))?);
        let bytes = self.0.as_bytes();
        let bracket = match bytes.first()? {
            b'{' => Token::OpenObject,
            b'[' => Token::OpenList,
            b'}' | b']' => Token::Close,
            b'"' => return Some(Token::String(self.take(string_length(bytes)))),
            _ => {
                let end = bytes.iter().position(|&b| is_gap(b) || b == b'}' || b == b']');
                return Some(Token::Word(self.take(end.unwrap_or(bytes.len()))));
            }
        };
        self.take(1);
        Some(bracket)
    }
}

fn string_length(bytes: &[u8]) -> usize {
    let mut at = 1;
    while let Some(offset) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += offset + 1;
        if bytes[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    bytes.len()
}

/// Whether `text` has more than `limit` levels of objects and lists.
pub(crate) fn nests_deeper(text: &str, limit: usize) -> bool {
    if memchr::memchr2_iter(b'{', b'[', text.as_bytes()).nth(limit).is_none() {
        return false;
    }
    let mut depth = 0_usize;
    Tokens::new(text).any(|token| {
        match token {
            Token::OpenObject | Token::OpenList => depth += 1,
            Token::Close => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > limit
    })
}
