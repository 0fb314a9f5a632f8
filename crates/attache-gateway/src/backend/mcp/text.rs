//! Repairs halves of surrogate pairs in what a server sends, before `rmcp` parses it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use attache_protocol::codec::replace_lone_surrogates;
use bytes::Bytes;
use futures_util::stream;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::io::StreamReader;

/// Counts the messages of one session that were repaired. Clones share the count.
#[derive(Clone, Default)]
pub(super) struct TextRepairs(Arc<AtomicU64>);

impl TextRepairs {
    pub(super) fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn repair(&self, json: Bytes) -> Bytes {
        let Some(repaired) = replace_lone_surrogates(&json) else { return json };
        self.0.fetch_add(1, Ordering::Relaxed);
        repaired.into()
    }

    /// Repairs each line of a stdio server. A longer one than `limit` goes on in pieces, for
    /// `rmcp` to refuse.
    pub(super) fn repair_lines<R>(self, output: R, limit: usize) -> impl AsyncRead + Send + Unpin
    where
        R: AsyncRead + Send + Unpin + 'static,
    {
        let lines = stream::try_unfold(
            (BufReader::new(output), self),
            move |(mut output, repairs)| async move {
                let mut line = Vec::new();
                (&mut output)
                    .take((limit as u64).saturating_add(2))
                    .read_until(b'\n', &mut line)
                    .await?;
                io::Result::Ok(
                    (!line.is_empty()).then(|| (repairs.repair(line.into()), (output, repairs))),
                )
            },
        );
        StreamReader::new(Box::pin(lines))
    }
}
