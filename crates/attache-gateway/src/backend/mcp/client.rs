//! What a call knows of the MCP client that made it, and the notes of progress that go back to it.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Waiting;
use crate::mcp::{Abilities, notification};

/// The default one cannot be told or asked anything, as for a call that was approved later.
#[derive(Default)]
pub(crate) struct McpClient {
    pub(crate) abilities: Abilities,
    /// The client's session at `/mcp`, which tells apart the clients that share a key.
    pub(crate) session: Option<String>,
    /// The server's side of the call, while its question is with the client. Dropping it cancels the call.
    pub(crate) waiting: Mutex<Option<Waiting>>,
    /// Where progress goes, and the client's token for it.
    progress: Option<(mpsc::Sender<String>, Value)>,
    notes_sent: AtomicU32,
    hides_text: AtomicBool,
}

impl McpClient {
    pub(crate) fn new(
        abilities: Abilities,
        session: Option<String>,
        progress: Option<(mpsc::Sender<String>, Value)>,
    ) -> Self {
        Self { abilities, session, progress, ..Self::default() }
    }

    pub(crate) fn wants_progress(&self) -> bool {
        self.progress.is_some()
    }

    /// From now on a server's notes go on with their numbers only.
    pub(crate) fn hide_text(&self) {
        self.hides_text.store(true, Ordering::Relaxed);
    }

    /// An agent does not say how far along it is, so the number only counts the notes.
    pub(crate) fn say(&self, message: String) {
        let count = self.notes_sent.fetch_add(1, Ordering::Relaxed) + 1;
        self.pass_on(&json!({"progress": count, "message": message}));
    }

    /// A client that does not read its stream loses progress, and holds nothing up.
    pub(super) fn pass_on(&self, note: &Value) {
        let Some((stream, token)) = self.progress.as_ref().filter(|_| note["progress"].is_number())
        else {
            return;
        };
        let mut params = json!({"progressToken": token, "progress": note["progress"]});
        if note["total"].is_number() {
            params["total"] = note["total"].clone();
        }
        if note["message"].is_string() && !self.hides_text.load(Ordering::Relaxed) {
            params["message"] = note["message"].clone();
        }
        let _ = stream.try_send(notification("notifications/progress", &params));
    }
}
