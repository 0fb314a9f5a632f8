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
        match client.grant() {
            Grant::ClientCredentials => client.renew(http, None).await,
            Grant::DeviceCode => by_device(client, http, tell).await,
            Grant::AuthorizationCode => {
                let tokens = by_browser(client, http, (redirect_port, false), &tell).await?;
                if tokens.refresh.is_some()
                    || !client.server.scopes.iter().any(|it| it == "offline_access")
                {
                    return Ok(tokens);
                }
                // A strict provider grants offline access only with `prompt=consent` (OpenID Connect
                // Core §11). It is not sent at first, since elsewhere only admins may consent.
                tell(
                    "The server gives a lasting login only after asking for consent, so once more:",
                );
                by_browser(client, http, (redirect_port, true), &tell).await
            }
            Grant::TokenExchange | Grant::OnBehalfOf => Err(invalid(
                "this flow trades a caller's token and is no way to log in; it is for `attache agent add`",
            )),
        }
    };
    let late = "the login was not completed within 15 minutes";
    timeout(TIMEOUT, login).await.map_err(|_| Error::new(ErrorKind::Timeout, late))?
}

fn start_of(client: &OAuthClient) -> Result<&Url, Error> {
    client.server.start.as_ref().ok_or_else(|| {
        invalid("no address is known at which this flow begins; choose another --flow, or name the server with --issuer")
    })
}

/// A login that a person is to confirm in any browser.
pub(crate) struct DeviceLogin {
    pub(crate) page: String,
    pub(crate) user_code: String,
    pub(crate) device_code: String,
    pub(crate) interval: Duration,
}

pub(crate) enum Polled {
    Done(Tokens),
    Pending,
    SlowDown,
}

pub(crate) async fn begin_on_device(
    client: &OAuthClient,
    http: &Http,
) -> Result<DeviceLogin, Error> {
    let answer = client.post(http, start_of(client)?, &client.asking(&[])).await?;
    let json = answer.accepted()?;
    let text = |name: &str| json[name].as_str().map(String::from);
    let page = ["verification_uri_complete", "verification_uri", "verification_url"]
        .into_iter()
        .find_map(text);
    let (Some(device_code), Some(user_code), Some(page)) =
        (text("device_code"), text("user_code"), page)
    else {
        return Err(Error::new(ErrorKind::Unavailable, "the OAuth server gave no device code"));
    };
    let interval = Duration::from_secs(seconds(&json["interval"]).unwrap_or(5).unsigned_abs());
    Ok(DeviceLogin { page, user_code, device_code, interval })
}

/// A server that is down for a moment does not end the login (RFC 8628 §3.5).
pub(crate) async fn poll_device(
    client: &OAuthClient,
    http: &Http,
    device_code: &str,
) -> Result<Polled, Error> {
    let form = client.for_resource(&[("grant_type", DEVICE_GRANT), ("device_code", device_code)]);
    let answer = match client.post(http, &client.server.token, &form).await {
        Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout) => {
            return Ok(Polled::SlowDown);
        }
        answer => answer?,
    };
    match answer.json["error"].as_str() {
        Some("authorization_pending") => Ok(Polled::Pending),
        Some("slow_down" | "temporarily_unavailable") => Ok(Polled::SlowDown),
        _ if answer.status.is_server_error() || answer.status == StatusCode::TOO_MANY_REQUESTS => {
            Ok(Polled::SlowDown)
        }
        _ => answer.tokens().map(Polled::Done),
    }
}

async fn by_device(
    client: &OAuthClient,
    http: &Http,
    tell: impl Fn(&str),
) -> Result<Tokens, Error> {
    let DeviceLogin { page, user_code, device_code, mut interval } =
        begin_on_device(client, http).await?;
    tell(&format!("To log in, open {page} and confirm the code {user_code}"));
    loop {
        sleep(interval).await;
        match poll_device(client, http, &device_code).await? {
            Polled::Done(tokens) => return Ok(tokens),
            Polled::Pending => {}
            Polled::SlowDown => interval += Duration::from_secs(5),
        }
    }
}

pub(crate) fn authorization_page(
    client: &OAuthClient,
    redirect: &str,
    state: &str,
    verifier: &str,
) -> Result<Url, Error> {
    let mut page = start_of(client)?.clone();
    page.query_pairs_mut().extend_pairs(client.asking(&[
        ("response_type", "code"),
        ("client_id", &client.id),
        ("redirect_uri", redirect),
        ("state", state),
        ("code_challenge", &URL_SAFE_NO_PAD.encode(fingerprint(verifier))),
        ("code_challenge_method", "S256"),
    ]));
    Ok(page)
}

pub(crate) async fn redeem_code(
    client: &OAuthClient,
    http: &Http,
    code: &str,
    redirect: &str,
    verifier: &str,
) -> Result<Tokens, Error> {
    let form = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("redirect_uri", redirect),
        ("code_verifier", verifier),
    ];
    client.post(http, &client.server.token, &client.for_resource(&form)).await?.tokens()
}

async fn by_browser(
    client: &OAuthClient,
    http: &Http,
    (port, asks_consent): (u16, bool),
    tell: impl Fn(&str),
) -> Result<Tokens, Error> {
    let busy = |error| {
        invalid(format!("cannot listen on port {port}: {error}; choose another --redirect-port"))
    };
    let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(busy)?;
    let redirect = format!("http://{}/callback", socket.local_addr().map_err(busy)?);
    let (state, verifier) = (new_secret("")?, new_secret("")?);
    let mut page = authorization_page(client, &redirect, &state, &verifier)?;
    if asks_consent {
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
    redeem_code(client, http, code, &redirect, &verifier).await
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
