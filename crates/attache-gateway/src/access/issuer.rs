//! Callers who present a JWT: the issuer's keys, kept fresh, and the check of a token against them.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::card::KeySet;
use attache_protocol::{Error, ErrorKind, Timestamp};
use attache_transport::Tls;
use attache_transport::internal::Http;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use url::Url;

use super::credentials::unauthenticated;
use crate::oauth::{Metadata, NEEDS_TENANTS, fetch_keys, typed_url};
use crate::problem::invalid;
use crate::settings::{Oidc, read_text};

/// The least time between two fetches, however many unknown keys are named.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
/// How long a call waits for a fetch.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TOKEN_BYTES: usize = 16 << 10;

pub(crate) struct Issuer {
    pub(crate) settings: Oidc,
    url: Url,
    jwks: Option<Url>,
    pub(super) http: Http,
    /// Marked as changed after every fetch, also one that failed. `None` until one succeeds.
    keys: watch::Sender<Option<Arc<Keys>>>,
    wanted: Notify,
}

struct Keys {
    set: KeySet,
    ids: Vec<Value>,
}

impl Issuer {
    pub(crate) fn new(settings: &Oidc, http: &Http) -> Result<Arc<Self>, Error> {
        if settings.issuer.is_empty() || settings.audience.is_empty() {
            return Err(invalid("JWT callers need both --oidc-issuer and --oidc-audience"));
        }
        let url = typed_url("--oidc-issuer", &settings.issuer)?;
        let jwks = settings.jwks.as_ref().map(|url| typed_url("--oidc-jwks", url)).transpose()?;
        let typed = jwks.iter().chain([&url]).filter_map(Url::host_str);
        let egress = typed.fold(http.egress().clone(), |egress, host| egress.allow_host(host));
        let tls = (settings.ca_cert.iter()).try_fold(Tls::default(), |tls, file| {
            tls.with_authority(read_text(file)?.as_bytes())
        })?;
        Ok(Arc::new(Self {
            settings: settings.clone(),
            http: Http::new(egress, tls),
            keys: watch::Sender::new(None),
            wanted: Notify::new(),
            url,
            jwks,
        }))
    }

    pub(crate) fn discovery_url(&self) -> String {
        format!("{}/.well-known/openid-configuration", self.settings.issuer.trim_end_matches('/'))
    }

    /// The only place that fetches. Through an outage the keys last fetched stay in use.
    pub(crate) async fn keep_keys_fresh(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            let fetched = self.fetch().await;
            if let Some(error) = fetched.as_ref().err().filter(|_| !was_failing) {
                tracing::warn!(cause = error.message(), "the OIDC issuer's keys cannot be read");
            }
            was_failing = fetched.is_err();
            self.keys.send_modify(|keys| *keys = fetched.ok().or(keys.take()));
            sleep(MIN_INTERVAL).await;
            let interval = self.settings.refresh_interval.0;
            let pause = if was_failing { interval.min(MIN_INTERVAL * 15) } else { interval };
            let _ = timeout(pause.saturating_sub(MIN_INTERVAL), self.wanted.notified()).await;
        }
    }

    async fn fetch(&self) -> Result<Arc<Keys>, Error> {
        let url = match &self.jwks {
            Some(url) => url.clone(),
            None => {
                let found = Metadata::discover(&self.http, &self.url).await?;
                if found.is_for_many_tenants() && self.settings.tenants.is_empty() {
                    return Err(invalid(NEEDS_TENANTS));
                }
                found.jwks_uri.ok_or_else(|| {
                    invalid("the issuer names no jwks_uri; give it with --oidc-jwks")
                })?
            }
        };
        let set = fetch_keys(&self.http, &url).await?;
        let listed = json!(set);
        let ids = listed["keys"].as_array().into_iter().flatten().map(|key| key["kid"].clone());
        Ok(Arc::new(Keys { ids: ids.collect(), set }))
    }

    /// The keys, fetched again first if none has this id.
    async fn keys_for(&self, id: &Value) -> Result<Arc<Keys>, Error> {
        let mut latest = self.keys.subscribe();
        let is_known = |keys: &Arc<Keys>| id.is_null() || keys.ids.contains(id);
        if !latest.borrow().as_ref().is_some_and(is_known) {
            self.wanted.notify_one();
            let _ = timeout(TIMEOUT, latest.changed()).await;
        }
        let keys = latest.borrow().clone();
        keys.ok_or_else(|| {
            let message =
                "the gateway has not been able to read its issuer's keys; try again shortly";
            Error::new(ErrorKind::Unavailable, message).with_retry_after(MIN_INTERVAL)
        })
    }

    /// The name and the claims of the caller whose token this is, and the time until it expires.
    pub(super) async fn verify(&self, token: &str) -> Result<(String, Value, Duration), Error> {
        let refused = |why: &str| unauthenticated(&format!("the token is refused: {why}"));
        let jwt = Jwt::read(token).ok_or_else(|| refused("it is not a JWT of up to 16 KiB"))?;
        // These come first, so that another issuer's token causes no fetch.
        self.settings.check(&jwt.claims).map_err(refused)?;
        let keys = self.keys_for(&jwt.header["kid"]).await?;
        if !keys.set.verify_jws(jwt.protected, jwt.signed.as_bytes(), &jwt.signature) {
            return Err(refused("no key of the issuer has signed it"));
        }
        let name = self.settings.caller_name(&jwt.claims).map_err(refused)?;
        let now = Timestamp::now().unix_millis() as f64 / 1000.0;
        let seconds_left = (jwt.claims["exp"].as_f64().unwrap_or(now) - now).max(0.0);
        let time_left = Duration::try_from_secs_f64(seconds_left).unwrap_or(Duration::MAX);
        Ok((name, jwt.claims, time_left))
    }

    /// The one that a token is most likely from, so that a refusal gives the right reason.
    pub(super) fn of_token<'a>(all: &'a [Arc<Self>], token: &str) -> Option<&'a Arc<Self>> {
        let claims = Some(token)
            .filter(|_| all.len() > 1)
            .and_then(Jwt::read)
            .map(|jwt| jwt.claims)
            .unwrap_or_default();
        all.iter()
            .min_by_key(|it| (it.settings.check(&claims).is_err(), !it.settings.issued(&claims)))
    }

    /// Whether `text` has a token in it that claims to be for the gateway and nobody else.
    pub(crate) fn is_sole_audience_in(&self, text: &[u8]) -> bool {
        let words = text.split(|byte| b" =;,".contains(byte));
        let mut tokens = words.filter_map(|word| Jwt::read(str::from_utf8(word).ok()?));
        tokens.any(|token| self.settings.is_sole_audience(&token.claims))
    }
}

/// Not verified.
struct Jwt<'a> {
    protected: &'a str,
    signed: &'a str,
    signature: Vec<u8>,
    header: Value,
    claims: Value,
}

impl<'a> Jwt<'a> {
    fn read(token: &'a str) -> Option<Self> {
        let (signed, signature) =
            token.rsplit_once('.').filter(|_| token.len() <= MAX_TOKEN_BYTES)?;
        let (protected, payload) = signed.split_once('.')?;
        let json = |part| serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok();
        let signature = URL_SAFE_NO_PAD.decode(signature).ok()?;
        Some(Self {
            protected,
            signed,
            signature,
            header: json(protected)?,
            claims: json(payload)?,
        })
    }
}
