//! Exports spans as the standard `OTEL_*` variables say, through the guarded connector.

use std::time::Duration;

use attache_protocol::Error;
use attache_transport::Tls;
use attache_transport::internal::Http;
use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use url::Url;

use crate::problem::invalid;
use crate::settings::{Settings, read_text};

const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The variable for traces wins over the one for all signals.
fn option(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// `None` unless the environment asks for spans.
pub(super) fn exporter(settings: &Settings) -> Result<Option<SpanExporter>, Error> {
    let wanted = match variable("OTEL_TRACES_EXPORTER") {
        Some(names) => names.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp")),
        None => option("ENDPOINT").is_some(),
    };
    if !wanted || variable("OTEL_SDK_DISABLED").is_some_and(|is| is.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }
    let (protocol, is_grpc) = match option("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => (Protocol::HttpBinary, false),
        Some("http/json") => (Protocol::HttpJson, false),
        Some("grpc") => (Protocol::HttpBinary, true),
        Some(other) => {
            return Err(invalid(format!(
                "OTEL_EXPORTER_OTLP_PROTOCOL is {other:?}; set it to http/protobuf, http/json or grpc"
            )));
        }
    };
    let endpoint = option("ENDPOINT").unwrap_or_else(|| "http://localhost:4317".into());
    let endpoint = Url::parse(&endpoint).ok().filter(|url| url.scheme().starts_with("http"));
    let endpoint = endpoint.ok_or_else(|| {
        invalid("OTEL_EXPORTER_OTLP_ENDPOINT must be a URL such as http://localhost:4318")
    })?;
    let millis = option("TIMEOUT").and_then(|millis| millis.parse().ok()).unwrap_or(10_000);
    let courier = Courier {
        // The operator typed this host, so it may be private.
        http: Http::new(settings.egress()?.allow_host(endpoint.host_str().unwrap_or("")), tls()?),
        runtime: tokio::runtime::Handle::current(),
        time_limit: Duration::from_millis(millis),
        is_grpc,
    };
    let mut builder =
        SpanExporter::builder().with_http().with_http_client(courier).with_protocol(protocol);
    if is_grpc {
        builder = builder.with_endpoint(endpoint.origin().ascii_serialization() + GRPC_METHOD);
    }
    builder.build().map(Some).map_err(|error| invalid(format!("spans cannot be exported: {error}")))
}

fn tls() -> Result<Tls, Error> {
    let file = |name| option(name).map(|path| read_text(path.as_ref())).transpose();
    let mut tls = Tls::default();
    if let Some(authority) = file("CERTIFICATE")? {
        tls = tls.with_authority(authority.as_bytes())?;
    }
    if let (Some(certificate), Some(key)) = (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
        tls = tls.with_identity(certificate.as_bytes(), key.as_bytes())?;
    }
    Ok(tls)
}

#[derive(Clone)]
struct Courier {
    http: Http,
    /// The SDK exports from a thread of its own, which has no runtime.
    runtime: tokio::runtime::Handle,
    time_limit: Duration,
    is_grpc: bool,
}

impl std::fmt::Debug for Courier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Courier")
    }
}

#[async_trait::async_trait]
impl HttpClient for Courier {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let courier = self.clone();
        let delivery = async move {
            let answer = tokio::time::timeout(courier.time_limit, courier.deliver(request)).await;
            let answer = answer.unwrap_or_else(|late| Err(late.into()));
            match &answer {
                Ok(answer) if answer.status().is_success() => {}
                Ok(answer) => tracing::warn!(status = %answer.status(), "spans were refused"),
                Err(error) => tracing::warn!(%error, "spans could not be exported"),
            }
            answer
        };
        self.runtime.spawn(delivery).await?
    }
}

impl Courier {
    async fn deliver(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        // gRPC carries the same message as HTTP does, behind its length.
        if self.is_grpc {
            let length = u32::try_from(request.body().len())?.to_be_bytes();
            *request.body_mut() = [&[0][..], &length, request.body()].concat().into();
            *request.version_mut() = http::Version::HTTP_2;
            for (name, value) in [("content-type", "application/grpc"), ("te", "trailers")] {
                request.headers_mut().insert(name, HeaderValue::from_static(value));
            }
        }
        let (head, body) = self.http.send(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, 1 << 20).collect().await?;
        match body.trailers().unwrap_or(&head.headers).get("grpc-status") {
            Some(status) if status != "0" => Err(format!("gRPC status {status:?}").into()),
            _ => Ok(Response::from_parts(head, body.to_bytes())),
        }
    }
}
