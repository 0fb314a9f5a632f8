//! An MCP server of the revisions that have sessions, whose tools and conduct a test can change.

use std::collections::HashMap;
use std::sync::Arc;

use attache_transport::internal::{Body, Listener};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::harness::listen;

#[derive(Default)]
pub(crate) struct Shelf {
    pub(crate) tools: Vec<Value>,
    /// How often `count` was called in each session.
    pub(crate) sessions: HashMap<String, u32>,
    pub(crate) token: Option<&'static str>,
    pub(crate) is_down: bool,
    pub(crate) stalls_handshakes: bool,
    /// It answers 400 to a session that it does not know, where the specification says 404.
    pub(crate) misreports_lost_sessions: bool,
    /// What it gives as `nextCursor` on the last page.
    pub(crate) last_cursor: Option<&'static str>,
    /// The response that a client gets when it resumes its stream.
    held: Value,
    pub(crate) heard: Vec<(HeaderMap, Value)>,
}

pub(crate) struct Toolbox {
    pub(crate) url: String,
    shelf: Arc<Mutex<Shelf>>,
}

pub(crate) fn tool(name: &str, description: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    json!({"name": name, "description": description, "inputSchema": schema})
}

impl Toolbox {
    pub(crate) async fn start() -> Self {
        let tools = vec![
            tool("count", "Counts calls."),
            tool("act", "Does what its text says."),
            tool("shred", "Destroys documents."),
        ];
        let shelf = Arc::new(Mutex::new(Shelf { tools, ..Shelf::default() }));
        let ((listener, url), shared) = (listen().await, Arc::clone(&shelf));
        let handler = move |request, _| answer(Arc::clone(&shared), request);
        tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
        Self { url: format!("{url}/mcp"), shelf }
    }

    pub(crate) fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.shelf.lock()
    }

    pub(crate) fn heard(&self, method: &str) -> Vec<(HeaderMap, Value)> {
        self.shelf().heard.iter().filter(|(_, body)| body["method"] == method).cloned().collect()
    }
}

async fn answer(shelf: Arc<Mutex<Shelf>>, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|whole| whole.to_bytes()).unwrap_or_default();
    let message: Value = serde_json::from_slice(&body).unwrap_or_default();
    let response = shelf.lock().answer(&head.headers, &message);
    if message["method"] == "initialize" && shelf.lock().stalls_handshakes {
        return std::future::pending().await;
    }
    match message["params"]["arguments"]["text"].as_str() {
        Some("hang") => std::future::pending().await,
        _ => response,
    }
}

fn events(text: String) -> Response<Body> {
    Response::builder().header("content-type", "text/event-stream").body(text.into()).unwrap()
}

impl Shelf {
    fn answer(&mut self, headers: &HeaderMap, message: &Value) -> Response<Body> {
        self.heard.push((headers.clone(), message.clone()));
        let header = |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap());
        let bare = |status: u16| Response::builder().status(status).body(Body::from("")).unwrap();
        let (mut session, params) = (header("mcp-session-id").to_owned(), &message["params"]);
        let text = |text: &str| json!([{"type": "text", "text": text}]);
        let mut answer = json!({"jsonrpc": "2.0", "id": message["id"]});
        match message["method"].as_str().unwrap_or_default() {
            _ if self.is_down => return bare(503),
            _ if self.token.is_some_and(|token| header("authorization") != token) => {
                return bare(401);
            }
            "initialize" => {
                session = uuid::Uuid::new_v4().to_string();
                self.sessions.insert(session.clone(), 0);
                answer["result"] = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                    "serverInfo": {"name": "Tool Box", "version": "1"}});
            }
            _ if session.is_empty() => return bare(400),
            _ if !self.sessions.contains_key(&session) => {
                return bare(if self.misreports_lost_sessions { 400 } else { 404 });
            }
            "" if header("last-event-id") == "7" => {
                return events(format!("data: {}\n\n", self.held));
            }
            "tools/list" => {
                let index = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
                let next = (index + 1 < self.tools.len()).then(|| (index + 1).to_string());
                let next = next.or(self.last_cursor.map(Into::into));
                answer["result"] = json!({"tools": [self.tools[index]], "nextCursor": next});
            }
            "tools/call" => match params["arguments"]["text"].as_str().unwrap_or_default() {
                "refuse" => {
                    answer["error"] = json!({"code": -32602, "message": format!("text is wrong, {}", header("authorization"))})
                }
                "fail" => {
                    answer["result"] = json!({"content": text("out of paper"), "isError": true})
                }
                "blab" => {
                    let said = header("authorization");
                    answer["result"] = json!({"content": text(said), "structuredContent": {"said": said}, "isError": true})
                }
                "echo" => answer["result"] = json!({"content": params["arguments"]["content"]}),
                "cut" => {
                    answer["result"] = json!({"content": text("marmalade HALF")});
                    let body = answer.to_string().replace("HALF", r"\ud83d");
                    return Response::builder()
                        .header("content-type", "application/json")
                        .body(body.into())
                        .unwrap();
                }
                "ping" => {
                    answer["result"] = json!({"content": text("pinged")});
                    let ask = |id, method| json!({"jsonrpc": "2.0", "id": id, "method": method});
                    let all =
                        [ask("a", "ping"), ask("b", "roots/list"), ask("c", "no/such"), answer];
                    return events(all.map(|message| format!("data: {message}\n\n")).concat());
                }
                "pause" => {
                    answer["result"] = json!({"content": text("resumed")});
                    self.held = answer;
                    return events("id: 7\nretry: 20\ndata:\n\n".into());
                }
                "break" => return events(": working\n\n".into()),
                _ => {
                    let count = self.sessions.entry(session.clone()).or_default();
                    *count += 1;
                    answer["result"] = json!({"content": text(&count.to_string()), "structuredContent": {"count": count}, "isError": false});
                }
            },
            _ => return bare(202),
        }
        let response = Response::builder().header("content-type", "application/json");
        response.header("mcp-session-id", session).body(answer.to_string().into()).unwrap()
    }
}
