//! `delegate`: a message to an agent, and the wait for what comes of it.

use attache_protocol::*;
use attache_transport::Call;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::CallToolResult;
use serde::Deserialize;

use super::report::{self, Window};
use super::request::McpRequest;
use super::wait::{DEFAULT_WAIT_SECONDS, Wait};
use crate::problem::invalid;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Delegation {
    agent: String,
    text: String,
    data: Option<serde_json::Value>,
    files: Vec<File>,
    parts: Vec<serde_json::Value>,
    metadata: Option<serde_json::Value>,
    task_id: String,
    context_id: String,
    extensions: Vec<String>,
    wait_seconds: Option<f64>,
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
pub(super) async fn delegate(mcp: &McpRequest, given: Delegation) -> Result<CallToolResult, Error> {
    let mut parts = Vec::from_iter((!given.text.is_empty()).then(|| Part::text(given.text)));
    parts.extend(given.data.as_ref().map(Json::new).transpose()?.map(Part::data));
    for (index, file) in given.files.into_iter().enumerate() {
        parts.push(file.part(index)?);
    }
    for (index, part) in given.parts.iter().enumerate() {
        let read = Json::new(part)?.to::<Part>();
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
        .with_task_id(given.task_id)
        .with_context_id(given.context_id);
    message.metadata = given.metadata.as_ref().map(JsonObject::new).transpose()?;
    let call = mcp.call_to(&given.agent);
    let call = given.extensions.into_iter().fold(call, Call::with_extension);
    let mut wait = Wait::new(mcp, &given.agent, given.wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS));
    let mut send = SendMessageRequest::from(message);
    let request = if wait.should_stream() {
        Request::SendStreamingMessage(send)
    } else {
        send.configuration.get_or_insert_default().return_immediately = true;
        Request::SendMessage(send)
    };
    let failure = wait.follow(&call, request).await.err();
    Ok(report::answer(mcp, &given.agent, wait.into_answer(), failure, &Window::default(), &call))
}
