//! The last request stage for an MCP tool: a registered server's, or one of the gateway's own.

use std::sync::Arc;

use attache_protocol::{Error, Task};
use attache_transport::internal::Failure;
use rmcp::model::CallToolRequestParams;

use super::{CallKind, CallResult, CallState, Outcome, no_such_tool};
use crate::backend::{Backend, Target, ToolRequest, leg};
use crate::problem::internal;
use crate::registry::Entry;
use crate::response::{Asked, ResponsePath, as_artifact};
use crate::tasks::Tasks;

pub(super) async fn call(
    tasks: &Tasks,
    entry: &Arc<Entry>,
    target: Target<'_>,
    request: Box<ToolRequest>,
    asked: Asked,
    state: &mut CallState,
) -> Result<Outcome, Error> {
    let tool = request.params.name.to_string();
    let server = tasks.backends.server(entry).ok_or_else(|| no_such_tool(&tool))?;
    let (shared, caller) = (Arc::clone(&tasks.responses), (target.caller, asked));
    let mut path = ResponsePath::new(shared, Arc::clone(entry), caller, None, &[]);
    // Rules on the result may read the arguments, which are copied only then.
    let mut params = CallToolRequestParams::new(tool.clone());
    if tasks.responses.rules.in_force().is_some_and(|set| set.has_response_rules) {
        params.arguments.clone_from(&request.params.arguments);
    }
    // A note of progress is too short to judge, and several together could hold a match.
    if path.may_withhold_from(&params) {
        request.progress.hide_text();
    }
    let answer = server.call(target, *request).await;
    if !matches!(answer, Err(Failure::NotSent(_))) {
        state.upstream = server.revision_for(target).as_ref().map(leg);
    }
    let mut answer = answer.map_err(Error::from);
    if let Ok(result) = &mut answer {
        let repairs = std::mem::take(&mut target.call.notes().repairs);
        if let withheld @ 1.. = path.check_tool_result(result, repairs).await {
            state.detail = Some(format!("links withheld from the result: {withheld}"));
        }
    }
    path.apply_rules_to_tool(&params, &mut answer).await;
    state.findings.merge(&path.findings);
    let result = answer?;
    state.progress.note_task(&Task::default().with_artifacts([as_artifact(&tool, &result)]));
    Ok(Outcome::Whole(CallResult::Tool(result)))
}

/// Ends a call that reaches no agent or server: one of the gateway's own tools, or a broken request.
pub(super) async fn without_backend(
    kind: CallKind,
    entry: Option<Arc<Entry>>,
) -> Result<Outcome, Error> {
    match kind {
        CallKind::Builtin { run, .. } => {
            run(entry).await.map(|result| Outcome::Whole(CallResult::Tool(result)))
        }
        CallKind::Agent { request: Err(error), .. } => Err(error),
        _ => Err(internal("the call needs a backend")),
    }
}
