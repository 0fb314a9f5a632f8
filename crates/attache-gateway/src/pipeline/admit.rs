//! Whether this caller may ask this of this agent.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind, Request};
use attache_store::TaskQuery;
use attache_transport::Call;

use crate::Gateway;
use crate::access::Identity;
use crate::problem::store_failed;
use crate::registry::Entry;

pub(crate) fn no_such_agent(name: &str) -> Error {
    let message = match name {
        "" => "the call names no agent; over gRPC, set `tenant` as the agent's card says".into(),
        _ => format!("there is no agent {:?} at this gateway", format!("{name:.64}")),
    };
    Error::new(ErrorKind::AgentNotFound, message)
}

impl Gateway {
    /// Why the evidence about an agent is not enough for this caller, or for the gateway's policy.
    pub(crate) fn shortfall(&self, entry: &Entry, identity: &Identity) -> Option<String> {
        let policy = self.access.policy();
        let (tier, least) = (
            entry.tier().unwrap_or_default(),
            policy.min_tier.max(identity.caller.rights.min_tier),
        );
        if tier < least {
            return Some(format!("the agent's tier is {tier}, and this caller needs {least}"));
        }
        (policy.require_signature && !entry.is_signed())
            .then(|| "the gateway's policy requires a card signed by a pinned key".into())
    }

    /// Whether searches, tool lists and the catalog show this caller an entry.
    pub(crate) fn offers(&self, entry: &Entry, identity: &Identity) -> bool {
        identity.caller.may_use(&entry.name)
            && self.shortfall(entry, identity).is_none()
            && !entry.runs_elsewhere()
    }

    /// An agent that falls short stays visible to a caller that has tasks there. `why_not` gets the
    /// true reason for a refusal, which only operators see.
    pub(crate) async fn visible_agent(
        &self,
        name: &str,
        identity: &Identity,
        why_not: &mut Option<String>,
    ) -> Result<Arc<Entry>, Error> {
        let mut entry = self.registry.get(name).ok_or_else(|| no_such_agent(name))?;
        if !identity.caller.may_use(name) {
            *why_not = Some("the agent is not among this caller's".into());
            return Err(no_such_agent(name));
        }
        entry = self.ensure_card(entry).await;
        let Some(shortfall) = self.shortfall(&entry, identity) else { return Ok(entry) };
        let query = TaskQuery {
            agent: name.into(),
            caller: identity.caller.name.clone(),
            limit: 1,
            ..TaskQuery::default()
        };
        if Box::pin(self.store.tasks(&query)).await.map_err(store_failed)?.1 > 0 {
            return Ok(entry);
        }
        *why_not = Some(shortfall);
        Err(no_such_agent(name))
    }

    pub(super) fn admit(
        &self,
        entry: &Entry,
        identity: &Identity,
        call: &Call,
        request: &mut Request,
    ) -> Result<(), Error> {
        call.dialect().map_or(Ok(()), |dialect| self.access.policy().check(dialect))?;
        entry.terms()?.offer.admit(request, call.extensions())?;
        if request.send().is_some()
            && let Some(shortfall) = self.shortfall(entry, identity)
        {
            return Err(Error::new(
                ErrorKind::PermissionDenied,
                format!("the agent takes no new messages: {shortfall}"),
            ));
        }
        // The agent's card chooses its tenant; a caller must not reach another.
        if !["", entry.name.as_str()].contains(&request.tenant()) {
            call.notes().losses.add("/tenant");
        }
        request.set_tenant("");
        Ok(())
    }
}
