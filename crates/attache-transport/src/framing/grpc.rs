//! gRPC over HTTP/2: length-prefixed messages, and a status in the trailers.

use attache_protocol::codec::GrpcStatus;
use attache_protocol::{Error, ErrorKind, Version};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, STANDARD_PAD_INDIFFERENT};
use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use super::Coding;
use crate::limits::too_large;

pub(crate) const MEDIA_TYPE: &str = "application/grpc";
pub(crate) const PREFIX_BYTES: usize = 5;
pub(crate) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const DETAILS: HeaderName = HeaderName::from_static("grpc-status-details-bin");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// What a method's path begins with.
pub(crate) fn service(version: Version) -> &'static str {
    if version == Version::V0_3 { "/a2a.v1.A2AService/" } else { "/lf.a2a.v1.A2AService/" }
}

/// One message, whose bytes `write` appends.
pub(crate) fn frame(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::with_capacity(1024);
    out.extend_from_slice(&[0; PREFIX_BYTES]);
    write(&mut out);
    let length = u32::try_from(out.len() - PREFIX_BYTES).unwrap_or(u32::MAX);
    out[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    out
}

/// The length that the prefix at the start of `bytes` announces.
fn announced(bytes: &[u8], limit: usize) -> Result<Option<usize>, Error> {
    let Some(&[flag, a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes([a, b, c, d]) as usize;
    match flag {
        0 if length > limit => Err(too_large(limit)),
        0 => Ok(Some(length)),
        1 => Err(Error::new(
            ErrorKind::InvalidRequest,
            "the gRPC message is compressed; turn compression off",
        )),
        _ => Err(Error::new(ErrorKind::Parse, "the body is not a gRPC message")),
    }
}

/// Cuts a body into messages.
#[derive(Default)]
pub struct Frames {
    /// Received bytes that are not yet a whole message. Append to it.
    pub unread: BytesMut,
    /// The compression of the messages that are marked as compressed.
    coding: Option<Coding>,
}

impl Frames {
    /// For a body that came with `headers`, which may name a compression.
    pub fn after(headers: &HeaderMap) -> Self {
        Self { coding: headers.get("grpc-encoding").and_then(Coding::named), ..Self::default() }
    }

    /// The next whole message, or `None` if more bytes are needed.
    pub fn next_message(&mut self, limit: usize) -> Result<Option<Bytes>, Error> {
        let Some(mut prefix) = self.unread.first_chunk::<PREFIX_BYTES>().copied() else {
            return Ok(None);
        };
        let mut coding = None;
        if prefix[0] == 1 {
            let problem =
                "a gRPC message is compressed, and `grpc-encoding` is not gzip or deflate";
            coding = Some(self.coding.ok_or_else(|| Error::new(ErrorKind::Parse, problem))?);
            prefix[0] = 0;
        }
        let Some(length) = announced(&prefix, limit)? else { return Ok(None) };
        if self.unread.len() < PREFIX_BYTES + length {
            self.unread.reserve(PREFIX_BYTES + length - self.unread.len());
            return Ok(None);
        }
        self.unread.advance(PREFIX_BYTES);
        let message = self.unread.split_to(length).freeze();
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
        match coding {
            Some(coding) => coding.unpack(message, limit).map(Some),
            None => Ok(Some(message)),
        }
    }
}

pub(crate) fn write_status(status: &GrpcStatus, trailers: &mut HeaderMap) {
    trailers.insert(STATUS, status.code.into());
    let message = utf8_percent_encode(status.message.trim(), ESCAPED).to_string();
    for (name, text) in [(MESSAGE, message), (DETAILS, STANDARD_NO_PAD.encode(&status.details))] {
        if let Some(value) = HeaderValue::try_from(text).ok().filter(|value| !value.is_empty()) {
            trailers.insert(name, value);
        }
    }
}

/// The status in gRPC trailers, if they have one.
pub fn read_status(trailers: &HeaderMap) -> Option<GrpcStatus> {
    let bytes = |name| trailers.get(name).map_or(&[][..], HeaderValue::as_bytes);
    Some(GrpcStatus {
        code: trailers.get(STATUS)?.to_str().ok()?.parse().ok()?,
        message: percent_decode(bytes(MESSAGE)).decode_utf8_lossy().into(),
        details: STANDARD_PAD_INDIFFERENT.decode(bytes(DETAILS)).unwrap_or_default(),
    })
}
