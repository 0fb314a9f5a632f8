//! An agent's settings once they have been checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use attache_protocol::card::{Card, KeySet};
use attache_protocol::{AgentCard, AgentSkill, Binding, Error, Timestamp, Version};
use attache_transport::internal::Reference;
use attache_transport::{Call, ClientOptions, Credential, Limits, Tls};

use super::{AgentBody, AgentKind, CaptureTime, ReplicaSpec, headers};
use crate::oauth::{Grant, Offer, Registration};
use crate::problem::invalid;
use crate::settings::{DataSchema, Disclosure};

/// [`AgentBody`] explains the fields that they share.
pub(crate) struct AgentSpec {
    pub(crate) kind: AgentKind,
    pub(crate) url: String,
    pub(crate) card: Option<String>,
    pub(crate) imported: bool,
    pub(crate) team: Option<String>,
    pub(crate) shared_with: Vec<String>,
    pub(crate) endpoint: Option<String>,
    pub(crate) replicas: Option<ReplicaSpec>,
    pub(crate) session_header: Option<String>,
    /// Has the headers for every request.
    base: Call,
    pub(crate) host: Option<String>,
    transports: Vec<Binding>,
    pub(crate) a2a_version: Option<Version>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) jwks: Option<String>,
    pub(crate) keys: Option<String>,
    auth: Auth,
    pub(crate) identity: bool,
    pub(crate) tls: Tls,
    has_client_cert: bool,
    pub(crate) public_card: bool,
    pub(crate) extended_skills: Vec<String>,
    pub(crate) no_fill: bool,
    pub(crate) enforce: bool,
    pub(crate) schema: Option<DataSchema>,
    capture_end: Option<Timestamp>,
    pub(crate) tools: Vec<String>,
    pub(crate) allow_sampling: bool,
    pub(crate) program: Option<Program>,
}

/// How the gateway authenticates to an agent.
enum Auth {
    /// With each caller's own credential.
    Forward,
    /// With a token that is traded for each caller's own.
    Exchange(Box<Registration>),
    /// With its own, if any. Extended callers use `public` unless there is one for them.
    Own { public: Option<Secret>, extended: Option<Secret> },
}

pub(crate) enum Secret {
    Fixed(Credential),
    /// `refresh_token` is the one that the operator's login gave. Its successors are in the store.
    OAuth {
        client: Box<Registration>,
        refresh_token: Option<String>,
    },
}

/// A stdio MCP server.
#[derive(Clone, PartialEq)]
pub(crate) struct Program {
    pub(crate) command: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) folder: Option<PathBuf>,
}

impl AgentSpec {
    /// Finds the mistakes that need no connection.
    pub(crate) fn new(body: &AgentBody) -> Result<Self, Error> {
        body.check()?;
        body.keys.as_ref().map(|keys| KeySet::read(keys.as_bytes())).transpose()?;
        let own = (secret(body, Disclosure::Public)?, secret(body, Disclosure::Extended)?);
        let trades = body.flow.is_some_and(Grant::trades);
        let has_credential = body.forward_auth || own.0.is_some() || own.1.is_some();
        let auth = match own {
            (None, None) if body.forward_auth => Auth::Forward,
            _ if body.forward_auth => return Err(several_credentials()),
            (Some(Secret::OAuth { client, refresh_token: None }), None) if trades => {
                Auth::Exchange(client)
            }
            _ if trades => {
                return Err(invalid(
                    "a flow that trades callers' tokens takes --client-id, and neither a refresh token nor a credential for extended callers",
                ));
            }
            (public, extended) => Auth::Own { public, extended },
        };
        Ok(Self {
            kind: body.kind,
            url: body.url.clone(),
            card: body.card.clone(),
            imported: body.imported,
            team: body.team.clone(),
            shared_with: body.shared_with.clone(),
            endpoint: body.endpoint.clone(),
            replicas: ReplicaSpec::new(body)?,
            session_header: body.session_header.clone(),
            base: headers::base_call(body, has_credential)?,
            host: body.host.as_deref().map(host).transpose()?,
            transports: body.transports.clone(),
            a2a_version: body.a2a_version,
            timeout: body.timeout.map(|timeout| timeout.0),
            jwks: body.jwks.clone(),
            keys: body.keys.clone(),
            auth,
            identity: body.identity,
            tls: body.tls()?,
            has_client_cert: body.client_cert.is_some(),
            public_card: body.public_card,
            extended_skills: body.extended_skills.clone(),
            no_fill: body.no_fill,
            enforce: body.enforce,
            schema: body.data_schema.as_deref().map(DataSchema::compile).transpose()?,
            capture_end: body.capture.map(CaptureTime::end),
            tools: body.tools.clone(),
            allow_sampling: body.allow_sampling,
            program: body.program(),
        })
    }

    /// `None` is a caller or an operator without a team.
    pub(crate) fn is_open_to(&self, team: Option<&str>) -> bool {
        self.team.as_deref().zip(team).is_none_or(|(own, other)| {
            own == other || self.shared_with.iter().any(|it| it == other || it == "*")
        })
    }

    /// `None` unless its calls are captured now.
    pub(crate) fn capture_until(&self) -> Option<Timestamp> {
        self.capture_end.filter(|end| *end > Timestamp::now())
    }

    /// Whether each caller's own credential goes to the agent.
    pub(crate) fn forwards(&self) -> bool {
        matches!(self.auth, Auth::Forward)
    }

    /// The client that trades callers' tokens, if the agent has such a flow.
    pub(crate) fn exchange(&self) -> Option<&Registration> {
        if let Auth::Exchange(client) = &self.auth { Some(client) } else { None }
    }

    /// Whether the agent gets a token of each caller's, and so decides what that caller may read.
    pub(crate) fn judges_callers(&self) -> bool {
        !matches!(self.auth, Auth::Own { .. })
    }

    /// The secret that is set for exactly this level.
    pub(crate) fn secret(&self, level: Disclosure) -> Option<&Secret> {
        match (&self.auth, level) {
            (Auth::Forward | Auth::Exchange(_), _) => None,
            (Auth::Own { public, .. }, Disclosure::Public) => public.as_ref(),
            (Auth::Own { extended, .. }, Disclosure::Extended) => extended.as_ref(),
        }
    }

    fn secrets(&self) -> impl Iterator<Item = &Secret> {
        Disclosure::ALL.into_iter().filter_map(|level| self.secret(level))
    }

    /// The credential for calls at this level, unless that is an OAuth token.
    pub(crate) fn credential(&self, level: Disclosure) -> Option<Credential> {
        match self.secret(level).or(self.secret(Disclosure::Public))? {
            Secret::Fixed(credential) => Some(credential.clone()),
            Secret::OAuth { .. } => None,
        }
    }

    pub(crate) fn credentials(&self) -> impl Iterator<Item = &Credential> {
        self.secrets()
            .filter_map(|it| if let Secret::Fixed(fixed) = it { Some(fixed) } else { None })
    }

    pub(crate) fn refresh_tokens(&self) -> impl Iterator<Item = &str> {
        self.secrets().filter_map(|secret| match secret {
            Secret::OAuth { refresh_token, .. } => refresh_token.as_deref(),
            Secret::Fixed(_) => None,
        })
    }

    fn oauth_clients(&self) -> impl Iterator<Item = &Registration> {
        self.secrets().filter_map(|secret| match secret {
            Secret::OAuth { client, .. } => Some(&**client),
            Secret::Fixed(_) => None,
        })
    }

    /// The kind of credential, as a contract names it.
    pub(crate) fn configured(&self) -> Option<&'static str> {
        match self.secret(Disclosure::Public) {
            _ if self.forwards() => Some("forward"),
            _ if let Some(client) = self.exchange() => {
                Some(if client.flow == Some(Grant::OnBehalfOf) {
                    "on-behalf-of"
                } else {
                    "token-exchange"
                })
            }
            Some(Secret::Fixed(Credential::Bearer(_))) => Some("bearer"),
            Some(Secret::Fixed(Credential::ApiKey(_))) => Some("apiKey"),
            Some(Secret::Fixed(_)) => Some("basic"),
            Some(Secret::OAuth { .. }) => Some("oauth2"),
            None => self.has_client_cert.then_some("mtls"),
        }
    }

    pub(crate) fn has_credential(&self) -> bool {
        self.configured().is_some()
            || self.secrets().next().is_some()
            || self.headers().next().is_some()
    }

    /// A call with the headers that go with every request.
    pub(crate) fn base_call(&self) -> Call {
        self.base.again()
    }

    /// The names and the secret values of those that the operator gave.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.base.to_send().0.iter().map(|(name, value)| {
            (name.as_str(), str::from_utf8(value.as_bytes()).unwrap_or_default())
        });
        all.filter(|(name, _)| {
            !self.session_header.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name))
        })
    }

    /// The queries of the typed addresses, which may hold a key.
    pub(crate) fn queries(&self) -> impl Iterator<Item = String> {
        let typed =
            [Some(&self.url), self.endpoint.as_ref(), self.jwks.as_ref()].into_iter().flatten();
        typed
            .filter_map(|address| Some(typed_url(address)?.query()?.to_owned()))
            .filter(|it| !it.is_empty())
    }

    /// A card's address is stored without its query. This puts the typed one back, within its origin.
    pub(crate) fn with_query(&self, stored: &str) -> String {
        match (stored.parse::<url::Url>(), typed_url(&self.url)) {
            (Ok(mut url), Some(typed))
                if url.origin() == typed.origin() && url.query().is_none() =>
            {
                url.set_query(typed.query());
                url.into()
            }
            _ => stored.into(),
        }
    }

    pub(crate) fn pins_keys(&self) -> bool {
        self.jwks.is_some() || self.keys.is_some()
    }

    pub(crate) fn shows(&self, skill: &AgentSkill, level: Disclosure) -> bool {
        level == Disclosure::Extended || !self.extended_skills.contains(&skill.id)
    }

    /// Where the card or the tool list comes from. A command's arguments may hold a secret.
    pub(crate) fn source(&self) -> String {
        let program = self.program.as_ref().and_then(|program| program.command.first());
        program.map_or_else(|| self.url.clone(), |program| format!("stdio:{program}"))
    }

    /// Changes when the operator points the agent's name at another place.
    pub(crate) fn address(&self) -> String {
        format!("{} {}", self.source(), self.endpoint.as_deref().unwrap_or_default())
    }

    pub(crate) fn client_options(&self, level: Disclosure, limits: Limits) -> ClientOptions {
        let mut options = ClientOptions::default();
        options.credential = self.credential(level);
        options.bindings.clone_from(&self.transports);
        options.version = self.a2a_version;
        options.endpoint.clone_from(&self.endpoint);
        options.timeout = self.timeout.unwrap_or(options.timeout);
        (options.limits, options.base) = (limits, self.base_call());
        options
    }

    /// Fails if neither the settings nor `card` say where tokens come from.
    pub(crate) fn check_oauth_offer(&self, card: &Card) -> Result<(), Error> {
        self.oauth_clients().try_for_each(|client| Offer::choose(client, Some(card)).map(drop))
    }

    /// The hosts that the operator typed. The host of a card file is this machine.
    pub(crate) fn typed_hosts(&self) -> Vec<String> {
        let host = |reference: &str| typed_url(reference)?.host_str().map(str::to_owned);
        let own = host(&self.url).or(Some("localhost".into())).filter(|_| !self.imported);
        let servers = self
            .oauth_clients()
            .chain(self.exchange())
            .take(1)
            .flat_map(|it| [&it.issuer, &it.token_url]);
        let others = [&self.endpoint, &self.jwks].into_iter().chain(servers).flatten();
        let replicas = self.replicas.iter().flat_map(|it| &it.listed).map(|replica| &replica.url);
        own.into_iter().chain(others.chain(replicas).filter_map(|url| host(url))).collect()
    }
}

/// An address as an operator may type it, unless it is a file's.
pub(super) fn typed_url(reference: &str) -> Option<url::Url> {
    let is_grpc = reference.starts_with("grpc") && reference.contains("://");
    match reference.replacen("grpc", "http", usize::from(is_grpc)).parse().ok()? {
        Reference::Url(url) => Some(url),
        Reference::File(_) => None,
    }
}

fn secret(body: &AgentBody, level: Disclosure) -> Result<Option<Secret>, Error> {
    let (bearer, api_key, basic) = match level {
        Disclosure::Public => (&body.bearer, &body.api_key, &body.basic),
        Disclosure::Extended => {
            (&body.extended_bearer, &body.extended_api_key, &body.extended_basic)
        }
    };
    let fixed = match (bearer, api_key, basic, body.registration(level)) {
        (None, None, None, None) => return Ok(None),
        (None, None, None, Some(client)) => {
            let refresh_token = body.first_refresh_token(level).map(String::from);
            return Ok(Some(Secret::OAuth { client: Box::new(client), refresh_token }));
        }
        (Some(token), None, None, None) => Credential::Bearer(token.clone()),
        (None, Some(key), None, None) => Credential::ApiKey(key.clone()),
        (None, None, Some(pair), None) => {
            let parts = pair.split_once(':');
            let (user, password) =
                parts.ok_or_else(|| invalid("a Basic credential is written USER:PASSWORD"))?;
            Credential::Basic { user: user.into(), password: password.into() }
        }
        _ => return Err(several_credentials()),
    };
    // This fails if the credential cannot be the value of a header.
    Call::default().with_credential(&fixed, &AgentCard::default())?;
    Ok(Some(Secret::Fixed(fixed)))
}

fn several_credentials() -> Error {
    invalid("give one credential for each level, or --forward-auth alone")
}

fn host(given: &str) -> Result<String, Error> {
    let host = given.to_ascii_lowercase();
    if host.contains('@') || host.parse::<http::uri::Authority>().is_err() {
        return Err(invalid(format!(
            "--host takes a name and perhaps a port, such as billing.example:7700, not {host:?}"
        )));
    }
    Ok(host)
}
