//! What the gateway tells of its calls: the start of a receipt, metrics, traffic over time, spans,
//! and events for sinks.

mod metrics;
mod otlp;
mod sinks;
mod spans;
mod traffic;

use std::sync::Arc;

use attache_protocol::{Error, Timestamp};
use attache_store::{CompatMode, Leg, Receipt, Store};
use attache_transport::Call;
use prometheus_client::metrics::gauge::Gauge;

pub(crate) use metrics::{MEDIA_TYPE as METRICS_MEDIA_TYPE, Status};
pub(crate) use sinks::Sinks;
pub(crate) use spans::SpanIds;
pub(crate) use traffic::{Period, Traffic};

use crate::problem::Problem;
use crate::settings::Settings;

pub(crate) struct Telemetry {
    store: Store,
    metrics: metrics::Metrics,
    uncounted: traffic::Uncounted,
    spans: Option<spans::Spans>,
}

/// A call that is under way.
pub(crate) struct Observation {
    open_calls: Gauge,
    span: Option<Box<spans::Span>>,
}

impl Observation {
    pub(crate) fn span_ids(&self) -> Option<SpanIds> {
        self.span.as_deref().map(spans::ids)
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        self.open_calls.dec();
    }
}

impl Telemetry {
    pub(crate) fn new(settings: &Settings, store: Store) -> Result<Self, Error> {
        Ok(Self {
            store,
            metrics: metrics::Metrics::default(),
            uncounted: traffic::Uncounted::default(),
            spans: otlp::exporter(settings)?.map(spans::Spans::new),
        })
    }

    /// Where spans are exported, the agent is given the gateway's span as its parent.
    pub(crate) fn begin(
        &self,
        receipt: &mut Receipt,
        call: &mut Call,
        parent: Option<SpanIds>,
    ) -> Observation {
        self.metrics.open_calls.inc();
        Observation {
            open_calls: self.metrics.open_calls.clone(),
            span: self.spans.as_ref().map(|spans| Box::new(spans.begin(receipt, call, parent))),
        }
    }

    /// Takes note of a receipt that is complete. `is_known` says that its agent is in the registry.
    pub(crate) fn end(
        &self,
        receipt: &Receipt,
        is_known: bool,
        observation: Option<&mut Observation>,
    ) {
        // Anyone can make up a name, so only those of the registry are counted apart.
        let agent = if is_known { &receipt.agent } else { "(unknown)" };
        self.metrics.count(agent, receipt);
        self.uncounted.add(agent, receipt);
        if let Some(span) = observation.and_then(|observation| observation.span.take()) {
            spans::end(*span, receipt);
        }
        tracing::debug!(
            receipt = receipt.id,
            agent,
            caller = receipt.caller,
            operation = receipt.operation.as_deref(),
            outcome = outcome(receipt),
            ms = receipt.duration_ms,
            "call"
        );
    }

    pub(crate) fn note_store_latency(&self, wait: std::time::Duration) {
        self.metrics.store_latency.observe(wait.as_secs_f64());
    }

    pub(crate) fn metrics_page(&self, status: &Status) -> String {
        self.metrics.page(status)
    }

    pub(crate) async fn traffic(
        &self,
        team: Option<&str>,
        period: Period,
    ) -> Result<Traffic, Problem> {
        self.uncounted.store(&self.store).await;
        traffic::read(&self.store, team, period).await
    }

    /// When each key last made a call. Other gateways' calls count within ten seconds.
    pub(crate) async fn key_uses(
        &self,
    ) -> Result<std::collections::HashMap<String, Timestamp>, Problem> {
        self.uncounted.store(&self.store).await;
        Ok(self.store.key_uses().await?)
    }

    pub(crate) async fn keep_storing_traffic(self: Arc<Self>) {
        loop {
            tokio::time::sleep(traffic::STORE_EVERY).await;
            self.uncounted.store(&self.store).await;
        }
    }

    pub(crate) async fn close(&self) {
        self.uncounted.store(&self.store).await;
        if let Some(spans) = &self.spans {
            spans.flush().await;
        }
    }
}

fn outcome(receipt: &Receipt) -> &str {
    receipt.error.as_ref().map_or("ok", |error| &error.name)
}

pub(crate) fn new_receipt(agent: &str, caller: Option<&str>) -> Receipt {
    Receipt {
        id: uuid::Uuid::now_v7()
            .as_hyphenated()
            .encode_lower(&mut uuid::Uuid::encode_buffer())
            .to_owned(),
        time: Timestamp::now(),
        caller: caller.map(Into::into),
        agent: agent[..agent.floor_char_boundary(64)].into(),
        ..Receipt::default()
    }
}

pub(crate) fn compat_mode(legs: [&Option<Leg>; 2]) -> CompatMode {
    if legs.into_iter().flatten().any(|leg| leg.version == "0.3") {
        CompatMode::V0_3
    } else {
        CompatMode::Native
    }
}
