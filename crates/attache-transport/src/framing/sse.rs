//! Reads an event stream as the HTML standard defines it, in memory bounded by one event.

use std::time::Duration;

use attache_protocol::Error;
use bytes::{Buf, Bytes};

use crate::limits::too_large;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Allows for a field's name beside a value as large as the limit.
const FIELD_NAME_BYTES: usize = 16;

/// One server-sent event.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SseEvent {
    /// Empty for the default type.
    pub name: String,
    /// The `data` lines, joined by line feeds.
    pub data: Vec<u8>,
    /// The stream's latest `id`.
    pub id: Option<String>,
}

/// An incremental parser of server-sent events.
#[derive(Debug, Default)]
pub struct SseReader {
    limit: usize,
    unread: Bytes,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    event: SseEvent,
    after_carriage_return: bool,
    past_first_line: bool,
    last_id: Option<String>,
    retry: Option<Duration>,
}

impl SseReader {
    /// A reader that refuses an event of more than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Takes the next piece of the body, once [`Self::next_event`] has returned `None`.
    pub fn feed(&mut self, piece: Bytes) {
        self.unread = piece;
    }

    /// The next whole event, or `None` if more of the body is needed.
    pub fn next_event(&mut self) -> Result<Option<SseEvent>, Error> {
        while let Some(first) = self.unread.first() {
            if std::mem::take(&mut self.after_carriage_return) && *first == b'\n' {
                self.unread.advance(1);
                continue;
            }
            let end = memchr::memchr2(b'\r', b'\n', &self.unread);
            let piece = self.unread.split_to(end.unwrap_or(self.unread.len()));
            let held = self.event.data.len() + self.partial.len() + piece.len();
            if held > self.limit.saturating_add(FIELD_NAME_BYTES) {
                return Err(too_large(self.limit));
            }
            if end.is_none() || !self.partial.is_empty() {
                super::append_piece(&mut self.partial, &piece, 0);
            }
            if end.is_some() {
                self.after_carriage_return = self.unread.get_u8() == b'\r';
                let mut joined = std::mem::take(&mut self.partial);
                // A large event is one line, and its buffer becomes the event's.
                if self.event.data.is_empty() && joined.starts_with(b"data: ") {
                    joined.drain(.."data: ".len());
                    joined.push(b'\n');
                    (self.event.data, self.past_first_line) = (joined, true);
                } else if let Some(event) =
                    self.take_line(if joined.is_empty() { &piece } else { &joined })
                {
                    return Ok(Some(event));
                }
            }
        }
        // An empty view would still pin the connection's buffer.
        self.unread = Bytes::new();
        Ok(None)
    }

    /// The `id` of the last whole event, also of one without data.
    pub fn last_id(&self) -> Option<&str> {
        self.last_id.as_deref()
    }

    /// How long the stream has asked its reader to wait before it connects again.
    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }

    /// Whether a body that ended here was cut in the middle of an event.
    pub fn is_inside_event(&self) -> bool {
        !self.event.data.is_empty() || self.partial.starts_with(b"d")
    }

    fn take_line(&mut self, mut line: &[u8]) -> Option<SseEvent> {
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if line.is_empty() {
            self.last_id.clone_from(&self.event.id);
            let next = SseEvent { id: self.event.id.clone(), ..SseEvent::default() };
            let mut event = std::mem::replace(&mut self.event, next);
            return event.data.pop().map(|_| event);
        }
        let (field, rest) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = rest.strip_prefix(b": ").or(rest.strip_prefix(b":")).unwrap_or(rest);
        match field {
            b"data" => {
                self.event.data.reserve(value.len() + 1);
                self.event.data.extend_from_slice(value);
                self.event.data.push(b'\n');
            }
            b"event" => self.event.name = String::from_utf8_lossy(value).into(),
            b"id" if !value.contains(&0) => {
                self.event.id = (!value.is_empty()).then(|| String::from_utf8_lossy(value).into());
            }
            b"retry" => {
                let milliseconds =
                    str::from_utf8(value).ok().and_then(|text| text.parse::<u32>().ok());
                self.retry = milliseconds.map(|it| Duration::from_millis(it.into())).or(self.retry);
            }
            _ => {}
        }
        None
    }
}
