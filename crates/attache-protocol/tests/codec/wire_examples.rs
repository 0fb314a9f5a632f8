//! Payloads as the official SDKs write them, and the details that a careless reader gets wrong.

use attache_protocol::codec::{self, Losses};
use attache_protocol::{Content, Dialect, ErrorKind, Operation, Request, Response, TaskState};
use serde_json::{Value, json};

use crate::*;

fn send_text(part: &str) -> String {
    format!(r#"{{"message":{{"messageId":"m","role":"ROLE_USER","parts":[{part}]}}}}"#)
}

fn send(part: &str) -> Request {
    read_request(RPC, Operation::SendMessage, send_text(part)).unwrap()
}

fn written(dialect: Dialect, request: &Request) -> String {
    String::from_utf8(request_bytes(dialect, request)).unwrap()
}

fn through(dialect: Dialect, request: &Request) -> Request {
    read_request(dialect, request.operation(), request_bytes(dialect, request)).unwrap()
}

fn content(request: &Request) -> Content {
    request.send().unwrap().message.as_ref().unwrap().parts[0].content.clone().unwrap()
}

#[test]
fn a_key_given_twice_is_refused_with_its_place() {
    for (part, place) in [
        (r#"{"text":"a","mediaType":"b","mediaType":"c"}"#, "/message/parts/0/mediaType"),
        (r#"{"text":"a","mediaType":"b","media_type":"c"}"#, "/message/parts/0/media_type"),
        (r#"{"text":"a","t\u0065xt":null}"#, "/message/parts/0/text"),
        (r#"{"text":"a","x":1,"x":2}"#, "/message/parts/0/x"),
        (r#"{"text":"a","url":"b"}"#, "/message/parts/0/url"),
    ] {
        let error = read_request(RPC, Operation::SendMessage, send_text(part)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidParams);
        assert!(error.message().starts_with(place), "{error}");
    }
    let route = codec::match_route("GET", "/tasks").unwrap();
    let mut losses = Losses::default();
    let twice = codec::read_rest_request(
        &mut reader(REST, &mut losses),
        &route,
        "pageSize=1&page_size=2",
        "",
    );
    assert!(twice.unwrap_err().message().contains("twice"));
}

#[test]
fn numbers_and_key_order_stay_as_written() {
    let data = r#"{"z":7,"a":7.50,"big":9007199254740993,"t":true,"f":false,"n":null}"#;
    let request = send(&format!(r#"{{"data":{data}}}"#));
    for dialect in [RPC, REST, RPC_03, REST_03] {
        assert!(written(RPC, &through(dialect, &request)).contains(data), "{dialect}");
        assert_eq!(request_losses(dialect, &request), [""; 0]);
    }
    for dialect in [GRPC, GRPC_03] {
        let rounded = r#"{"z":7,"a":7.5,"big":9007199254740992,"t":true,"f":false,"n":null}"#;
        assert!(written(RPC, &through(dialect, &request)).contains(rounded));
        assert_eq!(request_losses(dialect, &request), ["/message/parts/0/data/big"]);
    }
}

#[test]
fn unknown_fields_pass_within_their_encoding_and_are_named_outside_it() {
    let request = send(r#"{"text":"a","later":{"n":1.0}}"#);
    assert!(written(REST, &request).contains(r#""later":{"n":1.0}"#));
    for dialect in [GRPC, RPC_03, REST_03, GRPC_03] {
        assert_eq!(request_losses(dialect, &request), ["/message/parts/0/later"]);
    }
    let protobuf = b"\x12\x01t\x78\x05";
    let request = read_request(GRPC, Operation::GetTask, protobuf).unwrap();
    assert_eq!(request_bytes(GRPC, &request), protobuf);
    assert_eq!(request_losses(RPC, &request), ["/#15"]);
}

#[test]
fn the_list_of_losses_is_bounded() {
    let numbers = vec!["1e400"; 500].join(",");
    for key in ["k".into(), "k".repeat(5000)] {
        let losses = request_losses(GRPC, &send(&format!(r#"{{"data":{{"{key}":[{numbers}]}}}}"#)));
        assert!(losses.len() <= 65 && losses.iter().all(|pointer| pointer.len() <= 200));
        assert_eq!(losses.last().unwrap(), "(and more)");
    }
}

#[test]
fn protojson_is_read_in_all_its_spellings() {
    let loose =
        r#"{"message":{"message_id":"m","role":1,"taskId":null,"parts":[{"raw":"APv_AA"}]}}"#;
    assert_eq!(
        read_request(REST, Operation::SendMessage, loose).unwrap(),
        send(r#"{"raw":"APv/AA=="}"#)
    );
}

#[test]
fn times_are_converted_to_utc_and_assumed_to_be_in_it() {
    for time in
        ["2026-01-31T09:30:00", "2026-01-31T09:30:00+00:00", "2026-01-31T10:30:00.000000+01:00"]
    {
        let task = json!({"kind": "task", "id": "t", "status": {"state": "input-required", "timestamp": time}});
        let response = read_response(RPC_03, Operation::GetTask, task.to_string()).unwrap();
        let status =
            serde_json::from_slice::<Value>(&response_bytes(RPC, &response)).unwrap()["status"]
                .take();
        assert_eq!(
            status,
            json!({"state": "TASK_STATE_INPUT_REQUIRED", "timestamp": "2026-01-31T09:30:00.000Z"})
        );
    }
}

#[test]
fn file_bytes_are_base64_twice_in_03_rest() {
    let request = send(r#"{"raw":"APv/"}"#);
    assert!(
        written(REST_03, &request).contains(r#""content":[{"file":{"fileWithBytes":"QVB2Lw=="}}]"#)
    );
    assert!(written(RPC_03, &request).contains(r#""file":{"bytes":"APv/"}"#));
    for bytes in ["QVB2Lw==", "APv/"] {
        let body = json!({"message": {"content": [{"file": {"fileWithBytes": bytes}}]}});
        let got = read_request(REST_03, Operation::SendMessage, body.to_string()).unwrap();
        assert_eq!(content(&got), Content::Raw(vec![0, 0xfb, 0xff].into()));
    }
}

#[test]
fn data_that_is_no_object_is_wrapped_for_03() {
    for metadata in ["null", r#"{"data_part_compat":false}"#] {
        let request = send(&format!(r#"{{"data":[1],"metadata":{metadata}}}"#));
        assert!(
            written(RPC_03, &request)
                .contains(r#""data":{"value":[1]},"metadata":{"data_part_compat":true}"#)
        );
    }
}

#[test]
fn each_03_binding_has_its_own_default_for_blocking() {
    let returns_at_once = |dialect, configuration: Value| {
        let body = json!({"message": {}, "configuration": configuration}).to_string();
        let request = read_request(dialect, Operation::SendMessage, body).unwrap();
        request.send().unwrap().configuration.as_ref().is_some_and(|c| c.return_immediately)
    };
    assert!(!returns_at_once(RPC_03, json!({})));
    assert!(returns_at_once(RPC_03, json!({"blocking": false})));
    assert!(returns_at_once(REST_03, json!({})));
    assert!(!returns_at_once(REST_03, json!(null)));
    assert!(written(REST_03, &send(r#"{"text":"a"}"#)).contains(r#""blocking":true"#));
}

#[test]
fn canceled_has_three_spellings() {
    for (dialect, name) in
        [(RPC, "TASK_STATE_CANCELED"), (RPC_03, "canceled"), (REST_03, "TASK_STATE_CANCELLED")]
    {
        let task = json!({"id": "t", "status": {"state": name}}).to_string();
        let response = read_response(dialect, Operation::CancelTask, task).unwrap();
        assert!(matches!(&response, Response::Task(task) if *task.state() == TaskState::Canceled));
        let again: Value = serde_json::from_slice(&response_bytes(dialect, &response)).unwrap();
        assert_eq!(again["status"]["state"], name);
    }
}

#[test]
fn other_json_is_not_taken_for_an_answer() {
    for dialect in [RPC, RPC_03, REST_03] {
        let error = read_response(dialect, Operation::SendMessage, r#"{"ok":true}"#).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidAgentResponse);
    }
}

#[test]
fn nesting_past_the_limit_is_refused_by_name() {
    let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
    assert!(codec::json_text(nested(128).as_bytes(), 128).is_ok());
    assert!(codec::json_text(format!("{:?}", nested(200)).as_bytes(), 128).is_ok());
    assert!(codec::json_text(nested(129).as_bytes(), 128).unwrap_err().message().contains("128"));
    let over_grpc = |levels| {
        let request = send(&format!(r#"{{"data":{}}}"#, nested(levels)));
        read_request(GRPC, Operation::SendMessage, request_bytes(GRPC, &request))
    };
    assert!(over_grpc(124).is_ok());
    assert!(over_grpc(129).unwrap_err().message().contains("128"));
}
