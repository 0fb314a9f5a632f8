use attache_transport::protocol::{Binding, Dialect, ErrorKind, Part, Version};
use attache_transport::{Client, ClientOptions};

use crate::support::{client, closed_port, fixed, mirror, post, send};

const RPC: Dialect = Dialect::new(Binding::JsonRpc, Version::V1_0);
const OLD_RPC: Dialect = Dialect::new(Binding::JsonRpc, Version::V0_3);
const REST: Dialect = Dialect::new(Binding::HttpJson, Version::V1_0);
const GRPC: Dialect = Dialect::new(Binding::Grpc, Version::V1_0);

#[tokio::test]
async fn a_server_of_one_dialect_is_found_and_called_in_it() {
    for &dialect in Dialect::ALL {
        let url = mirror(&[dialect]).await;
        let client = Client::connect(&url, &ClientOptions::default()).await.unwrap();
        assert_eq!(send(&client, Part::text("hi")).await.unwrap(), dialect.to_string());
    }
}

#[tokio::test]
async fn the_callers_binding_decides_then_the_version_then_the_cards_order() {
    let url = mirror(Dialect::ALL).await;
    let card = [(&*url, OLD_RPC), (&url, GRPC), (&url, REST)];
    for (bindings, version, expected) in [
        (vec![], None, GRPC),
        (vec![Binding::HttpJson, Binding::Grpc], None, REST),
        (vec![Binding::JsonRpc], None, OLD_RPC),
        (vec![Binding::JsonRpc], Some(Version::V1_0), GRPC),
        (vec![], Some(Version::V0_3), OLD_RPC),
    ] {
        let mut options = ClientOptions::default();
        (options.bindings, options.version) = (bindings, version);
        let used = send(&client(&card, &options).unwrap(), Part::text("hi")).await.unwrap();
        assert_eq!(used, expected.to_string());
    }
    let mut options = ClientOptions::default();
    options.version = Some(Version::V1_0);
    assert_eq!(client(&card[..1], &options).unwrap_err().kind(), ErrorKind::VersionNotSupported);
}

#[tokio::test]
async fn the_next_interface_is_tried_only_if_the_first_saw_nothing() {
    let (working, (_held, down)) = (mirror(Dialect::ALL).await, closed_port());
    let options = ClientOptions::default();
    let falls_back = client(&[(&down, RPC), (&down, GRPC), (&working, REST)], &options).unwrap();
    assert_eq!(send(&falls_back, Part::text("hi")).await.unwrap(), REST.to_string());

    let busy = fixed(|| http::Response::builder().status(503).body("".into()).unwrap()).await;
    let stays = client(&[(&busy, RPC), (&working, REST)], &options).unwrap();
    assert_eq!(send(&stays, Part::text("hi")).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn the_version_comes_from_the_header_or_the_query() {
    let url = mirror(Dialect::ALL).await;
    let new = r#"{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":
        {"messageId":"m","role":"ROLE_USER","parts":[{"text":"hi"}]}}}"#;
    let old = r#"{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":
        {"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"hi"}]}}}"#;
    for (body, header, query, expected) in [
        (new, "1.0", "", "\"JSONRPC 1.0\""),
        (new, "1.0.7", "", "\"JSONRPC 1.0\""),
        (new, "", "?A2A-Version=1.0", "\"JSONRPC 1.0\""),
        (old, "", "", "\"JSONRPC 0.3\""),
        (old, "0.3", "?A2A-Version=1.0", "\"JSONRPC 0.3\""),
        (new, "", "", "-32009"),
        (new, "2.0", "", "-32009"),
        (old, "junk", "", "-32009"),
        (old, "1.0", "", "-32601"),
    ] {
        let answer =
            post(&format!("{url}/{query}"), &[("a2a-version", header)], body.as_bytes()).await;
        assert!(answer.body().contains(expected), "{header:?} {query:?}: {answer:?}");
    }
}
