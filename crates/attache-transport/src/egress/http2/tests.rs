//! The HTTP/2 client against servers that limit their streams, go away and go silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use h2::Reason;
use h2::server::{Connection, SendResponse};
use http::{Request, Response, Version};
use http_body_util::Full;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::Http2Pool;
use super::liveness::Timing;
use crate::egress::connector::{Connector, HTTP2};
use crate::egress::resend::Fate;
use crate::egress::{Egress, Http, Tls};

type Server = Connection<TcpStream, Bytes>;

/// Runs `serve` with each connection and its number. Returns a request, and the count of connections.
async fn server<F: Future<Output = ()> + Send + 'static>(
    max_streams: u32,
    serve: impl Fn(Server, usize) -> F + Send + 'static,
) -> (Request<Full<Bytes>>, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let count = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&count);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let mut builder = h2::server::Builder::new();
            let connection = builder.max_concurrent_streams(max_streams).handshake(socket).await;
            tokio::spawn(serve(connection.unwrap(), counted.fetch_add(1, SeqCst)));
        }
    });
    (Request::post(url).version(Version::HTTP_2).body("hello".into()).unwrap(), count)
}

async fn accept(server: &mut Server) -> Option<SendResponse<Bytes>> {
    Some(server.accept().await?.ok()?.1)
}

/// Begins every answer, and ends none.
async fn hold_streams(mut server: Server, _: usize) {
    let mut open = Vec::new();
    while let Some(mut stream) = accept(&mut server).await {
        open.push(stream.send_response(Response::new(()), false).unwrap());
    }
}

fn impatient_pool() -> Http2Pool {
    let mut pool = Http2Pool::new(Connector::new(&Egress::default(), &Tls::default(), HTTP2));
    let [check, avoid, close] = [50, 1000, 1500].map(Duration::from_millis);
    pool.timing = Timing { check, avoid, close };
    pool
}

fn http() -> Http {
    Http::new(Egress::default(), Tls::default())
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_mins(1), work).await.expect("it does not hang")
}

#[tokio::test]
async fn a_connection_is_added_when_the_streams_are_used_up_and_only_then() {
    let ((request, connections), http) = (server(3, hold_streams).await, http());
    let mut open = soon(join_all((0..9).map(|_| http.send(request.clone())))).await;
    assert!(open.iter().all(Result::is_ok));
    assert_eq!(connections.load(SeqCst), 3);
    open.pop();
    for expected in [3, 4] {
        open.push(Ok(soon(http.send(request.clone())).await.unwrap()));
        assert_eq!(connections.load(SeqCst), expected);
    }
}

#[tokio::test]
async fn a_request_is_sent_again_only_if_the_server_has_not_processed_it() {
    let (request, connections) = server(9, async |mut server, _| {
        accept(&mut server).await.unwrap().send_reset(Reason::REFUSED_STREAM);
        accept(&mut server).await.unwrap().send_response(Response::new(()), true).unwrap();
        let _taken = accept(&mut server).await.unwrap();
        // The GOAWAY names the stream that was just taken as the last.
        server.abrupt_shutdown(Reason::NO_ERROR);
        while accept(&mut server).await.is_some() {}
    })
    .await;
    let http = http();
    for expected in [1, 2] {
        soon(http.send(request.clone())).await.unwrap();
        soon(http.send(request.clone())).await.unwrap_err();
        assert_eq!(connections.load(SeqCst), expected);
    }
}

#[tokio::test]
async fn a_silent_connection_fails_its_call_and_is_replaced() {
    let (request, connections) = server(9, async |mut server, number| {
        if number > 0 {
            return hold_streams(server, number).await;
        }
        let _taken = accept(&mut server).await;
        std::future::pending().await
    })
    .await;
    let pool = impatient_pool();
    let failure = soon(pool.send(request.clone())).await.err().unwrap();
    assert_eq!(failure.fate, Fate::Stale);
    assert!(failure.error.message().contains("went silent"));
    assert!(soon(pool.send(request)).await.is_ok());
    assert_eq!(connections.load(SeqCst), 2);
}

#[tokio::test]
async fn a_quiet_connection_lasts_as_long_as_it_has_a_stream() {
    let (closed, mut closings) = tokio::sync::mpsc::unbounded_channel();
    let (request, _) = server(9, move |server, number| {
        let closed = closed.clone();
        async move {
            hold_streams(server, number).await;
            closed.send(()).unwrap();
        }
    })
    .await;
    let pool = impatient_pool();
    let open = soon(pool.send(request)).await.ok().unwrap();
    sleep(pool.timing.close * 2).await;
    assert!(closings.is_empty());
    drop(open);
    soon(closings.recv()).await.unwrap();
}
