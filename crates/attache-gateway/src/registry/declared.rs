//! The agents of the settings file, and how the registry is loaded at the start.

use std::sync::Arc;
use std::time::Duration;

use attache_store::Kind;
use futures_util::{StreamExt, stream};

use super::contract::without_query;
use super::{AgentSpec, Entry, check_name};
use crate::Gateway;
use crate::gateway::SETTINGS_OPERATOR;
use crate::problem::Problem;

/// How long the start waits for declared agents. Slower ones are taken on when they answer.
const START_PATIENCE: Duration = Duration::from_secs(3);

impl Gateway {
    /// Loads the stored agents, and brings the declared ones into line with the settings.
    pub(crate) async fn load_agents(self: &Arc<Self>) -> Result<(), Problem> {
        for (name, document) in self.store.documents(Kind::Agent).await? {
            self.install(&name, Some(&document))?;
        }
        // Another gateway on the same database may be the one that declares it.
        let is_dropped = |entry: &Arc<Entry>| {
            entry.record.declared
                && !self.settings.agents.contains_key(&entry.name)
                && !self.store.is_shared()
        };
        for entry in self.registry.all().into_iter().filter(is_dropped) {
            self.remove_agent(SETTINGS_OPERATOR, &entry.name).await?;
        }
        let mut declared = Vec::new();
        for (name, spec) in &self.settings.agents {
            let named = |problem: Problem| Problem {
                message: format!("agent {name}: {}", problem.message),
                ..problem
            };
            declared.push(self.declare(name, spec.clone()).await.map_err(named)?);
        }
        let gateway = Arc::clone(self);
        let first_reading = tokio::spawn(async move {
            let refresh = async |entry| drop(gateway.refresh(entry, true).await);
            stream::iter(declared).for_each_concurrent(32, refresh).await;
        });
        let _ = tokio::time::timeout(START_PATIENCE, first_reading).await;
        Ok(())
    }

    async fn declare(&self, name: &str, mut spec: AgentSpec) -> Result<Arc<Entry>, Problem> {
        check_name(name)?;
        self.check_spec(Some(name), &mut spec)?;
        let old = self.registry.get(name);
        if let Some(same) = old.as_ref().filter(|old| *old.spec == spec && old.record.declared) {
            return Ok(Arc::clone(same));
        }
        let mut record = self.respecified(old.as_deref(), &spec).await;
        (record.declared, record.sealed_spec) = (true, self.vault.seal(name, &spec)?);
        let stored = self.amend(name, |slot| {
            *slot = Some(record.clone());
            Ok(())
        });
        let entry = stored.await?.ok_or_else(|| Problem::not_found("agent", name))?;
        if let Some(old) = &old {
            self.forget_logins(&old.spec).await?;
        }
        let action = if old.is_some() { "agent.update" } else { "agent.add" };
        self.record_change(SETTINGS_OPERATOR, action, name, Some(without_query(&spec.source())))
            .await?;
        Ok(entry)
    }
}
