//! The stage that decides whether this caller may ask this of this agent or server.

use attache_protocol::{Error, ErrorKind, Request};
use attache_transport::Call;

use super::{Work, no_such_tool};
use crate::access::{Identity, is_offered, shortfall};
use crate::registry::Entry;
use crate::settings::Policy;

pub(super) fn check(
    policy: &Policy,
    entry: &Entry,
    identity: &Identity,
    call: &Call,
    work: &mut Work,
) -> Result<(), Error> {
    match work {
        Work::Agent { request, .. } => {
            check_request(policy, entry, identity, call, request.as_mut().map_err(|it| it.clone())?)
        }
        Work::Tool(request) => {
            let name = &request.params.name;
            // A tool that the caller may not use looks absent, whatever the reason.
            let is_listed = is_offered(policy, entry, identity)
                && entry.tools(identity.disclosure).any(|tool| tool.name == *name);
            if is_listed { Ok(()) } else { Err(no_such_tool(&format!("{}__{name}", entry.name))) }
        }
        Work::Own { .. } => Ok(()),
    }
}

fn check_request(
    policy: &Policy,
    entry: &Entry,
    identity: &Identity,
    call: &Call,
    request: &mut Request,
) -> Result<(), Error> {
    call.dialect().map_or(Ok(()), |dialect| policy.check(dialect))?;
    entry.routing()?.offer.admit(request, call.extensions())?;
    if request.send().is_some()
        && let Some(shortfall) = shortfall(policy, entry, identity)
    {
        let message = format!("the agent takes no new messages: {shortfall}");
        return Err(Error::new(ErrorKind::PermissionDenied, message));
    }
    // The agent's card chooses its tenant; a caller must not reach another.
    if !["", entry.name.as_str()].contains(&request.tenant()) {
        call.notes().losses.add("/tenant");
    }
    request.set_tenant("");
    Ok(())
}
