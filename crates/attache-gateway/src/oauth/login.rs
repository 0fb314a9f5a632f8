//! The flows that need a person: device code (RFC 8628), and authorization code with PKCE
//! (RFC 7636) and a loopback redirect (RFC 8252).

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::{Body, Http, Listener};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{Response, StatusCode};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use url::{Url, form_urlencoded};

use super::client::seconds;
use super::{Grant, OAuthClient, Tokens};
use crate::problem::invalid;
use crate::vault::{fingerprint, new_secret};

const TIMEOUT: Duration = Duration::from_mins(15);
const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";

type Query = HashMap<String, String>;

/// Gets the first tokens. `tell` shows the person what to do. A `redirect_port` of 0 is any.
pub async fn log_in(
    client: &OAuthClient,
    http: &Http,
    redirect_port: u16,
    tell: impl Fn(&str),
) -> Result<Tokens, Error> {
    let login = async {
        match (client.grant(), &client.server.start) {
            (Grant::ClientCredentials, _) => client.renew(http, None).await,
            (Grant::DeviceCode, Some(start)) => by_device(client, http, start, tell).await,
            (Grant::AuthorizationCode, Some(start)) => {
                by_browser(client, http, start, redirect_port, tell).await
            }
            (Grant::TokenExchange | Grant::OnBehalfOf, _) => Err(invalid(
                "this flow trades a caller's token and is no way to log in; it is for `attache agent add`",
            )),
            (_, None) => Err(invalid(
                "no address is known at which this flow begins; choose another --flow, or name the server with --issuer",
            )),
        }
    };
    let late = "the login was not completed within 15 minutes";
    timeout(TIMEOUT, login).await.map_err(|_| Error::new(ErrorKind::Timeout, late))?
}

async fn by_device(
    client: &OAuthClient,
    http: &Http,
    start: &Url,
    tell: impl Fn(&str),
) -> Result<Tokens, Error> {
    let answer = client.post(http, start, &client.asking(&[])).await?;
    let json = answer.accepted()?;
    let text = |name: &str| json[name].as_str();
    let page = text("verification_uri_complete").or(text("verification_uri"));
    let (Some(device_code), Some(user_code), Some(page)) =
        (text("device_code"), text("user_code"), page.or(text("verification_url")))
    else {
        return Err(Error::new(ErrorKind::Unavailable, "the OAuth server gave no device code"));
    };
    tell(&format!("To log in, open {page} and confirm the code {user_code}"));
    let mut pause = Duration::from_secs(seconds(&json["interval"]).unwrap_or(5).unsigned_abs());
    let form = [("grant_type", DEVICE_GRANT), ("device_code", device_code)];
    loop {
        sleep(pause).await;
        let answer = client.post(http, &client.server.token, &form).await?;
        match answer.json["error"].as_str() {
            Some("authorization_pending") => {}
            Some("slow_down") => pause += Duration::from_secs(5),
            _ => return answer.tokens(),
        }
    }
}

async fn by_browser(
    client: &OAuthClient,
    http: &Http,
    start: &Url,
    port: u16,
    tell: impl Fn(&str),
) -> Result<Tokens, Error> {
    let busy = |error| {
        invalid(format!("cannot listen on port {port}: {error}; choose another --redirect-port"))
    };
    let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(busy)?;
    let redirect = format!("http://{}/callback", socket.local_addr().map_err(busy)?);
    let (state, verifier) = (new_secret("")?, new_secret("")?);
    let mut page = start.clone();
    page.query_pairs_mut().extend_pairs(client.asking(&[
        ("response_type", "code"),
        ("client_id", &client.id),
        ("redirect_uri", &redirect),
        ("state", &state),
        ("code_challenge", &URL_SAFE_NO_PAD.encode(fingerprint(&verifier))),
        ("code_challenge_method", "S256"),
    ]));
    // OpenID Connect Core §11 grants offline access only with this.
    if client.server.scopes.iter().any(|scope| scope == "offline_access") {
        page.query_pairs_mut().append_pair("prompt", "consent");
    }
    tell(&format!("To log in, open {page} in a browser on this machine"));
    let query = await_redirect(socket, state).await;
    let refused = |message: String| Error::new(ErrorKind::Unauthenticated, message);
    if query.get("iss").zip(client.server.issuer.as_ref()).is_some_and(|(is, ours)| is != ours) {
        return Err(refused("the login was answered by another issuer".into()));
    }
    let code = query.get("code").ok_or_else(|| {
        let cause = query.get("error").map_or("no code came back", String::as_str);
        refused(format!("the login was refused: {cause:.200}"))
    })?;
    let form = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("redirect_uri", &redirect),
        ("code_verifier", &verifier),
    ];
    client.post(http, &client.server.token, &form).await?.tokens()
}

/// The query of the first request that carries `state`. Any other is turned away.
async fn await_redirect(socket: TcpListener, state: String) -> Query {
    let (kept, done) = (Arc::new(Mutex::new(None)), CancellationToken::new());
    let (slot, finish) = (Arc::clone(&kept), done.clone());
    let answer = move |request: http::Request<_>, _| {
        let query = request.uri().query().unwrap_or_default();
        let query: Query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let (status, text) = if query.get("state") == Some(&state) {
            slot.lock().get_or_insert(query);
            finish.cancel();
            (StatusCode::OK, "You can close this page and return to the terminal.\n")
        } else {
            (StatusCode::BAD_REQUEST, "This is not the login that attache is waiting for.\n")
        };
        let mut response = Response::new(Body::from(bytes::Bytes::from(text)));
        *response.status_mut() = status;
        std::future::ready(response)
    };
    let mut listener = Listener::new(socket);
    listener.drain = Duration::from_secs(1);
    listener.serve(answer, done.cancelled()).await;
    kept.lock().take().unwrap_or_default()
}
