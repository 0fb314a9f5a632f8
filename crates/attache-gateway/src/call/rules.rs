//! The stage that applies the rules on requests: it refuses, redacts, or asks for approval.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind};

use super::{CallKind, CallState};
use crate::registry::Entry;
use crate::rules::{Asker, Content, Rule, RuleSet, Subject, TOOL_CALL, evaluate};
use crate::settings::Action;

/// Returns the rules that want a person to approve the call.
pub(super) async fn check(
    rules: &RuleSet,
    entry: &Entry,
    caller: &str,
    asker: Option<&Asker>,
    kind: &mut CallKind,
    state: &mut CallState,
) -> Result<Vec<Arc<Rule>>, Error> {
    let mut no_arguments = Default::default();
    let (operation, tool, mut content) = match kind {
        CallKind::Agent { request: Ok(request), .. } => (
            request.operation().name(),
            "",
            request.send_mut().map_or(Content::Nothing, Content::Send),
        ),
        CallKind::Tool(request) => {
            let arguments = request.params.arguments.as_mut().unwrap_or(&mut no_arguments);
            (TOOL_CALL, &*request.params.name, Content::Arguments(arguments))
        }
        _ => return Ok(Vec::new()),
    };
    let subject = Subject { tool, ..Subject::new(entry, caller, asker, operation) };
    let matches = evaluate(rules.about(&content), &subject, &mut content).await;
    state.findings.add_matches(&matches);
    match matches.explain(Action::Deny, "a rule of the gateway does not allow this request") {
        Some(refusal) => Err(Error::new(ErrorKind::PermissionDenied, refusal)),
        None => Ok(matches.with_action(Action::Approve).cloned().collect()),
    }
}
