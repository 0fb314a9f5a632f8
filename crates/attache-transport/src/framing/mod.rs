//! How payloads are cut from and put into HTTP bodies: whole, as server-sent events, or as gRPC frames.

mod body;
pub(crate) mod grpc;
mod sse;

pub(crate) use body::broken;
pub(crate) use body::read_metered;
pub use body::{Body, media_type, read_body};
pub use sse::{SseEvent, SseReader};
