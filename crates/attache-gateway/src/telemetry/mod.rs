//! What the gateway tells of its calls besides their receipts: metrics, traffic over time, spans.

mod metrics;
mod otlp;
mod spans;
mod traffic;

use attache_protocol::Error;
use attache_store::Receipt;
use attache_transport::Call;
use prometheus_client::metrics::gauge::Gauge;

pub(crate) use metrics::MEDIA_TYPE as METRICS_MEDIA_TYPE;
pub(crate) use traffic::{Period, Traffic};

use crate::{Gateway, Settings};

pub(crate) struct Telemetry {
    metrics: metrics::Metrics,
    uncounted: traffic::Uncounted,
    spans: Option<spans::Spans>,
}

/// A call that is under way.
pub(crate) struct Observation {
    open_calls: Gauge,
    span: Option<Box<spans::Span>>,
}

impl Drop for Observation {
    fn drop(&mut self) {
        self.open_calls.dec();
    }
}

impl Telemetry {
    pub(crate) fn new(settings: &Settings) -> Result<Self, Error> {
        Ok(Self {
            metrics: metrics::Metrics::default(),
            uncounted: traffic::Uncounted::default(),
            spans: otlp::exporter(settings)?.map(spans::Spans::new),
        })
    }

    /// Where spans are exported, the agent is given the gateway's span as its parent.
    pub(crate) fn begin(&self, receipt: &mut Receipt, call: &mut Call) -> Observation {
        self.metrics.open_calls.inc();
        Observation {
            open_calls: self.metrics.open_calls.clone(),
            span: self.spans.as_ref().map(|spans| Box::new(spans.begin(receipt, call))),
        }
    }
}

impl Gateway {
    /// Takes note of a receipt that is complete.
    pub(crate) fn observe_end(&self, receipt: &Receipt, observation: Option<&mut Observation>) {
        // Anyone can make up a name, so only those of the registry are counted apart.
        let is_known = receipt.card_hash.is_some() || self.registry.get(&receipt.agent).is_some();
        let agent = if is_known { &receipt.agent } else { "(unknown)" };
        self.telemetry.metrics.count(agent, receipt);
        self.telemetry.uncounted.add(agent, receipt);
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

    pub(crate) async fn close_telemetry(&self) {
        self.store_traffic().await;
        if let Some(spans) = &self.telemetry.spans {
            spans.flush().await;
        }
    }
}

fn outcome(receipt: &Receipt) -> &str {
    receipt.error.as_ref().map_or("ok", |error| &error.name)
}
