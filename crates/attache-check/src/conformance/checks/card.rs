//! What the card says, and its signatures (§4.4, §8.3, §8.4).

use attache_protocol::card::{Card, Finding, KeySet, Level, SignatureStatus, SignedForm, lint};
use attache_transport::Limits;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT;
use futures_util::future::join_all;
use http::HeaderMap;
use serde_json::Value;

use crate::conformance::catalogue::Id;
use crate::conformance::sheet::{Sheet, Verdict};
use crate::conformance::wire::view::{items, text};
use crate::conformance::{CHECKS, Checked, Outcome, Plan, Subject};

/// The check that an error of the linter counts against.
pub(super) fn check_of(finding: &Finding) -> Option<Id> {
    (finding.level == Level::Error).then_some(match finding.rule {
        "plain-http" => Id::CardTls,
        "no-usable-interface"
        | "url-not-absolute"
        | "binding-spelling"
        | "version-without-interfaces" => Id::CardInterfaces,
        "signature-not-jws" => Id::SignatureHeader,
        _ if finding.pointer.starts_with("/security") => Id::CardSecurity,
        _ => Id::CardSchema,
    })
}

pub(super) fn describe(finding: &Finding) -> String {
    format!("{}: {} ({})", finding.pointer, finding.message, finding.fix)
}

/// Lists the linter's errors in the rows that they failed, so that a baseline can tell a new one.
pub(crate) fn name_findings(card: &Card, rows: &mut [Checked]) {
    for finding in lint(card.bytes()).findings {
        let Some(id) = check_of(&finding).map(|key| CHECKS[key as usize].id) else { continue };
        let failed = rows.iter_mut().find(|row| row.id == id && row.result == Outcome::Fail);
        if let Some(row) = failed {
            row.findings.push(format!("{} {}", finding.rule, finding.pointer));
        }
    }
}

pub(super) async fn judge(plan: &Plan, subject: &Subject, sheet: &Sheet) {
    let (card, findings) = (&subject.card, lint(subject.card.bytes()).findings);
    let document = String::from_utf8_lossy(card.bytes());
    let json: Value =
        serde_json::from_str(document.trim_start_matches('\u{feff}')).unwrap_or_default();
    let note = |id, verdict| {
        sheet.note(id, verdict, || Some(("The Agent Card".into(), document.to_string())))
    };
    let verdict_on = |id| {
        let own = findings.iter().filter(|finding| check_of(finding) == Some(id));
        let problems: Vec<_> = own.map(describe).collect();
        Verdict::require(problems.is_empty(), problems.join("; "))
    };
    note(Id::CardSchema, verdict_on(Id::CardSchema));
    note(Id::CardInterfaces, verdict_on(Id::CardInterfaces));
    note(
        Id::CardInterfaces,
        Verdict::unless(subject.interfaces.as_ref().err().map(|error| error.message())),
    );
    note(
        Id::CardSecurity,
        match verdict_on(Id::CardSecurity) {
            Verdict::Pass if json.get("securitySchemes").is_none() => {
                Verdict::skip("the card declares no security scheme")
            }
            verdict => verdict,
        },
    );
    let has_tls =
        card.interfaces().iter().any(|one| one.http_url().is_ok_and(|url| url.scheme() == "https"));
    note(
        Id::CardTls,
        match verdict_on(Id::CardTls) {
            Verdict::Pass if !has_tls => Verdict::skip("the card gives no public address"),
            verdict => verdict,
        },
    );
    let mut versions =
        items(&json, "supportedInterfaces").iter().map(|one| text(one, "protocolVersion"));
    let with_patch = versions.find(|version| version.split('.').count() > 2);
    note(
        Id::CardVersions,
        Verdict::unless(
            with_patch.map(|version| format!("an interface has the version {version}")),
        ),
    );

    if items(&json, "signatures").is_empty() {
        return sheet.skip_area("signature.", "the card is not signed");
    }
    note(Id::SignatureHeader, verdict_on(Id::SignatureHeader));
    for (index, signature) in items(&json, "signatures").iter().enumerate() {
        let bytes =
            URL_SAFE_NO_PAD_INDIFFERENT.decode(text(signature, "protected")).unwrap_or_default();
        let header: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let problem = format!("signature {index} has the protected header {header}");
        let is_whole =
            !["", "none"].contains(&text(&header, "alg")) && !text(&header, "kid").is_empty();
        note(Id::SignatureHeader, Verdict::require(is_whole, &problem));
        note(Id::SignatureType, Verdict::require(header["typ"] == "JOSE", problem));
    }
    let (valid, canonical) = verify(plan, card).await;
    note(Id::SignatureValid, valid);
    note(Id::SignatureForm, canonical);
}

/// Whether a signature holds, and whether it does over the form of §8.4.1.
async fn verify(plan: &Plan, card: &Card) -> (Verdict, Verdict) {
    let mut keys = plan.keys.clone();
    if keys.is_empty() {
        let named = join_all(card.key_urls().into_iter().map(|url| keys_at(plan, url))).await;
        named.into_iter().flatten().for_each(|set| keys.extend(set));
    }
    let signature = card.verify(&keys, &KeySet::default());
    let valid = match signature.status {
        SignatureStatus::Verified | SignatureStatus::Partial => Verdict::Pass,
        SignatureStatus::Invalid => Verdict::Fail("no signature matches the card's content".into()),
        _ => Verdict::skip(
            "the signer's key is not at hand; pin it in the gateway, or use `attache check --jwks`",
        ),
    };
    let canonical = match signature.form {
        None => Verdict::skip("no signature could be verified"),
        Some(SignedForm::Spec) => Verdict::Pass,
        Some(SignedForm::Whole) => {
            Verdict::skip("it covers fields whose canonical form the specification leaves open")
        }
        Some(form) => Verdict::Fail(format!(
            "the signature holds only over the SDKs' {form} form, which drops empty values that §8.4.1 keeps"
        )),
    };
    (valid, canonical)
}

async fn keys_at(plan: &Plan, url: String) -> Option<KeySet> {
    let (url, none) = (url.parse().ok()?, HeaderMap::new());
    let fetch = plan.http.get(&url, &none, &none, Limits::default().card_bytes);
    KeySet::read(&tokio::time::timeout(plan.timeout, fetch).await.ok()?.ok()?.body).ok()
}
