//! Follows redirects, for calls to agents, calls to MCP servers and fetches of documents.
//!
//! The caller sends each request itself, so every hop passes the egress guard.

use std::fmt::Display;

use http::header::LOCATION;
use http::{HeaderMap, Response, StatusCode};
use url::Url;

use super::Fetched;

pub(super) const MAX_FETCH_REDIRECTS: usize = 5;

/// Which redirects to follow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Policy {
    /// For a request with a body and a credential: one 307 or 308 within the origin, which is how
    /// web frameworks add or remove a trailing slash.
    WithinOrigin,
    /// For a GET of a document: up to five of any kind, to any origin.
    AnyOrigin,
}

/// Where a redirect leads.
pub(crate) struct Hop {
    pub(crate) url: Url,
    /// This hop or an earlier one is at another origin than the first request, so it must get no
    /// credential.
    pub(crate) has_left_origin: bool,
}

/// An answer that may be a redirect.
pub(crate) trait Head {
    fn head(&self) -> (StatusCode, &HeaderMap);
}

impl<B> Head for Response<B> {
    fn head(&self) -> (StatusCode, &HeaderMap) {
        (self.status(), self.headers())
    }
}

impl Head for Fetched {
    fn head(&self) -> (StatusCode, &HeaderMap) {
        (self.status, &self.headers)
    }
}

impl Policy {
    /// Calls `send` with `None` for the request to `start`, and then with each hop. Returns the
    /// last answer, which is itself a redirect if the policy does not allow following it.
    pub(crate) async fn follow<A: Head, E, F: Future<Output = Result<A, E>>>(
        self,
        start: &impl Display,
        mut send: impl FnMut(Option<&Hop>) -> F,
    ) -> Result<A, E> {
        let mut hops_left = if self == Self::WithinOrigin { 1 } else { MAX_FETCH_REDIRECTS };
        let mut hop: Option<Box<Hop>> = None;
        loop {
            let answer = send(hop.as_deref()).await?;
            if hops_left == 0 || !answer.head().0.is_redirection() {
                return Ok(answer);
            }
            // Parsed only now, because most calls are not redirected.
            let first =
                || Some(Hop { url: start.to_string().parse().ok()?, has_left_origin: false });
            let from = hop.map(|hop| *hop).or_else(first);
            hop = from.and_then(|from| {
                let url = self.target(&from.url, &answer)?;
                let has_left_origin = from.has_left_origin || url.origin() != from.url.origin();
                Some(Box::new(Hop { url, has_left_origin }))
            });
            if hop.is_none() {
                return Ok(answer);
            }
            hops_left -= 1;
        }
    }

    /// Where an answer from `from` redirects to, if the policy allows that.
    pub(super) fn target(self, from: &Url, answer: &impl Head) -> Option<Url> {
        let (status, headers) = answer.head();
        let location = headers.get(LOCATION)?.to_str().ok()?;
        match (self, status.as_u16()) {
            (Self::WithinOrigin, 307 | 308) => {
                from.join(location).ok().filter(|url| url.origin() == from.origin())
            }
            (Self::AnyOrigin, 300..400) => from.join(location).ok(),
            _ => None,
        }
    }
}
