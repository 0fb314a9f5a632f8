//! What the answer to a probe says of a peer.
//!
//! An agent is asked for a task that cannot exist. Only a live one that speaks the dialect and
//! accepts our credential answers that it is not found, and nothing happens on its side.

use attache_protocol::card::Interface;
use attache_protocol::{Binding, Error, ErrorKind};

use crate::settings::AgentSpec;

/// A pass or a failure, with what there is to say of it.
type Outcome = Result<Option<String>, String>;

pub(super) fn of_agent(spec: &AgentSpec, interface: &Interface, error: Option<Error>) -> Outcome {
    use ErrorKind::*;
    let Some(error) = error else { return Ok(None) };
    match (error.kind(), error.received_as()) {
        // An agent that keeps no tasks may give either of the last two.
        (TaskNotFound | InvalidParams | UnsupportedOperation, _)
            if is_in_protocol(interface, &error) =>
        {
            Ok(None)
        }
        (TaskNotFound, _) | (InvalidAgentResponse, Some("404")) => {
            Err("the address answers 404 as any web server would, not as an A2A agent".into())
        }
        _ => of_failure(spec, &error),
    }
}

/// A peer that wants each caller's own credential is right to refuse the gateway.
pub(super) fn of_failure(spec: &AgentSpec, error: &Error) -> Outcome {
    if !matches!(error.kind(), ErrorKind::Unauthenticated | ErrorKind::PermissionDenied) {
        return Err(error.to_string());
    }
    match spec.configured() {
        _ if spec.judges_callers() => {
            Ok(Some("it is up, and wants the caller's own credential".into()))
        }
        Some(_) => Err("the agent refuses the gateway's credential".into()),
        None => Err("the agent wants a credential, and the gateway has none for it".into()),
    }
}

/// Whether an agent wrote the error. A bare HTTP status could come from any web server.
fn is_in_protocol(interface: &Interface, error: &Error) -> bool {
    let is_not_found = error.kind() == ErrorKind::TaskNotFound;
    let names_a_task =
        error.message().to_lowercase().contains("task") && !error.message().contains("/tasks/");
    match interface.binding {
        Binding::JsonRpc => error.received_as().is_some_and(|code| code.starts_with('-')),
        Binding::Grpc => is_not_found || !error.details().is_empty(),
        _ => is_not_found && names_a_task || !error.details().is_empty(),
    }
}
