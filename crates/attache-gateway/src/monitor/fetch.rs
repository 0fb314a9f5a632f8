//! Fetches an agent's card and pinned keys, and checks the one against the other.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::card::{Card, KeySet, Lint, Signature, SignatureStatus, lint};
use attache_protocol::{AgentCard, Error, ErrorKind, Timestamp};
use attache_store::CardVersion;
use attache_transport::internal::{
    Http, Miss, Range, Reference, classify, find_card, look_for_card,
};
use attache_transport::{Call, Egress, Limits};
use http::header::{AGE, CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::json;

use crate::backend::{Backends, Connection, McpServer, without_secrets};
use crate::oauth::fetch_keys;
use crate::problem::{internal, invalid};
use crate::registry::{
    Entry, FetchedCard, Record, content_hash, text_hash, usable_interfaces, without_query,
};
use crate::settings::{AgentKind, AgentSpec, Disclosure};

/// The typed hosts that are private now, with their addresses. Any other must stay public.
pub(crate) async fn private_hosts(egress: &Egress, typed: &[String]) -> Vec<String> {
    let mut private = Vec::new();
    for host in typed {
        let mut addresses = egress.resolve(host).await.unwrap_or_default();
        addresses.retain(|address| classify(*address) != Range::Public);
        private.extend((!addresses.is_empty()).then(|| host.clone()));
        private.extend(addresses.iter().map(ToString::to_string));
    }
    private
}

/// Where an agent's card comes from. For an MCP server, its tool list stands for the card.
pub(crate) struct CardSource {
    pub(crate) spec: Arc<AgentSpec>,
    connection: Arc<Connection>,
    server: Option<Arc<McpServer>>,
    limits: Limits,
}

impl CardSource {
    pub(super) fn of(entry: &Entry, backends: &Backends) -> Self {
        let (connection, server) = (backends.connection(entry), backends.server(entry));
        Self { spec: Arc::clone(&entry.spec), connection, server, limits: backends.limits }
    }

    /// For settings that are not in the registry yet. It starts no program.
    pub(crate) fn unregistered(spec: &Arc<AgentSpec>, egress: Egress, backends: &Backends) -> Self {
        let connection = Arc::new(backends.new_connection(spec, egress));
        let server = (spec.kind == AgentKind::Mcp && spec.program.is_none())
            .then(|| Arc::new(backends.new_server(spec, Arc::clone(&connection))));
        Self { spec: Arc::clone(spec), connection, server, limits: backends.limits }
    }

    /// Lists what is wrong with the card, also with one that cannot be used.
    pub(crate) async fn lint(&self) -> Result<Lint, Error> {
        let with = |call: Call, given| call.with_credential(&given, &AgentCard::default());
        let call = self
            .spec
            .credential(Disclosure::Public)
            .into_iter()
            .try_fold(self.spec.base_call(), with)?;
        match look_for_card(&self.connection.http, &self.spec.url.parse()?, &call, &self.limits)
            .await
        {
            Ok(found) => Ok(lint(found.card.bytes())),
            Err(Miss { document: Some(document), .. }) => Ok(lint(&document)),
            Err(Miss { error, .. }) => Err(without_secrets(error, &self.spec)),
        }
    }

    /// Checks the record's cards against its keys. One may have been revoked or pinned since.
    pub(crate) async fn verify_again(&self, record: &mut Record) -> Result<(), Error> {
        let cards = record.current.iter_mut().chain(&mut record.pending);
        for fetched in cards.filter(|fetched| fetched.kind == AgentKind::A2a) {
            fetched.set_signature(
                verify(fetched.card()?, &record.pinned_keys, &self.connection.http).await?,
            );
        }
        Ok(())
    }

    async fn list_tools(&self, server: &McpServer) -> Result<FetchedCard, Error> {
        let listing = server.list().await.map_err(|error| match error.kind() {
        ErrorKind::Unauthenticated if !self.spec.has_credential() || self.spec.judges_callers() => {
            let message = "the server lists its tools only for a credential; give the gateway one, such as --bearer";
            error.restated(ErrorKind::Unauthenticated, message)
        }
        _ => error,
    })?;
        // In one form, so that a server's order of keys is no change.
        let text = serde_json_canonicalizer::to_string(&json!(listing)).map_err(internal)?;
        Ok(FetchedCard {
            kind: AgentKind::Mcp,
            identity: text_hash(&text),
            version: CardVersion { hash: text_hash(&text), fetched_at: Timestamp::now(), text },
            url: without_query(&self.spec.source()),
            signature: Signature::default(),
            lapsed_signature: None,
            etag: None,
            last_modified: None,
        })
    }

    pub(crate) async fn pinned_keys(&self, record: &Record) -> Result<KeySet, Error> {
        let read = match self.spec.jwks.as_deref().map(str::parse).transpose()? {
            Some(Reference::Url(url)) if self.spec.keys.is_none() => {
                fetch_keys(&self.connection.http, &url).await
            }
            Some(Reference::File(path)) if record.local_files => KeySet::read(
                &tokio::fs::read(path)
                    .await
                    .map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))?,
            ),
            _ => self
                .spec
                .keys
                .as_ref()
                .map_or(Ok(KeySet::default()), |keys| KeySet::read(keys.as_bytes())),
        };
        read.map_err(|error| {
            let error = without_secrets(error, &self.spec);
            Error::new(error.kind(), format!("the pinned keys cannot be read: {}", error.message()))
        })
    }

    /// Returns the card, and how long its server lets it be kept. It fails unless the card can be
    /// called under the agent's settings and the egress guard.
    pub(crate) async fn fetch(
        &self,
        record: &Record,
    ) -> Result<(FetchedCard, Option<Duration>), Error> {
        if self.spec.kind == AgentKind::Mcp {
            let elsewhere =
                || invalid("this stdio server is declared at another gateway; ask that one");
            return self
                .list_tools(self.server.as_ref().ok_or_else(elsewhere)?)
                .await
                .map(|tools| (tools, None));
        }
        let (card, url, headers) = self
            .fetch_card(record, None)
            .await
            .map_err(|error| without_secrets(error, &self.spec))?;
        let text = String::from_utf8(card.bytes().to_vec()).map_err(internal)?;
        let header = |name| Some(headers.get(name)?.to_str().ok()?.to_owned());
        let fetched = FetchedCard {
            kind: AgentKind::A2a,
            identity: content_hash(&text),
            version: CardVersion { hash: text_hash(&text), fetched_at: Timestamp::now(), text },
            signature: verify(card, &record.pinned_keys, &self.connection.http).await?,
            lapsed_signature: None,
            etag: header(ETAG),
            last_modified: header(LAST_MODIFIED),
            url: without_query(&url),
        };
        let (interfaces, mut refusal) =
            (usable_interfaces(&self.spec, &fetched, &fetched.reliable_card()?)?, None);
        // Calls go to the replicas, and not to the card's addresses.
        if self.spec.replicas.is_some() {
            return Ok((fetched, max_age(&headers)));
        }
        for interface in interfaces {
            let (url, egress) = (interface.http_url()?, self.connection.http.egress());
            let host = url.host_str().unwrap_or_default();
            let addresses = egress.resolve(host).await.unwrap_or_default();
            match addresses
                .iter()
                .map(|address| egress.check(host, *address))
                .min_by_key(Result::is_err)
            {
                Some(Err(refused)) => refusal = refusal.or(Some(refused)),
                _ => return Ok((fetched, max_age(&headers))),
            }
        }
        let cause = refusal.as_ref().map_or("", Error::message);
        Err(Error::new(
            ErrorKind::PermissionDenied,
            format!("the card's address cannot be used: {cause}"),
        ))
    }

    pub(super) async fn card_of_replica(
        &self,
        record: &Record,
        http: &Http,
        url: &str,
    ) -> Result<Card, Error> {
        let query = self.spec.url.split_once('?').map(|(_, query)| format!("?{query}"));
        let url = format!("{url}{}", query.unwrap_or_default());
        Ok(self.fetch_card(record, Some((http, &url))).await?.0)
    }

    async fn fetch_card(
        &self,
        record: &Record,
        replica: Option<(&Http, &str)>,
    ) -> Result<(Card, String, HeaderMap), Error> {
        let limits = self.limits;
        if let Some(text) =
            self.spec.card.as_ref().filter(|_| !record.local_files && replica.is_none())
        {
            if text.len() > limits.card_bytes {
                return Err(Error::new(
                    ErrorKind::TooLarge,
                    format!("the card is over the limit of {} bytes", limits.card_bytes),
                ));
            }
            return Ok((Card::read(text.clone())?, self.spec.url.clone(), HeaderMap::new()));
        }
        let mut call = self.spec.base_call();
        if let Some(credential) = self.spec.credential(Disclosure::Public) {
            // Only the card in use may say where the credential goes; a key in a query is not sent here.
            let known = record.current.as_ref().and_then(|fetched| fetched.reliable_card().ok());
            call = call.with_credential(
                &credential,
                known.as_ref().map_or(&AgentCard::default(), Card::model),
            )?;
        }
        let Some(tokens) = self.connection.tokens(Disclosure::Public) else {
            return self.request_card(record, call, replica).await;
        };
        // Most cards are public, and the first one has to say where tokens come from.
        let token = tokens.token(record).await;
        if let Ok(token) = &token {
            call = call.with_header("authorization", &format!("Bearer {token}"))?;
        }
        self.request_card(record, call, replica).await.map_err(|error| match token {
            _ if error.kind() != ErrorKind::Unauthenticated => error,
            Ok(token) => {
                tokens.refused(&token);
                error
            }
            Err(cause) => cause,
        })
    }

    async fn request_card(
        &self,
        record: &Record,
        mut call: Call,
        replica: Option<(&Http, &str)>,
    ) -> Result<(Card, String, HeaderMap), Error> {
        let limits = self.limits;
        if let Some(latest) =
            record.pending.as_ref().or(record.current.as_ref()).filter(|_| replica.is_none())
            && let Some(same) = revalidate(
                latest,
                &self.spec.with_query(&latest.url),
                &self.connection.http,
                call.outgoing().0,
                limits.card_bytes,
            )
            .await
        {
            return Ok(same);
        }
        let (http, url) = replica.unwrap_or((&self.connection.http, &self.spec.url));
        let found = find_card(http, &url.parse()?, &call, &limits).await?;
        Ok((
            found.card,
            found.url.map_or_else(|| self.spec.url.clone(), String::from),
            found.headers,
        ))
    }
}

/// A conditional request (§8.6.2). `None` sends the caller to look for the card from the start.
async fn revalidate(
    latest: &FetchedCard,
    url: &str,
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
    let fetched = http.get(&url.parse().ok()?, &conditions, credential, limit).await.ok()?;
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

/// The card's own `jku` is asked only to tell a stranger's signature from a broken one.
async fn verify(card: Card, pinned: &KeySet, http: &Http) -> Result<Signature, Error> {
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
        vouched.extend(fetch_keys(http, &url).await.unwrap_or_default());
    }
    check(vouched).await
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
