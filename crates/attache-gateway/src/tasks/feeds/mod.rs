//! Streams of tasks. A *producer* reads one upstream stream into a *feed*, which is a bounded
//! buffer, and any number of *subscribers* read from that, each at its own pace.

mod feed;
mod producer;
mod subscriber;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use attache_protocol::{Content, Event, Part, StreamResponse};
use attache_store::TaskKey;
use parking_lot::Mutex;

use feed::Feed;
pub(crate) use subscriber::Subscriber;

use super::Session;

#[derive(Default)]
pub(crate) struct Feeds {
    /// Oldest first. A task has several when a follow-up opens a stream of its own.
    by_task: Mutex<HashMap<TaskKey, Vec<Arc<Feed>>>>,
    /// The bytes in all buffers together.
    held: Arc<AtomicUsize>,
}

impl Feeds {
    /// The sessions through which a task is being followed.
    pub(super) fn sessions(&self, key: &TaskKey) -> Vec<Session> {
        self.by_task
            .lock()
            .get(key)
            .into_iter()
            .flatten()
            .filter_map(|feed| feed.session())
            .collect()
    }

    fn find(&self, key: &TaskKey, wanted: impl Fn(&Feed) -> bool) -> Option<Arc<Feed>> {
        self.by_task.lock().get(key)?.iter().rev().find(|feed| wanted(feed)).cloned()
    }

    fn list(&self, key: TaskKey, feed: &Arc<Feed>) {
        self.by_task.lock().entry(key).or_default().push(Arc::clone(feed));
    }

    /// Lists `feed`, unless the task has a running one, which is returned instead.
    fn list_unless_running(&self, key: TaskKey, feed: &Arc<Feed>) -> Option<Arc<Feed>> {
        let mut by_task = self.by_task.lock();
        let feeds = by_task.entry(key).or_default();
        let running = feeds.iter().rev().find(|feed| feed.is_running()).cloned();
        feeds.extend(running.is_none().then(|| Arc::clone(feed)));
        running
    }

    fn unlist(&self, key: &TaskKey, feed: &Arc<Feed>) {
        let mut by_task = self.by_task.lock();
        let Some(feeds) = by_task.get_mut(key) else { return };
        feeds.retain(|listed| !Arc::ptr_eq(listed, feed));
        if feeds.is_empty() {
            by_task.remove(key);
        }
    }
}

/// About how much memory parts take.
pub(super) fn estimated_parts_size(parts: &[Part]) -> usize {
    let estimated_size = |part: &Part| match &part.content {
        Some(Content::Text(text) | Content::Url(text)) => text.len(),
        Some(Content::Raw(bytes)) => bytes.len(),
        Some(Content::Data(data)) => data.as_str().len(),
        _ => 0,
    };
    parts
        .iter()
        .map(|part| {
            size_of::<Part>()
                + estimated_size(part)
                + part.metadata.as_ref().map_or(0, |json| json.as_str().len())
        })
        .sum()
}

/// About how much memory an event takes.
pub(crate) fn estimated_size(event: &StreamResponse) -> usize {
    let said = event
        .status()
        .and_then(|status| status.message.as_ref())
        .map_or(0, |message| estimated_parts_size(&message.parts));
    let (content, metadata) = match &event.payload {
        Some(Event::Task(task)) => {
            let lists = task
                .artifacts
                .iter()
                .map(|a| &a.parts)
                .chain(task.history.iter().map(|m| &m.parts));
            (lists.map(|parts| estimated_parts_size(parts)).sum(), &task.metadata)
        }
        Some(Event::Message(message)) => (estimated_parts_size(&message.parts), &message.metadata),
        Some(Event::ArtifactUpdate(update)) => (
            update.artifact.as_ref().map_or(0, |a| estimated_parts_size(&a.parts)),
            &update.metadata,
        ),
        Some(Event::StatusUpdate(update)) => (0, &update.metadata),
        _ => (0, &None),
    };
    1024 + said + content + metadata.as_ref().map_or(0, |json| json.as_str().len())
}
