//! Which redirects each kind of request follows, and where its credential goes.

use std::sync::Arc;

use attache_transport::ClientOptions;
use attache_transport::internal::{Body, Http, Listener, read_body};
use attache_transport::protocol::{Dialect, ErrorKind, Part};
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;

use crate::support::{client, listen, send};

const ANSWER: &str =
    r#"{"result":{"message":{"messageId":"a","role":"ROLE_AGENT","parts":[{"text":"here"}]}}}"#;

/// For each request: its path, whether it had a credential, and its body.
type Log = Arc<Mutex<Vec<(String, bool, String)>>>;

/// Answers `/STATUS/REST` with that status and a redirect to `/REST`, or to REST if it is a URL.
async fn server() -> (String, Log) {
    let ((listener, url), log) = (listen().await, Log::default());
    let seen = Arc::clone(&log);
    let handler = move |mut request: Request<Incoming>, _| {
        let seen = Arc::clone(&seen);
        async move {
            let body = read_body(request.body_mut(), 1 << 20, std::time::Duration::from_mins(1));
            let body = String::from_utf8(body.await.unwrap().into()).unwrap();
            let path = request.uri().path();
            seen.lock().push((path.into(), request.headers().contains_key("authorization"), body));
            let Some((status, rest)) = path[1..].split_once('/') else {
                return Response::new(Body::from(ANSWER));
            };
            let location = if rest.starts_with("http") { rest.into() } else { format!("/{rest}") };
            let redirect = Response::builder().status(status).header("location", location);
            redirect.body(Body::default()).unwrap()
        }
    };
    tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
    (url, log)
}

fn http() -> Http {
    Http::new(Default::default(), Default::default())
}

#[tokio::test]
async fn a_call_follows_one_307_or_308_within_its_origin() {
    let ((url, log), (other, other_log)) = (server().await, server().await);
    for (path, requests, status) in [
        ("307/end".to_owned(), 2, 200),
        (format!("308/{url}/end"), 2, 200),
        ("307/308/end".into(), 2, 308),
        ("302/end".into(), 1, 302),
        (format!("307/{other}/end"), 1, 307),
    ] {
        let url = format!("{url}/{path}");
        let request = Request::post(&url).header("authorization", "secret").body("body".into());
        assert_eq!(http().send_within_origin(request.unwrap()).await.unwrap().status(), status);
        let seen = std::mem::take(&mut *log.lock());
        assert_eq!(seen.len(), requests, "{path}");
        assert!(seen.iter().all(|(_, has_credential, body)| *has_credential && body == "body"));

        let client = client(&[(&url, Dialect::ALL[0])], &ClientOptions::default()).unwrap();
        assert_eq!(send(&client, Part::text("hi")).await.is_ok(), status == 200, "{path}");
        let seen = std::mem::take(&mut *log.lock());
        assert_eq!(seen.len(), requests, "{path}");
        assert!(seen.iter().all(|(.., body)| body.contains("hi") && *body == seen[0].2));
    }
    assert_eq!(*other_log.lock(), []);
}

#[tokio::test]
async fn a_fetch_drops_its_credential_for_good_at_another_origin() {
    let ((url, log), (other, other_log)) = (server().await, server().await);
    let private = HeaderMap::from_iter([(http::header::AUTHORIZATION, "secret".parse().unwrap())]);
    let start = format!("{url}/301/302/{other}/307/{url}/end").parse().unwrap();
    let fetched = http().get(&start, &HeaderMap::new(), &private, 1024).await.unwrap();
    assert_eq!(fetched.url.as_str(), format!("{url}/end"));
    let credentials = |log: &Log| log.lock().iter().map(|seen| seen.1).collect::<Vec<_>>();
    assert_eq!(credentials(&log), [true, true, false]);
    assert_eq!(credentials(&other_log), [false]);
}

#[tokio::test]
async fn a_fetch_follows_five_redirects_and_no_more() {
    let ((url, _), none) = (server().await, HeaderMap::new());
    for (hops, expected) in [(5, None), (6, Some(ErrorKind::Unavailable))] {
        let start = format!("{url}/{}end", "302/".repeat(hops)).parse().unwrap();
        let fetched = http().get(&start, &none, &none, 1024).await;
        assert_eq!(fetched.err().map(|error| error.kind()), expected);
    }
}
