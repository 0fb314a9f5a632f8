//! Reads and writes any generated message as JSON or as protobuf, whichever the dialect uses.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Losses, Reader, rpc_id_matches};
use crate::losses::{At, Audit};
use crate::runtime::wire::{Wire, WireError};
use crate::runtime::{In, Out, Record, Value};
use crate::{Binding, Dialect, Error, ErrorKind, Response, Version};

/// Checks that a body is text and within the nesting limit, before anything recursive sees it.
pub fn json_text(body: &[u8], max_depth: usize) -> Result<&str, Error> {
    let text = str::from_utf8(body)
        .map_err(|error| Error::new(ErrorKind::Parse, format!("the body is not UTF-8: {error}")))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    if crate::json::nests_deeper(text, max_depth) { Err(too_deep(max_depth)) } else { Ok(text) }
}

fn too_deep(limit: usize) -> Error {
    let message = format!("the message is nested deeper than the limit of {limit} levels");
    Error::new(ErrorKind::InvalidRequest, message)
}

/// A [`Record`] as a trait object.
pub(crate) trait Payload {
    fn write_json(&self, out: &mut Vec<u8>);
    fn write_protobuf(&self, out: &mut Vec<u8>);
    fn audit(&self, at: &At<'_>, audit: &mut Audit<'_>);
}

impl<T: Record> Payload for T {
    fn write_json(&self, out: &mut Vec<u8>) {
        Sink { protobuf: false, out }.write_json(&Out(self));
    }

    fn write_protobuf(&self, out: &mut Vec<u8>) {
        self.put_fields(out);
    }

    fn audit(&self, at: &At<'_>, audit: &mut Audit<'_>) {
        Value::audit(self, at, audit);
    }
}

pub(crate) struct Sink<'a> {
    protobuf: bool,
    out: &'a mut Vec<u8>,
}

impl<'a> Sink<'a> {
    pub(super) fn new(dialect: Dialect, out: &'a mut Vec<u8>) -> Self {
        Self { protobuf: dialect.binding == Binding::Grpc, out }
    }

    pub(crate) fn write(self, record: &dyn Payload) {
        if self.protobuf { record.write_protobuf(self.out) } else { record.write_json(self.out) }
    }

    pub(crate) fn write_empty(self) {
        if !self.protobuf {
            self.out.extend_from_slice(b"{}");
        }
    }

    pub(crate) fn write_json(self, value: &impl Serialize) {
        // Every key is a string and a vector takes every byte, so this cannot fail.
        let _ = serde_json::to_writer(self.out, value);
    }
}

/// The envelope of a successful JSON-RPC answer.
#[derive(Deserialize)]
struct Success<'a, T> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    result: T,
    /// Absent or null.
    #[serde(default, rename = "error")]
    _error: (),
}

pub(crate) struct Source<'a> {
    payload: &'a [u8],
    has_envelope: bool,
    /// The id that the envelope must repeat, if it is to be compared.
    request_id: Option<u64>,
    dialect: Dialect,
    max_depth: usize,
    losses: &'a mut Losses,
}

impl<'a> Source<'a> {
    pub(super) fn new(reader: &'a mut Reader<'_>, payload: &'a [u8]) -> Self {
        Self {
            payload,
            has_envelope: false,
            request_id: None,
            dialect: reader.dialect,
            max_depth: reader.max_depth,
            losses: reader.losses,
        }
    }

    pub(super) fn in_envelope(self, request_id: Option<u64>) -> Self {
        Self { has_envelope: true, request_id, ..self }
    }

    pub(crate) fn with_empty_payload(&mut self) -> Source<'_> {
        Source {
            payload: &[],
            has_envelope: false,
            request_id: None,
            dialect: self.dialect,
            max_depth: self.max_depth,
            losses: self.losses,
        }
    }

    pub(crate) fn read<T: Record>(&mut self) -> Result<T, Error> {
        let record = if self.dialect.binding == Binding::Grpc {
            let wire = Wire::Delimited { bytes: self.payload, depth: self.max_depth };
            wire.parse().map_err(|error| match error {
                WireError::TooDeep => too_deep(self.max_depth),
                _ => Error::new(ErrorKind::Parse, format!("the protobuf is malformed: {error}")),
            })?
        } else if self.has_envelope {
            let success = self.read_json::<Success<'_, In<T>>>()?;
            if self
                .request_id
                .is_some_and(|sent| success.id.is_none() || !rpc_id_matches(sent, success.id))
            {
                return Err(Error::new(ErrorKind::InvalidAgentResponse, "the id does not match"));
            }
            success.result.0
        } else if self.payload.is_empty() {
            T::default()
        } else {
            self.read_json::<In<T>>()?.0
        };
        self.audit(&record);
        Ok(record)
    }

    /// Notes what the model cannot hold of a 0.3 record.
    pub(crate) fn audit(&mut self, record: &dyn Payload) {
        if self.dialect.version == Version::V0_3 {
            record.audit(&At::Root, &mut Audit { target: None, losses: self.losses });
        }
    }

    pub(crate) fn read_json<T: Deserialize<'a>>(&self) -> Result<T, Error> {
        // As text, its strings need not each be checked again.
        let text = str::from_utf8(self.payload).map_err(serde::de::Error::custom);
        text.and_then(serde_json::from_str).map_err(|error| {
            match serde_json::from_slice::<IgnoredAny>(self.payload) {
                Err(syntax) => Error::new(ErrorKind::Parse, format!("invalid JSON: {syntax}")),
                Ok(_) => {
                    // The pointer says where; the position is within the payload, not the body.
                    let text = error.to_string();
                    let problem = text.rsplit_once(" at line ").map_or(&*text, |(start, _)| start);
                    Error::new(ErrorKind::InvalidParams, format!("{problem:.300}"))
                }
            }
        })
    }

    pub(crate) fn read_card(&self) -> Result<Response, Error> {
        self.read_json().map(|json| Response::Card(crate::card::normalize(&json)))
    }

    /// Whether the payload is a JSON object with this key.
    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.read_json::<BTreeMap<String, IgnoredAny>>().is_ok_and(|keys| keys.contains_key(key))
    }

    pub(crate) fn lose(&mut self, pointer: &str) {
        self.losses.add(pointer);
    }
}
