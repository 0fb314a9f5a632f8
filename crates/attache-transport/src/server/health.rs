//! gRPC's health service, `grpc.health.v1.Health`, by which load balancers and Kubernetes ask
//! whether a server takes calls.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Binding, Dialect, Error, ErrorKind, Version};
use bytes::Bytes;
use futures_util::stream;
use hyper::body::{Frame, Incoming};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::address::address_group;
use super::fair_share::{Bound, Claim, FairShare, Holder};
use super::request_body::read_request;
use super::{Responder, grpc_request};
use crate::Call;
use crate::framing::{Body, grpc};

const SERVICE: &str = "/grpc.health.v1.Health/";
const MAX_REQUEST_BYTES: usize = 4 << 10;
/// A watch needs no credential, so their number is bounded.
const MAX_WATCHES: usize = 4096;
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// The values of `HealthCheckResponse.ServingStatus`.
#[derive(Clone, Copy, PartialEq)]
enum Status {
    Serving = 1,
    NotServing = 2,
    ServiceUnknown = 3,
}

impl Status {
    fn message(self) -> Vec<u8> {
        // Field 1, as a varint.
        grpc::frame(|out| out.extend([1 << 3, self as u8]))
    }
}

/// Answers for the server as a whole, and alike for its A2A services.
pub struct Health {
    is_ready: Box<dyn Fn() -> bool + Send + Sync>,
    draining: CancellationToken,
    watches: Arc<FairShare>,
}

impl Health {
    /// Reports `SERVING` while `is_ready` holds, until `draining` is cancelled.
    pub fn new(
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
        draining: CancellationToken,
    ) -> Arc<Self> {
        let watches = FairShare::new(Bound::Percent(50));
        Arc::new(Self { is_ready: Box::new(is_ready), draining, watches })
    }

    /// Whether `path` is a method of this service.
    pub fn serves(path: &str) -> bool {
        path.starts_with(SERVICE)
    }

    /// Answers a request from `address`.
    pub async fn answer(
        self: &Arc<Self>,
        request: http::Request<Incoming>,
        address: IpAddr,
    ) -> http::Response<Body> {
        let mut responder = Responder::new(Dialect::new(Binding::Grpc, Version::V1_0));
        let is_watch = request.uri().path().strip_prefix(SERVICE) == Some("Watch");
        let error = match is_about_this_server(request, &mut responder).await {
            Ok(is_known) if is_watch => {
                match self.watches.claim(Some(Holder::named(address_group(address))), MAX_WATCHES) {
                    Ok(claim) => return self.watch(responder, is_known, claim),
                    Err(_) => {
                        Error::new(ErrorKind::RateLimited, "too many watches are open; use Check")
                    }
                }
            }
            Ok(true) => {
                let (status, trailers) = (self.status(true), responder.grpc_trailers(None));
                return responder.with_body(Body::with_trailers(status.message(), trailers));
            }
            Ok(false) => Error::new(
                ErrorKind::AgentNotFound,
                "there is no such service; leave `service` empty to ask about the server",
            ),
            Err(error) => error,
        };
        responder.respond(&Call::default(), Err(error))
    }

    fn status(&self, is_known: bool) -> Status {
        match () {
            () if !is_known => Status::ServiceUnknown,
            () if self.draining.is_cancelled() || !(self.is_ready)() => Status::NotServing,
            () => Status::Serving,
        }
    }

    fn watch(
        self: &Arc<Self>,
        responder: Responder,
        is_known: bool,
        claim: Claim,
    ) -> http::Response<Body> {
        let response = responder.with_body(Body::default());
        let watch = Watch { health: Arc::clone(self), is_known, told: None, _claim: claim };
        let frames = stream::unfold(Some((watch, responder)), async |state| {
            let (mut watch, responder) = state?;
            Some(match responder.within_deadline(watch.next_change()).await {
                Ok(status) => {
                    (Frame::data(Bytes::from(status.message())), Some((watch, responder)))
                }
                Err(error) => (Frame::trailers(responder.grpc_trailers(Some(&error))), None),
            })
        });
        response.map(|_| Body::stream(frames))
    }
}

struct Watch {
    health: Arc<Health>,
    is_known: bool,
    told: Option<Status>,
    _claim: Claim,
}

impl Watch {
    /// Fails once a drain has been reported, since an open watch would make it last its whole time.
    async fn next_change(&mut self) -> Result<Status, Error> {
        loop {
            let is_draining = self.health.draining.is_cancelled();
            let status = self.health.status(self.is_known);
            if self.told.replace(status) != Some(status) {
                return Ok(status);
            }
            if is_draining {
                return Err(Error::new(ErrorKind::Unavailable, "the server is shutting down"));
            }
            let _ = timeout(WATCH_INTERVAL, self.health.draining.cancelled()).await;
        }
    }
}

/// Reads a request, and says whether the service that it names is one of this server's.
async fn is_about_this_server(
    request: http::Request<Incoming>,
    responder: &mut Responder,
) -> Result<bool, Error> {
    let (head, body) = request.into_parts();
    if !matches!(head.uri.path().strip_prefix(SERVICE), Some("Check" | "Watch")) {
        let message = "the health service has the methods Check and Watch";
        return Err(Error::new(ErrorKind::MethodNotFound, message));
    }
    responder.accept_grpc(&head.headers)?;
    let body = read_request(&head.headers, body, MAX_REQUEST_BYTES, None).await?;
    let message = grpc_request::only_message(&head.headers, body, MAX_REQUEST_BYTES, None).await;
    let message = message.inspect_err(|error| responder.note_unread_message(error))?;
    let name = service_name(&message)
        .ok_or_else(|| Error::new(ErrorKind::Parse, "the message is not a HealthCheckRequest"))?;
    let own =
        [Version::V1_0, Version::V0_3].map(|it| grpc::service(it).trim_matches('/').as_bytes());
    Ok(name.is_empty() || own.contains(&name))
}

/// Field 1 of a `HealthCheckRequest`. Other fields are skipped, as protobuf requires.
fn service_name(mut message: &[u8]) -> Option<&[u8]> {
    let mut name = &[][..];
    while !message.is_empty() {
        let tag = varint(&mut message)?;
        let length = match tag & 7 {
            0 => varint(&mut message).map(|_| 0)?,
            1 => 8,
            2 => usize::try_from(varint(&mut message)?).ok()?,
            5 => 4,
            _ => return None,
        };
        let value = message.split_off(..length)?;
        if tag == 1 << 3 | 2 {
            name = value;
        }
    }
    Some(name)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| *byte < 0x80)?;
    let groups = bytes.split_off(..=last)?.iter().rev();
    Some(groups.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_service_is_found_among_unknown_fields() {
        assert_eq!(service_name(b""), Some(&b""[..]));
        assert_eq!(service_name(b"\x10\xac\x02\x0a\x02ab\x1d1234\x22\x01x"), Some(&b"ab"[..]));
        for cut in [&b"\x0a"[..], b"\x0a\x05ab", b"\x10\x80", b"\x0f"] {
            assert_eq!(service_name(cut), None, "{cut:?}");
        }
    }

    #[tokio::test]
    async fn a_watch_tells_each_change_once_and_ends_with_the_drain() {
        let (is_ready, draining) = (Arc::new(AtomicBool::new(true)), CancellationToken::new());
        let seen = Arc::clone(&is_ready);
        let health = Health::new(move || seen.load(Ordering::Relaxed), draining.clone());
        let _claim = health.watches.claim(None, 1).unwrap();
        let mut watch = Watch { health, is_known: true, told: None, _claim };
        let mut next = || {
            let change = watch.next_change().now_or_never();
            change.map(|change| change.map(|status| status as u8).map_err(|error| error.kind()))
        };
        assert_eq!([next(), next()], [Some(Ok(1)), None]);
        is_ready.store(false, Ordering::Relaxed);
        assert_eq!([next(), next()], [Some(Ok(2)), None]);
        is_ready.store(true, Ordering::Relaxed);
        assert_eq!(next(), Some(Ok(1)));
        draining.cancel();
        assert_eq!([next(), next()], [Some(Ok(2)), Some(Err(ErrorKind::Unavailable))]);
    }
}
