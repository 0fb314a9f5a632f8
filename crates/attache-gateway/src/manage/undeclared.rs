//! The records of agents that were declared and no longer are.
//!
//! Such an agent is not served, but its record is set aside. One start without the settings file
//! then does not erase its approval, which would let a held change of its card through.

use std::sync::Arc;

use attache_protocol::Error;
use attache_store::{Kind, Store};

use crate::problem::{Problem, internal};
use crate::registry::{Record, Registry};
use crate::settings::AgentSpec;

fn document(agent: &str) -> String {
    format!("undeclared/{agent}")
}

/// The record that was set aside under this name, with its settings.
pub(super) async fn find(
    store: &Store,
    registry: &Registry,
    name: &str,
) -> Result<Option<(Arc<AgentSpec>, Record)>, Problem> {
    let read = |text: String| {
        let record = Record::read(&text)?;
        let spec = AgentSpec::new(&registry.stored_settings(name, &record)?.body()?)?;
        Ok::<_, Error>((Arc::new(spec), record))
    };
    Ok(store.document(Kind::Setting, &document(name)).await?.map(read).transpose()?)
}

/// Sets a record aside, or with `None` deletes the one that is. Returns whether there was one.
pub(super) async fn replace(
    store: &Store,
    name: &str,
    record: Option<&Record>,
) -> Result<bool, Problem> {
    let (name, new) =
        (document(name), record.map(serde_json::to_string).transpose().map_err(internal)?);
    loop {
        let old = store.document(Kind::Setting, &name).await?;
        if old == new || store.swap(Kind::Setting, &name, old.as_deref(), new.as_deref()).await? {
            return Ok(old.is_some());
        }
    }
}
