//! Puts a task's events in the outbox, and decides what a webhook gets once its backlog is full.
//!
//! A webhook that has missed an event gets no later chunk, which would not continue what it has.
//! It gets each status as a summary that says so, and the whole task at the end if there is room.

use std::collections::HashSet;

use attache_protocol::*;
use attache_store::{Failure, OutboxBounds, OutboxEvent, Receipt, TaskKey, TaskRecord};
use attache_transport::internal::get_task;
use serde_json::json;

use super::Notifier;
use super::deliver::OutboxEntry;
use super::webhooks::Webhook;
use crate::problem::{internal, store_failed};
use crate::tasks::Subscriber;

/// A summary is outside the bounds, so it leaves out a status message that is longer than this.
const MAX_SUMMARY_MESSAGE_BYTES: usize = 8 << 10;

/// The bounds for `--push-backlog`, which is that of one webhook.
pub(crate) fn outbox_bounds(webhook: usize) -> OutboxBounds {
    let webhook = i64::try_from(webhook).unwrap_or(i64::MAX);
    OutboxBounds { webhook, task: webhook.saturating_mul(2), caller: webhook.saturating_mul(4) }
}

/// Whether the agent's answer cannot be passed on, as when the task is larger than a message may be.
pub(super) fn is_unusable(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidAgentResponse | ErrorKind::TooLarge)
        || crate::rules::is_withheld(error)
}

/// Lasts as long as one subscription, which always begins with the whole task.
pub(super) struct Queue<'a> {
    notifier: &'a Notifier,
    key: &'a TaskKey,
    caller: &'a str,
    /// The ids of the webhooks that have missed something since they last had the whole task.
    behind: HashSet<String>,
    has_warned: bool,
}

impl<'a> Queue<'a> {
    pub(super) fn new(notifier: &'a Notifier, key: &'a TaskKey, caller: &'a str) -> Self {
        Self { notifier, key, caller, behind: HashSet::new(), has_warned: false }
    }

    pub(super) async fn add(
        &mut self,
        event: StreamResponse,
        webhooks: &[Webhook],
        subscriber: &mut Subscriber,
    ) -> Result<(), Error> {
        let (old, new): (Vec<_>, Vec<_>) =
            webhooks.iter().partition(|webhook| webhook.version == Version::V0_3);
        let is_task = matches!(event.payload, Some(Event::Task(_)));
        let (behind, level): (Vec<_>, Vec<_>) =
            new.into_iter().partition(|it| !is_task && self.behind.contains(&it.config.id));
        let status = event.status().cloned();
        let catches_up =
            !behind.is_empty() && status.as_ref().is_some_and(|it| it.state.is_terminal());
        // A 0.3 notification is the whole task, which is too much to send for every chunk.
        let whole = match (&event.payload, &status) {
            _ if old.is_empty() && !catches_up => None,
            (Some(Event::Task(task)), _) => Some(Ok(task.clone())),
            (_, Some(status)) => match self.read_task(status, subscriber).await {
                Err(error) if !is_unusable(&error) => return Err(error),
                read => Some(read),
            },
            _ => None,
        };
        subscriber.method();

        let mut left_out = self.enqueue(&level, &Response::Event(event), subscriber).await?;
        match whole {
            Some(Ok(task)) if catches_up => {
                let event = Response::Event(Event::Task(task.clone()).into());
                left_out.extend(self.enqueue(&behind, &event, subscriber).await?);
                left_out.extend(self.enqueue(&old, &Response::Task(task), subscriber).await?);
            }
            Some(Ok(task)) => {
                left_out.extend(self.enqueue(&old, &Response::Task(task), subscriber).await?);
                left_out.extend(behind);
            }
            Some(Err(error)) => {
                self.report(&old, &unusable(&error)).await?;
                left_out.extend(behind.into_iter().chain(old));
            }
            None => left_out.extend(behind),
        }
        let Some(status) = status else { return Ok(()) };
        let entry = |version, payload: &Response| OutboxEntry::new(version, payload, subscriber);
        self.summarize(&left_out, &subscriber.progress.context_id, status, entry).await
    }

    /// Tells the webhooks how a task ended that the gateway can no longer read from its agent.
    pub(super) async fn end_unread(
        &mut self,
        task: &TaskRecord,
        webhooks: &[Webhook],
        error: &Error,
    ) -> Result<(), Error> {
        let webhooks: Vec<_> = webhooks.iter().collect();
        self.report(&webhooks, &unusable(error)).await?;
        let entry = |version, payload: &Response| OutboxEntry::of_record(version, payload, task);
        self.summarize(&webhooks, &task.context_id, TaskStatus::now(task.state.clone()), entry)
            .await
    }

    async fn read_task(
        &self,
        status: &TaskStatus,
        subscriber: &mut Subscriber,
    ) -> Result<Task, Error> {
        let task = get_task(&subscriber.session, &self.key.task, None).await?;
        Ok(subscriber.check(task.with_status(status.clone())).await?.0)
    }

    /// Stores `payload` once for webhooks of one version. Returns those that had no room for it.
    async fn enqueue<'w>(
        &mut self,
        webhooks: &[&'w Webhook],
        payload: &Response,
        subscriber: &Subscriber,
    ) -> Result<Vec<&'w Webhook>, Error> {
        let Some(first) = webhooks.first() else { return Ok(Vec::new()) };
        let (tasks, bounds) = (&self.notifier.tasks, self.notifier.bounds);
        let entry = OutboxEntry::new(first.version, payload, subscriber);
        let event = OutboxEvent {
            key: self.key.clone(),
            caller: self.caller.into(),
            configs: webhooks.iter().map(|webhook| webhook.config.id.clone()).collect(),
            sealed: tasks.webhooks.seal(self.key, &entry)?,
        };
        let outcome = tasks.store.enqueue(event, bounds).await.map_err(store_failed)?;
        if outcome.backlog > bounds.webhook / 2 && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                agent = self.key.agent,
                task = self.key.task,
                caller = self.caller,
                bytes = outcome.backlog,
                "a task's push backlog is over half of --push-backlog; its webhooks are down or slow"
            );
        }
        let (refused, accepted): (Vec<&Webhook>, Vec<_>) =
            webhooks.iter().partition(|webhook| outcome.refused.contains(&webhook.config.id));
        for webhook in accepted {
            self.behind.remove(&webhook.config.id);
        }
        let OutboxBounds { webhook, task, caller } = bounds;
        let why = format!(
            "the push backlog is full (--push-backlog allows {webhook} bytes for a webhook, \
             {task} for a task and {caller} for a caller)"
        );
        self.report(&refused, &why).await?;
        Ok(refused)
    }

    /// Marks webhooks as behind, with a warning and a receipt for those that were not.
    async fn report(&mut self, webhooks: &[&Webhook], why: &str) -> Result<(), Error> {
        let ids = webhooks.iter().map(|webhook| &webhook.config.id);
        let new: Vec<_> = ids
            .filter(|id| self.behind.insert((*id).clone()))
            .map(|id| format!("{id:.64}"))
            .collect();
        if new.is_empty() {
            return Ok(());
        }
        let TaskKey { agent, task } = self.key;
        tracing::warn!(agent, task, caller = self.caller, cause = why, configs = ?new, "webhooks miss events");
        let failure = Failure { name: "PushOmissionError".into(), upstream: None, inbound: None };
        let detail = format!("{why}; the push configs {new:?} get changes of status only");
        let receipt = self.notifier.new_receipt(self.key, self.caller);
        self.notifier
            .store_receipt(Receipt { error: Some(failure), detail: Some(detail), ..receipt })
            .await
    }

    async fn summarize(
        &self,
        webhooks: &[&Webhook],
        context: &str,
        mut status: TaskStatus,
        entry: impl Fn(Version, &Response) -> OutboxEntry,
    ) -> Result<(), Error> {
        if webhooks.is_empty() {
            return Ok(());
        }
        status.message.take_if(|it| json!(it).to_string().len() > MAX_SUMMARY_MESSAGE_BYTES);
        let mark: JsonObject =
            serde_json::from_str(r#"{"attache/omitted":true}"#).map_err(internal)?;
        let task = Task::default().with_id(&self.key.task).with_context_id(context);
        let task = Response::Task(task.with_status(status.clone()).with_metadata(mark.clone()));
        let update = TaskStatusUpdateEvent::default().with_task_id(&self.key.task);
        let update = update.with_context_id(context).with_status(status).with_metadata(mark);
        let update = Response::Event(Event::StatusUpdate(update).into());
        let tasks = &self.notifier.tasks;
        for Webhook { config, version } in webhooks {
            let payload = if *version == Version::V0_3 { &task } else { &update };
            let sealed = tasks.webhooks.seal(self.key, &entry(*version, payload))?;
            tasks
                .store
                .enqueue_summary(self.key, &config.id, &sealed)
                .await
                .map_err(store_failed)?;
        }
        Ok(())
    }
}

fn unusable(error: &Error) -> String {
    format!("the whole task cannot be passed on ({:.200})", error.message())
}
