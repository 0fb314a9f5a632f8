use attache_transport::ClientOptions;
use attache_transport::protocol::{Dialect, ErrorKind, Part};
use serde_json::Value;

use crate::support::{LIMIT, client, mirror, post, send};

#[tokio::test]
async fn json_bindings_give_their_own_errors() {
    let url = mirror(Dialect::ALL).await;
    let json = "application/json";
    for (version, route) in [("1.0", "/message:send"), ("0.3", "/v1/message:send")] {
        for (media_type, body, rpc_code) in [
            (json, &b"{\"jsonrpc\":"[..], -32700),
            (json, b"\xff\xfe\xfd", -32700),
            (json, b"[]", -32600),
            (json, b"{}", -32600),
            ("text/html", b"{}", -32005),
        ] {
            let headers = [("a2a-version", version), ("content-type", media_type)];
            let rpc: Value = post(&url, &headers, body).await.body().parse().unwrap();
            assert_eq!(rpc["error"]["code"], rpc_code, "{version} {body:?}: {rpc}");
            let rest = post(&format!("{url}{route}"), &headers, body).await;
            assert_eq!(rest.status(), 400, "{version} {body:?}: {rest:?}");
        }
    }
}

#[tokio::test]
async fn grpc_gives_its_own_errors() {
    let url = mirror(Dialect::ALL).await;
    for (version, service) in [("1.0", "lf.a2a.v1.A2AService"), ("0.3", "a2a.v1.A2AService")] {
        let headers = [("a2a-version", version), ("content-type", "application/grpc")];
        for (method, body, status) in [
            ("SendMessage", &b"\0\0\0\0\x02\xff\xff"[..], "3"),
            ("SendMessage", b"\0\0\0\0\x09cut", "3"),
            ("SendMessage", b"\0\0\0\0\0", "3"),
            ("Nothing", b"\0\0\0\0\0", "12"),
        ] {
            let answer = post(&format!("{url}/{service}/{method}"), &headers, body).await;
            assert_eq!(answer.headers()["grpc-status"], status, "{body:?}: {answer:?}");
        }
        let headers = [("a2a-version", version), ("content-type", "application/json")];
        assert_eq!(
            post(&format!("{url}/{service}/SendMessage"), &headers, b"{}").await.status(),
            415
        );
    }
}

#[tokio::test]
async fn limits_hold_in_every_dialect_and_are_named() {
    let url = mirror(Dialect::ALL).await;
    for &dialect in Dialect::ALL {
        let client = client(&[(&url, dialect)], &ClientOptions::default()).unwrap();
        let large = send(&client, Part::text("x".repeat(LIMIT * 100))).await.unwrap_err();
        assert_eq!(large.kind(), ErrorKind::TooLarge, "{dialect}: {large}");
        assert!(large.message().contains("4096"), "{dialect}: {large}");

        let nested = format!("{}1{}", r#"{"a":"#.repeat(40), "}".repeat(40));
        let deep = send(&client, Part::data(nested.parse().unwrap())).await.unwrap_err();
        assert!(deep.message().contains("16"), "{dialect}: {deep}");

        assert_eq!(send(&client, Part::text("hi")).await.unwrap(), dialect.to_string());
    }
}
