//! The demo agent's tasks. One lock covers a change and its events, so that a subscriber's
//! snapshot and its updates neither overlap nor leave a gap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use attache_protocol::*;
use attache_transport::Events;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::new_id;
use super::push::Webhook;

/// Past either limit, the tasks that settled longest ago are forgotten.
const KEPT_TASKS: usize = 10_000;
const KEPT_BYTES: usize = 128 << 20;
const MAX_WEBHOOKS: usize = 16;
const DEFAULT_PAGE: i32 = 50;

#[derive(Default)]
pub(super) struct Tasks(Mutex<Table>);

#[derive(Default)]
struct Table {
    entries: HashMap<String, Entry>,
    /// The id and size of each task that has ended or waits for its caller, by its `changed`.
    settled: BTreeMap<u64, (String, usize)>,
    settled_bytes: usize,
    clock: u64,
}

#[derive(Default)]
pub(super) struct Entry {
    pub(super) task: Task,
    pub(super) webhooks: BTreeMap<String, Webhook>,
    /// The table's clock at the last change of status. It orders lists and is their cursor.
    changed: u64,
    /// A queue holds no more than the task itself does.
    watchers: Vec<UnboundedSender<Result<StreamResponse, Error>>>,
}

impl Tasks {
    pub(super) fn with<T>(
        &self,
        id: &str,
        action: impl FnOnce(&mut Entry) -> Result<T, Error>,
    ) -> Result<T, Error> {
        action(self.0.lock().entry(id)?)
    }

    /// Starts or continues a task, and returns it with its updates until it settles.
    pub(super) fn accept(
        &self,
        mut message: Message,
        prepare: impl FnOnce(&mut Entry) -> Result<(), Error>,
    ) -> Result<(Task, Events), Error> {
        let table = &mut *self.0.lock();
        let state = if message.task_id.is_empty() {
            let context = Some(message.context_id.clone()).filter(|id| !id.is_empty());
            message.task_id = new_id();
            let task = Task::default().with_id(&message.task_id);
            let task = task.with_context_id(context.unwrap_or_else(new_id));
            let mut entry = Entry { task, ..Entry::default() };
            prepare(&mut entry)?;
            table.entries.insert(message.task_id.clone(), entry);
            TaskState::Submitted
        } else {
            let entry = table.entry(&message.task_id)?;
            entry.check_context(&message.context_id)?;
            entry.check_open(ErrorKind::UnsupportedOperation)?;
            prepare(entry)?;
            TaskState::Working
        };
        let entry = table.touch(&message.task_id)?;
        let question =
            entry.task.status.replace(TaskStatus::now(state)).and_then(|old| old.message);
        message.context_id.clone_from(&entry.task.context_id);
        entry.task.history.extend(question.into_iter().chain([message]));
        Ok((entry.task.clone(), entry.watch()))
    }

    pub(super) fn set_status(
        &self,
        id: &str,
        state: TaskState,
        text: Option<&str>,
    ) -> Result<(), Error> {
        self.0.lock().set_status(id, state, text)
    }

    pub(super) fn add_chunk(
        &self,
        id: &str,
        chunk: Artifact,
        append: bool,
        last: bool,
    ) -> Result<(), Error> {
        self.with(id, |entry| {
            entry.check_open(ErrorKind::UnsupportedOperation)?;
            let update = TaskArtifactUpdateEvent::default()
                .with_task_id(id)
                .with_context_id(&entry.task.context_id)
                .with_artifact(chunk)
                .with_append(append)
                .with_last_chunk(last);
            entry.publish(&Event::ArtifactUpdate(update).into());
            Ok(())
        })
    }

    /// Fails the task, and ends its streams with `error` in place of an update.
    pub(super) fn crash(&self, id: &str, error: &Error) -> Result<(), Error> {
        let mut table = self.0.lock();
        for watcher in table.entry(id)?.watchers.drain(..) {
            let _ = watcher.send(Err(error.clone()));
        }
        table.set_status(id, TaskState::Failed, Some(error.message()))
    }

    /// Canceling twice has the effect of canceling once (§3.3.1).
    pub(super) fn cancel(&self, id: &str) -> Result<Task, Error> {
        let mut table = self.0.lock();
        let entry = table.entry(id)?;
        if *entry.task.state() != TaskState::Canceled {
            entry.check_open(ErrorKind::TaskNotCancelable)?;
            table.set_status(id, TaskState::Canceled, None)?;
        }
        Ok(table.entry(id)?.task.clone())
    }

    pub(super) fn list(&self, request: &ListTasksRequest) -> Result<ListTasksResponse, Error> {
        let cursor = match request.page_token.as_str() {
            "" => u64::MAX,
            token => token.parse().map_err(|_| {
                Error::new(ErrorKind::InvalidParams, "pageToken is not one that this agent gave")
            })?,
        };
        let table = self.0.lock();
        let mut found: Vec<_> =
            table.entries.values().filter(|entry| is_wanted(&entry.task, request)).collect();
        found.sort_unstable_by_key(|entry| Reverse(entry.changed));
        let size = request.page_size.unwrap_or(DEFAULT_PAGE);
        let mut rest = found.iter().skip_while(|entry| entry.changed > cursor);
        let tasks = rest.by_ref().take(size.unsigned_abs() as usize).map(|entry| {
            let mut task = entry.task.clone();
            task.limit_history(request.history_length);
            if request.include_artifacts == Some(true) { task } else { task.with_artifacts([]) }
        });
        Ok(ListTasksResponse::default()
            .with_tasks(tasks)
            .with_next_page_token(
                rest.next().map(|next| next.changed.to_string()).unwrap_or_default(),
            )
            .with_page_size(size)
            .with_total_size(found.len().try_into().unwrap_or(i32::MAX)))
    }
}

fn is_wanted(task: &Task, filter: &ListTasksRequest) -> bool {
    let time = task.status.as_ref().and_then(|status| status.timestamp);
    (filter.context_id.is_empty() || filter.context_id == task.context_id)
        && (filter.status == TaskState::Unspecified || filter.status == *task.state())
        && time >= filter.status_timestamp_after
}

impl Table {
    fn entry(&mut self, id: &str) -> Result<&mut Entry, Error> {
        self.entries.get_mut(id).ok_or_else(|| Error::task_not_found(id))
    }

    /// Makes an open task the latest to have changed, and no longer a settled one.
    fn touch(&mut self, id: &str) -> Result<&mut Entry, Error> {
        let entry = self.entries.get_mut(id).ok_or_else(|| Error::task_not_found(id))?;
        entry.check_open(ErrorKind::UnsupportedOperation)?;
        self.settled_bytes -= self.settled.remove(&entry.changed).map_or(0, |(_, bytes)| bytes);
        self.clock += 1;
        entry.changed = self.clock;
        Ok(entry)
    }

    fn set_status(&mut self, id: &str, state: TaskState, text: Option<&str>) -> Result<(), Error> {
        let entry = self.touch(id)?;
        let context = &entry.task.context_id;
        let mut status = TaskStatus::now(state);
        status.message = text.map(|text| {
            Message::agent(new_id(), [Part::text(text)]).with_task_id(id).with_context_id(context)
        });
        let update = TaskStatusUpdateEvent::default().with_task_id(id).with_context_id(context);
        entry.publish(&Event::StatusUpdate(update.with_status(status)).into());
        if entry.task.state().is_settled() {
            entry.watchers = Vec::new();
            let bytes = serde_json::to_vec(&entry.task).map_or(0, |json| json.len());
            self.make_room(bytes);
            self.settled.insert(self.clock, (id.into(), bytes));
            self.settled_bytes += bytes;
        }
        Ok(())
    }

    fn make_room(&mut self, needed: usize) {
        while (self.settled.len() >= KEPT_TASKS || self.settled_bytes + needed > KEPT_BYTES)
            && let Some((_, (oldest, bytes))) = self.settled.pop_first()
        {
            self.entries.remove(&oldest);
            self.settled_bytes -= bytes;
        }
    }
}

impl Entry {
    pub(super) fn check_open(&self, refusal: ErrorKind) -> Result<(), Error> {
        match self.task.state() {
            state if state.is_terminal() => {
                Err(Error::new(refusal, format!("task {:?} has ended as {state}", self.task.id)))
            }
            _ => Ok(()),
        }
    }

    fn check_context(&self, given: &str) -> Result<(), Error> {
        if given.is_empty() || given == self.task.context_id {
            return Ok(());
        }
        let message = format!("task {:?} is not in the context {given:?}", self.task.id);
        Err(Error::new(ErrorKind::InvalidParams, message))
    }

    /// The updates from now until the task next settles.
    pub(super) fn watch(&mut self) -> Events {
        let (sender, mut receiver) = unbounded_channel();
        self.watchers.retain(|watcher| !watcher.is_closed());
        self.watchers.push(sender);
        Events::new(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)))
    }

    pub(super) fn add_webhook(&mut self, webhook: Webhook) -> Result<(), Error> {
        if self.webhooks.len() >= MAX_WEBHOOKS && !self.webhooks.contains_key(&webhook.config.id) {
            let message = format!("a task has at most {MAX_WEBHOOKS} push configs; delete one");
            return Err(Error::new(ErrorKind::InvalidParams, message));
        }
        self.webhooks.insert(webhook.config.id.clone(), webhook);
        Ok(())
    }

    fn publish(&mut self, event: &StreamResponse) {
        self.task.apply(event);
        self.watchers.retain(|watcher| watcher.send(Ok(event.clone())).is_ok());
        self.webhooks.values().for_each(|webhook| webhook.notify(&self.task, event));
    }
}
