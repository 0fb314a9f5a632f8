//! How payloads are cut from and put into HTTP bodies: whole, as server-sent events, or as gRPC frames.

mod body;
pub(crate) mod grpc;
mod sse;

pub(crate) use body::read_metered;
pub use body::{Body, read_body};
pub(crate) use body::{broken, media_type};
pub use sse::{SseEvent, SseReader};
