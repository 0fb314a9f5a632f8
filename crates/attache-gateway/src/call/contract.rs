//! The stage that finds the agent which a call names, if its caller may see it.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind};
use attache_store::{Store, TaskQuery};

use crate::access::{Identity, unmet_requirement};
use crate::mcp::List;
use crate::monitor::Monitor;
use crate::problem::store_failed;
use crate::registry::{Entry, Registry};

pub(crate) struct AgentResolver {
    pub(crate) registry: Arc<Registry>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) store: Store,
}

impl AgentResolver {
    /// An agent whose evidence falls short stays visible to a caller that has tasks there.
    /// `why_not` gets the true reason for a refusal, which only operators see.
    pub(crate) async fn find(
        &self,
        name: &str,
        identity: &Identity,
        why_not: &mut Option<String>,
    ) -> Result<Arc<Entry>, Error> {
        let Some(entry) = self.registry.get(name) else {
            *why_not = self
                .registry
                .why_unreadable(name)
                .map(|_| "this gateway cannot read the agent's record".into());
            return Err(no_such_agent(name));
        };
        if !identity.caller.may_use(&entry) {
            *why_not = Some("the agent is not among this caller's".into());
            return Err(no_such_agent(name));
        }
        let entry = self.monitor.ensure_card(entry).await;
        let Some(unmet_requirement) = unmet_requirement(&self.registry.policy(), &entry, identity)
        else {
            return Ok(entry);
        };
        let caller = identity.caller.name.clone();
        let query = TaskQuery { agent: name.into(), caller, limit: 1, ..TaskQuery::default() };
        if Box::pin(self.store.tasks(&query)).await.map_err(store_failed)?.1 > 0 {
            return Ok(entry);
        }
        *why_not = Some(unmet_requirement);
        Err(no_such_agent(name))
    }
}

pub(crate) fn no_such_agent(name: &str) -> Error {
    let message = match name {
        "" => "the call names no agent; over gRPC, set `tenant` as the agent's card says".into(),
        _ => format!("there is no agent {:?} at this gateway", format!("{name:.64}")),
    };
    Error::new(ErrorKind::AgentNotFound, message)
}

pub(crate) fn not_listed(list: List, name: &str) -> Error {
    let noun = list.noun();
    let message =
        format!("there is no {noun} {:?}; list the {noun}s again", format!("{name:.200}"));
    Error::new(ErrorKind::MethodNotFound, message)
}
