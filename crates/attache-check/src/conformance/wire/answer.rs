//! An answer, whole or streamed, cut into JSON values with no fault hidden.

use std::fmt::Write;
use std::time::Duration;

use attache_protocol::{Binding, Dialect, ErrorKind, Operation, codec};
use attache_transport::Limits;
use attache_transport::internal::{AnswerBody, Frames, Http, SseReader, media_type, read_status};
use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{Ask, Refusal};
use crate::conformance::probe::Probe;
use crate::conformance::sheet::Exhibit;
use crate::protobuf;
use crate::secrets::header_lines;

const SHOWN_BYTES: usize = 64 << 10;
const MOST_EVENTS: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// More may come.
    Open,
    Closed,
    /// The connection failed, or what came cannot be read.
    Broken(String),
    /// The checker did not make the call.
    Unsent(String),
}

pub(crate) struct Answer {
    pub(crate) dialect: Dialect,
    pub(crate) operation: Operation,
    /// 0 until the head has come.
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    /// The JSON-RPC responses, each without its result.
    pub(crate) envelopes: Vec<Value>,
    /// The result, or the events so far. Protobuf is in its JSON form.
    pub(crate) results: Vec<Value>,
    pub(crate) refusal: Option<Refusal>,
    pub(crate) end: End,
    pub(crate) elapsed: Duration,
    pub(crate) rpc_id: Value,
    /// The request named a tenant or a version for which the agent need have no route.
    pub(crate) is_off_route: bool,
    pub(crate) is_tainted: bool,
    /// A string had half of a surrogate pair, which `results` has as U+FFFD.
    pub(crate) has_invalid_text: bool,
    pub(super) patience: Duration,
    pub(super) request: String,
    shown: String,
    /// With the pool that holds its connection, which closes when they are dropped.
    body: Option<(AnswerBody, Http)>,
    bytes: usize,
    may_be_large: bool,
    whole: Vec<u8>,
    events: SseReader,
    frames: Frames,
}

fn limit() -> usize {
    Limits::default().message_bytes
}

impl Answer {
    pub(crate) fn unsent(probe: &Probe<'_>, ask: &Ask, reason: &str) -> Self {
        Self {
            dialect: probe.interface.dialect(),
            operation: ask.request.operation(),
            status: 0,
            headers: HeaderMap::new(),
            envelopes: Vec::new(),
            results: Vec::new(),
            refusal: None,
            end: End::Unsent(reason.into()),
            elapsed: Duration::ZERO,
            rpc_id: Value::Null,
            is_tainted: ask.is_tainted,
            is_off_route: ask.tenant.is_some() || matches!(ask.header, Some(("a2a-version", None))),
            has_invalid_text: false,
            patience: Duration::ZERO,
            request: String::new(),
            shown: String::new(),
            body: None,
            bytes: 0,
            may_be_large: probe.has_tasks(),
            whole: Vec::new(),
            events: SseReader::new(limit()),
            frames: Frames::default(),
        }
    }

    /// The result or the first event; `null` if there is none.
    pub(crate) fn result(&self) -> &Value {
        self.results.first().unwrap_or(&Value::Null)
    }

    pub(crate) fn media_type(&self) -> String {
        media_type(&self.headers).to_ascii_lowercase()
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.media_type() == "text/event-stream" || self.is_grpc() && self.operation.is_streaming()
    }

    fn is_grpc(&self) -> bool {
        self.dialect.binding == Binding::Grpc && self.media_type().starts_with("application/grpc")
    }

    pub(crate) fn exhibit(&self) -> Exhibit {
        let answer = match &self.end {
            End::Open => format!("{}\n(nothing more came)", self.shown),
            End::Broken(cause) => format!("{}\n({cause})", self.shown),
            _ => self.shown.clone(),
        };
        (self.request.trim().into(), answer.trim().into())
    }

    pub(super) fn begin(&mut self, response: http::Response<AnswerBody>, http: Http) {
        let (head, body) = response.into_parts();
        self.frames = Frames::after(&head.headers);
        self.shown = format!("HTTP {}\n{}\n", head.status, header_lines(&head.headers));
        (self.status, self.headers) = (head.status.as_u16(), head.headers);
        self.body = Some((body, http));
    }

    /// Reads until an event is `done`, the body ends, or the time is up.
    pub(crate) async fn read_until(&mut self, deadline: Instant, done: impl Fn(&Value) -> bool) {
        let mut judged = 0;
        while self.end == End::Open {
            if self.results[judged..].iter().any(&done)
                || self.is_stream() && self.refusal.is_some()
            {
                return;
            }
            judged = self.results.len();
            // A stream that never pauses would never meet the timeout.
            let is_spent = judged > MOST_EVENTS || Instant::now() > deadline;
            let Some((body, _)) = self.body.as_mut().filter(|_| !is_spent) else { return };
            let Ok(frame) = timeout_at(deadline, body.frame()).await else { return };
            let taken = match frame.map(|frame| frame.map(|frame| frame.into_data())) {
                None => self.close(None),
                Some(Ok(Ok(data))) => self.take(data),
                Some(Ok(Err(other))) => self.close(other.into_trailers().ok()),
                Some(Err(error)) if error.kind() == ErrorKind::Parse => Err(error.message().into()),
                Some(Err(_)) => Err("the connection broke before the answer ended".into()),
            };
            if let Err(cause) = taken {
                (self.end, self.body) = (End::Broken(cause), None);
            }
        }
    }

    fn show(&mut self, text: &str) {
        let room = SHOWN_BYTES.saturating_sub(self.shown.len());
        self.shown.push_str(&text[..text.floor_char_boundary(room)]);
    }

    fn take(&mut self, data: Bytes) -> Result<(), String> {
        self.bytes += data.len();
        if !self.may_be_large && self.bytes > Limits::default().card_bytes {
            return Err("it is over 1 MiB, where an error or a card belongs".into());
        }
        if self.bytes > limit() {
            let reason = format!("the answer is over the checker's limit of {} MiB", limit() >> 20);
            (self.end, self.body) = (End::Unsent(reason), None);
            return Ok(());
        }
        let unreadable = |error: attache_protocol::Error| error.message().to_owned();
        if self.is_grpc() {
            self.frames.unread.extend_from_slice(&data);
            while let Some(message) = self.frames.next_message(limit()).map_err(unreadable)? {
                let json = protobuf::read_result(self.dialect, self.operation, &message)?;
                self.show(&format!("{json}\n"));
                self.results.push(json);
            }
            return Ok(());
        }
        self.show(&String::from_utf8_lossy(&data));
        if !self.is_stream() {
            self.whole.extend_from_slice(&data);
            return Ok(());
        }
        self.events.feed(data);
        while let Some(event) = self.events.next_event().map_err(unreadable)? {
            let json = self.parse(&event.data);
            self.take_json(json.map_err(|_| "an event is not JSON")?, event.name == "error");
        }
        Ok(())
    }

    /// Reads past invalid text, so that it fails its own check and not every other.
    fn parse(&mut self, bytes: &[u8]) -> serde_json::Result<Value> {
        let replaced = codec::replace_lone_surrogates(bytes);
        self.has_invalid_text |= replaced.is_some();
        serde_json::from_slice(replaced.as_deref().unwrap_or(bytes))
    }

    fn take_json(&mut self, mut json: Value, is_error: bool) {
        if self.dialect.binding == Binding::JsonRpc && self.status < 400 || json["jsonrpc"] == "2.0"
        {
            match json.get("error").filter(|error| !error.is_null()) {
                Some(error) => self.refusal = Some(Refusal::of_rpc(error.clone())),
                None => {
                    self.results.push(json.get_mut("result").map(Value::take).unwrap_or_default())
                }
            }
            self.envelopes.push(json);
        } else if is_error || self.status >= 400 || json["error"].is_object() {
            self.refusal = Some(Refusal::of_http(self.status, json));
        } else {
            self.results.push(json);
        }
    }

    fn close(&mut self, trailers: Option<HeaderMap>) -> Result<(), String> {
        (self.end, self.body) = (End::Closed, None);
        if self.is_grpc() {
            let _ = write!(self.shown, "{}", header_lines(&trailers.clone().unwrap_or_default()));
            let status = read_status(trailers.as_ref().unwrap_or(&self.headers));
            let status = status.ok_or("the gRPC answer has no status")?;
            self.refusal = (status.code != 0).then(|| Refusal::of_grpc(&status));
            if let Some(Refusal { object, details, .. }) = &self.refusal {
                let _ = writeln!(self.shown, "{object}, with the ErrorInfo {details}");
            }
            return if self.frames.unread.is_empty() {
                Ok(())
            } else {
                Err("a message is cut short".into())
            };
        }
        if self.is_stream() {
            let is_cut = self.events.is_inside_event();
            return if is_cut { Err("the stream ends inside an event".into()) } else { Ok(()) };
        }
        let is_deletion = self.operation == Operation::DeleteTaskPushNotificationConfig;
        let whole = std::mem::take(&mut self.whole);
        match self.parse(&whole) {
            json if self.status >= 400 => self.take_json(json.unwrap_or_default(), true),
            _ if self.status >= 300 => {
                return Err(format!("HTTP {} redirects the call", self.status));
            }
            _ if self.dialect.binding == Binding::Grpc => {
                return Err("the answer is not gRPC".into());
            }
            Ok(json) => self.take_json(json, false),
            Err(_) if is_deletion && self.bytes == 0 => self.results.push(Value::Null),
            Err(_) => return Err(format!("HTTP {} with a body that is not JSON", self.status)),
        }
        Ok(())
    }
}
