//! The stage that applies the rules on requests: it refuses, redacts, or asks for approval.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind};

use super::chain::Digest;
use super::{CallKind, CallState, Chains};
use crate::registry::Entry;
use crate::rules::{Asker, Content, Rule, RuleSet, Subject, evaluate};
use crate::settings::Action;

/// What the rules leave for later stages.
#[derive(Default)]
pub(super) struct Ruled {
    pub(super) want_approval: Vec<Arc<Rule>>,
    /// Where the calls beneath this one find its claims, if a rule will read them.
    pub(super) stored_claims: Option<Digest>,
}

pub(super) async fn check(
    rules: &RuleSet,
    chains: &Chains,
    entry: &Entry,
    (caller, asker): (&str, Option<&Asker>),
    kind: &mut CallKind,
    state: &mut CallState,
) -> Result<Ruled, Error> {
    let passes_claims_on = rules.reads_inherited_claims && kind.starts_work();
    let name;
    let (operation, tool, mut content) = match kind {
        CallKind::Agent { request: Ok(request), .. } => (
            request.operation().name(),
            "",
            request.send_mut().map_or(Content::Nothing, Content::Send),
        ),
        CallKind::Server(request) => {
            name = request.params.name.clone();
            (request.params.method.name(), &*name, Content::McpRequest(&mut request.params))
        }
        _ => return Ok(Ruled::default()),
    };
    let subject = Subject { tool, ..Subject::new(entry, caller, asker, operation) };
    let matches = evaluate(rules.about(&content), &subject, &mut content).await;
    state.findings.add_matches(&matches);
    if let Some(refusal) =
        matches.explain(Action::Deny, "a rule of the gateway does not allow this request")
    {
        return Err(Error::new(ErrorKind::PermissionDenied, refusal));
    }
    let stored_claims = match asker.and_then(Asker::principals_claims).filter(|_| passes_claims_on)
    {
        Some(claims) => Some(chains.claims.keep(claims).await?),
        None => None,
    };
    Ok(Ruled {
        want_approval: matches.with_action(Action::Approve).cloned().collect(),
        stored_claims,
    })
}
