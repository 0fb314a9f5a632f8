//! Calls the admin API of a running gateway.

use std::path::PathBuf;
use std::time::Duration;

use attache_protocol::ErrorKind;
use attache_store::Page;
use attache_transport::internal::{Http, read_body};
use attache_transport::{Egress, Tls};
use etcetera::BaseStrategy;
use http::Method;
use http_body_util::Full;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::failure::{self, Failure};
use crate::input::{Secret, read_file, read_text};
use crate::output::word;
use crate::remote::logins::Slot;

const DEFAULT_SERVER: &str = "http://127.0.0.1:7700";
/// Adding an agent waits for its card, its keys and its probes.
const PATIENCE: Duration = Duration::from_mins(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Gateway")]
pub(crate) struct Connection {
    /// The gateway's address [default: that of the gateway using --data, or http://127.0.0.1:7700]
    #[arg(long, global = true, env = "ATTACHE_SERVER", value_name = "URL")]
    server: Option<String>,
    /// The gateway's data folder, which holds admin.token
    #[arg(long, global = true, env = "ATTACHE_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// An operator token, or @FILE
    #[arg(
        long,
        global = true,
        env = "ATTACHE_ADMIN_TOKEN",
        hide_env_values = true,
        value_name = "TOKEN"
    )]
    admin_token: Option<Secret>,
    /// Also trust this authority for the gateway's certificate
    #[arg(long, global = true, env = "ATTACHE_SERVER_CA", value_name = "FILE")]
    server_ca: Option<PathBuf>,
}

pub(crate) fn default_data() -> PathBuf {
    let folders = etcetera::base_strategy::choose_native_strategy();
    folders.map_or_else(|_| "attache-data".into(), |folders| folders.data_dir().join("attache"))
}

impl Connection {
    pub(crate) fn data(&self) -> PathBuf {
        self.data.clone().unwrap_or_else(default_data)
    }

    /// With the token that was given, else the session of `attache login`, else `admin.token`.
    pub(crate) fn open(&self) -> Result<Admin, Failure> {
        let token = match &self.admin_token {
            Some(token) => token.expose().to_owned(),
            None if let Some(admin) = self.with_session()? => return Ok(admin),
            None => read_text(&self.data().join("admin.token")).map_err(|unread| {
                Failure::new(failure::CREDENTIALS_MISSING, format!("there is no operator token: {}", unread.message))
                    .hint("start `attache serve`, then give its --data folder; or set ATTACHE_ADMIN_TOKEN; or run `attache login`")
            })?,
        };
        Ok(Admin { token: token.trim().into(), ..self.without_token()? })
    }

    pub(crate) fn without_token(&self) -> Result<Admin, Failure> {
        self.locate().map(|(url, http)| Admin { url, token: String::new(), http })
    }

    pub(crate) fn session_slot(&self) -> Result<Slot, Failure> {
        Ok(Slot::of_operator(&self.locate()?.0, &self.data()))
    }

    pub(crate) fn with_session(&self) -> Result<Option<Admin>, Failure> {
        let session = self.session_slot()?.read_as::<Value>()?;
        session
            .map(|it| Ok(Admin { token: word(&it["token"]), ..self.without_token()? }))
            .transpose()
    }

    /// The gateway's address and a client for it, which take no operator token.
    pub(crate) fn locate(&self) -> Result<(Url, Http), Failure> {
        let data = self.data.clone().unwrap_or_else(default_data);
        let server = self.server.clone().or_else(|| read_text(&data.join("server.url")).ok());
        let server = server.as_deref().unwrap_or(DEFAULT_SERVER).trim();
        let url = if server.contains("://") {
            server.parse::<Url>()
        } else {
            format!("http://{server}").parse()
        };
        let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let tls = match &self.server_ca {
            Some(file) => Tls::default().with_authority(&read_file(file)?)?,
            None => Tls::default(),
        };
        let url = url.ok_or_else(|| {
            Failure::usage(format!("--server {server:?} is not a URL such as {DEFAULT_SERVER}"))
        })?;
        // A gateway on this machine is out of a proxy's reach, and its token is not for the proxy.
        let is_local = match url.host() {
            Some(url::Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
            Some(url::Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
            name => name == Some(url::Host::Domain("localhost")),
        };
        let egress = if is_local { Egress::default() } else { Egress::default().proxy_from_env() };
        Ok((url, Http::new(egress, tls)))
    }
}

pub(crate) struct Admin {
    url: Url,
    token: String,
    http: Http,
}

impl Admin {
    /// `query` is an object whose `null`s are left out.
    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<T, Failure> {
        self.call(Method::GET, path, query, &()).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        self.call(Method::POST, path, &(), body).await
    }

    pub(crate) async fn delete(&self, path: &[&str]) -> Result<(), Failure> {
        self.call(Method::DELETE, path, &(), &()).await
    }

    /// Up to `most` items of a list, from as many pages as that takes.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
        most: usize,
    ) -> Result<Vec<T>, Failure> {
        let (mut query, mut items) = (serde_json::json!(query), Vec::new());
        while items.len() < most {
            query["limit"] = (most - items.len()).min(1000).into();
            let page: Page<T> = self.get(path, &query).await?;
            items.extend(page.items);
            let Some(next) = page.next else { break };
            query["cursor"] = next.into();
        }
        Ok(items)
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &impl Serialize,
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v1"]).extend(path);
        }
        for (name, value) in serde_json::json!(query)
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
        {
            url.query_pairs_mut().append_pair(name, &word(value));
        }
        let body = Some(serde_json::json!(body))
            .filter(|body| !body.is_null())
            .map(|body| body.to_string());
        let request = http::Request::builder()
            .method(method)
            .uri(url.as_str())
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", "application/json")
            .body(Full::new(body.unwrap_or_default().into()))
            .map_err(|error| Failure::usage(format!("the request cannot be made: {error}")))?;
        let exchange = async {
            let (head, mut body) = self.http.send(request).await?.into_parts();
            Ok((head.status, read_body(&mut body, usize::MAX, PATIENCE).await?))
        };
        let late = |_| {
            Failure::new(failure::TIMEOUT, format!("the gateway at {} does not answer", self.url))
                .hint("see its log, and whether the change was made, before trying again")
        };
        let (status, bytes) = tokio::time::timeout(PATIENCE, exchange)
            .await
            .map_err(late)?
            .map_err(|error: attache_protocol::Error| {
                Failure::new(
                    failure::UNREACHABLE,
                    format!("no gateway answers at {}: {}", self.url, error.message()),
                )
                .hint("start one with `attache serve`, or name it with --server")
            })?;
        let foreign = || {
            Failure::other(format!(
                "{} answered {status}, and not as an attache gateway does",
                self.url
            ))
            .hint(
                "give --server the gateway's address, or its --admin-listen address if it has one",
            )
        };
        if status.is_success() {
            return serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })
                .map_err(|_| foreign());
        }
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let (code, message) = answer["error"]["code"]
            .as_str()
            .zip(answer["error"]["message"].as_str())
            .ok_or_else(foreign)?;
        let code = match (status.as_u16(), ErrorKind::all().find(|kind| kind.name() == code)) {
            (404, Some(ErrorKind::AgentNotFound)) => return Err(foreign()),
            // The egress guard's refusal of an agent is no failure to authenticate.
            (422, Some(ErrorKind::PermissionDenied)) => "EgressRefusedError",
            (401, Some(_)) => {
                return Err(Failure::new(failure::AUTH_FAILED, message).hint(
                    "give this gateway's --data folder, or an --admin-token from `attache operator create`, or run `attache login`; a caller's key is not one",
                ));
            }
            (_, Some(kind)) => return Err(attache_protocol::Error::new(kind, message).into()),
            (404, None) => "NotFoundError",
            (409, None) => "ConflictError",
            _ => failure::INTERNAL,
        };
        let hint = path.first().filter(|_| status == 404).and_then(|list| listing_of(list));
        Err(Failure { hint, ..Failure::new(code, message) })
    }
}

/// How to see what one of the API's lists holds.
fn listing_of(list: &str) -> Option<String> {
    let command = match list {
        "agents" => "agent",
        "keys" => "key",
        "teams" => "team",
        "operators" => "operator",
        "receipts" | "approvals" => list,
        _ => return None,
    };
    Some(format!("`attache {command} list` shows those that exist"))
}
