//! Progress notifications, for a caller that asked for them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::service::{Peer, RequestContext};

/// A caller that does not read its stream loses progress, and holds nothing up for long.
const TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct ProgressSender {
    peer: Peer<RoleServer>,
    token: Option<ProgressToken>,
    sent: AtomicU32,
}

impl ProgressSender {
    pub(crate) fn new(context: &RequestContext<RoleServer>) -> Self {
        let (peer, token) = (context.peer.clone(), context.meta.get_progress_token());
        Self { peer, token, sent: AtomicU32::new(0) }
    }

    /// An agent does not say how far along it is, so the number only counts the notes.
    pub(crate) async fn say(&self, message: String) {
        let Some(token) = self.token.clone() else { return };
        let count = self.sent.fetch_add(1, Ordering::Relaxed) + 1;
        self.pass_on(ProgressNotificationParam::new(token, count.into()).with_message(message))
            .await;
    }

    pub(super) async fn pass_on(&self, mut note: ProgressNotificationParam) {
        let Some(token) = self.token.clone() else { return };
        (note.progress_token, note.meta) = (token, None);
        let _ = tokio::time::timeout(TIMEOUT, self.peer.notify_progress(note)).await;
    }
}
