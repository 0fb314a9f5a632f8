//! Reads the settings again at each SIGHUP.

use std::collections::BTreeMap;
use std::pin::pin;

use attache_gateway::{AgentBody, Reloader, Settings};
use futures_util::{Stream, StreamExt};

use super::Args;
use crate::failure::Failure;

/// Adds the demo's agents, unless the settings have their names.
pub(super) fn add_agents(settings: &mut Settings, agents: &BTreeMap<String, AgentBody>) {
    for (name, body) in agents {
        settings.agents.entry(name.clone()).or_insert_with(|| body.clone());
    }
}

pub(super) async fn on_each(
    signals: impl Stream<Item = ()>,
    gateway: Reloader,
    args: Args,
    demo_agents: BTreeMap<String, AgentBody>,
) {
    let mut signals = pin!(signals);
    while signals.next().await.is_some() {
        let reloaded = async {
            let mut settings = args.clone().settings()?;
            add_agents(&mut settings, &demo_agents);
            Ok::<_, Failure>(gateway.reload(&settings).await?)
        };
        match reloaded.await {
            Ok(fixed) if fixed.is_empty() => tracing::info!("the settings are reloaded"),
            Ok(fixed) => tracing::warn!(
                "the settings are reloaded, but these need a restart: {}",
                fixed.join(", ")
            ),
            Err(failure) => tracing::error!(
                cause = failure.message,
                "the settings are not reloaded, and the gateway goes on as it was"
            ),
        }
    }
}
