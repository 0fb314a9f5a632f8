//! Where a delegation token travels: in a header of its own, and in W3C baggage.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

const DELEGATION: HeaderName = HeaderName::from_static("attache-delegation");
const BAGGAGE: HeaderName = HeaderName::from_static("baggage");
/// How the baggage entry begins.
pub(super) const ENTRY: &str = "attache-delegation=";
/// W3C's limits. OpenTelemetry drops all of a longer baggage.
const MAX_BYTES: usize = 8192;
const MAX_ENTRIES: usize = 180;

/// The tokens of a request, that of the header first.
pub(super) fn tokens(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let own = headers.get(DELEGATION).map(|value| value.as_bytes().trim_ascii());
    own.into_iter().chain(entries(headers).filter_map(token_in).take(1))
}

fn entries(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(BAGGAGE).into_iter();
    let entries = lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    entries.map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty())
}

fn token_in(entry: &[u8]) -> Option<&[u8]> {
    let rest = entry.strip_prefix(DELEGATION.as_str().as_bytes())?;
    let value = rest.trim_ascii_start().strip_prefix(b"=")?;
    Some(value.split(|byte| *byte == b';').next()?.trim_ascii())
}

/// Takes the caller's own token out of the baggage that goes on, and adds `entry`, which is
/// [`ENTRY`] and a token. Returns false if some of the caller's entries had to make room.
pub(super) fn replace(headers: &mut HeaderMap, entry: Option<String>) -> bool {
    let entry = entry.map(Bytes::from);
    let (mut baggage, mut is_whole) = (entry.clone().unwrap_or_default(), true);
    if headers.contains_key(BAGGAGE) {
        if entry.is_none() && entries(headers).all(|other| token_in(other).is_none()) {
            return true;
        }
        // The token comes first, because whoever shortens a baggage cuts its end.
        let (mut joined, mut count) = (baggage.to_vec(), usize::from(entry.is_some()));
        for other in entries(headers).filter(|other| token_in(other).is_none()) {
            let comma: &[u8] = if joined.is_empty() { b"" } else { b"," };
            if count == MAX_ENTRIES || joined.len() + comma.len() + other.len() > MAX_BYTES {
                is_whole = false;
                continue;
            }
            joined.extend(comma.iter().chain(other));
            count += 1;
        }
        headers.remove(BAGGAGE);
        baggage = joined.into();
    }
    let token = entry.map(|entry| entry.slice(ENTRY.len()..)).unwrap_or_default();
    for (name, value) in [(DELEGATION, token), (BAGGAGE, baggage)] {
        if let Some(value) = HeaderValue::from_maybe_shared(value).ok().filter(|it| !it.is_empty())
        {
            headers.insert(name, value);
        }
    }
    is_whole
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_baggage(lists: &[&str]) -> HeaderMap {
        lists.iter().map(|list| (BAGGAGE, list.parse().unwrap())).collect()
    }

    fn replaced(lists: &[&str], token: Option<&str>) -> (Option<String>, bool) {
        let mut headers = with_baggage(lists);
        let is_whole = replace(&mut headers, token.map(|token| format!("{ENTRY}{token}")));
        assert_eq!(headers.get(DELEGATION).map(|it| it.to_str().unwrap()), token);
        (headers.get(BAGGAGE).map(|it| it.to_str().unwrap().to_owned()), is_whole)
    }

    #[test]
    fn a_token_is_found_in_any_spelling_that_baggage_allows() {
        let mut headers =
            with_baggage(&["attache-delegations=no", "a=1 , attache-delegation = T ;p"]);
        headers.insert(DELEGATION, " H ".parse().unwrap());
        assert_eq!(Vec::from_iter(tokens(&headers)), [b"H", b"T"]);
    }

    #[test]
    fn the_callers_token_is_replaced_and_its_other_entries_stay() {
        let given = ["a=1;p=2, attache-delegation=old", "b=%20"];
        for (lists, token, expected) in [
            (&given[..], Some("new"), Some("attache-delegation=new,a=1;p=2,b=%20")),
            (&given[..], None, Some("a=1;p=2,b=%20")),
            (&["attache-delegation=old"], None, None),
            (&["a = 1 , b=2"], None, Some("a = 1 , b=2")),
            (&[], Some("new"), Some("attache-delegation=new")),
        ] {
            assert_eq!(replaced(lists, token), (expected.map(String::from), true));
        }
    }

    #[test]
    fn entries_that_pass_a_limit_are_left_out_whole() {
        let (many, long) = (["k=v"; MAX_ENTRIES].join(","), format!("k={}", "v".repeat(8180)));
        let (kept, is_whole) = replaced(&[&many], Some("T"));
        assert_eq!((kept.unwrap().split(',').count(), is_whole), (MAX_ENTRIES, false));
        let short = Some("attache-delegation=T,b=2".into());
        assert_eq!(replaced(&[&long, "b=2"], Some("T")), (short, false));
    }
}
