//! What an operator does to agents: add, update, approve and remove.

use std::sync::Arc;

use serde_json::{Value, json};

use super::contract::without_query;
use super::oauth_spec::drop_replaced_clients;
use super::record::{Evidence, EvidenceKind};
use super::{AgentSpec, Entry, check_name};
use crate::Gateway;
use crate::problem::Problem;

impl Gateway {
    /// Reads the card first, so that nothing is stored of an agent that cannot be used.
    pub(crate) async fn add_agent(
        &self,
        by: &str,
        name: Option<&str>,
        mut spec: AgentSpec,
    ) -> Result<Arc<Entry>, Problem> {
        let taken = |name| {
            Problem::conflict(format!(
                "there is an agent {name:?} already; choose another --name, or use `agent update`"
            ))
        };
        // An import has no one to ask, so its name is a wish that gives way if it is unfit or taken.
        let name = name.filter(|name| !spec.imported || check_name(name).is_ok());
        if let Some(name) = name.filter(|_| !spec.imported) {
            check_name(name)?;
            self.registry.get(name).map_or(Ok(()), |_| Err(taken(name.to_owned())))?;
        }
        refuse_command(&spec)?;
        self.check_spec(name, &mut spec)?;
        if spec.imported
            && let Some(same) = self.registry.all().iter().find(|old| old.spec.url == spec.url)
        {
            return Err(Problem::conflict(format!("it is registered already, as {}", same.name)));
        }
        let mut record = self.respecified(None, &spec).await;
        let max_age = self.examine(&spec, &mut record).await?;
        let name = match (name, &record.current) {
            (None, Some(seen)) => name_from(&seen.title()?)?,
            (name, _) => name.unwrap_or_default().to_owned(),
        };
        let others = (2..).map(|number| format!("{name:.58}-{number}"));
        let mut others = others.filter(|other| self.registry.get(other).is_none());
        let mut name = name.clone();
        let added = loop {
            record.sealed_spec = self.vault.seal(&name, &spec)?;
            let added = self.amend(&name, |slot| match slot.replace(record.clone()) {
                Some(_) => Err(taken(name.clone())),
                None => Ok(()),
            });
            match added.await {
                Err(problem) if problem.status == 409 && spec.imported => {
                    name = others.next().ok_or(problem)?;
                }
                added => break added?,
            }
        };
        let entry = added.ok_or_else(|| Problem::not_found("agent", &name))?;
        // Without a lifetime, the clock's own first turn spreads agents that were added together.
        if max_age.is_some() {
            self.schedule_refresh(&entry.link, true, Some(max_age));
        }
        self.keep_versions(&entry).await?;
        self.record_change(by, "agent.add", &name, Some(without_query(&spec.url))).await?;
        self.probe(entry).await
    }

    /// `patch` holds the fields to change; `null` returns one to its default.
    pub(crate) async fn update_agent(
        &self,
        by: &str,
        name: &str,
        patch: serde_json::Map<String, Value>,
    ) -> Result<Arc<Entry>, Problem> {
        let old = self.registry.require(name)?;
        let changed = patch.keys().cloned().collect::<Vec<_>>().join(", ");
        let Value::Object(mut fields) = json!(old.spec) else { return Ok(old) };
        for group in EXCLUSIVE.iter().filter(|group| {
            group.iter().any(|key| patch.get(*key).is_some_and(|v| !v.is_null() && v != false))
        }) {
            fields.retain(|key, _| !group.contains(&key.as_str()));
        }
        if patch.contains_key("jwks") {
            fields.remove("keys");
        }
        drop_replaced_clients(&mut fields, &patch);
        fields.extend(patch);
        fields.retain(|_, value| !value.is_null());
        let mut spec: AgentSpec = serde_json::from_value(fields.into())
            .map_err(|error| Problem::invalid(error.to_string()))?;
        refuse_command(&old.spec).and(refuse_command(&spec))?;
        if spec.kind != old.spec.kind {
            return Err(Problem::invalid(
                "`kind` cannot change; remove the entry and add it again",
            ));
        }
        self.check_spec(Some(name), &mut spec)?;
        let mut record = self.respecified(Some(&old), &spec).await;
        // The card in use stays good through an outage, so only a new source or new keys must be reached.
        let must_reach = record.current.is_none()
            || (&spec.card, &spec.jwks, &spec.keys)
                != (&old.spec.card, &old.spec.jwks, &old.spec.keys);
        self.examine(&spec, &mut record)
            .await
            .or_else(|problem| if must_reach { Err(problem) } else { Ok(None) })?;
        if let Some(seen) = record.current.as_ref().filter(|_| !old.is_server()) {
            self.interfaces_of(&spec, seen, &seen.reliable_card()?).map_err(Problem::of_agent)?;
        }
        record.sealed_spec = self.vault.seal(name, &spec)?;
        let updated = self.amend(name, |slot| match slot.replace(record.clone()) {
            Some(stored)
                if stored.sealed_spec == old.record.sealed_spec
                    && stored.approved == old.record.approved =>
            {
                Ok(())
            }
            _ => Err(Problem::conflict("someone else changed this agent meanwhile; try again")),
        });
        let entry = updated.await?.ok_or_else(|| Problem::not_found("agent", name))?;
        self.keep_versions(&entry).await?;
        self.forget_logins(&old.spec).await?;
        self.record_change(by, "agent.update", name, Some(changed)).await?;
        self.probe(entry).await
    }

    /// Adopts the pending card, if there is one. `expected` is the hash of the card that the operator reviewed.
    pub(crate) async fn approve_agent(
        &self,
        by: &str,
        name: &str,
        expected: Option<&str>,
    ) -> Result<Arc<Entry>, Problem> {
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
        let entry = self
            .probe(self.amend_entry(&entry, |record| record.adopt(seen.clone())).await?)
            .await?;
        let is_probed = entry.is_probed();
        if !is_probed && !adopts {
            return Err(Problem::conflict(format!(
                "{name} can be trusted only while it is probed, and {}",
                entry.tier_reasons()[1]
            )));
        }
        let entry = self.amend_entry(&entry, |record| {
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
        self.record_change(by, "agent.approve", name, Some(seen.version.hash)).await?;
        Ok(entry)
    }

    /// Its receipts, card versions and task owners stay.
    pub(crate) async fn remove_agent(&self, by: &str, name: &str) -> Result<(), Problem> {
        let old = self.registry.get(name);
        self.amend(name, |slot| {
            slot.take().map(drop).ok_or_else(|| Problem::not_found("agent", name))
        })
        .await?;
        if let Some(old) = old {
            self.forget_logins(&old.spec).await?;
        }
        self.forget_checks(name).await?;
        self.record_change(by, "agent.remove", name, None).await
    }

    pub(super) async fn keep_versions(&self, entry: &Entry) -> Result<(), Problem> {
        for seen in entry.record.current.iter().chain(&entry.record.pending) {
            self.store.add_card(&entry.name, &seen.version).await?;
        }
        Ok(())
    }
}

/// Whoever holds an operator's token must not be able to run programs on the gateway's machine.
fn refuse_command(spec: &AgentSpec) -> Result<(), Problem> {
    if spec.command.is_empty() {
        return Ok(());
    }
    Err(Problem::invalid(
        "a stdio server is declared and changed in the settings file only, as [mcp.NAME]",
    ))
}

/// Setting one field of a group unsets the others.
const EXCLUSIVE: [&[&str]; 3] = [
    &["bearer", "apiKey", "basic", "clientId", "forwardAuth"],
    &["extendedBearer", "extendedApiKey", "extendedBasic", "extendedClientId", "forwardAuth"],
    &["url", "card", "imported"],
];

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
