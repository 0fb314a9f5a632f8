//! Progress notifications, for a caller that asked for them.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::service::{Peer, RequestContext};

/// A caller that does not read its stream loses progress, and holds nothing up for long.
const TIMEOUT: Duration = Duration::from_secs(1);

/// The default one tells nobody.
#[derive(Default)]
pub(crate) struct ProgressSender {
    to: Option<(Peer<RoleServer>, ProgressToken)>,
    sent: AtomicU32,
    hides_text: AtomicBool,
}

impl ProgressSender {
    pub(crate) fn new(context: &RequestContext<RoleServer>) -> Self {
        let to = context.meta.get_progress_token().map(|token| (context.peer.clone(), token));
        Self { to, ..Self::default() }
    }

    /// From now on a server's notes go on with their numbers only.
    pub(crate) fn hide_text(&self) {
        self.hides_text.store(true, Ordering::Relaxed);
    }

    /// An agent does not say how far along it is, so the number only counts the notes.
    pub(crate) async fn say(&self, message: String) {
        let Some((_, token)) = self.to.clone() else { return };
        let count = self.sent.fetch_add(1, Ordering::Relaxed) + 1;
        self.pass_on(ProgressNotificationParam::new(token, count.into()).with_message(message))
            .await;
    }

    pub(super) async fn pass_on(&self, mut note: ProgressNotificationParam) {
        let Some((peer, token)) = &self.to else { return };
        (note.progress_token, note.meta) = (token.clone(), None);
        note.message.take_if(|_| self.hides_text.load(Ordering::Relaxed));
        let _ = tokio::time::timeout(TIMEOUT, peer.notify_progress(note)).await;
    }
}
