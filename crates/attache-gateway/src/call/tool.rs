//! The last request stage for an MCP tool: a registered server's, or one of the gateway's own.

use std::sync::Arc;

use attache_protocol::{Error, Task};
use attache_transport::internal::Failure;

use super::{CallKind, CallResult, CallState, Outcome, no_such_tool};
use crate::backend::{Backend, Target, ToolRequest, leg};
use crate::problem::internal;
use crate::registry::Entry;
use crate::response::{ResponsePath, as_artifact};
use crate::tasks::Tasks;

pub(super) async fn call(
    tasks: &Tasks,
    entry: &Arc<Entry>,
    target: Target<'_>,
    request: Box<ToolRequest>,
    state: &mut CallState,
) -> Result<Outcome, Error> {
    let tool = request.params.name.to_string();
    let server = tasks.backends.server(entry).ok_or_else(|| no_such_tool(&tool))?;
    let answer = server.call(target, *request).await;
    if !matches!(answer, Err(Failure::NotSent(_))) {
        state.upstream = server.revision_for(target).as_ref().map(leg);
    }
    let (mut result, repairs) = (answer?, std::mem::take(&mut target.call.notes().repairs));
    let mut path = ResponsePath::new(
        Arc::clone(&tasks.responses),
        Arc::clone(entry),
        target.caller,
        None,
        &[],
    );
    if let withheld @ 1.. = path.check_tool_result(&mut result, repairs).await {
        state.detail = Some(format!("links withheld from the result: {withheld}"));
    }
    state.findings.merge(&path.findings);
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
