//! The part of a plan for agents and MCP servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use attache_store::Kind;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::{AGENTS_AT_ONCE, Draft, PlannedAction};
use crate::manage::agents::refuse_command;
use crate::manage::teams::claim_name;
use crate::manage::{AgentManager, fields, registration};
use crate::problem::{Problem, internal};
use crate::registry::Record;
use crate::settings::{AgentBody, AgentKind, AgentSpec, StoredAgent, check_name};

/// An agent as it is stored.
struct Present {
    document: String,
    record: Record,
    stored: StoredAgent,
    body: AgentBody,
}

struct Step<'a> {
    name: &'a str,
    old: Option<Present>,
    new: Option<(&'a AgentBody, Record)>,
}

pub(super) async fn plan(
    manager: &AgentManager,
    wanted: &BTreeMap<String, AgentBody>,
    prune: bool,
    draft: &mut Draft,
) -> Result<(), Problem> {
    registration::check_hosts(wanted)?;
    let mut documents = BTreeMap::from_iter(manager.store.documents(Kind::Agent).await?);
    let steps = Vec::from_iter(wanted.iter().map(|(name, body)| {
        step(manager, name, documents.remove(name), body)
            .map(|step| step.map_err(|it| it.about("agent", name)))
            .boxed()
    }));
    let mut steps: Vec<_> = stream::iter(steps).buffered(AGENTS_AT_ONCE).try_collect().await?;
    for (name, document) in documents.iter().filter(|_| prune) {
        let old = read(manager, name, document.clone())
            .ok()
            .filter(|it| it.record.applied && !it.record.declared);
        steps.push(old.map(|old| Step { name, old: Some(old), new: None }));
    }
    for Step { name, old, new } in steps.into_iter().flatten() {
        let (before, after) = (old.as_ref().map(|old| &old.body), new.as_ref().map(|new| new.0));
        let (action, changed) =
            (PlannedAction::between(before, after), fields::of_agent(before, after));
        let team = after.or(before).and_then(|body| body.team.as_deref());
        draft.swaps.extend(claim_name(&manager.store, (Kind::Agent, name), team, false).await?);
        let is_server = after.or(before).is_some_and(|body| body.kind == AgentKind::Mcp);
        draft.show(if is_server { "mcp" } else { "agent" }, name, action, changed.clone());
        draft.record(
            ["agent.add", "agent.update", "agent.remove"][action as usize],
            name,
            team,
            changed,
        );
        draft.former.extend(before.and_then(|body| AgentSpec::new(body).ok()).map(Arc::new));
        let document =
            new.map(|(_, record)| serde_json::to_string(&record)).transpose().map_err(internal)?;
        draft.swap(Kind::Agent, name, old.map(|old| old.document), document);
    }
    Ok(())
}

fn read(manager: &AgentManager, name: &str, document: String) -> Result<Present, Problem> {
    let record = Record::read(&document)?;
    let stored = manager.registry.stored_settings(name, &record)?;
    Ok(Present { body: stored.body()?, document, record, stored })
}

/// `None` if the agent is as it should be.
async fn step<'a>(
    manager: &AgentManager,
    name: &'a str,
    document: Option<String>,
    body: &'a AgentBody,
) -> Result<Option<Step<'a>>, Problem> {
    check_name(name)?;
    let mut old = document.map(|document| read(manager, name, document)).transpose()?;
    if old.as_ref().is_some_and(|old| old.body == *body) {
        return Ok(None);
    }
    old.iter().map(|old| &old.body).chain([body]).try_for_each(refuse_command)?;
    if old.as_ref().is_some_and(|old| old.body.kind != body.kind) {
        return Err(Problem::invalid(
            "an agent cannot become an MCP server, or the reverse; remove it first",
        ));
    }
    let spec = registration::check(&manager.registry, &manager.site, Some(name), body)?;
    let former = old.as_ref().map(|old| AgentSpec::new(&old.body)).transpose()?;
    let mut record = manager
        .examine(
            former.as_ref().zip(old.as_ref().map(|old| &old.record)),
            &spec,
            registration::Typed::ByGateway,
        )
        .await?;
    record.applied |= old.is_none();
    let stored = old.as_mut().map(|old| std::mem::take(&mut old.stored)).unwrap_or_default();
    record.sealed_spec = manager.registry.seal_settings(name, &stored.with(body))?;
    Ok(Some(Step { name, old, new: Some((body, record)) }))
}
