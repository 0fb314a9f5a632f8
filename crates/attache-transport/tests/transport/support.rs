use attache_transport::internal::{Body, Http, Listener, read_body};
use attache_transport::protocol::card::Card;
use attache_transport::protocol::*;
use attache_transport::{Agent, Call, Client, ClientOptions, Limits, Server};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};

pub(crate) const LIMIT: usize = 4096;

pub(crate) async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// A port that is ours and refuses connections, for as long as the socket is kept.
pub(crate) fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

/// Answers with the dialect in which it was called.
pub(crate) struct Mirror;

impl Agent for Mirror {
    async fn send_message(
        &self,
        call: &Call,
        _: SendMessageRequest,
    ) -> Result<SendMessageResponse, Error> {
        let dialect = call.dialect().unwrap().to_string();
        Ok(Answer::Message(Message::agent("a", [Part::text(dialect)])).into())
    }
}

pub(crate) async fn mirror(dialects: &[Dialect]) -> String {
    let (listener, url) = listen().await;
    let mut limits = Limits::default();
    (limits.message_bytes, limits.depth) = (LIMIT, 16);
    let server = Server::new(AgentCard::default().with_name("mirror"), Mirror);
    let server = server.dialects(dialects.to_vec()).limits(limits);
    tokio::spawn(server.serve(listener, std::future::pending()));
    url
}

/// A server that gives every request the same answer.
pub(crate) async fn fixed(
    answer: impl Fn() -> http::Response<Body> + Clone + Send + Sync + 'static,
) -> String {
    let (listener, url) = listen().await;
    let handler = move |_, _| std::future::ready(answer());
    tokio::spawn(Listener::new(listener).serve(handler, std::future::pending()));
    url
}

pub(crate) fn client(
    interfaces: &[(&str, Dialect)],
    options: &ClientOptions,
) -> Result<Client, Error> {
    let interfaces: Vec<_> = (interfaces.iter())
        .map(|(url, d)| json!({"url": url, "protocolBinding": d.binding, "protocolVersion": d.version}))
        .collect();
    let card = json!({"name": "test", "supportedInterfaces": interfaces});
    Client::from_card(&Card::read(card.to_string())?, options)
}

pub(crate) async fn send(client: &Client, part: Part) -> Result<String, Error> {
    let sent = client.send_message(&Call::default(), Message::user("m", [part]).into()).await?;
    let Some(Answer::Message(reply)) = sent.payload else { panic!("{sent:?} is no message") };
    Ok(reply.text())
}

pub(crate) async fn post(
    url: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> http::Response<String> {
    let mut request = http::Request::post(url);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    if url.contains("A2AService") {
        request = request.version(http::Version::HTTP_2);
    }
    let http = Http::new(Default::default(), Default::default());
    let response = http.send(request.body(body.to_vec().into()).unwrap()).await.unwrap();
    let (head, mut body) = response.into_parts();
    let body = read_body(&mut body, 1 << 20, std::time::Duration::from_secs(30)).await.unwrap();
    http::Response::from_parts(head, String::from_utf8_lossy(&body).into())
}
