//! Authentication and the extended card (§7.4, §13.1, §13.3).

use attache_protocol::card::lint;
use attache_protocol::{AgentCard, Binding, Scheme};
use attache_transport::{Call, Credential};

use super::{Findings, card};
use crate::conformance::catalogue::Id;
use crate::conformance::probe::Probe;
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::view::text;
use crate::conformance::wire::{Answer, Ask, Class, NO_CARD, UNSUPPORTED, new_id};

const BY_CERTIFICATE: &str = "a client certificate may be the credential, and every call has it";

fn schemes(card: &AgentCard) -> impl Iterator<Item = &Scheme> {
    card.security_schemes.values().filter_map(|entry| entry.scheme.as_ref())
}

fn takes_certificates(card: &AgentCard) -> bool {
    schemes(card).any(|scheme| matches!(scheme, Scheme::Mtls(_)))
}

/// Why a call without credentials need not be refused, if it need not.
fn excuse(card: &AgentCard) -> Option<&'static str> {
    let ways = &card.security_requirements;
    if ways.is_empty() || ways.iter().any(|way| way.schemes.is_empty()) {
        return Some("the card requires no credential");
    }
    takes_certificates(card).then_some(BY_CERTIFICATE)
}

/// A JSON-RPC code of the agent's own, where the card requires a credential, is taken to ask for one.
pub(super) fn own_refusal(probe: &Probe<'_>, answer: &Answer) -> Option<String> {
    let is_refused = answer.may_be_denial() && !probe.card.security_requirements.is_empty();
    is_refused.then(|| format!("the call needs a credential that the agent accepts ({answer})"))
}

/// A credential that nobody issued, in the places that the card names.
fn made_up(card: &AgentCard) -> Call {
    let is_basic = |scheme: &Scheme| matches!(scheme, Scheme::HttpAuth(http) if http.scheme.eq_ignore_ascii_case("basic"));
    let in_header = match schemes(card).any(is_basic) {
        true => Credential::Basic { user: "attache-check".into(), password: new_id() },
        false => Credential::Bearer(new_id()),
    };
    let has_key = schemes(card).any(|scheme| matches!(scheme, Scheme::ApiKey(_)));
    let given = [Some(in_header), has_key.then(|| Credential::ApiKey(new_id()))];
    let add =
        |call: Call, credential| call.clone().with_credential(&credential, card).unwrap_or(call);
    given.into_iter().flatten().fold(Call::default(), add)
}

fn denies(probe: &Probe<'_>, id: Id, answer: &Answer) {
    let problem = format!("{} got {answer}, not a refusal of the caller", answer.operation);
    probe.note(id, answer, Verdict::require(answer.may_be_denial(), problem));
}

/// Calls without a credential, and with a made-up one.
pub(super) async fn strangers(probe: &Probe<'_>, findings: &mut Findings) {
    let (card, nobody, unknown) = (probe.card, Call::default(), new_id());
    let read = probe.call(Ask::get(&unknown).by(&nobody)).await;
    if let Some(excuse) = excuse(card) {
        probe.sheet.skip(&[Id::AuthMissing, Id::AuthInvalid, Id::TaskScope], excuse);
    } else {
        denies(probe, Id::AuthMissing, &read);
        let others = [
            Some(Ask::cancel(&unknown)),
            probe.is_current().then(|| Ask::list(&unknown, None, "")),
            card.streams().then(|| Ask::subscribe(&unknown)),
            card.pushes().then(|| Ask::get_config(&unknown, &unknown)),
        ];
        for ask in others.into_iter().flatten() {
            denies(probe, Id::AuthMissing, &probe.call(ask.by(&nobody)).await);
        }
        denies(probe, Id::AuthInvalid, &probe.call(Ask::get(&unknown).by(&made_up(card))).await);
    }
    findings.anonymous.push(("reading a task", read));
    if !card.has_extended_card() {
        return probe
            .sheet
            .skip(&[Id::ExtendedGuard, Id::ExtendedCard], "the card declares no extended card");
    }
    if takes_certificates(card) {
        return probe.sheet.skip(&[Id::ExtendedGuard], BY_CERTIFICATE);
    }
    let bare = probe.call(Ask::extended_card().by(&nobody)).await;
    for answer in [&bare, &probe.call(Ask::extended_card().by(&made_up(card))).await] {
        let verdict = match answer.class() {
            Class::Served => {
                Verdict::Fail("the extended card was given without a valid credential".into())
            }
            _ if answer.may_be_denial() => Verdict::Pass,
            _ => Verdict::skip(format!("a stranger got {answer}")),
        };
        probe.note(Id::ExtendedGuard, answer, verdict);
    }
    findings.anonymous.push(("asking for the extended card", bare));
}

pub(super) async fn extended_card(probe: &Probe<'_>) {
    if !probe.card.has_extended_card() {
        return probe.refuses(Id::ExtendedAbsent, Ask::extended_card(), &UNSUPPORTED).await;
    }
    probe.sheet.skip(&[Id::ExtendedAbsent], "the card declares one");
    let answer = probe.call(Ask::extended_card()).await;
    let verdict = match answer.class() {
        // Protobuf cannot tell an empty field from a missing one, which the linter does.
        Class::Served if probe.interface.binding == Binding::Grpc => {
            Verdict::require(!text(answer.result(), "name").is_empty(), "the card has no name")
        }
        Class::Served => {
            let findings = lint(answer.result().to_string().as_bytes()).findings;
            let mut errors = findings
                .iter()
                .filter(|one| card::check_of(one).is_some_and(|id| id != Id::CardTls));
            Verdict::unless(errors.next().map(card::describe))
        }
        _ if answer.may_be_denial() => {
            Verdict::skip(format!("it needs a credential that the agent accepts ({answer})"))
        }
        _ if answer.is(&NO_CARD) => Verdict::skip("the agent has no extended card configured"),
        _ => Verdict::Fail(format!(
            "the card declares an extended card, and the request got {answer}"
        )),
    };
    probe.note(Id::ExtendedCard, &answer, verdict);
}

pub(super) async fn task_is_private(probe: &Probe<'_>, task: &str) {
    if excuse(probe.card).is_none() {
        let answer = probe.call(Ask::get(task).by(&Call::default())).await;
        let is_hidden = answer.may_be_denial() || answer.class() == Class::NotFound;
        let problem = format!("reading the task without a credential got {answer}");
        probe.note(Id::TaskScope, &answer, Verdict::require(is_hidden, problem));
    }
}
