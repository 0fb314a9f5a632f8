//! `delegate`: a message to an agent, and the wait for what comes of it.

use attache_protocol::*;
use attache_transport::Call;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::agent_question::ask_or_report;
use super::report::Window;
use super::request::McpRequest;
use super::wait::{DEFAULT_WAIT_SECONDS, Wait};
use crate::mcp::McpResult;
use crate::problem::invalid;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Delegation {
    agent: String,
    text: String,
    files: Vec<File>,
    task_id: String,
    context_id: String,
    extensions: Vec<String>,
    wait_seconds: Option<f64>,
}

/// The arguments that go to the agent as they were written, with every digit of their numbers.
#[derive(Deserialize)]
struct Exact {
    data: Option<Json>,
    parts: Option<Json>,
    metadata: Option<Json>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    url: Option<String>,
    base64: Option<String>,
    text: Option<String>,
    filename: String,
    media_type: String,
}

impl File {
    fn part(self, index: usize) -> Result<Part, Error> {
        let part = Part::default().with_filename(self.filename).with_media_type(self.media_type);
        match (self.url, self.base64, self.text) {
            (Some(url), None, None) => Ok(part.with_url(url)),
            (None, None, Some(text)) => Ok(part.with_raw(text.into_bytes())),
            (None, Some(encoded), None) => STANDARD
                .decode(encoded.split_ascii_whitespace().collect::<String>())
                .map(|bytes| part.with_raw(bytes))
                .map_err(|error| invalid(format!("'files/{index}/base64' is not base64: {error}"))),
            _ => Err(invalid(format!("'files/{index}' needs exactly one of url, base64 and text"))),
        }
    }
}

/// The error is that of a bad argument. Any other is in the result.
pub(super) async fn delegate(
    mcp: &McpRequest,
    mut given: Delegation,
    written: &JsonObject,
) -> Result<McpResult, Error> {
    let Exact { data, parts: whole_parts, metadata } = written.to()?;
    // The schema has passed them, so anything but an object or a list is a blank.
    let object = |json: Option<Json>| json.and_then(|it| JsonObject::try_from(it).ok());
    let mut parts = Vec::from_iter(
        (!given.text.is_empty()).then(|| Part::text(std::mem::take(&mut given.text))),
    );
    parts.extend(object(data).map(|data| Part::data(Json::from(data))));
    for (index, file) in std::mem::take(&mut given.files).into_iter().enumerate() {
        parts.push(file.part(index)?);
    }
    for (index, part) in
        whole_parts.and_then(|it| it.to::<Vec<Json>>().ok()).iter().flatten().enumerate()
    {
        let read = part.to::<Part>();
        let part = read.map_err(|error| {
            invalid(format!("'parts/{index}' is no A2A part: {}", error.message()))
        })?;
        if part.content.is_none() {
            return Err(invalid(format!("'parts/{index}' needs one of text, data, url and raw")));
        }
        parts.push(part);
    }
    if parts.is_empty() {
        return Err(invalid(
            "'text' is empty, and there are no data, files or parts; say what to do",
        ));
    }
    let is_unfit =
        |uri: &String| uri.is_empty() || !uri.bytes().all(|b| b.is_ascii_graphic() && b != b',');
    if given.extensions.iter().any(is_unfit) {
        return Err(invalid("'extensions' must hold URIs, as describe_agent lists them"));
    }
    let mut message = Message::user(uuid::Uuid::new_v4().to_string(), parts)
        .with_task_id(&given.task_id)
        .with_context_id(&given.context_id);
    message.metadata = object(metadata);
    let (call, wait, failure) = send(mcp, &given.agent, message, &given).await;
    Ok(ask_or_report(mcp, &given.agent, wait, failure, &Window::default(), &call))
}

/// Sends a message with the extensions of `given`, and waits as long as that says.
pub(super) async fn send<'a>(
    mcp: &'a McpRequest,
    agent: &'a str,
    message: Message,
    given: &Delegation,
) -> (Call, Wait<'a>, Option<Error>) {
    let call = given.extensions.iter().fold(mcp.call_to(agent), Call::with_extension);
    let mut wait = Wait::new(mcp, agent, given.wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS));
    let mut send = SendMessageRequest::from(message);
    let request = if wait.should_stream() {
        Request::SendStreamingMessage(send)
    } else {
        send.configuration.get_or_insert_default().return_immediately = true;
        Request::SendMessage(send)
    };
    let failure = wait.follow(&call, request.into()).await.err();
    (call, wait, failure)
}
