//! The stage that decides whether this caller may ask this of this agent or server.

use attache_protocol::{Error, ErrorKind, Request};
use attache_transport::Call;

use super::{CallKind, not_listed};
use crate::access::{Identity, may_ask_for, unmet_requirement};
use crate::registry::Entry;
use crate::settings::Policy;

pub(super) fn check(
    policy: &Policy,
    entry: &Entry,
    identity: &Identity,
    call: &Call,
    kind: &mut CallKind,
) -> Result<(), Error> {
    if kind.has_backend() {
        entry.check_enabled(kind.request())?;
    }
    match kind {
        CallKind::Agent { request, .. } => {
            check_request(policy, entry, identity, call, request.as_mut().map_err(|it| it.clone())?)
        }
        CallKind::Server(request) => {
            let (list, id) = (request.params.method.list(), request.params.id());
            // What the caller may not use looks absent, whatever the reason.
            if may_ask_for(policy, entry, identity, (list, &id)) {
                Ok(())
            } else {
                Err(not_listed(list, &request.asked_as))
            }
        }
        CallKind::Builtin { .. } => Ok(()),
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
        && let Some(unmet_requirement) = unmet_requirement(policy, entry, identity)
    {
        let message = format!("the agent takes no new messages: {unmet_requirement}");
        return Err(Error::new(ErrorKind::PermissionDenied, message));
    }
    // The agent's card chooses its tenant; a caller must not reach another.
    if !["", entry.name.as_str()].contains(&request.tenant()) {
        call.notes().losses.add("/tenant");
    }
    request.set_tenant("");
    Ok(())
}

#[cfg(test)]
mod tests {
    use attache_protocol::{GetTaskRequest, Message, Part};
    use serde_json::json;

    use super::*;
    use crate::settings::{Rights, Tier};

    fn authorize(min_tier: Tier, call: &Call, request: &mut Request) -> Result<(), ErrorKind> {
        let interface = json!({"url": "https://agent.example", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
        let entry =
            Entry::for_tests(&json!({"name": "billing", "supportedInterfaces": [interface]}));
        let identity = Identity::for_tests(Rights { min_tier, ..Rights::default() });
        check_request(&Policy::default(), &entry, &identity, call, request)
            .map_err(|error| error.kind())
    }

    #[test]
    fn an_agent_below_the_callers_tier_takes_no_message_but_still_shows_its_tasks() {
        let mut send = Request::SendMessage(Message::user("m", [Part::text("hello")]).into());
        let mut get = Request::GetTask(GetTaskRequest::default().with_id("t"));
        let call = Call::default();
        assert_eq!(authorize(Tier::Listed, &call, &mut send), Ok(()));
        assert_eq!(authorize(Tier::Probed, &call, &mut send), Err(ErrorKind::PermissionDenied));
        assert_eq!(authorize(Tier::Probed, &call, &mut get), Ok(()));
    }

    #[test]
    fn a_caller_cannot_choose_the_agents_tenant() {
        for (tenant, is_lost) in [("billing", false), ("another", true)] {
            let mut get =
                Request::GetTask(GetTaskRequest::default().with_id("t").with_tenant(tenant));
            let call = Call::default();
            assert_eq!(authorize(Tier::Listed, &call, &mut get), Ok(()));
            assert_eq!((get.tenant(), call.losses() == ["/tenant"]), ("", is_lost));
        }
    }
}
