//! What a shared store remembers of the settings that its gateways were started with.
//!
//! Gateways start in any order, so the latest to start need not have the latest settings. A value
//! that the cluster has had before is therefore not applied again, unless `settings-revision` is
//! raised. Each declared agent has a history of its own, and so has the policy.

use attache_store::{Kind, Store};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::problem::{Problem, internal};
use crate::registry::content_hash;
use crate::vault::Vault;

/// The oldest value is forgotten after this many changes.
const MAX_VALUES: usize = 200;

/// It is stored sealed, because a short secret could be guessed from its hash.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct History {
    revision: u64,
    /// The hashes of the values that were declared at this revision, the oldest first.
    values: Vec<String>,
    /// The fields of a newer gateway, which are written back as they are.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl History {
    fn is_news(&self, revision: u64, value: &str) -> bool {
        revision > self.revision
            || revision == self.revision && self.values.iter().all(|it| it != value)
    }

    fn add(&mut self, revision: u64, value: &str) {
        if revision > self.revision {
            (self.revision, self.values) = (revision, Vec::new());
        }
        self.values.push(value.to_owned());
        self.values.drain(..self.values.len().saturating_sub(MAX_VALUES));
    }
}

/// Leaves out the fields at their defaults, so that a release which adds one gives the same hash.
fn hash<T: Serialize + Default>(value: &T) -> String {
    let (mut json, default) = (json!(value), json!(T::default()));
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|name, value| default[name] != *value);
    }
    content_hash(&json.to_string())
}

pub(super) struct SettingsHistory<'a> {
    pub(super) store: &'a Store,
    pub(super) vault: &'a Vault,
    /// This gateway's `settings-revision`.
    pub(super) revision: u64,
}

impl SettingsHistory<'_> {
    /// Runs `apply` unless `declared` is older than the cluster's settings. `in_force` is the value
    /// that the store has for `subject` now.
    pub(super) async fn apply_unless_old<T: Serialize + Default>(
        &self,
        subject: &str,
        (declared, in_force): (&T, Option<&T>),
        apply: impl Future<Output = Result<(), Problem>>,
    ) -> Result<(), Problem> {
        if !self.store.is_shared() {
            return apply.await;
        }
        let (name, value, in_force) =
            (format!("declared/{subject}"), hash(declared), in_force.map(hash));
        let (mut old, mut history) = self.read(&name).await?;
        if !history.is_news(self.revision, &value) {
            if in_force != Some(value) {
                tracing::warn!(
                    subject,
                    "this gateway's settings are older than the cluster's, which stay in force; \
                     to go back to them, start it with --settings-revision {}",
                    history.revision.saturating_add(1)
                );
            }
            return Ok(());
        }
        // Applied first: a crash in between then leaves a value that is still news, and no loss.
        apply.await?;
        while history.is_news(self.revision, &value) {
            // What was in force before there was a history, as after an upgrade, is old too.
            let was_set = |it: &String| old.is_none() && *it != hash(&T::default());
            history.values.extend(in_force.clone().filter(was_set));
            history.add(self.revision, &value);
            let new = Value::from(self.vault.seal(&name, &history)?).to_string();
            if !self.store.swap(Kind::Setting, &name, old.as_deref(), Some(&new)).await? {
                (old, history) = self.read(&name).await?;
            }
        }
        Ok(())
    }

    async fn read(&self, name: &str) -> Result<(Option<String>, History), Problem> {
        let text = self.store.document(Kind::Setting, name).await?;
        let sealed = text.as_deref().map(serde_json::from_str::<String>).transpose();
        let history = sealed.map_err(internal)?.map(|sealed| self.vault.open(name, &sealed));
        Ok((text, history.transpose()?.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::AgentBody;

    #[test]
    fn a_value_is_news_once_in_each_revision() {
        let mut history = History::default();
        for (revision, value, is_news) in [
            (0, "a", true),
            (0, "b", true),
            (0, "a", false),
            (1, "a", true),
            (0, "b", false),
            (0, "c", false),
            (1, "b", true),
            (1, "a", false),
        ] {
            assert_eq!(history.is_news(revision, value), is_news, "{revision} {value}");
            if is_news {
                history.add(revision, value);
            }
        }
    }

    #[test]
    fn a_field_at_its_default_is_not_in_the_hash() {
        let body = AgentBody { url: "https://a.example".into(), ..AgentBody::default() };
        assert_eq!(hash(&body), content_hash(r#"{"url": "https://a.example"}"#));
    }
}
