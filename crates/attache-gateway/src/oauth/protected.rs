//! Finds the OAuth server of a protected MCP server (RFC 9728), and registers a client there (RFC 7591).

use attache_protocol::Error;
use attache_transport::internal::Http;
use http::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::metadata::{MAX_ANSWER_BYTES, Metadata, require_tls, typed_url};
use crate::problem::invalid;

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

/// What a server says of the tokens that it takes.
#[derive(Deserialize)]
pub struct ProtectedResource {
    pub resource: String,
    authorization_servers: Vec<String>,
    #[serde(default, rename = "scopes_supported")]
    pub scopes: Vec<String>,
}

fn json_headers() -> HeaderMap {
    let accepted = HeaderValue::from_static("application/json, text/event-stream");
    HeaderMap::from_iter([
        (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (ACCEPT, accepted),
    ])
}

impl ProtectedResource {
    /// `None` if the server cannot be reached from here, needs no token, or does not say where to get one.
    pub async fn find(http: &Http, server: &Url) -> Result<Option<Self>, Error> {
        let refused = http
            .exchange(Method::POST, server, json_headers(), PING.into(), MAX_ANSWER_BYTES)
            .await;
        let Some(refused) = refused.ok().filter(|it| it.status == StatusCode::UNAUTHORIZED) else {
            return Ok(None);
        };
        let challenges =
            refused.headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
        let challenges =
            Vec::from_iter(challenges.flat_map(http_auth::ChallengeParser::new).flatten());
        let parameter = |name: &str| {
            let mut all = challenges.iter().flat_map(|challenge| &challenge.params);
            all.find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.to_unescaped())
        };
        let usual = [server.path().trim_end_matches('/'), ""]
            .map(|path| format!("/.well-known/oauth-protected-resource{path}"));
        for place in parameter("resource_metadata")
            .iter()
            .chain(&usual)
            .filter_map(|it| server.join(it).ok())
        {
            let none = HeaderMap::new();
            let fetched = http
                .get(&place, &none, &none, MAX_ANSWER_BYTES)
                .await
                .ok()
                .filter(|it| it.status == StatusCode::OK);
            let Some(mut found) =
                fetched.and_then(|it| serde_json::from_slice::<Self>(&it.body).ok())
            else {
                continue;
            };
            if !covers(&found.resource, server) {
                return Err(invalid(format!(
                    "the server asks for a token that is meant for {:.200}; if that is right, give --issuer, --resource and --client-id",
                    found.resource
                )));
            }
            if let Some(needed) = parameter("scope") {
                found.scopes = needed.split_whitespace().map(Into::into).collect();
            }
            return Ok(Some(found));
        }
        Ok(None)
    }

    /// The first of its OAuth servers. `http` decides which addresses that may have, since no person typed it.
    pub async fn issuer(&self, http: &Http) -> Result<String, Error> {
        let named = self
            .authorization_servers
            .first()
            .ok_or_else(|| invalid("the server names no OAuth server"))?;
        let url = typed_url("the server's OAuth server", named)?;
        require_tls(&url)?;
        let unusable = |error: Error| {
            let message = format!(
                "the server's OAuth server {named:.200} cannot be used ({}); if you trust it, give it with --issuer",
                error.message()
            );
            Error::new(error.kind(), message)
        };
        Metadata::discover(http, &url).await.map(|_| named.clone()).map_err(unusable)
    }
}

/// Otherwise a server could have its callers fetch a token that is good at another.
fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource)
        .is_ok_and(|it| it.origin() == server.origin() && folder(server).starts_with(&folder(&it)))
}

/// Returns the new client's id, and its secret if the server gives it one.
pub async fn register_client(
    http: &Http,
    issuer: &str,
    redirect: &str,
    scopes: &[String],
) -> Result<(String, Option<String>), Error> {
    let advice = "register a client there, and give it with --client-id";
    let endpoint =
        Metadata::discover(http, &typed_url("--issuer", issuer)?).await?.registration_endpoint;
    let endpoint = endpoint.ok_or_else(|| {
        invalid(format!("the OAuth server {issuer} registers no clients by itself; {advice}"))
    })?;
    let client = json!({
        "client_name": "attache",
        "application_type": "native",
        "redirect_uris": [redirect],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    let mut answer = register(http, &endpoint, &client, scopes).await?;
    if answer["client_id"].is_null() && !scopes.is_empty() {
        // Some servers take only the scopes of OpenID Connect here, and leave the others to the resource.
        answer = register(http, &endpoint, &client, &[]).await?;
    }
    let text = |name: &str| answer[name].as_str().filter(|it| !it.is_empty()).map(String::from);
    let cause =
        text("error_description").or(text("error")).unwrap_or_else(|| "no reason given".into());
    let refused = || {
        invalid(format!(
            "the OAuth server {issuer} refused to register a client ({cause:.200}); {advice}"
        ))
    };
    Ok((text("client_id").ok_or_else(refused)?, text("client_secret")))
}

async fn register(
    http: &Http,
    endpoint: &Url,
    client: &Value,
    scopes: &[String],
) -> Result<Value, Error> {
    let mut client = client.clone();
    if !scopes.is_empty() {
        client["scope"] = scopes.join(" ").into();
    }
    let answer = http
        .exchange(
            Method::POST,
            endpoint,
            json_headers(),
            client.to_string().into(),
            MAX_ANSWER_BYTES,
        )
        .await?;
    Ok(serde_json::from_slice(&answer.body).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_server_may_ask_only_for_a_token_of_its_own() {
        let server = "https://a.example/team/mcp?x=1".parse().unwrap();
        let named = [
            "https://a.example/team/mcp",
            "https://a.example",
            "https://a.example/te",
            "https://b.example/team/mcp",
        ];
        assert_eq!(
            named.map(|resource| super::covers(resource, &server)),
            [true, true, false, false]
        );
    }
}
