//! Limits on the size and nesting of what a peer sends. The client and the server share them.

use attache_protocol::{Error, ErrorKind};

/// How much a peer may send. The same limits hold on every binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes of one message or stream event: 32 MiB unless changed.
    pub message_bytes: usize,
    /// The bytes of a card: 1 MiB unless changed.
    pub card_bytes: usize,
    /// Levels of objects and lists: 128 unless changed. Values over 512 count as 512.
    pub depth: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { message_bytes: 32 << 20, card_bytes: 1 << 20, depth: 128 }
    }
}

impl Limits {
    /// `depth`, capped because translation recurses and must not overflow the stack.
    pub(crate) fn max_depth(&self) -> usize {
        self.depth.min(512)
    }
}

pub(crate) fn too_large(limit: usize) -> Error {
    let size = match limit % (1 << 20) {
        0 => format!("{} MiB ({limit} bytes)", limit >> 20),
        _ => format!("{limit} bytes"),
    };
    Error::new(ErrorKind::TooLarge, format!("the body is over the size limit of {size}"))
}
