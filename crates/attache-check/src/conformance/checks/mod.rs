//! The checks, in the order in which they are made.

mod auth;
mod card;
mod discovery;
mod equivalence;
mod events;
mod every_answer;
mod history;
mod live;
mod push;
mod refusals;
mod stream;
mod task;
mod tls;
mod version;

use attache_protocol::Binding;
use serde_json::Value;

pub(super) use card::name_findings;
pub use discovery::Discovery;
pub(super) use equivalence::equivalence;
pub(super) use every_answer::observe;

use super::catalogue::Id;
use super::probe::Probe;
use super::receiver::Receiver;
use super::sheet::{Sheet, Verdict};
use super::wire::{Answer, Ask, Class, NO_METHOD, NOT_FOUND, WRONG_VERSION, new_id};
use super::{Plan, Subject};

const UNIMPLEMENTED: i64 = 12;

/// What one interface did, for the others to be held against.
#[derive(Default)]
pub(super) struct Findings {
    /// The answers to the same requests, each with a few words for its request.
    errors: Vec<(&'static str, Answer)>,
    anonymous: Vec<(&'static str, Answer)>,
    /// A task made here, as it was last read.
    task: Option<Value>,
}

pub(super) async fn card(
    plan: &Plan,
    discovery: Option<&Discovery>,
    subject: Option<&Subject>,
    sheet: &Sheet,
) {
    if let Some(discovery) = discovery {
        discovery.judge(plan, sheet).await;
    }
    if let Some(subject) = subject {
        card::judge(plan, subject, sheet).await;
    }
    sheet.skip_rest(if subject.is_some() {
        "the card was not read from a URL"
    } else {
        "there is no card"
    });
}

pub(super) async fn interface(probe: &Probe<'_>, receiver: Option<&Receiver>) -> Findings {
    let (mut findings, sheet) = (Findings::default(), &probe.sheet);
    // Most checks of a refusal are a change to this one call, which can start nothing.
    let plain = probe.call(Ask::get(&new_id())).await;
    tls::judge(probe, &plain).await;
    let answers = plain.class().is_an_answer()
        && speaks_the_dialect(&plain)
        && !has_no_routes(probe, &plain).await;
    let problem = format!("asked for an unknown task, got {plain}");
    let lacks_method = plain.dialect.binding == Binding::JsonRpc && plain.is(&NO_METHOD);
    let obstacle = plain.obstacle().or_else(|| auth::own_refusal(probe, &plain));
    if auth::own_refusal(probe, &plain).is_some() {
        probe.note_denial(&plain);
    }
    let verdict = Verdict::require(answers && !lacks_method, problem);
    probe.note(Id::Reachable, &plain, obstacle.clone().map_or(verdict, Verdict::Skip));
    if !answers {
        tenant(probe, &plain).await;
        sheet.skip_rest(obstacle.as_deref().unwrap_or("the interface does not answer"));
        return findings;
    }
    auth::strangers(probe, &mut findings).await;
    if let Some(obstacle) = obstacle {
        sheet.skip_rest(&obstacle);
        return findings;
    }
    probe.expect(Id::GetMissing, &plain, &NOT_FOUND);
    tokio::join!(
        version::negotiation(probe, &plain),
        tenant(probe, &plain),
        refusals::without_a_task(probe, &plain, &mut findings),
        auth::extended_card(probe),
        history::without_a_task(probe),
    );
    findings.errors.push(("reading an unknown task", plain));
    if let Some(prompt) = &probe.plan.prompt {
        findings.task = task::lifecycle(probe, prompt, receiver).await;
    }
    explain_the_rest(probe);
    findings
}

/// Any web server says 404 of an unknown task, but only an agent has the route that takes a message.
async fn has_no_routes(probe: &Probe<'_>, plain: &Answer) -> bool {
    let is_bare_404 = |answer: &Answer| answer.status == 404 && answer.reason().is_none();
    plain.dialect.binding == Binding::HttpJson
        && is_bare_404(plain)
        && is_bare_404(&probe.call(Ask::not_json()).await)
}

fn speaks_the_dialect(plain: &Answer) -> bool {
    let is_json = plain.refusal.as_ref().is_none_or(|refusal| refusal.object.is_object());
    let has_version = plain.reason() != WRONG_VERSION.reason && plain.code() != Some(-32009);
    plain.class() == Class::Denied
        || match plain.dialect.binding {
            Binding::JsonRpc => has_version && !plain.envelopes.is_empty(),
            Binding::Grpc => {
                has_version && plain.status == 200 && plain.code() != Some(UNIMPLEMENTED)
            }
            _ => has_version && is_json,
        }
}

async fn tenant(probe: &Probe<'_>, plain: &Answer) {
    let Some(name) = probe.interface.tenant.as_ref().filter(|_| probe.is_current()) else {
        return probe.sheet.skip_area("tenant.", "the interface declares no tenant");
    };
    if !plain.class().is_an_answer() {
        return;
    }
    let under = |tenant: String| Ask::get(&new_id()).with(|ask| ask.tenant = Some(tenant));
    let finds_tasks = |answer: &Answer| {
        answer.is(&NOT_FOUND)
            && (answer.dialect.binding == Binding::JsonRpc || answer.reason().is_some())
    };
    let verdict = match finds_tasks(plain) {
        true => Verdict::Pass,
        false if finds_tasks(&probe.call(under(String::new())).await) => Verdict::Fail(format!(
            "with the tenant {name:?} got {plain}, though a call without it is served"
        )),
        false => {
            Verdict::skip("an unknown task is not reported as such, with the tenant or without")
        }
    };
    probe.note(Id::TenantServed, plain, verdict);
    let answer = probe.call(under(format!("unknown-{}", new_id()))).await;
    let copes = answer.class().is_an_answer() && answer.class() != Class::Crashed;
    probe.note(Id::TenantUnknown, &answer, Verdict::require(copes, format!("got {answer}")));
}

/// Gives a reason to each check that nothing led to.
fn explain_the_rest(probe: &Probe<'_>) {
    let (sheet, card) = (&probe.sheet, probe.card);
    sheet.skip(&[Id::Challenge], "no call was answered with 401");
    if !card.streams() {
        sheet.skip_area("stream.", "the card does not declare streaming");
        sheet.skip(&[Id::StreamType], "the card does not declare streaming");
    }
    if !card.pushes() {
        sheet.skip_area("push.", "the card does not declare push notifications");
    }
    if !probe.plan.private_addresses {
        let reason = "it is made only by `attache check --private-addresses --prompt TEXT`";
        sheet.skip(&[Id::PrivateFile, Id::PrivateWebhook], reason);
    }
    if !card.extensions().iter().any(|extension| extension.required) {
        sheet.skip(&[Id::ExtensionRequired], "the card requires no extension");
    }
    let reason = match probe.plan.prompt {
        None => "it needs a task; give --prompt TEXT",
        Some(_) => "the prompt led to no task or event that shows it",
    };
    // Equivalence is judged once every interface is done.
    for area in super::AREAS.iter().filter(|area| **area != "equivalence") {
        sheet.skip_area(area, reason);
    }
}
