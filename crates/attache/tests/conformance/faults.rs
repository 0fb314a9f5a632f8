//! At least one fault for every check.

use std::time::Duration;

use attache_protocol::card::SigningKey;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::StatusCode;
use serde_json::{Value, json};

use crate::faulty::How::{self, *};
use crate::faulty::Setup::{self, *};
use crate::faulty::{self, BEARER, EXTENSION, PUBLIC};
use crate::front::Front::{OnlyTls12, Takes, Untrusted};

/// Replaces what is at `pointer`, if anything is.
fn put(json: &mut Value, pointer: &str, value: impl Into<Value>) {
    if let Some(place) = json.pointer_mut(pointer) {
        *place = value.into();
    }
}

fn cut(json: &mut Value, pointer: &str) {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    json.pointer_mut(parent).and_then(Value::as_object_mut).map(|members| members.remove(key));
}

fn label(headers: &mut http::HeaderMap, from: &str, to: &str) {
    if headers.get("content-type").is_some_and(|kind| kind == from) {
        headers.insert("content-type", to.parse().unwrap());
    }
}

fn with_header(card: &mut Value, key: &SigningKey, header: Value) {
    key.sign(card, None).unwrap();
    card["signatures"][0]["protected"] = URL_SAFE_NO_PAD.encode(header.to_string()).into();
}

/// Changes a request, if `$when` holds of it.
macro_rules! request {
    ($q:ident, $when:expr => $change:expr) => {
        Request(|$q| {
            if $when {
                $change;
            }
        })
    };
}

/// Changes an answer, if `$when` holds.
macro_rules! answer {
    ($q:pat, $a:ident, $when:expr => $change:expr) => {
        Answer(|$q, $a| {
            if $when {
                $change;
            }
        })
    };
}

/// Gives one method's error another code.
macro_rules! recode {
    ($method:literal, $from:literal => $to:literal) => {
        answer!(q, a, q.is($method) && a.json["error"]["code"] == $from => put(&mut a.json, "/error/code", $to))
    };
}

/// Changes the answers to one method, or their events, at a pointer.
macro_rules! set {
    ($method:literal, $pointer:literal => $value:expr) => {
        answer!(q, a, q.is($method) => put(&mut a.json, $pointer, $value))
    };
    (event $method:literal, $pointer:literal => $value:expr) => {
        Event(|q, mut event| {
            if q.is($method) {
                put(&mut event, $pointer, $value);
            }
            vec![event]
        })
    };
}

fn is_card(request: &faulty::Request) -> bool {
    request.path.starts_with("/.well-known/")
}

fn has(request: &faulty::Request, pointer: &str) -> bool {
    request.json.pointer(pointer).is_some()
}

/// `event`, and after it `result` if `event` completes its task.
fn after_the_end(event: Value, result: impl Fn(&Value) -> Value) -> Vec<Value> {
    let update = &event["result"]["statusUpdate"];
    let more = json!({"jsonrpc": "2.0", "id": event["id"], "result": result(update)});
    let is_end = update["status"]["state"] == "TASK_STATE_COMPLETED";
    [event].into_iter().chain(is_end.then_some(more)).collect()
}

#[rustfmt::skip]
pub(crate) fn all() -> Vec<(&'static str, Setup, How)> {
    let takes_any_version = request!(q, true => q.set("a2a-version", "1.0"));
    let lets_anyone_in = request!(q, q.header("authorization").is_empty() => q.set("authorization", BEARER));
    let swallows_deletions = request!(q, q.is("DeleteTaskPushNotificationConfig") => q.reply = Some(("result", json!({}))));
    let trusts_addresses = request!(q, true => q.trusts_addresses = true);
    vec![
        ("discovery.card", Rpc, answer!(q, a, is_card(q) => a.json = "<h1>Welcome</h1>".into())),
        ("discovery.well-known", Rpc, answer!(q, a, q.path.ends_with("agent-card.json") => a.status = StatusCode::NOT_FOUND)),
        ("discovery.max-age", Rpc, answer!(_, a, true => a.headers.remove("cache-control"))),
        ("discovery.etag", Rpc, answer!(_, a, true => a.headers.remove("etag"))),
        ("discovery.revalidation", Rpc, request!(q, true => q.headers.remove("if-none-match"))),

        ("card.schema", Rpc, Card(|card| cut(card, "/version"))),
        ("card.interfaces", Rpc, Card(|card| put(card, "/supportedInterfaces/0/protocolBinding", "json-rpc"))),
        ("card.security", Rpc, Card(|card| put(card, "/securityRequirements/0/schemes", json!({"other": {}})))),
        ("card.tls", Rpc, Card(|card| put(card, "/supportedInterfaces/1/url", PUBLIC.replace("https", "http")))),
        ("card.versions", Rpc, Card(|card| put(card, "/supportedInterfaces/0/protocolVersion", "1.0.1"))),
        ("card.reachable", Rpc, Card(|card| put(card, "/supportedInterfaces/0/protocolVersion", "0.3"))),
        ("card.reachable", Rest, answer!(q, a, !is_card(q) => (a.status, a.json) = (StatusCode::NOT_FOUND, json!({"detail": "Not Found"})))),
        ("card.reachable", Grpc, request!(q, !is_card(q) => q.path.push('x'))),

        ("signature.header", Rpc, Signing(|card, key| with_header(card, key, json!({"alg": "ES256", "typ": "JOSE"})))),
        ("signature.type", Rpc, Signing(|card, key| with_header(card, key, json!({"alg": "ES256", "kid": "k", "typ": "JWT"})))),
        ("signature.valid", Rpc, answer!(q, a, is_card(q) => put(&mut a.json, "/description", "changed"))),
        ("signature.canonical", Rpc, Signing(|card, key| {
            key.sign(card, None).unwrap();
            card["signatures"].as_array_mut().unwrap().remove(0);
        })),

        ("tls.certificate", Tls, Front(Untrusted)),
        ("tls.version", Tls, Front(OnlyTls12)),
        ("tls.deprecated", Tls, Front(Takes(0x0302, 0x002f))),
        ("tls.ciphers", Tls, Front(Takes(0x0303, 0x0005))),
        ("tls.hsts", Tls, answer!(_, a, true => a.headers.remove("strict-transport-security"))),

        ("version.unsupported", Rpc, takes_any_version),
        ("version.unsupported", Grpc, takes_any_version),
        ("version.minor", Rest, request!(q, q.header("a2a-version").starts_with("1.") => q.set("a2a-version", "1.0"))),
        ("version.patch", Rpc, request!(q, q.header("a2a-version") == "1.0.1" => q.set("a2a-version", "2.0"))),
        ("version.absent", Rest, takes_any_version),
        ("version.absent", Old, request!(q, q.header("a2a-version").is_empty() => q.set("a2a-version", "1.0"))),
        ("version.methods", Rpc, recode!("tasks/get", -32601 => -32603)),
        ("version.query", Rest, request!(q, true => q.path = q.path.replace("A2A-Version", "ignored"))),

        ("media.card", Rpc, answer!(q, a, is_card(q) => label(&mut a.headers, "application/json", "text/plain"))),
        ("media.answer", Rpc, answer!(_, a, true => label(&mut a.headers, "application/json", "application/a2a+json"))),
        ("media.a2a-answer", Rest, answer!(_, a, true => label(&mut a.headers, "application/a2a+json", "application/json"))),
        ("media.a2a-request", Rest, answer!(q, a, q.header("content-type") == "application/a2a+json" => a.status = StatusCode::UNSUPPORTED_MEDIA_TYPE)),
        ("media.stream", Echo, answer!(_, a, true => label(&mut a.headers, "text/event-stream", "text/plain"))),
        ("media.part", Rpc, request!(q, has(q, "/params/message/parts/1/raw") => q.fail(-32603))),
        ("media.part", Rpc, answer!(q, a, has(q, "/params/message/parts/1/raw") => a.json = json!({"jsonrpc": "2.0", "id": q.json["id"], "result": {}}))),
        ("media.private-file", Wary, trusts_addresses),

        ("errors.get-missing", Rpc, recode!("GetTask", -32001 => -32602)),
        ("errors.get-missing", Rest, answer!(_, a, a.status == 404 => a.status = StatusCode::BAD_REQUEST)),
        ("errors.get-missing", Grpc, answer!(_, a, a.headers.contains_key("grpc-status") => a.headers.insert("grpc-status", 3.into()))),
        ("errors.cancel-missing", Rpc, recode!("CancelTask", -32001 => -32002)),
        ("errors.bad-json", Rpc, answer!(_, a, a.json["error"]["code"] == -32700 => put(&mut a.json, "/error/code", -32603))),
        ("errors.bad-request", Rpc, request!(q, true => put(&mut q.json, "/jsonrpc", "2.0"))),
        ("errors.bad-method", Rpc, recode!("NoSuchMethod", -32601 => -32600)),
        ("errors.no-message", Rpc, request!(q, q.is("SendMessage") && !has(q, "/params/message") => q.fail(-32603))),
        ("errors.no-parts", Rpc, request!(q, has(q, "/params/message") && !has(q, "/params/message/parts/0") => q.json["params"]["message"]["parts"] = json!([{"text": "x"}]))),
        ("errors.envelope", Rpc, set!("GetTask", "/id" => 1)),
        ("errors.envelope", Old, answer!(q, a, q.is("tasks/pushNotificationConfig/delete") => cut(&mut a.json, "/result"))),
        ("errors.body", Rpc, answer!(_, a, true => cut(&mut a.json, "/error/message"))),
        ("errors.body", Rest, answer!(_, a, a.status == 404 => a.json = json!({"detail": "Not Found"}))),
        ("errors.detail-types", Rpc, set!("GetTask", "/error/data" => json!({"task": "unknown"}))),
        ("errors.detail-types", Rpc, answer!(_, a, a.json["error"]["data"][0].is_object() => a.json["error"]["data"][0]["metadata"] = json!({"errors": []}))),
        ("errors.error-info", Rest, answer!(_, a, true => cut(&mut a.json, "/error/details"))),
        ("errors.error-info", Grpc, answer!(_, a, true => a.headers.remove("grpc-status-details-bin"))),
        ("errors.rpc-error-info", Rpc, set!("CancelTask", "/error/data/0/domain" => "elsewhere")),

        ("data.shape", Rpc, set!("GetTask", "/result/artifacts/0/parts/0" => json!({"text": "a", "url": "b"}))),
        ("data.shape", Old, answer!(_, a, true => cut(&mut a.json, "/result/history/0/kind"))),
        ("data.field-names", Rest, answer!(_, a, a.json["contextId"].is_string() => a.json["context_id"] = a.json["contextId"].take())),
        ("data.enums", Rpc, set!("GetTask", "/result/history/0/role" => "user")),
        ("data.enums", Old, set!("tasks/get", "/result/history/0/role" => "ROLE_USER")),
        ("data.timestamps", Rpc, set!("GetTask", "/result/status/timestamp" => "2026-01-01T00:00:00+00:00")),
        ("data.one-version", Echo, EventText(r#""statusUpdate":{"#, r#""statusUpdate":{"kind":"status-update","#)),
        ("data.one-version", Rpc, set!("GetTask", "/result/history/0/role" => "user")),
        ("data.one-version", Old, answer!(q, a, q.is("message/send") && a.json["result"].is_object() => a.json["result"] = json!({"task": a.json["result"]}))),
        ("data.text", Echo, EventText("hello", r"hello \ud83d")),
        ("data.unknown-field", Rpc, request!(q, has(q, "/params/fieldOfALaterVersion") => q.fail(-32602))),

        ("auth.missing", Grpc, lets_anyone_in),
        ("auth.missing", Rpc, request!(q, q.is("ListTasks") => q.set("authorization", BEARER))),
        ("auth.invalid", Rpc, request!(q, !q.header("authorization").is_empty() => q.set("authorization", BEARER))),
        ("auth.challenge", Rest, answer!(_, a, true => a.headers.remove("www-authenticate"))),
        ("auth.task-scope", Rest, lets_anyone_in),
        ("auth.extended-guarded", Rpc, request!(q, q.is("GetExtendedAgentCard") => q.set("authorization", BEARER))),
        ("auth.extended-card", Rpc, set!("GetExtendedAgentCard", "/result/skills" => "all")),
        ("auth.extended-undeclared", Bare, recode!("GetExtendedAgentCard", -32004 => -32601)),

        ("extensions.unknown", Rpc, request!(q, q.header("a2a-extensions").contains(',') => q.fail(-32004))),
        ("extensions.required", Rpc, request!(q, true => q.set("a2a-extensions", EXTENSION))),

        ("tenant.declared", Rest, answer!(q, a, q.path.starts_with("/acme/") => (a.status, a.json) = (StatusCode::NOT_FOUND, "no route".into()))),
        ("tenant.unknown", Rpc, request!(q, has(q, "/params/tenant") && q.json["params"]["tenant"] != "acme" => q.fail(-32603))),

        ("task.send", Rpc, set!("SendMessage", "/result" => json!({"text": "hello"}))),
        ("task.blocking", Echo, request!(q, q.is("SendMessage") => q.json["params"]["configuration"] = json!({"returnImmediately": true}))),
        ("task.immediate", Echo, request!(q, has(q, "/params/configuration/taskPushNotificationConfig") => {
            cut(&mut q.json, "/params/configuration/returnImmediately");
            q.delay = Duration::from_secs(4);
        })),
        ("task.get", Rpc, request!(q, q.is("GetTask") => put(&mut q.json, "/params/id", "lost"))),
        ("task.get", Echo, set!("GetTask", "/result/status/state" => "TASK_STATE_FAILED")),
        ("task.unique-ids", Bare, set!("SendMessage", "/result/task/id" => "the-task")),
        ("task.context", Rpc, request!(q, true => cut(&mut q.json, "/params/message/contextId"))),
        ("task.send-missing", Rpc, request!(q, has(q, "/params/configuration") => cut(&mut q.json, "/params/message/taskId"))),
        ("task.context-mismatch", Rpc, request!(q, has(q, "/params/message/taskId") => cut(&mut q.json, "/params/message/contextId"))),
        ("task.follow-up", Rpc, request!(q, !has(q, "/params/message/contextId") => cut(&mut q.json, "/params/message/taskId"))),
        ("task.send-ended", Echo, recode!("SendMessage", -32004 => -32602)),
        ("task.cancel", Rpc, set!("CancelTask", "/result" => json!({}))),
        ("task.cancel-ended", Echo, request!(q, q.is("CancelTask") => q.json["method"] = "GetTask".into())),

        ("history.zero", Rpc, request!(q, q.json["params"]["historyLength"] == 0 => cut(&mut q.json, "/params/historyLength"))),
        ("history.limit", Old, request!(q, true => cut(&mut q.json, "/params/historyLength"))),
        ("history.list", Rpc, request!(q, q.is("ListTasks") => q.fail(-32601))),
        ("history.list", Rpc, set!("ListTasks", "/result/tasks" => json!([]))),
        ("history.last-page", Rest, answer!(_, a, a.json["nextPageToken"] == "" => cut(&mut a.json, "/nextPageToken"))),
        ("history.page-size", Rpc, request!(q, true => put(&mut q.json, "/params/pageSize", 1))),
        ("history.list-artifacts", Echo, request!(q, q.is("ListTasks") => q.json["params"]["includeArtifacts"] = true.into())),
        ("history.list-order", Rpc, set!("ListTasks", "/result/tasks/0/status/timestamp" => "2020-01-01T00:00:00Z")),
        ("history.paging", Rpc, request!(q, true => cut(&mut q.json, "/params/pageToken"))),

        ("stream.undeclared", Bare, recode!("SubscribeToTask", -32004 => -32601)),
        ("stream.subscribe-missing", Rpc, recode!("SubscribeToTask", -32001 => -32603)),
        ("stream.first-event", Echo, Event(|_, event| [event].into_iter().filter(|event| event["result"]["task"].is_null()).collect())),
        ("stream.order", Echo, set!(event "SendStreamingMessage", "/result/statusUpdate/status/state" => "TASK_STATE_COMPLETED")),
        ("stream.order", Echo, set!(event "SendStreamingMessage", "/result/artifactUpdate/taskId" => "another")),
        ("stream.first-chunk", Echo, Event(|_, mut event| { if let Some(update) = event.pointer_mut("/result/artifactUpdate") { update["append"] = true.into(); } vec![event] })),
        ("stream.task-first", Old, Event(|_, event| [event].into_iter().filter(|event| event["result"]["kind"] != "task").collect())),
        ("stream.one-message", Echo, set!(event "SendStreamingMessage", "/result" => json!({"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "a"}]}}))),
        ("stream.late-content", Echo, Event(|_, event| after_the_end(event, |end| json!({"artifactUpdate": {"taskId": end["taskId"], "artifact": {"artifactId": "late"}}})))),
        ("stream.last-snapshot", Echo, Event(|_, event| after_the_end(event, |end| json!({"task": {"id": end["taskId"], "status": end["status"]}})))),
        ("stream.closes", Echo, Linger("SendStreamingMessage")),
        ("stream.final", Old, set!(event "message/stream", "/result/final" => false)),
        ("stream.snapshot", Rpc, set!(event "SubscribeToTask", "/result" => json!({"statusUpdate": {"status": {"state": "TASK_STATE_WORKING"}}}))),
        ("stream.resubscribe", Rpc, Linger("SubscribeToTask")),
        ("stream.resubscribe", Rpc, set!(event "SubscribeToTask", "/result/statusUpdate/status/state" => "TASK_STATE_WORKING")),
        ("stream.broadcast", Rpc, Event(|q, event| [event].into_iter().filter(|event| q.number % 2 == 0 || event["result"]["task"].is_object()).collect())),
        ("stream.subscribe-ended", Echo, recode!("SubscribeToTask", -32004 => -32602)),

        ("push.undeclared", Bare, recode!("GetTaskPushNotificationConfig", -32003 => -32004)),
        ("push.missing", Rpc, recode!("GetTaskPushNotificationConfig", -32001 => -32603)),
        ("push.create", Rpc, set!("CreateTaskPushNotificationConfig", "/result/id" => "")),
        ("push.get", Rpc, set!("GetTaskPushNotificationConfig", "/result/url" => PUBLIC)),
        ("push.list", Old, set!("tasks/pushNotificationConfig/list", "/result" => json!([]))),
        ("push.delete", Rpc, swallows_deletions),
        ("push.delete-twice", Rpc, request!(q, q.is("DeleteTaskPushNotificationConfig") && q.number > 0 => q.fail(-32603))),
        ("push.delivery", Both, Notification(|q| q.fail(0))),
        ("push.authentication", Rpc, Notification(|q| drop(q.headers.remove("authorization")))),
        ("push.payload", Rpc, Notification(|q| q.json["kind"] = "status-update".into())),
        ("push.media-type", Rpc, Notification(|q| q.set("content-type", "application/json"))),
        ("push.stops", Rpc, swallows_deletions),
        ("push.private-webhook", Wary, trusts_addresses),

        ("equivalence.errors", Both, recode!("CancelTask", -32001 => -32002)),
        ("equivalence.authentication", Both, request!(q, q.path != "/" => q.set("authorization", BEARER))),
        ("equivalence.visible", Both, request!(q, q.path.starts_with("/acme/tasks/") => q.path = q.path.replace("/tasks/", "/tasks/x"))),
        ("equivalence.task", Both, set!("GetTask", "/result/artifacts/0/parts/0/text" => "something else")),
    ]
}
