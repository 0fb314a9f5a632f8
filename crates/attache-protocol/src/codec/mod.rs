//! Encodes and decodes the payload of each request, response and error, in each dialect.
//! `attache-transport` adds the HTTP around them.
//!
//! This module is for the other attache crates, and may change in any release.

mod capacity;
mod errors;
mod mixed;
mod payload;
mod repairs;
mod routes;
mod rpc_id;
mod surrogates;

pub(crate) use errors::BAD_REQUEST;
pub use errors::{
    GrpcStatus, error_code, error_from_grpc, error_from_http, error_from_rpc, error_losses,
    http_status, write_grpc_error, write_rest_error, write_rpc_error, wrong_endpoint,
};
pub use payload::json_text;
pub(crate) use payload::{Payload, Sink, Source};
pub use repairs::{Repair, Repairs};
pub use routes::{Route, match_route, read_rest_request, rest_route};
pub use rpc_id::rpc_id_matches;
pub use surrogates::replace_lone_surrogates;

pub use crate::losses::Losses;
use crate::losses::{At, Audit};
pub use crate::v03::last_event::{is_marked_final, mark_final};
use crate::v03::{proto_calls, rpc_calls};
use crate::{
    Binding, Dialect, Error, ErrorKind, Event, Operation, Request, Response, StreamResponse,
    Version, card,
};

/// The files in `proto/` as a `FileDescriptorSet`, for reading the wire without these codecs.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// How to read payloads, and where to note what the model cannot hold of them.
pub struct Reader<'a> {
    pub dialect: Dialect,
    /// The most levels of nesting. JSON is measured by [`json_text`] instead, envelope and all.
    pub max_depth: usize,
    pub losses: &'a mut Losses,
}

impl Reader<'_> {
    pub fn request(&mut self, operation: Operation, payload: &[u8]) -> Result<Request, Error> {
        let dialect = self.dialect;
        let from = &mut Source::new(self, payload);
        match (dialect.version, dialect.binding) {
            (Version::V0_3, Binding::JsonRpc) => rpc_calls::read_request(operation, from),
            (Version::V0_3, _) => proto_calls::read_request(operation, from),
            _ => Request::read(operation, from),
        }
    }

    pub fn response(&mut self, operation: Operation, payload: &[u8]) -> Result<Response, Error> {
        let dialect = self.dialect;
        let from = &mut Source::new(self, payload);
        let response = match (dialect.version, dialect.binding) {
            (_, Binding::JsonRpc | Binding::HttpJson)
                if operation == Operation::GetExtendedAgentCard =>
            {
                from.read_card()
            }
            (Version::V0_3, Binding::JsonRpc) => rpc_calls::read_response(operation, from),
            (Version::V0_3, _) => proto_calls::read_response(operation, from),
            _ => read_response(operation, from),
        };
        let checked = response.and_then(|r| crate::validate::check_response(&r).map(|()| r));
        checked.map_err(|error| not_an_answer(dialect, &error))
    }

    /// [`Reader::response`], which also reads the shapes of the other version, and says so.
    pub fn repaired_response(
        &mut self,
        operation: Operation,
        payload: &[u8],
        repairs: &mut Repairs,
    ) -> Result<Response, Error> {
        let (dialect, max_depth, mut losses) = (self.dialect, self.max_depth, Losses::default());
        let strict =
            Reader { dialect, max_depth, losses: &mut losses }.response(operation, payload);
        let is_clean = losses.as_slice().is_empty()
            && strict.as_ref().is_ok_and(|it| dialect.version == Version::V0_3 || !has_unknown(it));
        if !is_clean && let Some(rewritten) = mixed::rewrite(dialect, operation, payload) {
            let dialect = Dialect::new(dialect.binding, Version::V1_0);
            let mut reader = Reader { dialect, max_depth, losses: self.losses };
            let mut response = reader.response(operation, rewritten.json.as_str().as_bytes())?;
            if let Response::Event(StreamResponse {
                payload: Some(Event::StatusUpdate(update)),
                ..
            }) = &mut response
                && rewritten.is_final
            {
                mark_final(update);
            }
            repairs.add(Repair::MixedVersion);
            return Ok(response);
        }
        self.losses.extend(losses);
        strict
    }

    /// The fast path: reads a valid 1.0 result, its JSON-RPC envelope and its id in one pass.
    /// Returns `None` for anything else, an id other than `request_id` included. The caller then
    /// parses the envelope itself, and passes the result to [`Reader::response`].
    pub fn rpc_success_for(
        &mut self,
        request_id: Option<u64>,
        operation: Operation,
        body: &str,
    ) -> Option<Response> {
        use Operation::{DeleteTaskPushNotificationConfig, GetExtendedAgentCard};
        // serde would also take an array of the envelope's fields.
        if !body.starts_with('{')
            || self.dialect.version != Version::V1_0
            || matches!(operation, DeleteTaskPushNotificationConfig | GetExtendedAgentCard)
        {
            return None;
        }
        let from = &mut Source::new(self, body.as_bytes()).in_envelope(request_id);
        let response = read_response(operation, from).ok()?;
        crate::validate::check_response(&response).ok()?;
        (!has_unknown(&response)).then_some(response)
    }
}

/// Whether any object in `response` has a field that 1.0 does not define.
fn has_unknown(response: &Response) -> bool {
    let mut losses = Losses::default();
    if let Some(record) = as_record(response) {
        record.audit(&At::Root, &mut Audit { target: None, losses: &mut losses });
    }
    !losses.as_slice().is_empty()
}

/// The `InvalidAgentResponse` error for an agent's payload that could not be read.
pub fn not_an_answer(dialect: Dialect, cause: &Error) -> Error {
    let message = format!("the agent's answer is not valid {dialect}: {}", cause.message());
    Error::new(ErrorKind::InvalidAgentResponse, message)
}

fn read_response(operation: Operation, from: &mut Source<'_>) -> Result<Response, Error> {
    use Operation as Op;
    match operation {
        Op::SendMessage => from.read().map(Response::Sent),
        Op::SendStreamingMessage | Op::SubscribeToTask => from.read().map(Response::Event),
        Op::GetTask | Op::CancelTask => from.read().map(Response::Task),
        Op::ListTasks => from.read().map(Response::Tasks),
        Op::CreateTaskPushNotificationConfig | Op::GetTaskPushNotificationConfig => {
            from.read().map(Response::PushConfig)
        }
        Op::ListTaskPushNotificationConfigs => from.read().map(Response::PushConfigs),
        Op::DeleteTaskPushNotificationConfig => Ok(Response::Deleted),
        Op::GetExtendedAgentCard => from.read().map(Response::Card),
    }
}

pub fn write_request(dialect: Dialect, request: &Request, out: &mut Vec<u8>) {
    out.reserve(capacity::for_request(request));
    let to = Sink::new(dialect, out);
    match (dialect.version, dialect.binding) {
        (Version::V0_3, Binding::JsonRpc) => rpc_calls::write_request(request, to),
        (Version::V0_3, _) => proto_calls::write_request(request, to),
        _ => to.write(request.as_record()),
    }
}

pub fn write_response(dialect: Dialect, response: &Response, out: &mut Vec<u8>) {
    out.reserve(capacity::for_response(response));
    let to = Sink::new(dialect, out);
    match (dialect.version, dialect.binding, response) {
        // Over HTTP+JSON, 0.3 answers with the card in its published shape.
        (Version::V0_3, Binding::JsonRpc, _)
        | (Version::V0_3, Binding::HttpJson, Response::Card(_)) => {
            rpc_calls::write_response(response, to);
        }
        (Version::V0_3, ..) => proto_calls::write_response(response, to),
        _ => match as_record(response) {
            Some(record) => to.write(record),
            None => to.write_empty(),
        },
    }
}

fn as_record(response: &Response) -> Option<&dyn Payload> {
    Some(match response {
        Response::Sent(sent) => sent,
        Response::Event(event) => event,
        Response::Task(task) => task,
        Response::Tasks(page) => page,
        Response::PushConfig(config) => config,
        Response::PushConfigs(page) => page,
        Response::Card(card) => card,
        Response::Deleted => return None,
    })
}

/// Notes what [`write_request`] leaves out.
pub fn request_losses(dialect: Dialect, request: &Request, losses: &mut Losses) {
    // An HTTP+JSON call without a body has no place for unknown fields, just as 0.3 has none.
    let has_no_body =
        dialect.binding == Binding::HttpJson && request.operation().row().verb != "POST";
    let target = Some(dialect).filter(|_| !has_no_body);
    request.as_record().audit(&At::Root, &mut Audit { target, losses });
}

/// Notes what [`write_response`] leaves out.
pub fn response_losses(dialect: Dialect, response: &Response, losses: &mut Losses) {
    if let (Response::Card(card), Version::V0_3) = (response, dialect.version) {
        card::write(card, card::Form::V0_3).lost.iter().for_each(|pointer| losses.add(pointer));
    }
    if let Some(record) = as_record(response) {
        record.audit(&At::Root, &mut Audit { target: Some(dialect), losses });
    }
}

/// Fills in the ids that came in a path or a resource name.
pub(crate) fn set_ids(request: &mut Request, task: &str, config: &str) {
    let (task_field, config_field) = match request {
        Request::GetTask(get) => (&mut get.id, None),
        Request::CancelTask(cancel) => (&mut cancel.id, None),
        Request::SubscribeToTask(subscribe) => (&mut subscribe.id, None),
        Request::CreateTaskPushNotificationConfig(create) => (&mut create.task_id, None),
        Request::ListTaskPushNotificationConfigs(list) => (&mut list.task_id, None),
        Request::GetTaskPushNotificationConfig(get) => (&mut get.task_id, Some(&mut get.id)),
        Request::DeleteTaskPushNotificationConfig(delete) => {
            (&mut delete.task_id, Some(&mut delete.id))
        }
        _ => return,
    };
    task.clone_into(task_field);
    config_field.into_iter().for_each(|field| config.clone_into(field));
}
