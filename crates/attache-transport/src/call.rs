//! What travels beside a request: service parameters, extensions and credentials.

use std::fmt;
use std::sync::Arc;

use attache_protocol::codec::{Losses, Repairs};
use attache_protocol::{AgentCard, Dialect, Error, ErrorKind, Scheme};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::{Mutex, MutexGuard};

use crate::transcript::Transcript;

pub(crate) const VERSION: HeaderName = HeaderName::from_static("a2a-version");
pub(crate) const EXTENSIONS: HeaderName = HeaderName::from_static("a2a-extensions");
pub(crate) const EXTENSIONS_03: HeaderName = HeaderName::from_static("x-a2a-extensions");
pub(crate) const RECEIPT: HeaderName = HeaderName::from_static("attache-receipt");

/// One call's service parameters (§3.2.6), and what became known while it was made.
///
/// A server hands one to its agent; a client's user starts from `Call::default()`. Headers that
/// were received are never sent on, so an agent can pass its `Call` to a client safely.
#[derive(Clone, Default)]
pub struct Call {
    pub(crate) dialect: Option<Dialect>,
    pub(crate) extensions: Vec<String>,
    pub(crate) received: HeaderMap,
    pub(crate) received_query: String,
    received_body: Bytes,
    pub(crate) outgoing: HeaderMap,
    pub(crate) outgoing_query: Vec<(String, String)>,
    notes: Arc<Mutex<Notes>>,
}

/// What the layers under a call found out. Clones of a [`Call`] share them.
#[derive(Debug, Default)]
pub struct Notes {
    /// The dialect of the latest request that left. `None` if none has.
    pub upstream: Option<Dialect>,
    /// What a translation could not carry.
    pub losses: Losses,
    /// What was corrected in the agent's answers.
    pub repairs: Repairs,
    /// The URIs of the extensions that the agent acted on.
    pub activated: Vec<String>,
    /// The id of a gateway's receipt for the call.
    pub receipt: Option<String>,
    /// Which of an agent's replicas a gateway has called.
    pub replica: Option<String>,
    /// Set before the call, by whoever makes calls for several callers.
    pub owner: Option<Owner>,
    /// Set before the call, by whoever wants to see what the agent was sent and what it answered.
    pub transcript: Option<Box<Transcript>>,
}

/// Stands for the caller on whose behalf a call is made. HTTP+JSON has no request ids, so its
/// connections are reused only for the same owner: a stray second answer then reaches no other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner(pub u64);

impl Notes {
    /// Records an extension once, although each poll of a task may name it again.
    pub(crate) fn activate(&mut self, uri: String) {
        if !self.activated.contains(&uri) {
            self.activated.push(uri);
        }
    }
}

impl Call {
    /// The dialect in which a server received the call.
    pub fn dialect(&self) -> Option<Dialect> {
        self.dialect
    }

    /// A header, or gRPC metadata, that a server received.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.received.get(name)?.to_str().ok()
    }

    /// The URIs of the extensions that the caller asks for.
    pub fn extensions(&self) -> &[String] {
        &self.extensions
    }

    /// Tells the caller that the agent acted on an extension.
    pub fn activate_extension(&self, uri: impl Into<String>) {
        self.notes().activate(uri.into());
    }

    /// Asks for an extension.
    #[must_use]
    pub fn with_extension(mut self, uri: impl Into<String>) -> Self {
        self.extensions.push(uri.into());
        self
    }

    /// Adds a header, or gRPC metadata, for a client to send.
    pub fn with_header(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let invalid = |problem: String| Error::new(ErrorKind::InvalidParams, problem);
        let name: HeaderName =
            name.parse().map_err(|_| invalid(format!("{name:?} is not a header name")))?;
        let mut value = HeaderValue::from_str(value).map_err(|_| {
            invalid(format!(
                "the value for {name} has a line break, a control character or one outside ASCII"
            ))
        })?;
        value.set_sensitive(true);
        self.outgoing.append(name, value);
        Ok(self)
    }

    /// Adds a credential, in the place that the security schemes of `card` name.
    pub fn with_credential(
        mut self,
        credential: &Credential,
        card: &AgentCard,
    ) -> Result<Self, Error> {
        let schemes = card.security_schemes.values().filter_map(|entry| entry.scheme.as_ref());
        let mut key_schemes = schemes.filter_map(|scheme| match scheme {
            Scheme::ApiKey(key) if !key.name.is_empty() => {
                Some((key.location.as_str(), key.name.as_str()))
            }
            _ => None,
        });
        match credential {
            Credential::Bearer(token) => {
                self.with_header("authorization", &format!("Bearer {token}"))
            }
            Credential::Basic { user, password } => {
                let pair = STANDARD.encode(format!("{user}:{password}"));
                self.with_header("authorization", &format!("Basic {pair}"))
            }
            Credential::ApiKey(key) => {
                match key_schemes.next().unwrap_or(("header", "x-api-key")) {
                    ("query", name) => {
                        self.outgoing_query.push((name.into(), key.clone()));
                        Ok(self)
                    }
                    ("cookie", name) => self.with_header("cookie", &format!("{name}={key}")),
                    (_, name) => self.with_header(name, key),
                }
            }
        }
    }

    /// The dialect in which a client made the call.
    pub fn dialect_used(&self) -> Option<Dialect> {
        self.notes().upstream
    }

    /// The id of the call's receipt, if it went through an attache gateway.
    pub fn receipt(&self) -> Option<String> {
        self.notes().receipt.clone()
    }

    /// JSON pointers to what a translation could not carry.
    pub fn losses(&self) -> Vec<String> {
        self.notes().losses.as_slice().to_vec()
    }

    /// The names of the faults that were corrected in the agent's answers, such as `mixed-version`.
    pub fn repairs(&self) -> Vec<String> {
        self.notes().repairs.names()
    }

    #[doc(hidden)]
    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock()
    }

    /// The same outgoing parameters for another call, with notes of its own.
    #[doc(hidden)]
    #[must_use]
    pub fn again(&self) -> Self {
        Self {
            extensions: self.extensions.clone(),
            outgoing: self.outgoing.clone(),
            outgoing_query: self.outgoing_query.clone(),
            ..Self::default()
        }
    }

    /// A call with the same dialect and notes, and nothing else.
    #[doc(hidden)]
    #[must_use]
    pub fn notes_only(&self) -> Self {
        Self { dialect: self.dialect, notes: Arc::clone(&self.notes), ..Self::default() }
    }

    /// The received headers and query.
    #[doc(hidden)]
    pub fn received(&self) -> (&HeaderMap, &str) {
        (&self.received, &self.received_query)
    }

    /// For a call that is made again from what was stored of it.
    #[doc(hidden)]
    #[must_use]
    pub fn with_received_query(self, received_query: String) -> Self {
        Self { received_query, ..self }
    }

    /// Keeps the request's body until [`Call::forget_received`].
    #[doc(hidden)]
    pub fn set_received_body(&mut self, body: Bytes) {
        self.received_body = body;
    }

    /// What [`Call::set_received_body`] was given.
    #[doc(hidden)]
    pub fn received_body(&self) -> &[u8] {
        &self.received_body
    }

    /// The headers and query parameters to send.
    #[doc(hidden)]
    pub fn outgoing(&mut self) -> (&mut HeaderMap, &mut Vec<(String, String)>) {
        (&mut self.outgoing, &mut self.outgoing_query)
    }

    /// [`Call::outgoing`], to read.
    #[doc(hidden)]
    pub fn to_send(&self) -> (&HeaderMap, &[(String, String)]) {
        (&self.outgoing, &self.outgoing_query)
    }

    /// Frees the received headers and body, which hold on to the connection's read buffer.
    #[doc(hidden)]
    pub fn forget_received(&mut self) {
        (self.received, self.received_body) = Default::default();
    }

    /// The same call, as if a server had received it in `dialect`.
    #[doc(hidden)]
    #[must_use]
    pub fn received_in(self, dialect: Dialect) -> Self {
        Self { dialect: Some(dialect), ..self }
    }

    /// A call that came in with these headers by some other way than a [`crate::Server`].
    #[doc(hidden)]
    pub fn from_headers(received: HeaderMap) -> Self {
        Self { extensions: extension_list(&received), received, ..Self::default() }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("dialect", &self.dialect).finish_non_exhaustive()
    }
}

/// The URIs under both names of the extensions header, each once.
pub(crate) fn extension_list(headers: &HeaderMap) -> Vec<String> {
    const MAX_EXTENSIONS: usize = 64;
    let values = [EXTENSIONS, EXTENSIONS_03].into_iter().flat_map(|name| headers.get_all(name));
    let mut uris = Vec::new();
    for uri in values.filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(',')) {
        let uri = uri.trim().to_owned();
        if !uri.is_empty() && !uris.contains(&uri) && uris.len() < MAX_EXTENSIONS {
            uris.push(uri);
        }
    }
    uris
}

/// A secret that proves who is calling.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credential {
    /// A token, sent as `Authorization: Bearer`.
    Bearer(String),
    /// Sent where the card's API key scheme says, or else as `X-API-Key`.
    ApiKey(String),
    /// Sent as `Authorization: Basic`.
    Basic {
        /// The user's name.
        user: String,
        /// The user's password.
        password: String,
    },
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credential")
    }
}
