//! Reads and writes payloads in HTTP bodies: whole, as server-sent events, or as gRPC frames. The
//! client and the server both use it.

mod body;
mod compression;
pub(crate) mod grpc;
mod sse;

pub use body::{Body, media_type, read_body};
pub(crate) use body::{broken, not_http, read_metered};
pub(crate) use compression::{Coding, Unpacker, refuse_compressed};
pub use sse::{SseEvent, SseReader};

/// Adds a piece of a message that will be of at least `expected` bytes.
///
/// A large buffer grows in few steps: capacity that is not written takes no memory, while each
/// step leaves a copy behind. The margin lets the message's translation reuse the block.
fn append_piece(buffer: &mut Vec<u8>, piece: &[u8], expected: usize) {
    let needed = expected.max(buffer.len() + piece.len());
    if needed > buffer.capacity() {
        let is_growing_large = needed > expected && (1 << 20..16 << 20).contains(&needed);
        let capacity = if is_growing_large { 16 << 20 } else { needed + needed / 16 };
        buffer.reserve(capacity - buffer.len());
    }
    buffer.extend_from_slice(piece);
}
