//! How an interface's TLS is set up (§7.1, §7.2, §13.4). No credential or request is sent.

use http::header::STRICT_TRANSPORT_SECURITY;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use url::Url;

use crate::conformance::catalogue::Id;
use crate::conformance::probe::Probe;
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::Answer;
use crate::conformance::wire::hello::{self, Choice, OLD_VERSIONS, Offer, WEAK_CIPHERS};

/// `plain` is the answer to an ordinary call.
pub(super) async fn judge(probe: &Probe<'_>, plain: &Answer) {
    let Some(url) = probe.interface.http_url().ok().filter(|url| url.scheme() == "https") else {
        return probe.sheet.skip_area("tls.", "the interface has no TLS");
    };
    if plain.status != 0 {
        let header = plain.headers.get(STRICT_TRANSPORT_SECURITY);
        let verdict = Verdict::unless(hsts_flaw(header.and_then(|value| value.to_str().ok())));
        probe.sheet.note(Id::Hsts, verdict, || Some(plain.exhibit()));
    }
    let reason = match timeout(probe.plan.timeout, probe.plan.http.handshake(&url)).await {
        Ok(Ok(handshake)) => {
            judge_handshakes(probe, &url, handshake.certificate_problem, &handshake.is_tls13).await;
            handshake.is_tls13.err().unwrap_or("the interface does not answer".into())
        }
        Ok(Err(error)) => error.message().into(),
        Err(_) => "the TLS handshake timed out".into(),
    };
    probe.sheet.skip_area("tls.", &reason);
}

async fn judge_handshakes(
    probe: &Probe<'_>,
    url: &Url,
    certificate_problem: Option<String>,
    is_tls13: &Result<bool, String>,
) {
    let note = |id, offer: &str, problem: Option<String>| {
        let origin = url.origin().ascii_serialization();
        let exhibit = || Some((format!("A handshake with {origin}: {offer}"), problem.clone()?));
        probe.sheet.note(id, Verdict::unless(problem.clone()), exhibit);
    };
    let usual = "TLS 1.3 or 1.2";
    if certificate_problem.is_some() || is_tls13.is_ok() {
        let problem = certificate_problem.map(|cause| format!("it does not verify: {cause}"));
        note(Id::Certificate, usual, problem);
    }
    if let Ok(is_tls13) = is_tls13 {
        note(Id::Tls13, usual, (!is_tls13).then(|| "the server chose TLS 1.2".into()));
    }
    let offers = [
        (Id::OldTls, &OLD_VERSIONS, "TLS 1.1 or older"),
        (Id::WeakCiphers, &WEAK_CIPHERS, "only null, export, anonymous, RC4, DES and 3DES suites"),
    ];
    for (id, offer, words) in offers.into_iter().filter(|(id, ..)| probe.has(*id)) {
        match timeout(probe.plan.timeout, reply_to(probe, url, offer)).await {
            Ok(Some(Some(choice))) => {
                let (version, suite) = (choice.version_name(), choice.suite);
                let problem = format!("the server took {version} with the suite {suite:#06x}");
                note(id, words, Some(problem));
            }
            // A server that refuses every handshake shows nothing by refusing this one.
            Ok(Some(None)) if is_tls13.is_ok() => note(id, words, None),
            Ok(Some(None)) => {}
            _ => probe.sheet.skip(&[id], "the server neither took nor refused the offer"),
        }
    }
}

/// The server's choice, or `Some(None)` if it refuses. `None` if the offer could not be made.
async fn reply_to(probe: &Probe<'_>, url: &Url, offer: &Offer) -> Option<Option<Choice>> {
    let mut socket = probe.plan.http.connect_without_tls(url).await.ok()?;
    socket.write_all(&offer.client_hello(url.host())).await.ok()?;
    let mut reply = Vec::new();
    while reply.len() < hello::ENOUGH_BYTES
        && !hello::is_refusal(&reply)
        && offer.taken_in(&reply).is_none()
    {
        // Some servers refuse by closing or resetting the connection.
        if socket.read_buf(&mut reply).await.unwrap_or(0) == 0 {
            break;
        }
    }
    Some(offer.taken_in(&reply))
}

/// RFC 6797 §6.1: `max-age` is required, and 0 turns the policy off.
fn hsts_flaw(header: Option<&str>) -> Option<&'static str> {
    let Some(header) = header else { return Some("the answer has no Strict-Transport-Security") };
    let mut directives = header.split(';').filter_map(|directive| directive.split_once('='));
    let age = directives.find(|(name, _)| name.trim().eq_ignore_ascii_case("max-age"));
    let seconds = age.and_then(|(_, value)| value.trim().trim_matches('"').parse::<u64>().ok());
    (seconds.unwrap_or(0) == 0).then_some("Strict-Transport-Security has no max-age above 0")
}

#[cfg(test)]
mod tests {
    use super::hsts_flaw;

    #[test]
    fn hsts_needs_a_lifetime() {
        for header in ["max-age=31536000", "includeSubDomains; Max-Age=\"60\""] {
            assert_eq!(hsts_flaw(Some(header)), None);
        }
        for header in [None, Some(""), Some("max-age=0"), Some("preload"), Some("max-age=x")] {
            assert!(hsts_flaw(header).is_some(), "{header:?}");
        }
    }
}
