//! Finds an agent's card from a host name, a URL or a file name. It is the first step of
//! [`crate::Client::connect`].

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use attache_protocol::card::Card;
use attache_protocol::{Error, ErrorKind};
use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::io::AsyncReadExt;
use url::Url;

use crate::call::VERSION;
use crate::egress::{Http, Range, classify};
use crate::framing::refuse_compressed;
use crate::{Call, Limits};

const WELL_KNOWN: [&str; 2] = [".well-known/agent-card.json", ".well-known/agent.json"];

/// Where to look for a card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    /// A card on disk.
    File(PathBuf),
    /// A base URL or a card's own.
    Url(Url),
}

impl FromStr for Reference {
    type Err = Error;

    /// A bare host gets `https`, unless it is plainly local: a private address or a name without dots.
    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let invalid = || {
            // A query may hold a key.
            let text = text.split('?').next().unwrap_or_default();
            let message = format!("{text:?} is not a host, an http or https URL, or a card file");
            Error::new(ErrorKind::InvalidParams, message)
        };
        if text.contains("://") {
            let url = Url::parse(text).map_err(|_| invalid())?;
            return match url.scheme() {
                "file" => url.to_file_path().map(Self::File).map_err(|()| invalid()),
                "http" | "https" => Ok(Self::Url(url)),
                _ => Err(invalid()),
            };
        }
        let first_segment = text.split('/').next().unwrap_or_default();
        let names_no_host = text.ends_with(".json")
            && (first_segment == text || !first_segment.contains(['.', ':']));
        if text.starts_with(['.', '/']) || names_no_host || Path::new(text).is_file() {
            return Ok(Self::File(text.into()));
        }
        let plain = Url::parse(&format!("http://{text}")).map_err(|_| invalid())?;
        let host = plain.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = match host.parse::<IpAddr>() {
            Ok(address) => classify(address) != Range::Public,
            Err(_) => !host.contains('.') || host.ends_with(".localhost"),
        };
        if is_local && plain.port() != Some(443) {
            return Ok(Self::Url(plain));
        }
        Url::parse(&format!("https://{text}")).map(Self::Url).map_err(|_| invalid())
    }
}

/// A card, and where it came from.
#[derive(Debug)]
pub struct Found {
    /// The card as it was published.
    pub card: Card,
    /// The URL that was asked, or `None` for a file.
    pub url: Option<Url>,
    /// The headers of the answer, which say how long the card may be cached.
    pub headers: HeaderMap,
}

/// Why no card was found.
#[derive(Debug)]
pub struct Miss {
    /// The reason, for a person to read.
    pub error: Error,
    /// The document that was found instead of a card, if there was one.
    pub document: Option<Bytes>,
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self { error, document: None }
    }
}

/// Tries the well-known paths under a URL, and the URL itself. `call` carries the credential.
pub async fn find_card(
    http: &Http,
    reference: &Reference,
    call: &Call,
    limits: &Limits,
) -> Result<Found, Error> {
    look_for_card(http, reference, call, limits).await.map_err(|miss| miss.error)
}

/// [`find_card`], whose error also has the document that was found instead of a card.
pub async fn look_for_card(
    http: &Http,
    reference: &Reference,
    call: &Call,
    limits: &Limits,
) -> Result<Found, Miss> {
    let base = match reference {
        Reference::File(path) => return read_file(path, limits).await,
        Reference::Url(url) => url,
    };
    let mut public = HeaderMap::new();
    public.insert(VERSION, HeaderValue::from_static("1.0"));
    public.insert(ACCEPT, HeaderValue::from_static("application/json, application/a2a+json"));
    let (mut tried, mut first_failure) = (Vec::new(), None);
    for url in candidates(base) {
        let fetched = http.get(&url, &public, &call.outgoing, limits.card_bytes).await?;
        let (shown, status) = (without_secrets(&url), fetched.status);
        let failure = match status {
            StatusCode::OK => match refuse_compressed(&fetched.headers)
                .and_then(|()| Card::read(fetched.body.clone()))
            {
                Ok(card) => return Ok(Found { card, url: Some(url), headers: fetched.headers }),
                Err(error) => Miss {
                    error: Error::new(error.kind(), format!("{shown}: {}", error.message())),
                    document: Some(fetched.body),
                },
            },
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let advice = if call.outgoing.is_empty() {
                    "the card needs a credential, such as --bearer or --api-key"
                } else {
                    "it refuses the credential"
                };
                Error::new(
                    ErrorKind::Unauthenticated,
                    format!("{shown} answered {status}: {advice}"),
                )
                .into()
            }
            _ => {
                tried.push(format!("{shown} ({status})"));
                continue;
            }
        };
        first_failure.get_or_insert(failure);
    }
    Err(first_failure.unwrap_or_else(|| {
        Error::new(ErrorKind::AgentNotFound, format!("no Agent Card at {}", tried.join(" or ")))
            .into()
    }))
}

fn candidates(base: &Url) -> Vec<Url> {
    let path = base.path().trim_end_matches('/');
    if path.ends_with(".json") {
        return vec![base.clone()];
    }
    let under = WELL_KNOWN.map(|name| {
        let mut url = base.clone();
        url.set_path(&format!("{path}/{name}"));
        url
    });
    under.into_iter().chain((!path.is_empty()).then(|| base.clone())).collect()
}

fn without_secrets(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

async fn read_file(path: &Path, limits: &Limits) -> Result<Found, Miss> {
    let about = |kind, problem: &dyn std::fmt::Display| {
        Error::new(kind, format!("{}: {problem}", path.display()))
    };
    let mut bytes = Vec::new();
    let read = async {
        tokio::fs::File::open(path)
            .await?
            .take(limits.card_bytes as u64 + 1)
            .read_to_end(&mut bytes)
            .await
    };
    if read.await.map_err(|error| about(ErrorKind::AgentNotFound, &error.kind()))?
        > limits.card_bytes
    {
        return Err(about(
            ErrorKind::InvalidCard,
            &crate::limits::too_large(limits.card_bytes).message(),
        )
        .into());
    }
    let bytes = Bytes::from(bytes);
    let card = Card::read(bytes.clone()).map_err(|error| Miss {
        error: about(error.kind(), &error.message()),
        document: Some(bytes),
    })?;
    Ok(Found { card, url: None, headers: HeaderMap::new() })
}
