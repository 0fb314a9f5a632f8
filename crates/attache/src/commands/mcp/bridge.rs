//! Carries MCP messages between standard input and output and a gateway's `/mcp`.
//!
//! The gateway keeps no sessions, so each line is one request, and a gateway that restarts loses nothing.

use std::collections::HashMap;
use std::io::BufRead;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::{Http, SseReader, read_body};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use url::Url;

use crate::failure::Failure;
use crate::input::Secret;
use crate::output::Output;

struct Bridge {
    url: String,
    http: Http,
    key: Option<Secret>,
    /// What `initialize` settled on, which HTTP repeats in a header.
    revision: Mutex<Option<String>>,
    out: Output,
}

/// Runs until standard input closes and the calls under way have been answered.
pub(super) async fn run(
    (base, http): (Url, Http),
    key: Option<Secret>,
    out: Output,
) -> Result<(), Failure> {
    let base = base.as_str().trim_end_matches('/');
    let url = format!("{}/mcp", base.strip_suffix("/mcp").unwrap_or(base));
    let bridge = Arc::new(Bridge { url, http, key, revision: Mutex::default(), out });
    let (sender, mut lines) = mpsc::channel(16);
    std::thread::spawn(move || {
        let read = std::io::stdin().lock().split(b'\n').map_while(Result::ok);
        read.take_while(|line| sender.blocking_send(line.clone()).is_ok()).count()
    });
    let (mut calls, mut open) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
    while let Some(line) = lines.recv().await {
        while calls.try_join_next().is_some() {}
        open.retain(|_, call| !call.is_finished());
        let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&line).trim_ascii().to_vec();
        let message: Value = match serde_json::from_slice(&line) {
            Ok(message) => message,
            Err(_) if line.is_empty() => continue,
            Err(error) => {
                bridge.fail(&Value::Null, -32700, &format!("the line is not JSON: {error}"));
                continue;
            }
        };
        // Over HTTP, a call is canceled by closing its connection.
        if message["method"] == "notifications/cancelled" {
            open.remove(&message["params"]["requestId"].to_string()).inspect(|call| call.abort());
        } else if message["method"] == "initialize" {
            bridge.carry(&message, line).await;
        } else {
            let (id, bridge) = (message["id"].to_string(), Arc::clone(&bridge));
            open.insert(id, calls.spawn(async move { bridge.carry(&message, line).await }));
        }
    }
    while calls.join_next().await.is_some() {}
    Ok(())
}

impl Bridge {
    async fn carry(&self, message: &Value, line: Vec<u8>) {
        let Err(error) = self.exchange(message, line).await else { return };
        let advice = match error.kind() {
            ErrorKind::Unauthenticated => "; give a key with --key or ATTACHE_KEY",
            ErrorKind::Unavailable => "; start one with `attache serve`, or name it with --server",
            _ => "",
        };
        let problem = format!("the gateway at {}: {}{advice}", self.url, error.message());
        self.out.note(format_args!("Error: {problem}"));
        if let Some(id) = message.get("id") {
            self.fail(id, -32603, &problem);
        }
    }

    fn fail(&self, id: &Value, code: i32, message: &str) {
        let error = json!({"code": code, "message": message});
        self.out.json_line(&json!({"jsonrpc": "2.0", "id": id, "error": error}));
    }

    fn request(&self, message: &Value) -> http::request::Builder {
        let params = &message["params"];
        let own = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str();
        let settled = self.revision.lock().clone().filter(|_| message["method"] != "initialize");
        let headers = [
            ("content-type", Some("application/json".into())),
            ("accept", Some("application/json, text/event-stream".into())),
            ("authorization", self.key.as_ref().map(|key| format!("Bearer {}", key.expose()))),
            ("mcp-protocol-version", own.map(str::to_owned).or(settled)),
            ("mcp-method", message["method"].as_str().map(header_value)),
            ("mcp-name", params["name"].as_str().or(params["uri"].as_str()).map(header_value)),
        ];
        let given = headers.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.fold(http::Request::post(&self.url), |request, (name, value)| {
            request.header(name, value)
        })
    }

    async fn exchange(&self, message: &Value, line: Vec<u8>) -> Result<(), Error> {
        let request = self.request(message).body(Full::new(line.into()));
        let request =
            request.map_err(|error| Error::new(ErrorKind::InvalidParams, error.to_string()))?;
        let (head, mut body) = self.http.send(request).await?.into_parts();
        if head.status == 202 {
            return Ok(());
        }
        if head.headers.get("content-type").is_some_and(|kind| kind == "text/event-stream") {
            let mut reader = SseReader::new(usize::MAX);
            while let Some(Ok(frame)) = body.frame().await {
                reader.feed(frame.into_data().unwrap_or_default());
                while let Some(event) = reader.next_event()? {
                    let said = serde_json::from_slice::<Value>(&event.data);
                    if said.is_ok_and(|said| self.pass_on(message, said)) {
                        return Ok(());
                    }
                }
            }
            return Err(Error::new(
                ErrorKind::Unavailable,
                "the connection closed before the answer",
            ));
        }
        let body = read_body(&mut body, usize::MAX, Duration::from_secs(30)).await?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if answer["jsonrpc"] == "2.0" {
            self.pass_on(message, answer);
            return Ok(());
        }
        let kind = match head.status.as_u16() {
            401 => ErrorKind::Unauthenticated,
            404 => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        };
        let said = answer["error"]["message"].as_str().map(str::to_owned);
        let said = said.unwrap_or_else(|| format!("{:.200}", String::from_utf8_lossy(&body)));
        Err(Error::new(kind, format!("it answered {}: {said}", head.status)))
    }

    /// Returns whether `said` is the answer to `asked`, and not a notification before it.
    fn pass_on(&self, asked: &Value, mut said: Value) -> bool {
        let is_answer = said.is_object() && said.get("method").is_none();
        if let Some(revision) = said["result"]["protocolVersion"].as_str() {
            *self.revision.lock() = Some(revision.into());
        }
        if is_answer {
            // The gateway cannot name the id of a request that it refused unread.
            said["id"] = asked["id"].clone();
        }
        self.out.json_line(&said);
        is_answer
    }
}

/// MCP's encoding for a value that a header cannot hold.
fn header_value(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with("=?") {
        return text.into();
    }
    format!("=?base64?{}?=", STANDARD.encode(text))
}
