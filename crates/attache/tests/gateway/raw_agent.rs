//! A JSON-RPC agent that writes exactly the text that a test gives it, however wrong that is.

use std::sync::Arc;

use attache_transport::internal::{Body, Listener};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use serde_json::{Value, json};

use crate::harness::listen;

/// What the agent does with a call. Each text is the `result` of a response.
pub(crate) enum Does {
    Answer(String),
    Stream(Vec<String>),
    /// Streams, and then leaves the connection open.
    StreamAndHang(Vec<String>),
    Fail(i32, &'static str),
    /// What its web server answers, as a status and a body.
    Http(u16, &'static str),
}

/// What the agent does unless the test says otherwise: it knows no task.
pub(crate) fn not_found() -> Does {
    Does::Fail(-32001, "Task not found")
}

/// Starts an agent whose card says `binding` at `version`, and returns its URL. `does` gets the
/// method and the parameters.
pub(crate) async fn raw_agent(
    (binding, version): (&str, &str),
    does: impl Fn(&str, &Value) -> Does + Send + Sync + 'static,
) -> String {
    let ((listener, url), does) = (listen().await, Arc::new(does));
    let mut card = crate::card_site::card(&url);
    card["supportedInterfaces"] =
        json!([crate::card_site::interface(&format!("{url}/"), binding, version)]);
    let handler = move |request: http::Request<Incoming>, _| {
        let (card, does) = (card.to_string(), Arc::clone(&does));
        async move {
            if request.uri().path().contains(".well-known") {
                return respond(200, "application/json", card.into());
            }
            let body = request.into_body().collect().await.unwrap().to_bytes();
            let call: Value = serde_json::from_slice(&body).unwrap_or_default();
            write(&call["id"], does(call["method"].as_str().unwrap_or_default(), &call["params"]))
        }
    };
    tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
    url
}

fn write(id: &Value, does: Does) -> http::Response<Body> {
    let result = |result: &String| {
        format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{}}}"#, result.replace('\n', ""))
    };
    let events = |results: &[String]| {
        results.iter().map(|it| format!("data: {}\n\n", result(it))).collect::<String>()
    };
    match does {
        Does::Answer(text) => respond(200, "application/json", result(&text).into()),
        Does::Stream(results) => respond(200, "text/event-stream", events(&results).into()),
        Does::StreamAndHang(results) => {
            let frames =
                stream::iter([Frame::data(events(&results).into())]).chain(stream::pending());
            respond(200, "text/event-stream", Body::stream(frames))
        }
        Does::Fail(code, message) => {
            let error =
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}});
            respond(200, "application/json", error.to_string().into())
        }
        Does::Http(status, body) => respond(status, "application/json", body.into()),
    }
}

fn respond(status: u16, media_type: &str, body: Body) -> http::Response<Body> {
    http::Response::builder().status(status).header("content-type", media_type).body(body).unwrap()
}
