//! What an operator does to agents: add, update, approve, disable and remove.

use std::sync::Arc;

use attache_protocol::card::Lint;
use attache_store::{Kind, Store};
use serde_json::{Map, Value};

use super::registration::{self, Typed, fetch_keys_and_card, has_same_files, new_record};
use super::{fields, team_limits, teams, undeclared};
use crate::access::Operator;
use crate::audit::{SETTINGS_OPERATOR, change, of_team};
use crate::backend::{Backends, forget_login};
use crate::monitor::{CardSource, Conformance, Monitor};
use crate::problem::Problem;
use crate::registry::{
    Entry, Evidence, EvidenceKind, Record, Registry, oauth_origins, probe_reason,
    usable_interfaces, without_query,
};
use crate::settings::{
    AgentBody, AgentKind, AgentSpec, CaptureTime, Site, StoredAgent, check_name, patched,
};

pub(crate) struct AgentManager {
    pub(crate) store: Store,
    pub(crate) registry: Arc<Registry>,
    pub(crate) backends: Backends,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) conformance: Arc<Conformance>,
    pub(crate) site: Arc<Site>,
}

/// An agent whose card has been read, and that is not stored yet.
struct NewAgent {
    name: String,
    spec: Arc<AgentSpec>,
    record: Record,
    max_age: Option<std::time::Duration>,
}

impl AgentManager {
    /// Reads the card first, so that nothing is stored of an agent that cannot be used.
    async fn prepare(
        &self,
        by: &Operator,
        name: Option<&str>,
        body: &mut AgentBody,
    ) -> Result<NewAgent, Problem> {
        body.team = team_limits::team_for(by, body.team.take())?;
        body.capture = body.capture.map(CaptureTime::starting_now);
        team_limits::check_agent(by, None, body)?;
        teams::require_team(&self.store, body.team.as_deref()).await?;
        // An import has no one to ask, so its name is replaced if it is invalid or taken.
        let name = name.filter(|name| !body.imported || check_name(name).is_ok());
        if let Some(name) = name.filter(|_| !body.imported) {
            check_name(name)?;
            self.registry.get(name).map_or(Ok(()), |_| Err(taken(name)))?;
        }
        refuse_command(body)?;
        let spec = registration::check(&self.registry, &self.site, name, body)?;
        if spec.imported
            && let Some(same) = self
                .registry
                .all()
                .iter()
                .find(|old| old.spec.url == spec.url && by.manages(old.spec.team.as_deref()))
        {
            return Err(Problem::conflict(format!("it is registered already, as {}", same.name)));
        }
        let mut record = new_record(&self.registry, None, &spec, by.into()).await;
        let max_age = fetch_keys_and_card(&self.source(&spec, &record), &mut record).await?;
        let name = match (name, &record.current) {
            (None, Some(seen)) => name_from(&seen.title()?)?,
            (name, _) => name.unwrap_or_default().to_owned(),
        };
        Ok(NewAgent { name, spec, record, max_age })
    }

    /// The wished name, or for an import the first free one like it.
    async fn free_name(
        &self,
        by: &Operator,
        wished: &str,
        spec: &AgentSpec,
    ) -> Result<String, Problem> {
        for number in 1.. {
            let name =
                if number == 1 { wished.to_owned() } else { format!("{wished:.58}-{number}") };
            let claim = match self.registry.get(&name) {
                Some(_) => Err(taken(&name)),
                None => {
                    teams::claim_name(
                        &self.store,
                        (Kind::Agent, &name),
                        spec.team.as_deref(),
                        by.team.is_some(),
                    )
                    .await
                }
            };
            match claim {
                Err(problem) if problem.status == 409 && spec.imported => {}
                claim => return claim.map(|_| name),
            }
        }
        Err(taken(wished))
    }

    /// The agent as [`AgentManager::add`] would make it. Nothing is stored.
    pub(crate) async fn try_adding(
        &self,
        by: &Operator,
        name: Option<&str>,
        mut body: AgentBody,
    ) -> Result<Arc<Entry>, Problem> {
        let NewAgent { name, spec, mut record, .. } = self.prepare(by, name, &mut body).await?;
        let name = self.free_name(by, &name, &spec).await?;
        record.sealed_spec =
            self.registry.seal_settings(&name, &StoredAgent::default().with(&body))?;
        let unprobed = self.registry.make_entry(&name, record.clone())?;
        record.set_probes(self.backends.probe(&unprobed, &self.registry.policy()).await);
        Ok(self.registry.make_entry(&name, record)?)
    }

    pub(crate) async fn add(
        &self,
        by: &Operator,
        name: Option<&str>,
        mut body: AgentBody,
    ) -> Result<Arc<Entry>, Problem> {
        let NewAgent { name: wished, spec, mut record, max_age } =
            self.prepare(by, name, &mut body).await?;
        let (name, entry) = loop {
            let name = self.free_name(by, &wished, &spec).await?;
            teams::take_name(
                &self.store,
                (Kind::Agent, &name),
                body.team.as_deref(),
                by.team.is_some(),
            )
            .await?;
            record.sealed_spec =
                self.registry.seal_settings(&name, &StoredAgent::default().with(&body))?;
            let if_free =
                |old: Option<Record>| old.map_or(Ok(record.clone()), |_| Err(taken(&name)));
            match self.registry.put(&name, if_free).await {
                // Another gateway has just taken the name.
                Err(problem) if problem.status == 409 && spec.imported => {
                    drop(self.registry.reload(&name).await?)
                }
                added => break (name, added?),
            }
        };
        self.forget_undeclared(&name).await?;
        // Without a lifetime, the schedule's first turn spreads agents that were added together.
        max_age.inspect(|max_age| self.monitor.card_was_read(&entry, *max_age));
        self.registry.keep_versions(&entry).await?;
        let change = change(
            &by.name,
            "agent.add",
            &name,
            Some(without_query(&spec.url)),
            fields::of_agent(None, Some(&body)),
        );
        self.store.record_change(&of_team(body.team.as_deref(), change)).await?;
        self.monitor.probe(entry).await
    }

    /// `patch` gets the settings, and gives the fields to change; `null` returns one to its default.
    pub(crate) async fn update(
        &self,
        by: &Operator,
        name: &str,
        patch: impl FnOnce(&AgentBody) -> Result<Map<String, Value>, Problem>,
    ) -> Result<Arc<Entry>, Problem> {
        let base = self.registry.reload(name).await?;
        let old = self.registry.require(name)?;
        let base = base.ok_or_else(|| Problem::not_found("agent", name))?;
        let stored = self.registry.stored_settings(name, &old.record)?;
        let old_body = stored.body()?;
        refuse_command(&old_body)?;
        let (patch, replicas) =
            (&patch(&old_body)?, Vec::from_iter(old.replicas().into_iter().map(|it| it.url)));
        let mut body = patched(&old_body, patch, &oauth_origins(&old), &replicas)?;
        body.capture = body.capture.map(CaptureTime::starting_now);
        refuse_command(&body)?;
        if body.kind != old.spec.kind {
            return Err(Problem::invalid(
                "`kind` cannot change; remove the entry and add it again",
            ));
        }
        let spec = registration::check(&self.registry, &self.site, Some(name), &body)?;
        team_limits::check_agent(by, Some((&old, &old_body)), &body)?;
        let mut record = self.examine(Some((&old.spec, &base)), &spec, by.into()).await?;
        registration::refuse_new_exposure(&old, (&spec, &record), &body, patch)?;
        record.sealed_spec = self.registry.seal_settings(name, &stored.with(&body))?;
        teams::take_name(&self.store, (Kind::Agent, name), body.team.as_deref(), by.team.is_some())
            .await?;
        let if_unchanged = |now: Option<Record>| match now {
            Some(now) if now.sealed_spec == old.record.sealed_spec => record.rebased(&base, now),
            _ => None,
        };
        let if_unchanged = |now| if_unchanged(now).ok_or_else(changed_meanwhile);
        let entry = self.registry.put(name, if_unchanged).await?;
        self.registry.keep_versions(&entry).await?;
        self.forget_logins(&old.spec).await?;
        let changed = patch.keys().cloned().collect::<Vec<_>>().join(", ");
        let change = change(
            &by.name,
            "agent.update",
            name,
            Some(changed),
            fields::of_agent(Some(&old_body), Some(&body)),
        );
        self.store.record_change(&of_team(body.team.as_deref(), change)).await?;
        self.monitor.probe(entry).await
    }

    /// The record under new settings, with its card. It fails if the agent could not be used so.
    pub(super) async fn examine(
        &self,
        old: Option<(&AgentSpec, &Record)>,
        spec: &Arc<AgentSpec>,
        typed: Typed,
    ) -> Result<Record, Problem> {
        let mut record = new_record(&self.registry, old, spec, typed).await;
        // The card in use stays good through an outage, so only a new source or new keys must be reached.
        let must_reach =
            record.current.is_none() || old.is_none_or(|(old, _)| !has_same_files(old, spec));
        let examined = fetch_keys_and_card(&self.source(spec, &record), &mut record).await;
        examined.or_else(|problem| if must_reach { Err(problem) } else { Ok(None) })?;
        if let Some(fetched) = record.current.as_ref().filter(|_| spec.kind == AgentKind::A2a) {
            usable_interfaces(spec, fetched, &fetched.reliable_card()?)
                .map_err(Problem::of_agent)?;
        }
        Ok(record)
    }

    /// Stores an agent of the settings file. Its card is read later, so it need not be up.
    pub(super) async fn declare(&self, name: &str, body: &AgentBody) -> Result<(), Problem> {
        check_name(name)?;
        let spec = registration::check(&self.registry, &self.site, Some(name), body)?;
        teams::take_name(&self.store, (Kind::Agent, name), body.team.as_deref(), false).await?;
        // It goes round again only if another gateway has changed the agent meanwhile.
        let (served, former) = loop {
            let base = self.registry.reload(name).await?;
            let former = match &base {
                Some(base) => Some((Arc::clone(&self.registry.require(name)?.spec), base.clone())),
                None => undeclared::find(&self.store, &self.registry, name).await?,
            };
            let mut stored = StoredAgent::default();
            if let Some((_, record)) = &former {
                stored = self.registry.stored_settings(name, record)?;
                if base.is_some() && record.declared && stored.body()? == *body {
                    return Ok(());
                }
            }
            let served = base.as_ref().map(|_| stored.body()).transpose()?;
            let old = former.as_ref().map(|(spec, record)| (&**spec, record));
            let mut record = new_record(&self.registry, old, &spec, Typed::ByGateway).await;
            record.declared = true;
            record.sealed_spec = self.registry.seal_settings(name, &stored.with(body))?;
            let if_unchanged = |now| match (&base, now) {
                (None, None) => Ok(record.clone()),
                (Some(base), Some(now)) => record.rebased(base, now).ok_or_else(changed_meanwhile),
                _ => Err(changed_meanwhile()),
            };
            match self.registry.put(name, if_unchanged).await {
                Err(problem) if problem.status == 409 => {}
                stored => break stored.map(|_| (served, former))?,
            }
        };
        undeclared::replace(&self.store, name, None).await?;
        if let Some((former, _)) = &former {
            self.forget_logins(former).await?;
        }
        let action = if served.is_some() { "agent.update" } else { "agent.add" };
        let source = Some(without_query(&spec.source()));
        let change = change(
            SETTINGS_OPERATOR,
            action,
            name,
            source,
            fields::of_agent(served.as_ref(), Some(body)),
        );
        Ok(self.store.record_change(&of_team(body.team.as_deref(), change)).await?)
    }

    /// Stops serving an agent that the settings no longer declare, and sets its record aside.
    pub(super) async fn undeclare(&self, entry: &Entry) -> Result<(), Problem> {
        undeclared::replace(&self.store, &entry.name, Some(&entry.record)).await?;
        self.registry.remove(&entry.name).await?;
        tracing::warn!(
            agent = entry.name,
            "an agent is no longer declared, so it is not served; its approval and credentials \
             are kept until `attache agent remove {}`",
            entry.name
        );
        self.record_removal(SETTINGS_OPERATOR, &entry.name, entry.spec.team.as_deref()).await
    }

    async fn record_removal(
        &self,
        by: &str,
        name: &str,
        team: Option<&str>,
    ) -> Result<(), Problem> {
        Ok(self
            .store
            .record_change(&of_team(team, change(by, "agent.remove", name, None, Vec::new())))
            .await?)
    }

    /// Deletes all that was kept of an agent that is no longer declared. Returns whether there was one.
    pub(super) async fn forget_undeclared(&self, name: &str) -> Result<bool, Problem> {
        // A record that cannot be read must still be removable.
        match undeclared::find(&self.store, &self.registry, name).await {
            Ok(None) => return Ok(false),
            Ok(Some((spec, _))) => self.forget_logins(&spec).await?,
            Err(_) => {}
        }
        self.conformance.forget_checks(name).await?;
        undeclared::replace(&self.store, name, None).await
    }

    /// Adopts the pending card, if there is one. `expected` is the hash of the card that the operator reviewed.
    pub(crate) async fn approve(
        &self,
        by: &str,
        name: &str,
        expected: Option<&str>,
    ) -> Result<Arc<Entry>, Problem> {
        self.registry.reload(name).await?;
        let entry = self.registry.require(name)?;
        let Some(seen) = entry.record.pending.clone().or(entry.record.current.clone()) else {
            return Err(Problem::conflict(format!(
                "the card of {name} has not been read, so there is nothing to approve"
            )));
        };
        if expected.is_some_and(|hash| hash != seen.version.hash) {
            return Err(Problem::conflict(format!(
                "the card is now {}; review it with `attache agent diff {name}`",
                seen.version.hash
            )));
        }
        let adopts = entry.record.pending.is_some();
        let adopt = |now: Option<Record>| {
            let now = now.filter(|now| now.has_same_cards(&entry.record));
            let mut now = now.filter(|now| now.sealed_spec == entry.record.sealed_spec);
            now.iter_mut().for_each(|now| now.adopt(seen.clone()));
            now.ok_or_else(changed_meanwhile)
        };
        let entry = self.monitor.probe(self.registry.put(name, adopt).await?).await?;
        let is_probed = entry.is_probed();
        if !is_probed && !adopts {
            return Err(Problem::conflict(format!(
                "{name} can be trusted only while it is probed, and {}",
                probe_reason(&entry)
            )));
        }
        let entry = self.registry.amend(&entry, |record| {
            record.ever_approved = true;
            if is_probed {
                record.approved = Some(seen.identity.clone());
                record.note(Evidence::new(
                    EvidenceKind::Approval,
                    Ok(Some(format!("{} by {by}", seen.version.hash))),
                ));
            }
        });
        let entry = entry.await?;
        self.registry.record_change(by, "agent.approve", name, Some(seen.version.hash)).await?;
        Ok(entry)
    }

    /// Needs nothing of the agent, which may be down or misbehaving.
    pub(crate) async fn set_disabled(
        &self,
        by: &str,
        name: &str,
        disabled: bool,
    ) -> Result<Arc<Entry>, Problem> {
        let change = |now: Option<Record>| {
            let mut record = now.ok_or_else(|| Problem::not_found("agent", name))?;
            record.disabled = disabled;
            Ok(record)
        };
        let entry = self.registry.put(name, change).await?;
        let action = if disabled { "agent.disable" } else { "agent.enable" };
        self.registry.record_change(by, action, name, None).await.map(|()| entry)
    }

    /// Its receipts, card versions and task owners stay.
    pub(crate) async fn remove(&self, by: &str, name: &str) -> Result<(), Problem> {
        let old = self.registry.get(name);
        let was_undeclared = self.forget_undeclared(name).await?;
        match self.registry.remove(name).await {
            Err(problem) if problem.status == 404 && was_undeclared => {}
            removed => removed?,
        }
        if let Some(old) = &old {
            self.forget_logins(&old.spec).await?;
        }
        self.conformance.forget_checks(name).await?;
        self.record_removal(by, name, old.as_ref().and_then(|old| old.spec.team.as_deref())).await
    }

    /// Fetches a card under the rules that adding its agent would have, and stores nothing.
    pub(crate) async fn lint(
        &self,
        by: &Operator,
        url: String,
        bearer: Option<String>,
    ) -> Result<Lint, Problem> {
        let spec = Arc::new(AgentSpec::new(&AgentBody { url, bearer, ..AgentBody::default() })?);
        let record = new_record(&self.registry, None, &spec, by.into()).await;
        self.source(&spec, &record).lint().await.map_err(Problem::of_agent)
    }

    fn source(&self, spec: &Arc<AgentSpec>, record: &Record) -> CardSource {
        CardSource::unregistered(
            spec,
            self.registry.egress_for(&record.private_hosts),
            &self.backends,
        )
    }

    /// Deletes the OAuth logins of settings that were replaced or removed, unless an agent still has them.
    pub(super) async fn forget_logins(&self, former: &AgentSpec) -> Result<(), Problem> {
        for first in former.refresh_tokens() {
            let has_it =
                |entry: &Arc<Entry>| entry.spec.refresh_tokens().any(|token| token == first);
            if !self.registry.all().iter().any(has_it) {
                forget_login(&self.store, first).await?;
            }
        }
        Ok(())
    }
}

fn taken(name: &str) -> Problem {
    Problem::conflict(format!(
        "there is an agent {name:?} already; choose another --name, or use `agent update`"
    ))
}

fn changed_meanwhile() -> Problem {
    Problem::conflict("someone else changed this agent meanwhile; try again")
}

/// Whoever holds an operator's token must not be able to run programs on the gateway's machine.
pub(super) fn refuse_command(body: &AgentBody) -> Result<(), Problem> {
    if body.command.is_empty() {
        return Ok(());
    }
    Err(Problem::invalid(
        "a stdio server is declared and changed in the settings file only, as [mcp.NAME]",
    ))
}

fn name_from(title: &str) -> Result<String, Problem> {
    let words: Vec<_> = title
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '.')
        .filter(|word| !word.is_empty())
        .collect();
    let name = format!("{:.64}", words.join("-").to_ascii_lowercase());
    check_name(&name).map_err(|_| {
        Problem::invalid("no name can be made from the card's own; give one with --name")
    })?;
    Ok(name)
}
