//! The demo agent behind a proxy that adds a signature, a tenant and authentication, and one fault.

use std::sync::Arc;
use std::time::Duration;

use attache::demo::{self, DemoAgent};
use attache_check::conformance::{Plan, Report, Subject};
use attache_protocol::card::SigningKey;
use attache_protocol::{Binding, Dialect, Version};
use attache_transport::internal::{AnswerBody, Body, Http, Listener, SseReader, media_type};
use attache_transport::{Call, ClientOptions, Egress, Server, Tls};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Response, StatusCode};
use http_body_util::{BodyExt, BodyStream, Full};
use hyper::body::{Frame, Incoming};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::front::{self, Front};

pub(crate) const BEARER: &str = "Bearer test-token";
pub(crate) const EXTENSION: &str = "urn:test:a";
/// Is on the card for the sake of its scheme, and is never called.
pub(crate) const PUBLIC: &str = "https://agent.test/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Setup {
    Rpc,
    Rest,
    Grpc,
    /// JSON-RPC and HTTP+JSON.
    Both,
    /// JSON-RPC 0.3.
    Old,
    /// JSON-RPC, with a prompt that completes.
    Echo,
    /// The same without streaming, push or an extended card.
    Bare,
    /// JSON-RPC that refuses loopback addresses.
    Wary,
    /// JSON-RPC over TLS.
    Tls,
}

#[derive(Clone, Copy)]
pub(crate) enum How {
    Sound,
    /// Changes the card before it is signed.
    Card(fn(&mut Value)),
    /// Takes the place of signing.
    Signing(fn(&mut Value, &SigningKey)),
    Request(fn(&mut Request)),
    /// Changes a whole answer, or the head of a stream.
    Answer(fn(&Request, &mut Answer)),
    /// Turns each event into any number of them.
    Event(fn(&Request, Value) -> Vec<Value>),
    Notification(fn(&mut Request)),
    /// Keeps the streams of this method open.
    Linger(&'static str),
    /// Changes the text of each event.
    EventText(&'static str, &'static str),
    /// Takes the place of the sound TLS front.
    Front(Front),
}

#[derive(Clone, Default)]
pub(crate) struct Request {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) json: Value,
    /// How many with this method came before.
    pub(crate) number: usize,
    /// The JSON-RPC `result` or `error` to give in place of the agent's.
    pub(crate) reply: Option<(&'static str, Value)>,
    pub(crate) delay: Duration,
    pub(crate) trusts_addresses: bool,
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    /// A string is sent as the text that it holds.
    pub(crate) json: Value,
}

impl Request {
    pub(crate) fn is(&self, method: &str) -> bool {
        self.json["method"] == method
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn set(&mut self, name: &'static str, value: &str) {
        self.headers.insert(name, value.parse().unwrap());
    }

    pub(crate) fn fail(&mut self, code: i32) {
        self.reply = Some(("error", json!({"code": code, "message": "on purpose"})));
    }
}

pub(crate) struct Faulty {
    pub(crate) url: String,
    pub(crate) seen: Mutex<Vec<Request>>,
    agent: String,
    setup: Setup,
    how: How,
    key: SigningKey,
    http: Http,
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

impl Faulty {
    pub(crate) async fn start(setup: Setup, how: How) -> Arc<Self> {
        let ((front, url), (back, agent)) = (listen().await, listen().await);
        let bindings: &[_] = match setup {
            Setup::Rest => &[Binding::HttpJson],
            Setup::Grpc => &[Binding::Grpc],
            Setup::Both => &[Binding::JsonRpc, Binding::HttpJson],
            _ => &[Binding::JsonRpc],
        };
        let version = if setup == Setup::Old { Version::V0_3 } else { Version::V1_0 };
        let is_full = setup != Setup::Bare;
        let options = demo::Options { streaming: is_full, push: is_full, ..Default::default() };
        let mut card = demo::card(&options);
        let capabilities = card.capabilities.as_mut().unwrap();
        (capabilities.extended_agent_card, capabilities.extensions[0].required) =
            (Some(is_full), true);
        let server = Server::new(card, DemoAgent::new(&options)).public_url(&url);
        let server =
            server.dialects(bindings.iter().map(|binding| Dialect::new(*binding, version)));
        tokio::spawn(server.serve(back, std::future::pending()));

        let (key, http) =
            (SigningKey::generate().unwrap(), Http::new(Egress::default(), Tls::default()));
        let faulty = Arc::new(Self { url, seen: Mutex::default(), agent, setup, how, key, http });
        let proxy = Arc::clone(&faulty);
        let handler = move |request, _| Arc::clone(&proxy).relay(request);
        tokio::spawn(Listener::new(front).serve(handler, std::future::pending()));
        faulty
    }

    pub(crate) async fn check(&self, adjust: impl FnOnce(&mut Plan)) -> Report {
        let front = match self.how {
            How::Front(front) => Some(front),
            _ => (self.setup == Setup::Tls).then_some(Front::SoundTls),
        };
        self.check_through(front, adjust).await
    }

    /// Calls go through `front`, if there is one. The card is read directly.
    pub(crate) async fn check_through(
        &self,
        front: Option<Front>,
        adjust: impl FnOnce(&mut Plan),
    ) -> Report {
        let (origin, tls) = match front {
            None => (self.url.clone(), Tls::default()),
            Some(front @ Front::Untrusted) => {
                (front.start(&self.url).await, Tls::default().without_verification())
            }
            Some(front) => (
                front.start(&self.url).await,
                Tls::default().with_authority(front::CERTIFICATE).unwrap(),
            ),
        };
        let call = Call::default().with_header("authorization", BEARER).unwrap();
        let mut plan = Plan::new(Http::new(Egress::default(), tls), call);
        let completes = matches!(self.setup, Setup::Echo | Setup::Bare);
        plan.prompt = Some(if completes { "echo hello" } else { "ask" }.into());
        (plan.keys, plan.private_addresses) = (self.key.public_keys(), self.setup == Setup::Wary);
        adjust(&mut plan);
        let discovery = plan.discover(&self.url.parse().unwrap()).await;
        let subject = discovery.card().ok().map(|card| {
            let mut subject = Subject::of(card.clone(), discovery.url(), &ClientOptions::default());
            subject
                .interfaces
                .iter_mut()
                .for_each(|all| all.retain(|one| one.url.contains("127.0.0.1")));
            for interface in subject.interfaces.iter_mut().flatten() {
                interface.url = interface.url.replace(&self.url, &origin);
            }
            subject
        });
        plan.run(Some(&discovery), subject.as_ref(), &|_| {}).await.unwrap()
    }

    async fn relay(self: Arc<Self>, incoming: http::Request<Incoming>) -> Response<Body> {
        let (mut head, body) = incoming.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let (path, json) =
            (head.uri.path_and_query().unwrap().to_string(), serde_json::from_slice(&body));
        let mut request = Request {
            path,
            headers: head.headers,
            json: json.unwrap_or_default(),
            ..Default::default()
        };
        request.headers.remove("content-length");
        let hook = request.path.strip_prefix("/hook/").map(|receiver| format!("http://{receiver}"));
        match self.how {
            How::Notification(change) if hook.is_some() => change(&mut request),
            _ => {
                if let Some(answer) = self.admit(&mut request).await {
                    return self.finish(&request, answer);
                }
            }
        }
        if request.reply.is_some() {
            return Response::default();
        }
        head.uri = hook.unwrap_or(format!("{}{}", self.agent, request.path)).parse().unwrap();
        head.headers = request.headers.clone();
        let body = if request.json.is_null() { body } else { request.json.to_string().into() };
        let Ok(response) = self.http.send(http::Request::from_parts(head, Full::new(body))).await
        else {
            return Response::default();
        };
        let (head, body) = response.into_parts();
        let mut answer = Answer { status: head.status, headers: head.headers, json: Value::Null };
        if matches!(media_type(&answer.headers), "text/event-stream" | "application/grpc") {
            let body = self.stream(request.clone(), media_type(&answer.headers), body);
            return self.finish(&request, answer).map(|_| body);
        }
        answer.json =
            serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
        if request.path.starts_with("/.well-known/") && answer.status == 200 {
            self.publish(&mut answer.json);
        }
        self.finish(&request, answer)
    }

    /// The proxy's own answer, if the request goes no further.
    async fn admit(&self, request: &mut Request) -> Option<Answer> {
        {
            let mut seen = self.seen.lock();
            request.number =
                seen.iter().filter(|old| old.json["method"] == request.json["method"]).count();
            seen.push(request.clone());
        }
        let webhook =
            request.json.pointer_mut("/params/configuration/taskPushNotificationConfig/url");
        match (self.how, webhook) {
            (How::Request(change), _) => change(request),
            (How::Notification(_), Some(url)) => {
                *url =
                    url.as_str().unwrap().replace("http://", &format!("{}/hook/", self.url)).into();
            }
            _ => {}
        }
        tokio::time::sleep(request.delay).await;
        let file = request.json["params"]["message"]["parts"][1]["url"].as_str();
        if let Some(url) = file.filter(|_| request.trusts_addresses) {
            let none = HeaderMap::new();
            self.http.get(&url.parse().unwrap(), &none, &none, 1024).await.unwrap();
        }
        let is_wary = self.setup == Setup::Wary && !request.trusts_addresses;
        if is_wary && request.json.to_string().contains("127.0.0.1") {
            request.fail(-32602);
        }
        let mut headers = HeaderMap::new();
        headers.insert("content-type", "application/json".parse().unwrap());
        if request.header("authorization") != BEARER && !request.path.starts_with("/.well-known/") {
            headers.insert("www-authenticate", "Bearer".parse().unwrap());
            return Some(Answer { status: StatusCode::UNAUTHORIZED, headers, json: json!({}) });
        }
        let (member, value) = request.reply.take()?;
        let json = json!({"jsonrpc": "2.0", "id": request.json["id"], member: value});
        Some(Answer { status: StatusCode::OK, headers, json })
    }

    fn publish(&self, card: &mut Value) {
        if let Some(interfaces) = card.get_mut("supportedInterfaces").and_then(Value::as_array_mut)
        {
            interfaces.iter_mut().for_each(|interface| interface["tenant"] = "acme".into());
            interfaces.push(
                json!({"url": PUBLIC, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}),
            );
            card["securityRequirements"] = json!([{"schemes": {"bearer": {}}}]);
        }
        if let How::Card(change) = self.how {
            change(card);
        }
        match self.how {
            How::Signing(sign) => sign(card, &self.key),
            _ => self.key.sign(card, None).unwrap(),
        }
    }

    fn finish(&self, request: &Request, mut answer: Answer) -> Response<Body> {
        if self.setup == Setup::Tls {
            answer.headers.insert("strict-transport-security", "max-age=600".parse().unwrap());
        }
        if let How::Answer(change) = self.how {
            change(request, &mut answer);
        }
        answer.headers.remove("content-length");
        let mut response = Response::new(match answer.json {
            Value::Null => Body::default(),
            Value::String(text) => text.into(),
            json => json.to_string().into(),
        });
        (*response.status_mut(), *response.headers_mut()) = (answer.status, answer.headers);
        response
    }

    fn stream(&self, request: Request, kind: &str, body: AnswerBody) -> Body {
        let frames = BodyStream::new(body).filter_map(async |frame| frame.ok());
        match self.how {
            How::Linger(method) if request.is(method) => {
                Body::stream(frames.chain(stream::pending()))
            }
            How::Event(change) if kind == "text/event-stream" => {
                let mut reader = SseReader::new(1 << 20);
                Body::stream(frames.map(move |frame| {
                    reader.feed(frame.into_data().unwrap());
                    let events = std::iter::from_fn(|| reader.next_event().unwrap());
                    let events = events.flat_map(|event| {
                        change(&request, serde_json::from_slice(&event.data).unwrap())
                    });
                    Frame::data(Bytes::from(
                        events.fold(":\n".to_owned(), |text, event| {
                            format!("{text}data: {event}\n\n")
                        }),
                    ))
                }))
            }
            How::EventText(from, to) if kind == "text/event-stream" => {
                Body::stream(frames.map(move |frame| {
                    frame.map_data(|data| String::from_utf8_lossy(&data).replace(from, to).into())
                }))
            }
            _ => Body::stream(frames),
        }
    }
}
