//! Requests to the token endpoint (RFC 6749). None follows a redirect.

use attache_protocol::card::Card;
use attache_protocol::{Error, ErrorKind, Timestamp};
use attache_transport::internal::Http;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::metadata::MAX_ANSWER_BYTES;
use super::server::{Offer, Server};
use super::{Grant, Registration};
use crate::problem::{internal, invalid};

/// For a server that does not say how long its tokens last.
const ASSUMED_SECONDS: i64 = 300;
const SECRET_FIELDS: [&str; 8] = [
    "client_secret",
    "refresh_token",
    "code",
    "code_verifier",
    "device_code",
    "token",
    "subject_token",
    "assertion",
];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    /// In Unix milliseconds, somewhat before `access` expires.
    pub renew_at: i64,
    /// The ID token, which is never stored.
    #[serde(skip)]
    pub(crate) id: Option<String>,
}

impl Tokens {
    pub fn is_fresh(&self) -> bool {
        Timestamp::now().unix_millis() < self.renew_at
    }
}

/// A client and its server. Its JSON holds the client's secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct OAuthClient {
    pub(super) id: String,
    secret: Option<String>,
    audience: Option<String>,
    #[serde(default)]
    resource: Option<String>,
    pub(super) server: Server,
}

/// An endpoint's answer, good or bad.
pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) json: Value,
    origin: String,
    /// What was sent, and so may be repeated in an error.
    secrets: Vec<String>,
}

impl OAuthClient {
    pub async fn find(
        http: &Http,
        wanted: &Registration,
        card: Option<&Card>,
    ) -> Result<Self, Error> {
        wanted.check()?;
        Ok(Self {
            server: Offer::choose(wanted, card)?.locate(wanted, http).await?,
            id: wanted.client_id.clone(),
            secret: wanted.client_secret.clone(),
            audience: wanted.audience.clone(),
            resource: wanted.resource.clone(),
        })
    }

    /// For a login that only says who someone is, and needs no refresh token.
    pub(crate) fn with_scopes(mut self, scopes: &[String]) -> Self {
        self.server.scopes = scopes.into();
        self
    }

    pub fn grant(&self) -> Grant {
        self.server.grant
    }

    /// Whether its tokens are for an attache gateway, and not for the agent behind it.
    pub fn is_for_gateway(&self) -> bool {
        self.server.is_gateways
    }

    /// New tokens without a person: by the refresh token, or else by the client's own secret.
    pub async fn renew(&self, http: &Http, refresh: Option<&str>) -> Result<Tokens, Error> {
        let Some(refresh) = refresh else {
            if self.grant() != Grant::ClientCredentials {
                let message = "the login has expired, and the server gave no refresh token";
                return Err(Error::new(ErrorKind::Unauthenticated, message));
            }
            if self.secret.is_none() {
                return Err(invalid("the client-credentials flow needs --client-secret"));
            }
            let form = self.asking(&[("grant_type", "client_credentials")]);
            let tokens = self.post(http, &self.server.token, &form).await?.tokens()?;
            return Ok(Tokens { refresh: None, ..tokens });
        };
        let form =
            self.for_resource(&[("grant_type", "refresh_token"), ("refresh_token", refresh)]);
        let mut tokens = self.post(http, &self.server.refresh, &form).await?.tokens()?;
        tokens.refresh.get_or_insert_with(|| refresh.into());
        Ok(tokens)
    }

    /// Trades a caller's token. The error is `Unauthenticated` only if that token is at fault.
    pub(crate) async fn trade(&self, http: &Http, token: &str) -> Result<Tokens, Error> {
        let form = self.asking(&match self.grant() {
            Grant::OnBehalfOf => [
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
                ("assertion", token),
                ("requested_token_use", "on_behalf_of"),
            ],
            _ => [
                ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                ("subject_token", token),
                ("subject_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ],
        });
        let answer = self.post(http, &self.server.token, &form).await?;
        let of_the_client = [
            "invalid_client",
            "unauthorized_client",
            "unsupported_grant_type",
            "invalid_scope",
            "invalid_target",
        ];
        match answer.tokens() {
            Err(error) if of_the_client.iter().any(|code| answer.json["error"] == *code) => {
                Err(Error::new(ErrorKind::GatewayCredential, error.message()))
            }
            tokens => tokens,
        }
    }

    /// RFC 7009. `false` where the server offers no way to.
    pub async fn revoke(&self, http: &Http, tokens: &Tokens) -> Result<bool, Error> {
        let Some(url) = &self.server.revocation else { return Ok(false) };
        let token = tokens.refresh.as_ref().unwrap_or(&tokens.access);
        self.post(http, url, &[("token", token)]).await?.accepted().map(|_| true)
    }

    /// `form`, with the resource that the token is for (RFC 8707), which every step must repeat.
    pub(super) fn for_resource<'a>(&self, form: &[(&'a str, &str)]) -> Vec<(&'a str, String)> {
        let own = form.iter().map(|(name, value)| (*name, value.to_string()));
        own.chain(self.resource.clone().map(|resource| ("resource", resource))).collect()
    }

    /// `form`, with what the token is to be good for.
    pub(super) fn asking<'a>(&self, form: &[(&'a str, &str)]) -> Vec<(&'a str, String)> {
        let scope = Some(self.server.scopes.join(" ")).filter(|scope| !scope.is_empty());
        (self.for_resource(form).into_iter())
            .chain(scope.map(|scope| ("scope", scope)))
            .chain(self.audience.clone().map(|audience| ("audience", audience)))
            .collect()
    }

    pub(super) async fn post(
        &self,
        http: &Http,
        url: &Url,
        form: &[(&str, impl AsRef<str>)],
    ) -> Result<Answer, Error> {
        let answer = self.post_as(http, url, form, self.server.secret_in_form).await?;
        let misses_client = answer.status == StatusCode::UNAUTHORIZED
            || ["invalid_client", "invalid_request"]
                .iter()
                .any(|code| answer.json["error"] == *code);
        // A server that lists both ways may still take only one from this client.
        if !misses_client || self.secret.is_none() || self.server.secret_in_form {
            return Ok(answer);
        }
        // If the form does not help either, the first answer says what is wrong.
        let second = self.post_as(http, url, form, true).await?;
        Ok(
            if second.status == StatusCode::UNAUTHORIZED || second.json["error"] == "invalid_client"
            {
                answer
            } else {
                second
            },
        )
    }

    async fn post_as(
        &self,
        http: &Http,
        url: &Url,
        form: &[(&str, impl AsRef<str>)],
        secret_in_form: bool,
    ) -> Result<Answer, Error> {
        let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect();
        let mut form: Vec<_> = form.iter().map(|(name, value)| (*name, value.as_ref())).collect();
        let mut headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
            (ACCEPT, HeaderValue::from_static("application/json")),
        ]);
        let mut secrets: Vec<String> = Vec::new();
        match self.secret.as_deref() {
            Some(secret) if !secret_in_form => {
                let pair: [String; 2] = [encoded(&self.id), encoded(secret)];
                let pair = STANDARD.encode(pair.join(":"));
                let mut value = HeaderValue::try_from(format!("Basic {pair}")).map_err(internal)?;
                value.set_sensitive(true);
                headers.insert(AUTHORIZATION, value);
                secrets.extend([pair, secret.into(), encoded(secret)]);
            }
            secret => {
                form.push(("client_id", &self.id));
                form.extend(secret.map(|secret| ("client_secret", secret)));
            }
        }
        let hidden = form.iter().filter(|(name, _)| SECRET_FIELDS.contains(name));
        secrets.extend(hidden.flat_map(|(_, value)| [value.to_string(), encoded(value)]));
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let fetched =
            http.exchange(Method::POST, url, headers, body.into(), MAX_ANSWER_BYTES).await?;
        Ok(Answer {
            status: fetched.status,
            json: serde_json::from_slice(&fetched.body).unwrap_or_default(),
            origin: url.origin().ascii_serialization(),
            secrets,
        })
    }
}

impl Answer {
    pub(super) fn accepted(&self) -> Result<&Value, Error> {
        let Self { status, json, origin, secrets } = self;
        if status.is_success() && json["error"].is_null() {
            return Ok(json);
        }
        let Some(code) = json["error"].as_str().filter(|_| !status.is_server_error()) else {
            let why = if status.is_redirection() { ", and secrets follow no redirect" } else { "" };
            let message = format!("the OAuth server {origin} answered {status}{why}");
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        let said = match json["error_description"].as_str() {
            Some(description) => format!("{code} ({description})"),
            None => code.into(),
        };
        let said = secrets.iter().fold(said, |text, secret| text.replace(secret, "[secret]"));
        let said = said.replace(char::is_control, " ");
        let message = format!("the OAuth server {origin} refused: {said:.200}");
        Err(Error::new(ErrorKind::Unauthenticated, message))
    }

    pub(super) fn tokens(&self) -> Result<Tokens, Error> {
        let json = self.accepted()?;
        let text = |name| json[name].as_str().filter(|text| !text.is_empty());
        let is_bearer = text("token_type").is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"));
        let access = text("access_token")
            .filter(|token| is_bearer && token.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or_else(|| {
                let message = format!("the OAuth server {} gave no bearer token", self.origin);
                Error::new(ErrorKind::Unavailable, message)
            })?;
        let lifetime = seconds(&json["expires_in"]).unwrap_or(ASSUMED_SECONDS) * 1000;
        Ok(Tokens {
            access: access.into(),
            id: text("id_token").map(Into::into),
            refresh: text("refresh_token").map(Into::into),
            renew_at: Timestamp::now().unix_millis() + lifetime - (lifetime / 2).min(30_000),
        })
    }
}

/// Some servers write their numbers as strings.
pub(super) fn seconds(json: &Value) -> Option<i64> {
    let number = json.as_f64().or_else(|| json.as_str()?.parse().ok())?;
    Some((number as i64).min(365 * 86_400)).filter(|seconds| *seconds > 0)
}
