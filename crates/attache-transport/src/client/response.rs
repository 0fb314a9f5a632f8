//! Turns an agent's HTTP response into an answer, a stream of events or an error, and checks that
//! it answers the request that was sent.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use attache_protocol::codec::{self, Reader, Repair};
use attache_protocol::{Binding, Dialect, Error, ErrorKind, Operation, Response, Version};
use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http_body_util::BodyExt;
use hyper::body::Frame;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::agent::Reply;
use crate::call::{RECEIPT, extension_list};
use crate::egress::AnswerBody;
use crate::events::Numbered;
use crate::framing::{SseReader, grpc, media_type, read_body, refuse_compressed};
use crate::offload::offload_if_large;
use crate::repair::{Purpose, Repairer, repaired};
use crate::transcript::Transcript;
use crate::{Call, Events, Limits};

/// Names neither id, because the answer may be another caller's.
const WRONG_ID: &str = "the agent's answer has the id of another request";

/// Reads the response to one call.
pub(super) struct ResponseReader {
    pub(super) dialect: Dialect,
    pub(super) operation: Operation,
    /// The id of the request, if it was JSON-RPC.
    pub(super) rpc_id: u64,
    /// The task that the answer must be. HTTP+JSON has no request id, so this is all it can compare.
    pub(super) task_id: Option<Box<str>>,
    /// A result came without an id, so nothing would tell a second copy of it from the next answer.
    pub(super) lacks_id: AtomicBool,
    pub(super) purpose: Purpose,
    pub(super) call: Call,
    pub(super) limits: Limits,
    pub(super) timeout: Duration,
}

pub(super) fn timed_out(waited: Duration) -> Error {
    Error::new(
        ErrorKind::Timeout,
        format!("the agent sent nothing within its time-out of {waited:?}"),
    )
}

impl ResponseReader {
    pub(super) async fn reply(self, response: http::Response<AnswerBody>) -> Result<Reply, Error> {
        let (head, body) = response.into_parts();
        {
            let mut notes = self.call.notes();
            extension_list(&head.headers).into_iter().for_each(|uri| notes.activate(uri));
            if let Some(receipt) = head.headers.get(RECEIPT).and_then(|id| id.to_str().ok()) {
                notes.receipt.get_or_insert_with(|| receipt.to_owned());
            }
        }
        let lacks_lists =
            self.dialect.version == Version::V0_3 && self.operation == Operation::ListTasks;
        let reply = self.read(head.status.as_u16(), &head.headers, body).await;
        reply.map_err(|error| match error.kind() {
            ErrorKind::MethodNotFound | ErrorKind::Internal | ErrorKind::InvalidAgentResponse
                if lacks_lists && error.message() != WRONG_ID =>
            {
                error.restated(ErrorKind::UnsupportedOperation, "this 0.3 agent cannot list tasks")
            }
            _ => with_retry_and_challenge(error, &head.headers),
        })
    }

    async fn read(
        mut self,
        status: u16,
        headers: &HeaderMap,
        mut body: AnswerBody,
    ) -> Result<Reply, Error> {
        let media_type = media_type(headers);
        if self.dialect.binding == Binding::Grpc {
            if let Some(status) = grpc::read_status(headers).filter(|status| status.code != 0) {
                return Err(self.grpc_error(&status));
            }
            if status != 200 || !media_type.starts_with(grpc::MEDIA_TYPE) {
                return Err(codec::error_from_http(self.operation, status, b""));
            }
            let finished = headers.contains_key(grpc::STATUS);
            let messages = GrpcMessages { body, frames: grpc::Frames::after(headers), finished };
            return Box::pin(self.read_grpc(messages)).await;
        }
        if (200..300).contains(&status) {
            refuse_compressed(headers)?;
        }
        let is_send = self.operation == Operation::SendMessage;
        if status == 200
            && (self.operation.is_streaming() || is_send)
            && media_type.eq_ignore_ascii_case("text/event-stream")
        {
            let source = Source::Sse(body, SseReader::new(self.limits.message_bytes));
            if !is_send {
                return Ok(Reply::Stream(self.stream(source)));
            }
            // Some endpoints answer every send with a stream.
            self.operation = Operation::SendStreamingMessage;
            return Box::pin(super::workarounds::collect(self.stream(source))).await;
        }
        let bytes = read_body(&mut body, self.limits.message_bytes, self.timeout)
            .await
            .map_err(|e| self.as_agent_fault(e))?;
        offload_if_large(bytes.len()).await;
        let reply = self.read_json(status, &bytes, false).and_then(|response| match response {
            Response::Event(event) if event.payload.is_none() => {
                Err(self.invalid_answer("it is neither a stream nor an event"))
            }
            Response::Event(event) => {
                Ok(Reply::Stream(self.repairer()([event].into_iter().collect())))
            }
            Response::Task(task) if self.task_id.as_deref().is_some_and(|id| id != task.id) => {
                Err(self.invalid_answer("it is another task than the one that was asked for"))
            }
            response => Ok(Reply::One(response)),
        });
        // An error that the agent wrote answers the request too.
        let is_accepted = reply.as_ref().err().is_none_or(|error| error.received_as().is_some());
        body.set_accepted(is_accepted && !self.lacks_id.load(Ordering::Relaxed));
        reply
    }

    async fn read_grpc(self, mut messages: GrpcMessages) -> Result<Reply, Error> {
        if self.operation.is_streaming() {
            return Ok(Reply::Stream(self.stream(Source::Grpc(messages))));
        }
        let first = messages.next(&self).await?;
        match (first, messages.next(&self).await?) {
            (Some(message), None) => self.decode_grpc(&message).map(Reply::One),
            _ => Err(self.invalid_answer("it is not exactly one message")),
        }
    }

    fn stream(self, source: Source) -> Events {
        let repair = self.repairer();
        repair(Events::numbered(stream::try_unfold((self, source), |(reader, mut source)| async {
            let event = source.next(&reader).await?;
            Ok(event.map(|event| (event, (reader, source))))
        })))
    }

    fn repairer(&self) -> impl FnOnce(Events) -> Events + use<> {
        let repairer = Repairer::new(self.purpose, self.limits.message_bytes);
        let (call, timeout) = (self.call.notes_only(), self.timeout);
        move |events| repaired(events, repairer, call, timeout)
    }

    fn read_json(&self, status: u16, body: &[u8], is_error_event: bool) -> Result<Response, Error> {
        self.transcribe(|transcript| transcript.add_response(body));
        let failed = !(200..300).contains(&status) || is_error_event;
        let replaced = codec::replace_lone_surrogates(body);
        if replaced.is_some() {
            self.call.notes().repairs.add(Repair::InvalidText);
        }
        let body = replaced.as_deref().unwrap_or(body);
        let as_error = || codec::error_from_http(self.operation, status, body);
        let text = codec::json_text(body, self.limits.max_depth());
        let text = text.map_err(|error| {
            if failed {
                codec::error_from_http(self.operation, status, b"")
            } else {
                self.as_agent_fault(error)
            }
        })?;
        let is_page = text.trim_start().starts_with('<');
        if self.dialect.binding == Binding::HttpJson {
            return match () {
                () if failed => Err(as_error()),
                () if is_page => Err(self.invalid_answer("it is a web page")),
                () if text
                    .strip_prefix('{')
                    .is_some_and(|rest| rest.trim_start().starts_with(r#""error""#)) =>
                {
                    Err(as_error())
                }
                () if text.is_empty()
                    && self.operation != Operation::DeleteTaskPushNotificationConfig =>
                {
                    Err(self.invalid_answer("it is empty"))
                }
                () => self.decode(text.as_bytes()),
            };
        }
        if !failed
            && let Some(answer) = self
                .with_codec(|from, _| from.rpc_success_for(Some(self.rpc_id), self.operation, text))
        {
            return Ok(answer);
        }
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            id: Option<&'a RawValue>,
            #[serde(borrow)]
            result: Option<&'a RawValue>,
            #[serde(borrow)]
            error: Option<&'a RawValue>,
            jsonrpc: Option<serde::de::IgnoredAny>,
        }
        match serde_json::from_str(text) {
            Ok(_) if !failed && text.trim_start().starts_with('[') => {
                Err(self.invalid_answer("it is a list"))
            }
            // A proxy's error body may have an `id` that has nothing to do with JSON-RPC.
            Ok(Envelope { id, jsonrpc, .. })
                if (jsonrpc.is_some() || (200..300).contains(&status))
                    && !codec::rpc_id_matches(self.rpc_id, id) =>
            {
                Err(Error::new(ErrorKind::InvalidAgentResponse, WRONG_ID))
            }
            Ok(Envelope { error: Some(error), .. }) => {
                Err(codec::error_from_rpc(self.operation, status, error.get()))
            }
            // JSON-RPC does not use these statuses, so they mean a wrong URL and not a missing task.
            _ if matches!(status, 404 | 405) => Err(codec::wrong_endpoint(status)),
            _ if failed => Err(as_error()),
            Ok(Envelope { result: Some(result), id, .. }) => {
                self.lacks_id.fetch_or(id.is_none(), Ordering::Relaxed);
                self.decode(result.get().as_bytes())
            }
            Ok(Envelope { jsonrpc: Some(_), .. })
                if self.operation == Operation::DeleteTaskPushNotificationConfig =>
            {
                Ok(Response::Deleted)
            }
            Ok(_) => Err(self.invalid_answer("it has neither a result nor an error")),
            Err(_) if is_page => Err(self.invalid_answer("it is a web page")),
            Err(error) => Err(self.invalid_answer(&format!("{:.200}", error.to_string()))),
        }
    }

    fn decode(&self, payload: &[u8]) -> Result<Response, Error> {
        self.with_codec(|from, repairs| from.repaired_response(self.operation, payload, repairs))
    }

    fn decode_grpc(&self, message: &[u8]) -> Result<Response, Error> {
        let response = self.decode(message);
        self.transcribe(|transcript| transcript.add_a2a_response(self.dialect, response.as_ref()));
        response
    }

    fn transcribe(&self, write: impl FnOnce(&mut Transcript)) {
        if let Some(transcript) = &mut self.call.notes().transcript {
            write(transcript);
        }
    }

    fn with_codec<T>(&self, read: impl FnOnce(&mut Reader<'_>, &mut codec::Repairs) -> T) -> T {
        let (max_depth, notes) = (self.limits.max_depth(), &mut *self.call.notes());
        let mut reader = Reader { dialect: self.dialect, max_depth, losses: &mut notes.losses };
        read(&mut reader, &mut notes.repairs)
    }

    fn grpc_error(&self, status: &codec::GrpcStatus) -> Error {
        let error = codec::error_from_grpc(self.operation, status, &mut self.call.notes().losses);
        self.transcribe(|transcript| transcript.add_a2a_response(self.dialect, Err(&error)));
        error
    }

    fn invalid_answer(&self, problem: &str) -> Error {
        self.as_agent_fault(Error::new(ErrorKind::Parse, problem))
    }

    /// The framing code reports a malformed body as a bad request. Here the agent sent it, so it
    /// becomes an invalid answer.
    fn as_agent_fault(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Parse | ErrorKind::InvalidRequest | ErrorKind::TooLarge => {
                codec::not_an_answer(self.dialect, &error)
            }
            _ => error,
        }
    }

    async fn frame(&self, body: &mut AnswerBody) -> Result<Option<Frame<Bytes>>, Error> {
        let frame = tokio::time::timeout(self.timeout, body.frame()).await;
        frame
            .map_err(|_| timed_out(self.timeout))?
            .transpose()
            .map_err(|error| self.as_agent_fault(error))
    }
}

fn with_retry_and_challenge(mut error: Error, headers: &HeaderMap) -> Error {
    let text = |name| headers.get(name)?.to_str().ok();
    if let Some(challenge) = text(WWW_AUTHENTICATE) {
        error = error.with_challenge(challenge);
    }
    match text(RETRY_AFTER).and_then(|seconds| seconds.parse::<u32>().ok()) {
        Some(seconds) => error.with_retry_after(Duration::from_secs(seconds.into())),
        None => error,
    }
}

fn truncated() -> Error {
    Error::new(ErrorKind::Unavailable, "the connection broke in the middle of the agent's answer")
}

struct GrpcMessages {
    body: AnswerBody,
    frames: grpc::Frames,
    finished: bool,
}

impl GrpcMessages {
    async fn next(&mut self, reader: &ResponseReader) -> Result<Option<Bytes>, Error> {
        while !self.finished {
            let message = self.frames.next_message(reader.limits.message_bytes);
            if let Some(message) = message.map_err(|error| reader.as_agent_fault(error))? {
                offload_if_large(message.len()).await;
                return Ok(Some(message));
            }
            match reader.frame(&mut self.body).await?.ok_or_else(truncated)?.into_data() {
                Ok(data) => self.frames.unread.extend_from_slice(&data),
                Err(trailers) => {
                    let trailers = trailers.into_trailers().unwrap_or_default();
                    match grpc::read_status(&trailers).ok_or_else(truncated)? {
                        status if status.code != 0 => {
                            return Err(with_retry_and_challenge(
                                reader.grpc_error(&status),
                                &trailers,
                            ));
                        }
                        _ if !self.frames.unread.is_empty() => return Err(truncated()),
                        _ => self.finished = true,
                    }
                }
            }
        }
        Ok(None)
    }
}

enum Source {
    Sse(AnswerBody, SseReader),
    Grpc(GrpcMessages),
}

impl Source {
    async fn next(&mut self, reader: &ResponseReader) -> Result<Option<Numbered>, Error> {
        let (response, id) = match self {
            Self::Grpc(messages) => match messages.next(reader).await? {
                Some(message) => (reader.decode_grpc(&message)?, None),
                None => return Ok(None),
            },
            Self::Sse(body, sse) => loop {
                match sse.next_event().map_err(|error| reader.as_agent_fault(error))? {
                    // Agents keep streams alive with events as well as with comments.
                    Some(event) if matches!(&*event.name, "ping" | "heartbeat" | "keepalive") => {}
                    Some(event) if matches!(event.data.trim_ascii(), b"" | b"[DONE]") => {}
                    Some(event) => {
                        offload_if_large(event.data.len()).await;
                        let response = reader.read_json(200, &event.data, event.name == "error");
                        body.set_accepted(
                            response.is_ok() && !reader.lacks_id.load(Ordering::Relaxed),
                        );
                        break (response?, event.id);
                    }
                    None => match reader.frame(body).await? {
                        Some(frame) => sse.feed(frame.into_data().unwrap_or_default()),
                        None if sse.is_inside_event() => return Err(truncated()),
                        None => return Ok(None),
                    },
                }
            },
        };
        match response {
            Response::Event(event) => Ok(Some(Numbered { event, id })),
            _ => Err(reader.invalid_answer("it is not an event")),
        }
    }
}
