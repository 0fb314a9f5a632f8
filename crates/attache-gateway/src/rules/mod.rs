//! Operators' rules on what is asked and answered. `docs/rules.md` says what they mean.
//!
//! This file keeps the rules that are in force. `rule` compiles them, and `evaluate` applies them to
//! a request or to one answer. `answers` does so for the events of a stream, where a match may be
//! split. The stages that act on the outcome are `call::rules` and `response`.

mod answers;
mod condition;
mod content;
mod detectors;
mod evaluate;
mod guard;
mod holdback;
mod input;
mod matcher;
mod rule;
mod scan;
mod trial;
mod values;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use attache_store::{Kind, Store};
use attache_transport::Egress;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use answers::{AnswerRules, is_withheld};
pub(crate) use content::Content;
pub(crate) use evaluate::{Matches, evaluate};
pub(crate) use input::{Asker, Party, Subject, TOOL_CALL};
pub(crate) use rule::{MAX_RULES, Rule, RuleSet};
pub(crate) use trial::try_set;
pub use trial::{Sample, Trial, check_rules, try_rules};

use crate::problem::Problem;
use crate::settings::RuleBody;

pub(crate) const RULES_DOCUMENT: &str = "rules";

/// The rules stay JSON here, so that one which a newer gateway wrote does not hide the others.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredRules {
    pub(crate) rules: Vec<Value>,
    /// They come from a settings file.
    pub(crate) declared: bool,
    /// The names of those that `apply` made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) applied: Vec<String>,
}

pub(crate) struct Rules {
    pub(crate) store: Store,
    pub(crate) egress: Egress,
    /// Rules of this gateway alone, which are in no store.
    temporary: Vec<RuleBody>,
    current: RwLock<Arc<RuleSet>>,
    /// Spares a call the lock while there are no rules.
    has_any: AtomicBool,
    /// Keeps an older reading of the store from replacing a newer one.
    loading: tokio::sync::Mutex<()>,
}

impl Rules {
    pub(crate) fn new(store: Store, egress: Egress, temporary: Vec<RuleBody>) -> Self {
        let (current, has_any, loading) = Default::default();
        Self { store, egress, temporary, current, has_any, loading }
    }

    /// `None` while there are no rules.
    pub(crate) fn in_force(&self) -> Option<Arc<RuleSet>> {
        self.has_any.load(Ordering::Relaxed).then(|| self.current())
    }

    pub(crate) fn current(&self) -> Arc<RuleSet> {
        Arc::clone(&self.current.read())
    }

    pub(crate) async fn stored(&self) -> Result<StoredRules, Problem> {
        let document = self.store.document(Kind::Setting, RULES_DOCUMENT).await?;
        let unreadable = |_| StoredRules { rules: vec![Value::Null], ..StoredRules::default() };
        Ok(document
            .map(|text| serde_json::from_str(&text).unwrap_or_else(unreadable))
            .unwrap_or_default())
    }

    pub(crate) async fn reload(&self) -> Result<(), Problem> {
        let _loading = self.loading.lock().await;
        let (mut rules, egress) = (self.stored().await?.rules, self.egress.clone());
        for own in &self.temporary {
            if rules.iter().all(|stored| stored["name"] != own.name) {
                rules.push(serde_json::json!(own));
            }
        }
        let set = tokio::task::spawn_blocking(move || RuleSet::from_stored(rules, &egress));
        let set = set.await.map_err(crate::problem::internal)?;
        let has_any = !set.all().is_empty();
        *self.current.write() = Arc::new(set);
        self.has_any.store(has_any, Ordering::Relaxed);
        Ok(())
    }
}
