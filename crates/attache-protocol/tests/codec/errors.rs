//! Errors keep their meaning in every dialect, and in the shapes that each SDK gives them.

use attache_protocol::codec::{self, GrpcStatus, Losses};
use attache_protocol::{Binding, Dialect, Error, ErrorKind, Json, Operation, Version};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::*;

fn deliver(dialect: Dialect, operation: Operation, error: &Error) -> Error {
    let (status, mut body) = (codec::http_status(dialect.binding, error), Vec::new());
    match dialect.binding {
        Binding::JsonRpc => {
            codec::write_rpc_error(dialect.version, error, &mut body);
            codec::error_from_rpc(operation, status, str::from_utf8(&body).unwrap())
        }
        Binding::HttpJson => {
            codec::write_rest_error(dialect.version, error, &mut body);
            codec::error_from_http(operation, status, &body)
        }
        _ => {
            let sent = codec::write_grpc_error(dialect.version, error);
            codec::error_from_grpc(operation, &sent, &mut Losses::default())
        }
    }
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn every_kind_arrives_with_its_message_and_details(message in "\\PC{0,40}", field in "\\PC{1,9}") {
        let detail = Json::new(&json!({
            "@type": "type.googleapis.com/google.rpc.BadRequest",
            "fieldViolations": [{"field": field, "description": "is required"}],
        })).unwrap();
        for kind in ErrorKind::all() {
            let error = Error::new(kind, &message).with_detail(detail.clone());
            for (operation, &dialect) in Operation::all().flat_map(|o| Dialect::ALL.iter().map(move |d| (o, d))) {
                let got = deliver(dialect, operation, &error);
                prop_assert_eq!((got.kind(), got.message()), (kind, &*message), "{}", dialect);
                prop_assert_eq!(got.details().last(), Some(&detail));
                prop_assert_eq!(got.received_as(), Some(&*codec::error_code(dialect.binding, &error)));
            }
        }
    }
}

#[test]
fn an_agents_own_code_and_data_survive_every_dialect() {
    let sent = json!({"code": 7001, "message": "no credit", "data": {"owed": 3, "final": true}});
    let error = codec::error_from_rpc(Operation::SendMessage, 200, &sent.to_string());
    for &dialect in Dialect::ALL {
        let mut body = Vec::new();
        codec::write_rpc_error(
            Version::V0_3,
            &deliver(dialect, Operation::SendMessage, &error),
            &mut body,
        );
        assert_eq!(serde_json::from_slice::<Value>(&body).unwrap(), sent, "{dialect}");
    }
}

#[test]
fn http_errors_of_each_sdk() {
    use {ErrorKind as Kind, Operation as Op};
    let info = json!({
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": "UNSUPPORTED_OPERATION",
        "domain": "a2a-protocol.org",
        "metadata": {"errors": [{"field": "id"}]},
    });
    let cases = [
        (
            Op::SubscribeToTask,
            400,
            json!({"error": {"code": 400, "message": "m", "details": [info]}}),
            Kind::UnsupportedOperation,
        ),
        (Op::GetTask, 200, json!({"error": {"code": 404, "message": "m"}}), Kind::TaskNotFound),
        (Op::GetTask, 404, json!({"message": "m"}), Kind::TaskNotFound),
        (Op::CancelTask, 409, json!({"message": "m"}), Kind::TaskNotCancelable),
        (Op::CancelTask, 400, json!({"code": -32001, "message": "m"}), Kind::TaskNotFound),
        (
            Op::DeleteTaskPushNotificationConfig,
            405,
            json!({"detail": "m"}),
            Kind::UnsupportedOperation,
        ),
        (Op::SendMessage, 401, json!({"error": "m"}), Kind::Unauthenticated),
        (
            Op::GetTask,
            404,
            json!({"message": "m", "detail": "more", "data": 1, "details": []}),
            Kind::TaskNotFound,
        ),
    ];
    for (operation, status, body, kind) in cases {
        for bom in ["", "\u{feff}"] {
            let error =
                codec::error_from_http(operation, status, format!("{bom}{body}").as_bytes());
            assert_eq!((error.kind(), error.message()), (kind, "m"), "{body}");
            assert_eq!(deliver(GRPC, operation, &error).kind(), kind);
        }
    }
}

#[test]
fn a_web_page_says_nothing_of_the_task() {
    let kind = |status| codec::error_from_http(Operation::GetTask, status, b"<html>").kind();
    assert_eq!(kind(404), ErrorKind::InvalidAgentResponse);
    assert_eq!(kind(413), ErrorKind::TooLarge);
    assert_eq!(kind(502), ErrorKind::Unavailable);
}

#[test]
fn grpc_03_names_the_kind_in_the_message() {
    let status =
        GrpcStatus { code: 12, message: "TaskNotCancelableError: done".into(), details: vec![] };
    let error = codec::error_from_grpc(Operation::CancelTask, &status, &mut Losses::default());
    assert_eq!((error.kind(), error.message()), (ErrorKind::TaskNotCancelable, "done"));
    assert_eq!(error.received_as(), Some("UNIMPLEMENTED"));
    assert_eq!(codec::write_grpc_error(Version::V0_3, &error).message, status.message);
}

#[test]
fn what_grpc_metadata_cannot_hold_is_named() {
    let deep = "[".repeat(200_000) + &"]".repeat(200_000);
    let sent = format!(r#"{{"code":-32001,"message":"{}","data":{deep}}}"#, "é".repeat(900));
    let error = codec::error_from_rpc(Operation::GetTask, 200, &sent);
    let mut losses = Losses::default();
    codec::error_losses(GRPC, &error, &mut losses);
    assert_eq!(losses.as_slice(), ["/error/details/1", "/error/message"]);
    assert_eq!(deliver(GRPC, Operation::GetTask, &error).kind(), ErrorKind::TaskNotFound);
}
