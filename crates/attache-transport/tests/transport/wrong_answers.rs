//! An answer to one request never becomes the answer to another. The tests play the agent
//! themselves, on raw TCP, so they decide the order of every write.

use attache_transport::internal::{Failure, Owner, Reply};
use attache_transport::protocol::*;
use attache_transport::{Call, Client, ClientOptions};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::support::{client, listen};

const RPC: Dialect = Dialect::new(Binding::JsonRpc, Version::V1_0);
const OLD_RPC: Dialect = Dialect::new(Binding::JsonRpc, Version::V0_3);
const REST: Dialect = Dialect::new(Binding::HttpJson, Version::V1_0);

/// The agent's end of one connection.
struct Peer(BufReader<TcpStream>);

impl Peer {
    async fn accept(listener: &TcpListener) -> Self {
        let socket = listener.accept().await.unwrap().0;
        socket.set_nodelay(true).unwrap();
        Self(BufReader::new(socket))
    }

    /// The JSON-RPC id of the next request, or `None` if the client closes the connection instead.
    async fn request(&mut self) -> Option<Value> {
        let (mut line, mut length) = (String::new(), 0);
        while line != "\r\n" {
            line.clear();
            self.0.read_line(&mut line).await.ok().filter(|count| *count > 0)?;
            if let Some(value) = line.strip_prefix("content-length: ") {
                length = value.trim().parse().unwrap();
            }
        }
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).await.unwrap();
        Some(serde_json::from_slice::<Value>(&body).unwrap_or_default()["id"].clone())
    }

    async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }
}

async fn agent(dialect: Dialect) -> (TcpListener, Client) {
    let (listener, url) = listen().await;
    (listener, client(&[(&url, dialect)], &ClientOptions::default()).unwrap())
}

fn start(client: &Client, request: Request) -> JoinHandle<Result<Reply, Failure>> {
    let client = client.clone();
    tokio::spawn(async move { client.call(&Call::default(), request.into()).await })
}

fn get(id: &str) -> Request {
    Request::GetTask(GetTaskRequest::default().with_id(id))
}

fn task(dialect: Dialect, id: &str) -> Value {
    if dialect.version == Version::V0_3 {
        return json!({"kind": "task", "id": id, "contextId": "c", "status": {"state": "working"}});
    }
    json!({"id": id, "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}})
}

fn response(status: u16, media_type: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status} \r\ncontent-type: {media_type}\r\ncontent-length: {length}\r\n\r\n{body}"
    )
}

/// The answer to `get(task_id)`.
fn answer(dialect: Dialect, rpc_id: &Value, task_id: &str) -> String {
    let mut body = task(dialect, task_id);
    if dialect.binding == Binding::JsonRpc {
        body = json!({"jsonrpc": "2.0", "id": rpc_id, "result": body});
    }
    response(200, "application/json", &body.to_string())
}

async fn task_id(call: JoinHandle<Result<Reply, Failure>>) -> String {
    match call.await.unwrap() {
        Ok(Reply::One(Response::Task(task))) => task.id,
        other => panic!("{other:?} is no task"),
    }
}

#[track_caller]
fn assert_maybe_applied(outcome: Result<Reply, Failure>) {
    let Err(Failure::MaybeApplied(error)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(error.kind(), ErrorKind::InvalidAgentResponse, "{error}");
    assert!(!error.message().contains("secret"), "{error}");
}

#[tokio::test]
async fn ids_count_from_one_across_a_clients_clones() {
    let (listener, client) = agent(RPC).await;
    let mut call = start(&client, get("t"));
    let mut peer = Peer::accept(&listener).await;
    for id in 1..=3 {
        assert_eq!(peer.request().await, Some(json!(id)));
        peer.write(&answer(RPC, &json!(id), "t")).await;
        assert_eq!(task_id(call).await, "t");
        call = start(&client, get("t"));
    }
}

#[tokio::test]
async fn only_the_same_number_or_no_id_is_accepted() {
    let same = ["", r#""id":null,"#, r#""id":1,"#, r#""id":"1","#, r#""id": 1.0 ,"#];
    let other = ["2", "0", "-1", "1.5", "11", r#""2""#, r#""""#, r#""one""#, "true", "[1]", "{}"];
    let other = other.map(|id| (format!(r#""id":{id},"#), false));
    for (id, is_accepted) in same.map(|id| (id.to_owned(), true)).into_iter().chain(other) {
        for (dialect, is_error) in [(RPC, false), (OLD_RPC, false), (RPC, true)] {
            let (listener, client) = agent(dialect).await;
            let call = start(&client, get("secret"));
            let mut peer = Peer::accept(&listener).await;
            peer.request().await.unwrap();
            let member = match is_error {
                true => r#""error":{"code":-32001,"message":"secret"}"#.into(),
                false => format!(r#""result":{}"#, task(dialect, "secret")),
            };
            let body = format!(r#"{{"jsonrpc":"2.0",{id}{member}}}"#);
            peer.write(&response(200, "application/json", &body)).await;
            match (is_accepted, is_error) {
                (true, false) => assert_eq!(task_id(call).await, "secret", "{body}"),
                (true, true) => assert!(matches!(call.await.unwrap(), Err(Failure::Refused(_)))),
                (false, _) => assert_maybe_applied(call.await.unwrap()),
            }
        }
    }
}

#[tokio::test]
async fn a_second_answer_that_comes_after_the_next_request_reaches_nobody() {
    for dialect in [RPC, OLD_RPC, REST] {
        let (listener, client) = agent(dialect).await;
        let first = start(&client, get("secret"));
        let mut peer = Peer::accept(&listener).await;
        let first_answer = answer(dialect, &peer.request().await.unwrap(), "secret");
        peer.write(&first_answer).await;
        assert_eq!(task_id(first).await, "secret");

        let second = start(&client, get("second"));
        peer.request().await.unwrap();
        peer.write(&first_answer).await;
        assert_maybe_applied(second.await.unwrap());

        // The second call's real answer is still due on that connection.
        let third = start(&client, get("third"));
        assert_eq!(peer.request().await, None, "{dialect}");
        let mut peer = Peer::accept(&listener).await;
        let id = peer.request().await.unwrap();
        peer.write(&answer(dialect, &id, "third")).await;
        assert_eq!(task_id(third).await, "third");
    }
}

#[tokio::test]
async fn a_connection_with_unasked_bytes_gets_no_further_request() {
    for (is_buffered, unasked) in
        [(true, "H"), (false, "H"), (false, &*answer(RPC, &json!(2), "x"))]
    {
        let (listener, client) = agent(RPC).await;
        let first = start(&client, get("first"));
        let mut peer = Peer::accept(&listener).await;
        let first_answer = answer(RPC, &peer.request().await.unwrap(), "first");
        peer.write(&(first_answer + if is_buffered { unasked } else { "" })).await;
        assert_eq!(task_id(first).await, "first");
        if !is_buffered {
            // The runtime does not poll for events between this write and the next call.
            peer.write(unasked).await;
        }

        let second = start(&client, get("second"));
        assert_eq!(peer.request().await, None, "{is_buffered} {unasked}");
        let mut peer = Peer::accept(&listener).await;
        let id = peer.request().await.unwrap();
        peer.write(&answer(RPC, &id, "second")).await;
        assert_eq!(task_id(second).await, "second");
    }
}

#[tokio::test]
async fn each_event_of_a_stream_is_compared() {
    for (ids, good_events) in [([1, 1], 2), ([1, 9], 1), ([9, 1], 0)] {
        let (listener, client) = agent(RPC).await;
        let subscribe = SubscribeToTaskRequest::default().with_id("t");
        let call = start(&client, Request::SubscribeToTask(subscribe));
        let mut peer = Peer::accept(&listener).await;
        peer.request().await.unwrap();
        let event = |id| json!({"jsonrpc": "2.0", "id": id, "result": {"task": task(RPC, "t")}});
        let events = ids.map(|id| format!("data: {}\n\n", event(id))).concat();
        let head = "HTTP/1.1 200 \r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked";
        peer.write(&format!("{head}\r\n\r\n{:x}\r\n{events}\r\n0\r\n\r\n", events.len())).await;
        match call.await.unwrap() {
            Ok(Reply::Stream(mut events)) if good_events > 0 => {
                events.next().await.unwrap().unwrap();
                let error = events.next().await.unwrap().err().map(|error| error.kind());
                assert_eq!(error, (good_events == 1).then_some(ErrorKind::InvalidAgentResponse));
            }
            outcome => {
                assert_eq!(good_events, 0);
                assert_maybe_applied(outcome);
            }
        }
        let _next = start(&client, get("t"));
        assert_eq!(peer.request().await.is_some(), good_events == 2, "{ids:?}");
    }
}

#[tokio::test]
async fn a_wrong_id_is_not_taken_for_an_agent_that_cannot_list() {
    let (listener, client) = agent(OLD_RPC).await;
    let call = start(&client, Request::ListTasks(ListTasksRequest::default()));
    let mut peer = Peer::accept(&listener).await;
    peer.request().await.unwrap();
    peer.write(&answer(OLD_RPC, &json!(9), "secret")).await;
    assert_maybe_applied(call.await.unwrap());
}

#[tokio::test]
async fn the_id_in_a_proxys_own_error_is_not_compared() {
    let (listener, client) = agent(RPC).await;
    let call = start(&client, get("t"));
    let mut peer = Peer::accept(&listener).await;
    peer.request().await.unwrap();
    peer.write(&response(401, "application/json", r#"{"id":"trace-7","message":"no"}"#)).await;
    let Err(Failure::Refused(error)) = call.await.unwrap() else { panic!("not a refusal") };
    assert_eq!(error.kind(), ErrorKind::Unauthenticated);
}

#[tokio::test]
async fn a_connection_whose_answers_have_no_id_is_not_shared_between_callers() {
    for (dialect, second_owner, is_reused) in [(REST, 1, true), (REST, 2, false), (RPC, 1, false)] {
        let (listener, client) = agent(dialect).await;
        let start = |owner| {
            let (client, call) = (client.clone(), Call::default());
            call.notes().owner = Some(Owner(owner));
            tokio::spawn(async move { client.call(&call, get("t").into()).await })
        };
        let (first, mut peer) = (start(1), Peer::accept(&listener).await);
        peer.request().await.unwrap();
        peer.write(&answer(dialect, &Value::Null, "t")).await;
        assert_eq!(task_id(first).await, "t");
        let _second = start(second_owner);
        let was_reused = tokio::select! {
            Some(_) = peer.request() => true,
            _ = listener.accept() => false,
        };
        assert_eq!(was_reused, is_reused, "{dialect} for owner {second_owner}");
    }
}
