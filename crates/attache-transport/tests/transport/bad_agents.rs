use std::time::Duration;

use attache_transport::protocol::{Dialect, ErrorKind, Part};
use attache_transport::{Client, ClientOptions};

use crate::support::{client, closed_port, fixed, listen, send};

async fn fails_in_every_dialect(url: &str, options: &ClientOptions, expected: ErrorKind) {
    for &dialect in Dialect::ALL {
        let client = client(&[(url, dialect)], options).unwrap();
        let error = send(&client, Part::text("hi")).await.unwrap_err();
        assert_eq!(error.kind(), expected, "{dialect}: {error}");
    }
}

async fn answering(media_type: &'static str, body: &'static str) -> String {
    fixed(move || {
        http::Response::builder().header("content-type", media_type).body(body.into()).unwrap()
    })
    .await
}

#[tokio::test]
async fn an_agent_that_is_down_is_unavailable() {
    let (_held, url) = closed_port();
    fails_in_every_dialect(&url, &ClientOptions::default(), ErrorKind::Unavailable).await;
}

#[tokio::test]
async fn an_agent_that_hangs_times_out() {
    let (_never_accepts, url) = listen().await;
    let mut options = ClientOptions::default();
    options.timeout = Duration::from_millis(50);
    fails_in_every_dialect(&url, &options, ErrorKind::Timeout).await;
}

#[tokio::test]
async fn pages_and_nonsense_are_invalid_answers() {
    for (media_type, body) in [
        ("text/html", "<html>Sign in</html>"),
        ("application/json", r#"{"hello":"world"}"#),
        ("application/json", r#"{"jsonrpc":"2.0","id":1,"result":7}"#),
        (
            "application/json",
            r#"[{"message":{"messageId":"a","role":"ROLE_AGENT","parts":[{"text":"hi"}]}}]"#,
        ),
        (
            "application/json",
            r#"[{"message":{"messageId":"a","role":"ROLE_AGENT","parts":[{"text":"hi"}]}},null,null]"#,
        ),
        ("application/json", ""),
    ] {
        let url = answering(media_type, body).await;
        fails_in_every_dialect(&url, &ClientOptions::default(), ErrorKind::InvalidAgentResponse)
            .await;
    }
}

#[tokio::test]
async fn an_error_beside_a_result_is_an_error_unless_it_is_null() {
    let result =
        r#""result":{"message":{"messageId":"a","role":"ROLE_AGENT","parts":[{"text":"hi"}]}}"#;
    for (error, expected) in
        [("null", None), (r#"{"code":-32001,"message":"no"}"#, Some(ErrorKind::TaskNotFound))]
    {
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,{result},"error":{error}}}"#);
        let url = answering("application/json", body.leak()).await;
        let client = client(&[(&url, Dialect::ALL[0])], &ClientOptions::default()).unwrap();
        assert_eq!(send(&client, Part::text("hi")).await.err().map(|it| it.kind()), expected);
    }
}

#[tokio::test]
async fn a_page_in_place_of_a_card_is_named() {
    let url = answering("text/html", "<html>Sign in</html>").await;
    let error = Client::connect(&url, &ClientOptions::default()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidCard);
    assert!(error.message().contains("web page"), "{error}");
}
