//! Counts the open tasks of each replica, and keeps that count true while a replica drains.
//!
//! The gateway learns that a task has ended only when someone asks for it. So it asks by itself for
//! those of a replica with the weight 0.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Event, TaskState};
use attache_store::{Placed, TaskKey, TaskQuery, TaskRecord};
use attache_transport::Call;
use attache_transport::internal::get_task;
use futures_util::{StreamExt, stream};
use tokio::time::{sleep, timeout};

use super::named::TASK_PREFIX;
use super::{Session, Tasks};
use crate::problem::store_failed;
use crate::registry::Entry;
use crate::settings::Disclosure;

pub(crate) const OPEN_STATES: [TaskState; 5] = [
    TaskState::Unspecified,
    TaskState::Submitted,
    TaskState::Working,
    TaskState::InputRequired,
    TaskState::AuthRequired,
];
const MOST_COUNTED: usize = 10_000;
const READS_AT_ONCE: usize = 4;
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(2);

/// The replica of each task. `None` for an agent without replicas, or a task that no replica has had.
pub(crate) async fn replicas_of(
    tasks: &Tasks,
    entry: &Entry,
    records: &[TaskRecord],
) -> Result<Vec<Option<String>>, Error> {
    let Some(spec) = &entry.spec.replicas else { return Ok(vec![None; records.len()]) };
    let mut ids = Vec::new();
    for TaskRecord { agent, id, .. } in records {
        let key = TaskKey { agent: agent.clone(), task: id.clone() };
        ids.push(match id.starts_with(TASK_PREFIX) {
            true => tasks.named.get(&key).await?.map(|named| named.upstream_id).unwrap_or_default(),
            false => key.task,
        });
    }
    let places = ids.iter().map(|id| Placed::task(&entry.name, id)).collect();
    let placements = tasks.store.placements(places).await.map_err(store_failed)?;
    let replica = |(id, placement): (String, Option<attache_store::Placement>)| {
        let stored = placement.map(|it| it.replica).filter(|url| !url.is_empty());
        stored.or_else(|| spec.own_origin().filter(|_| !id.is_empty()))
    };
    Ok(ids.into_iter().zip(placements).map(replica).collect())
}

/// An agent's open tasks, each with its replica.
pub(crate) async fn open_tasks(
    tasks: &Tasks,
    entry: &Entry,
) -> Result<Vec<(TaskRecord, Option<String>)>, Error> {
    let query = TaskQuery {
        agent: entry.name.clone(),
        states: OPEN_STATES.into(),
        limit: MOST_COUNTED,
        ..TaskQuery::default()
    };
    let records = tasks.store.tasks_of_any_caller(&query).await.map_err(store_failed)?;
    let replicas = replicas_of(tasks, entry, &records).await?;
    Ok(records.into_iter().zip(replicas).collect())
}

pub(crate) async fn keep_draining(tasks: Arc<Tasks>) {
    loop {
        let began = tokio::time::Instant::now();
        // An agent that judges callers shows a task only for its caller's own token.
        for entry in tasks
            .responses
            .registry
            .all()
            .iter()
            .filter(|it| it.spec.replicas.is_some() && !it.spec.judges_callers())
        {
            let draining =
                entry.replicas().into_iter().filter(|it| it.weight == 0 && it.fault.is_none());
            let draining = Vec::from_iter(draining.map(|replica| Some(replica.url)));
            if draining.is_empty() {
                continue;
            }
            let mut open = open_tasks(&tasks, entry).await.unwrap_or_default();
            open.retain(|(_, replica)| draining.contains(replica));
            // A read that fails is made again in the next round.
            let read = async |(record, _)| {
                drop(timeout(READ_TIMEOUT, read_again(&tasks, entry, record)).await)
            };
            stream::iter(open).for_each_concurrent(READS_AT_ONCE, read).await;
        }
        // Many open tasks make the rounds rarer, so that they never load the agent for long.
        sleep(PAUSE + 4 * began.elapsed()).await;
    }
}

async fn read_again(
    tasks: &Arc<Tasks>,
    entry: &Arc<Entry>,
    record: TaskRecord,
) -> Result<(), Error> {
    // The record does not say with which of the gateway's credentials the task was made.
    for level in Disclosure::ALL {
        let call = entry.with_required_extensions(Call::default());
        let session = Session::new(tasks, Arc::clone(entry), &record.caller, level, call)?;
        session.enter_context_of(Some(&record)).await?;
        let task = match get_task(&session, &record.id, Some(0)).await {
            Err(error) if error.kind() == ErrorKind::TaskNotFound => continue,
            task => task?,
        };
        let mut path = session.response_path(Some(record), &[]);
        let checked = path.check(&Event::Task(task).into(), session.take_repairs()).await;
        session
            .store(attache_store::Entry { task: path.task.take_change(), ..Default::default() })
            .await?;
        return checked;
    }
    let task = Some(TaskRecord { gone: true, ..record });
    tasks
        .store
        .append(attache_store::Entry { task, ..Default::default() })
        .await
        .map_err(store_failed)
}
