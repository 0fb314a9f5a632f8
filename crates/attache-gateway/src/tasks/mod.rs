//! What outlives a call: following tasks, their subscribers, push notifications, the memory of
//! recent sends, the tasks that the gateway names, and which replica has each task.
//!
//! All of it reaches an agent through a [`Session`], which is one caller's way to one agent.

mod draining;
mod feeds;
mod find;
mod idempotency;
mod ids;
mod named;
mod placement;
mod push;
mod sending;
mod session;
mod shared_sends;

use std::sync::Arc;

use attache_store::Store;

pub(crate) use draining::{OPEN_STATES, keep_draining, open_tasks, replicas_of};
pub(crate) use feeds::{Feeds, Subscriber, estimated_size};
pub(crate) use find::find_by_message;
pub(crate) use idempotency::{FirstSend, IdempotencyCache, Reservation};
pub(crate) use ids::Aliases;
pub(crate) use named::{NamedTask, NamedTasks, Stage};
pub(crate) use push::{Notifier, Webhooks, manage_push, outbox_bounds};
pub(crate) use sending::Sending;
pub(crate) use session::{Session, wrong_answer};

use crate::access::{Access, Capacity};
use crate::backend::Backends;
use crate::background::Background;
use crate::response::Responses;
use crate::vault::Vault;

/// What sessions share.
pub(crate) struct Tasks {
    pub(crate) store: Store,
    pub(crate) vault: Vault,
    pub(crate) access: Arc<Access>,
    pub(crate) capacity: Capacity,
    pub(crate) backends: Backends,
    pub(crate) responses: Arc<Responses>,
    pub(crate) feeds: Feeds,
    pub(crate) named: NamedTasks,
    pub(crate) webhooks: Arc<Webhooks>,
    pub(crate) background: Background,
}

impl Tasks {
    /// Makes the task's background followers poll now.
    pub(crate) fn wake_followers(&self, key: &attache_store::TaskKey) {
        self.feeds.sessions(key).iter().for_each(Session::wake);
    }
}
