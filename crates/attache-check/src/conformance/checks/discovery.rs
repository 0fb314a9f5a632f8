//! How the card is served (§8.2, §8.6).

use attache_protocol::card::Card;
use attache_protocol::{Error, ErrorKind};
use attache_transport::Limits;
use attache_transport::internal::{Found, Miss, Reference, look_for_card, media_type};
use http::header::{ACCEPT, CACHE_CONTROL, ETAG, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::time::timeout;
use url::Url;

use crate::conformance::Plan;
use crate::conformance::catalogue::Id;
use crate::conformance::sheet::{Sheet, Verdict};
use crate::secrets::header_lines;

/// What came of looking for a card.
pub struct Discovery {
    asked: Reference,
    found: Result<Found, Miss>,
}

impl Discovery {
    pub(crate) async fn make(plan: &Plan, reference: &Reference) -> Self {
        let (http, limits) = (plan.http.unshared(), Limits::default());
        let look = look_for_card(&http, reference, &plan.call, &limits);
        let late = format!("no card came within {:?}", plan.timeout);
        let late = |_| Err(Error::new(ErrorKind::Timeout, late).into());
        Self {
            asked: reference.clone(),
            found: timeout(plan.timeout, look).await.unwrap_or_else(late),
        }
    }

    pub fn card(&self) -> Result<&Card, &Error> {
        self.found.as_ref().map(|found| &found.card).map_err(|miss| &miss.error)
    }

    /// Where the card was found, or else looked for.
    pub fn url(&self) -> Option<&Url> {
        match (&self.found, &self.asked) {
            (Ok(found), _) => found.url.as_ref(),
            (_, Reference::Url(url)) => Some(url),
            _ => None,
        }
    }

    pub(super) async fn judge(&self, plan: &Plan, sheet: &Sheet) {
        let request =
            self.url().map(|url| format!("GET {url}\na2a-version: 1.0")).unwrap_or_default();
        let (url, headers) = match &self.found {
            Ok(Found { url: Some(url), headers, .. }) => (url, headers),
            Ok(_) => return,
            Err(Miss { error, document }) => {
                let verdict = match error.kind() {
                    ErrorKind::Unauthenticated => Verdict::skip(error.message()),
                    _ => Verdict::Fail(error.message().into()),
                };
                let answer =
                    document.as_deref().map_or(error.message().into(), String::from_utf8_lossy);
                sheet.note(Id::CardFound, verdict, || Some((request, answer.into())));
                sheet.skip(&[Id::CardType], "no card was served");
                return sheet.skip_area("discovery.", "no card was served");
            }
        };
        let shown = |status: StatusCode, headers: &HeaderMap| {
            format!("HTTP {status}\n{}", header_lines(headers))
        };
        let exhibit = (request.clone(), shown(StatusCode::OK, headers));
        let note = |id, verdict| sheet.note(id, verdict, || Some(exhibit.clone()));
        note(Id::CardFound, Verdict::Pass);
        note(
            Id::WellKnown,
            match url.path() {
                path if path.ends_with("/.well-known/agent-card.json") => Verdict::Pass,
                _ if self.asked == Reference::Url(url.clone()) => {
                    Verdict::skip("the card's own URL was given")
                }
                path => Verdict::Fail(format!("the card is only at {path}")),
            },
        );
        let kind = media_type(headers).to_ascii_lowercase();
        let is_json = kind == "application/json" || kind.ends_with("+json");
        note(Id::CardType, Verdict::require(is_json, format!("its type is {kind:?}")));
        let mut directives =
            headers.get_all(CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
        let has_age = directives.any(|list| list.to_ascii_lowercase().contains("max-age="));
        note(Id::MaxAge, Verdict::require(has_age, "it has no Cache-Control with max-age"));
        note(Id::Etag, Verdict::require(headers.contains_key(ETAG), "it has no ETag"));
        let Some(tag) = headers.get(ETAG) else {
            return sheet.skip(&[Id::Revalidation], "the card has no ETag");
        };
        let mut asking = HeaderMap::from_iter([(IF_NONE_MATCH, tag.clone())]);
        asking.insert("a2a-version", HeaderValue::from_static("1.0"));
        asking.insert(ACCEPT, HeaderValue::from_static("application/json, application/a2a+json"));
        let http = plan.http.unshared();
        let again = http.get(url, &asking, plan.call.to_send().0, Limits::default().card_bytes);
        let (verdict, answer) = match timeout(plan.timeout, again).await {
            Ok(Ok(again)) => {
                let verdict = match again.status {
                    StatusCode::NOT_MODIFIED => Verdict::Pass,
                    StatusCode::OK if again.headers.get(ETAG) != Some(tag) => {
                        Verdict::skip("the ETag has changed")
                    }
                    StatusCode::TOO_MANY_REQUESTS => {
                        Verdict::skip("the agent limits the rate of calls")
                    }
                    status => Verdict::Fail(format!("expected HTTP 304, got {status}")),
                };
                (verdict, shown(again.status, &again.headers))
            }
            _ => (Verdict::Fail("the second request got no answer".into()), String::new()),
        };
        let request = format!("GET {url}\n{}", header_lines(&asking));
        sheet.note(Id::Revalidation, verdict, || Some((request, answer)));
    }
}
