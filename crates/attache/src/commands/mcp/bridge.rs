//! Carries MCP messages between standard input and output and a gateway's `/mcp`.
//!
//! The gateway stores no sessions, so each line is one request, and a gateway that restarts loses nothing.

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Json};
use attache_transport::internal::{AnswerBody, Http, SseReader, read_body};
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
    /// What `initialize` settled on, which HTTP repeats in headers.
    revision: Mutex<Option<String>>,
    session: Mutex<Option<String>>,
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
    let bridge = Arc::new(Bridge {
        url,
        http,
        key,
        revision: Mutex::default(),
        session: Mutex::default(),
        out,
    });
    let (sender, mut lines) = mpsc::channel(16);
    std::thread::spawn(move || {
        let read = std::io::stdin().lock().split(b'\n').map_while(Result::ok);
        read.take_while(|line| sender.blocking_send(line.clone()).is_ok()).count()
    });
    let (mut calls, mut open) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
    // These streams have no end of their own, so they are dropped when the input closes.
    let mut listening = JoinSet::new();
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
            listening.abort_all();
            listening.spawn(Arc::clone(&bridge).keep_listening());
        } else {
            let id = message.get("method").and(message.get("id")).map(Value::to_string);
            let (set, bridge) = (
                if message["method"] == "subscriptions/listen" {
                    &mut listening
                } else {
                    &mut calls
                },
                Arc::clone(&bridge),
            );
            let call = set.spawn(async move { bridge.carry(&message, line).await });
            open.extend(id.map(|id| (id, call)));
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
        if let Some(id) = message.get("method").and(message.get("id")) {
            self.fail(id, -32603, &problem);
        }
    }

    /// Passes on the gateway's notices that a list has changed, also after it has restarted.
    async fn keep_listening(self: Arc<Self>) {
        while self.session.lock().is_some() {
            let request = self.request(&Value::Null).method("GET").body(Full::default());
            if let Ok(request) = request
                && let Ok(response) = self.http.send(request).await
            {
                let _ = self.pass_on_events(&Value::Null, response.into_body()).await;
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }

    /// Ends with the answer to `asked`.
    async fn pass_on_events(&self, asked: &Value, mut body: AnswerBody) -> Result<(), Error> {
        let mut reader = SseReader::new(usize::MAX);
        while let Some(Ok(frame)) = body.frame().await {
            reader.feed(frame.into_data().unwrap_or_default());
            while let Some(event) = reader.next_event()? {
                if serde_json::from_slice(&event.data).is_ok_and(|said| self.pass_on(asked, said)) {
                    return Ok(());
                }
            }
        }
        Err(Error::new(ErrorKind::Unavailable, "the connection closed before the answer"))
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
            ("mcp-session-id", self.session.lock().clone()),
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
            return self.pass_on_events(message, body).await;
        }
        if let Some(id) = head.headers.get("mcp-session-id").and_then(|id| id.to_str().ok()) {
            *self.session.lock() = Some(id.into());
        }
        let body = read_body(&mut body, usize::MAX, Duration::from_secs(30)).await?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        // The error for a client's own response would read as the answer to nothing.
        if answer["jsonrpc"] == "2.0" && message.get("method").is_some() {
            self.pass_on(message, serde_json::from_slice(&body).unwrap_or_default());
            return Ok(());
        }
        if answer.is_array() {
            self.out.json_line(&serde_json::from_slice::<Json>(&body).unwrap_or_default());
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
    fn pass_on(&self, asked: &Value, mut said: BTreeMap<String, Json>) -> bool {
        let is_answer = !said.contains_key("method");
        if let Some(result) = said.get("result").filter(|_| asked["method"] == "initialize") {
            *self.revision.lock() = result.to::<Value>().unwrap_or_default()["protocolVersion"]
                .as_str()
                .map(Into::into);
        }
        if is_answer {
            // The gateway cannot name the id of a request that it refused unread.
            said.insert("id".into(), Json::new(&asked["id"]).unwrap_or_default());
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
