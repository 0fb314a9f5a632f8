//! The last request stage for a request to an MCP server, and for one of the gateway's own tools.

use std::sync::Arc;

use attache_protocol::{Error, Task};

use super::{CallKind, CallResult, CallState, Outcome, capture, not_listed};
use crate::backend::{Backend, ServerRequest, Target};
use crate::mcp::{Params, Shape, leg};
use crate::problem::internal;
use crate::registry::Entry;
use crate::response::{Asked, ResponsePath, as_artifact};
use crate::tasks::Tasks;

pub(super) async fn call(
    tasks: &Tasks,
    entry: &Arc<Entry>,
    target: Target<'_>,
    request: Box<ServerRequest>,
    asked: Asked,
    state: &mut CallState,
) -> Result<Outcome, Error> {
    let absent = || not_listed(request.params.method.list(), &request.asked_as);
    let server = tasks.backends.server(entry).ok_or_else(absent)?;
    let (shared, caller) = (Arc::clone(&tasks.responses), (target.caller, asked));
    let mut path = ResponsePath::new(shared, Arc::clone(entry), caller, None, &[]);
    // Rules on the result may read the arguments, which are copied only then.
    let mut params = Params { name: request.params.name.clone(), ..Params::default() };
    if tasks.responses.rules.in_force().is_some_and(|set| set.has_response_rules) {
        params.arguments.clone_from(&request.params.arguments);
    }
    // A note of progress is too short to judge, and several together could hold a match.
    if path.may_withhold_from(&params) {
        request.client.hide_text();
    }
    capture::note_server_request(target.call, &request.params);
    let (mut answer, revision) = server.call(target, *request).await?;
    capture::note_server_answer(target.call, &answer);
    state.upstream = revision.as_deref().map(leg);
    if let Ok(result) = &mut answer {
        let repairs = std::mem::take(&mut target.call.notes().repairs);
        if let withheld @ 1.. = path.check_tool_result(result, repairs).await {
            state.detail = Some(format!("links withheld from the result: {withheld}"));
        }
    }
    path.apply_rules_to_tool(&params, &mut answer).await;
    state.findings.merge(&path.findings);
    let result = answer?;
    if result.shape == Shape::Questions {
        state.add_detail(Some("the server asks its caller a question".into()));
    }
    state.progress.note_task(&Task::default().with_artifacts([as_artifact(&params.name, &result)]));
    Ok(Outcome::Whole(CallResult::Mcp(result)))
}

/// Ends a call that reaches no agent or server: one of the gateway's own tools, or a broken request.
pub(super) async fn without_backend(
    kind: CallKind,
    entry: Option<Arc<Entry>>,
) -> Result<Outcome, Error> {
    match kind {
        CallKind::Builtin { run, .. } => {
            run(entry).await.map(|result| Outcome::Whole(CallResult::Mcp(result)))
        }
        CallKind::Agent { request: Err(error), .. } => Err(error),
        _ => Err(internal("the call needs a backend")),
    }
}
