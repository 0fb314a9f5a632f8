//! One span for each call, made of its receipt, so it holds no message content and no secret.

use attache_store::{Leg, Receipt};
use attache_transport::Call;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    Span as _, SpanContext, SpanKind, Status, TraceContextExt, Tracer, TracerProvider,
};
use opentelemetry::{Context, KeyValue, SpanId, TraceFlags, TraceId};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
pub(super) use opentelemetry_sdk::trace::Span;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

/// The ids of a trace and of a span in it, and the trace's flags.
pub(crate) type SpanIds = ([u8; 16], [u8; 8], u8);

pub(super) struct Spans {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    propagator: TraceContextPropagator,
}

impl Spans {
    pub(super) fn new(exporter: SpanExporter) -> Self {
        let given = Resource::builder().build().get(&"service.name".into());
        let name = given.filter(|name| !name.as_str().starts_with("unknown_service"));
        let resource = Resource::builder()
            .with_service_name(name.unwrap_or_else(|| "attache".into()))
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        Self { tracer: provider.tracer("attache"), provider, propagator: Default::default() }
    }

    /// `chain` is the span of the call's parent in its chain.
    pub(super) fn begin(
        &self,
        receipt: &mut Receipt,
        call: &mut Call,
        chain: Option<SpanIds>,
    ) -> Span {
        let received = HeaderExtractor(call.received().0);
        let mut parent = self.propagator.extract_with_context(&Context::new(), &received);
        // An agent that carries the trace on has a span of its own between the two calls.
        if let Some((trace, span, flags)) = chain
            && parent.span().span_context().trace_id().to_bytes() != trace
        {
            let (trace, span) = (TraceId::from_bytes(trace), SpanId::from_bytes(span));
            let above =
                SpanContext::new(trace, span, TraceFlags::new(flags), true, Default::default());
            parent = Context::new().with_remote_span_context(above);
        }
        let name = receipt.operation.clone().unwrap_or("call".into());
        let span = self.tracer.span_builder(name).with_kind(SpanKind::Server);
        let span = span.start_with_context(&self.tracer, &parent);
        let own = Context::new().with_remote_span_context(span.span_context().clone());
        self.propagator.inject_context(&own, &mut HeaderInjector(call.outgoing().0));
        receipt.trace_id = Some(span.span_context().trace_id().to_string());
        span
    }

    pub(super) async fn flush(&self) {
        let provider = self.provider.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || provider.shutdown()).await {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

pub(super) fn ids(span: &Span) -> SpanIds {
    let span = span.span_context();
    (span.trace_id().to_bytes(), span.span_id().to_bytes(), span.trace_flags().to_u8())
}

pub(super) fn end(mut span: Span, receipt: &Receipt) {
    if !span.is_recording() {
        return;
    }
    let dialect =
        |leg: &Option<Leg>| leg.as_ref().map(|leg| format!("{} {}", leg.binding, leg.version));
    let attributes = [
        ("attache.receipt", Some(receipt.id.clone())),
        ("attache.agent", Some(receipt.agent.clone())),
        ("attache.caller", receipt.caller.clone()),
        ("attache.on_behalf_of", receipt.on_behalf_of.clone()),
        ("attache.root", receipt.root.clone()),
        ("attache.inbound", dialect(&receipt.inbound)),
        ("attache.upstream", dialect(&receipt.upstream)),
        ("a2a.task.id", receipt.task_id.clone()),
        ("a2a.context.id", receipt.context_id.clone()),
        ("a2a.task.state", receipt.state.clone()),
        ("error.type", receipt.error.as_ref().map(|error| error.name.clone())),
    ];
    span.set_attributes(
        attributes.into_iter().filter_map(|(name, value)| Some(KeyValue::new(name, value?))),
    );
    if let Some(error) = &receipt.error {
        span.set_status(Status::error(error.name.clone()));
    }
    span.end();
}
