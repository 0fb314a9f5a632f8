//! Fetches an agent's card and pinned keys, and checks the one against the other.

use std::time::Duration;

use attache_protocol::card::{Card, KeySet, Signature, SignatureStatus};
use attache_protocol::{AgentCard, Error, ErrorKind, Timestamp};
use attache_store::CardVersion;
use attache_transport::Call;
use attache_transport::internal::{Http, Range, Reference, classify, find_card};
use http::header::{AGE, CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::Value;
use url::Url;

use super::entry::Link;
use super::record::{Record, Seen};
use super::{AgentKind, AgentSpec, servers};
use crate::problem::{internal, invalid};
use crate::vault::fingerprint;
use crate::{Disclosure, Gateway};

/// A usable card, and how long its server lets it be kept.
pub(super) struct Observed {
    pub(super) seen: Seen,
    pub(super) max_age: Option<Duration>,
}

impl Gateway {
    /// The typed hosts that are private now, with their addresses. Any other must stay public.
    pub(super) async fn private_hosts(&self, typed: &[String]) -> Vec<String> {
        let mut private = Vec::new();
        for host in typed {
            let mut addresses = self.http.egress().resolve(host).await.unwrap_or_default();
            addresses.retain(|address| classify(*address) != Range::Public);
            private.extend((!addresses.is_empty()).then(|| host.clone()));
            private.extend(addresses.iter().map(ToString::to_string));
        }
        private
    }

    pub(super) async fn pinned_keys(
        &self,
        spec: &AgentSpec,
        record: &Record,
        link: &Link,
    ) -> Result<KeySet, Error> {
        let read = match spec.jwks.as_deref().map(str::parse).transpose()? {
            Some(Reference::Url(url)) if spec.keys.is_none() => fetch_keys(&link.http, &url).await,
            Some(Reference::File(path)) if record.local_files => KeySet::read(
                &tokio::fs::read(path)
                    .await
                    .map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))?,
            ),
            _ => spec
                .keys
                .as_ref()
                .map_or(Ok(KeySet::default()), |keys| KeySet::read(keys.as_bytes())),
        };
        read.map_err(|error| {
            Error::new(error.kind(), format!("the pinned keys cannot be read: {}", error.message()))
        })
    }

    /// Fails unless the card can be called under the agent's settings and the egress guard.
    pub(super) async fn observe(
        &self,
        spec: &AgentSpec,
        record: &Record,
        link: &Link,
    ) -> Result<Observed, Error> {
        if spec.kind == AgentKind::Mcp {
            let elsewhere =
                || invalid("this stdio server is declared at another gateway; ask that one");
            return servers::observe(link.server.as_ref().ok_or_else(elsewhere)?, spec, link).await;
        }
        let (card, url, headers) = self.fetch_card(spec, record, link).await?;
        let text = String::from_utf8(card.bytes().to_vec()).map_err(internal)?;
        let header = |name| Some(headers.get(name)?.to_str().ok()?.to_owned());
        let seen = Seen {
            kind: AgentKind::A2a,
            identity: identity(&text),
            version: CardVersion { hash: hash(&text), fetched_at: Timestamp::now(), text },
            signature: verify(card, &record.pinned_keys, link).await?,
            lapsed_signature: None,
            etag: header(ETAG),
            last_modified: header(LAST_MODIFIED),
            url,
        };
        let mut refusal = None;
        for interface in self.interfaces_of(spec, &seen, &seen.reliable_card()?)? {
            let (url, egress) = (interface.http_url()?, link.http.egress());
            let host = url.host_str().unwrap_or_default();
            let addresses = egress.resolve(host).await.unwrap_or_default();
            match addresses
                .iter()
                .map(|address| egress.check(host, *address))
                .min_by_key(Result::is_err)
            {
                Some(Err(refused)) => refusal = refusal.or(Some(refused)),
                _ => return Ok(Observed { seen, max_age: max_age(&headers) }),
            }
        }
        let cause = refusal.as_ref().map_or("", Error::message);
        Err(Error::new(
            ErrorKind::PermissionDenied,
            format!("the card's address cannot be used: {cause}"),
        ))
    }

    async fn fetch_card(
        &self,
        spec: &AgentSpec,
        record: &Record,
        link: &Link,
    ) -> Result<(Card, String, HeaderMap), Error> {
        let limits = self.settings.limits();
        if let Some(text) = spec.card.as_ref().filter(|_| !record.local_files) {
            if text.len() > limits.card_bytes {
                return Err(Error::new(
                    ErrorKind::TooLarge,
                    format!("the card is over the limit of {} bytes", limits.card_bytes),
                ));
            }
            return Ok((Card::read(text.clone())?, spec.url.clone(), HeaderMap::new()));
        }
        let mut call = Call::default();
        if let Some(credential) = spec.credential(Disclosure::Public) {
            // Only the card in use may say where the credential goes; a key in a query is not sent here.
            let known = record.current.as_ref().and_then(|seen| seen.reliable_card().ok());
            call = call.with_credential(
                &credential,
                known.as_ref().map_or(&AgentCard::default(), Card::model),
            )?;
        }
        let Some(keeper) = link.keeper(Disclosure::Public) else {
            return self.request_card(spec, record, link, call).await;
        };
        // Most cards are public, and the first one has to say where tokens come from.
        let token = keeper.token(record).await;
        if let Ok(token) = &token {
            call = call.with_header("authorization", &format!("Bearer {token}"))?;
        }
        self.request_card(spec, record, link, call).await.map_err(|error| match token {
            _ if error.kind() != ErrorKind::Unauthenticated => error,
            Ok(token) => {
                keeper.refused(&token);
                error
            }
            Err(cause) => cause,
        })
    }

    async fn request_card(
        &self,
        spec: &AgentSpec,
        record: &Record,
        link: &Link,
        mut call: Call,
    ) -> Result<(Card, String, HeaderMap), Error> {
        let limits = self.settings.limits();
        if let Some(latest) = record.pending.as_ref().or(record.current.as_ref())
            && let Some(same) =
                revalidate(latest, &link.http, call.outgoing().0, limits.card_bytes).await
        {
            return Ok(same);
        }
        let found = find_card(&link.http, &spec.url.parse()?, &call, &limits).await?;
        Ok((found.card, found.url.map_or_else(|| spec.url.clone(), String::from), found.headers))
    }
}

/// A conditional request (§8.6.2). `None` sends the caller to look for the card from the start.
async fn revalidate(
    latest: &Seen,
    http: &Http,
    credential: &HeaderMap,
    limit: usize,
) -> Option<(Card, String, HeaderMap)> {
    let mut conditions = HeaderMap::new();
    let mut validators = HeaderMap::new();
    for (condition, name, value) in [
        (IF_NONE_MATCH, ETAG, &latest.etag),
        (IF_MODIFIED_SINCE, LAST_MODIFIED, &latest.last_modified),
    ] {
        if let Some(value) = value.as_deref().and_then(|value| HeaderValue::from_str(value).ok()) {
            conditions.insert(condition, value.clone());
            validators.insert(name, value);
            // A date is only good to the second, so it is the second choice.
            break;
        }
    }
    if conditions.is_empty() {
        return None;
    }
    conditions.insert("a2a-version", HeaderValue::from_static("1.0"));
    let fetched = http.get(&latest.url.parse().ok()?, &conditions, credential, limit).await.ok()?;
    match fetched.status {
        StatusCode::NOT_MODIFIED => {
            validators.extend(fetched.headers);
            Some((latest.card().ok()?, latest.url.clone(), validators))
        }
        StatusCode::OK => {
            Some((Card::read(fetched.body).ok()?, latest.url.clone(), fetched.headers))
        }
        _ => None,
    }
}

pub(crate) async fn fetch_keys(http: &Http, url: &Url) -> Result<KeySet, Error> {
    let fetched = http.get(url, &HeaderMap::new(), &HeaderMap::new(), 1 << 20).await?;
    if fetched.status != StatusCode::OK {
        return Err(Error::new(
            ErrorKind::Unavailable,
            format!("their URL answered {}", fetched.status),
        ));
    }
    KeySet::read(&fetched.body)
}

/// The card's own `jku` is asked only to tell a stranger's signature from a broken one.
pub(super) async fn verify(card: Card, pinned: &KeySet, link: &Link) -> Result<Signature, Error> {
    let check = |vouched: KeySet| {
        let (card, pinned) = (card.clone(), pinned.clone());
        async {
            tokio::task::spawn_blocking(move || card.verify(&pinned, &vouched))
                .await
                .map_err(internal)
        }
    };
    let signature = check(KeySet::default()).await?;
    if signature.status != SignatureStatus::UntrustedKey {
        return Ok(signature);
    }
    let mut vouched = KeySet::default();
    for url in card.key_urls().iter().filter_map(|url| url.parse().ok()).take(2) {
        vouched.extend(fetch_keys(&link.http, &url).await.unwrap_or_default());
    }
    check(vouched).await
}

pub(super) fn hash(text: &str) -> String {
    format!("sha256:{}", hex::encode(fingerprint(text)))
}

pub(super) fn identity(text: &str) -> String {
    let mut json: Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    json.as_object_mut().map(|card| card.remove("signatures"));
    hash(&serde_json_canonicalizer::to_string(&json).unwrap_or_else(|_| text.into()))
}

fn max_age(headers: &HeaderMap) -> Option<Duration> {
    let seconds = |text: &str| text.trim_matches([' ', '"']).parse::<u32>().ok();
    let directives = headers.get(CACHE_CONTROL)?.to_str().ok()?.to_ascii_lowercase();
    let stated = directives
        .split(',')
        .find_map(|directive| seconds(directive.trim().strip_prefix("max-age=")?))?;
    let age = headers.get(AGE).and_then(|age| seconds(age.to_str().ok()?)).unwrap_or(0);
    let may_keep = !directives.contains("no-cache") && !directives.contains("no-store");
    may_keep.then(|| Duration::from_secs(stated.saturating_sub(age).into()))
}
