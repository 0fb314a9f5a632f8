//! ListTasks (§3.1.4) for every agent: the gateway knows which tasks are the caller's, and the
//! agent what is in them.

use std::collections::HashMap;

use attache_protocol::*;
use attache_store::{Entry, TaskQuery, TaskRecord};
use attache_transport::internal::get_task;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::problem::{invalid, store_failed};
use crate::registry::Provider;
use crate::response::Findings;
use crate::tasks::Session;

/// How many tasks beyond its page one list may read from the agent.
const MAX_CHECKED: usize = 200;
const READS_AT_ONCE: usize = 8;
const DEFAULT_PAGE_SIZE: i32 = 50;

/// By id; `None` for a task that the agent does not show.
type Read = HashMap<String, Option<Task>>;

pub(super) async fn list(
    session: &Session,
    request: ListTasksRequest,
    findings: &mut Findings,
) -> Result<ListTasksResponse, Error> {
    let lister = Lister { session, findings: Mutex::default() };
    let page = lister.page(request).await;
    findings.merge(&lister.findings.lock());
    page
}

struct Lister<'a> {
    session: &'a Session,
    /// Of all the tasks that were read, several at a time.
    findings: Mutex<Findings>,
}

impl Lister<'_> {
    async fn page(&self, request: ListTasksRequest) -> Result<ListTasksResponse, Error> {
        if self.session.entry().capabilities().list_tasks == Provider::None {
            return Err(Error::new(
                ErrorKind::UnsupportedOperation,
                "this 0.3 agent cannot list tasks",
            ));
        }
        let page_size = request.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let mut query = TaskQuery {
            agent: self.session.entry().name.clone(),
            caller: self.session.caller().into(),
            context_id: Some(request.context_id.clone()).filter(|context| !context.is_empty()),
            limit: MAX_CHECKED,
            ..TaskQuery::default()
        };
        let (after, mut read) = (self.read_token(&request.page_token)?, Read::new());
        if after.is_none() {
            // Open tasks change without the gateway's seeing it, and the order and filters go by their state.
            use TaskState::*;
            let open = TaskQuery {
                states: vec![Submitted, Working, InputRequired, AuthRequired, Unspecified],
                ..query.clone()
            };
            self.read_all(self.records(&open).await?.0, &request, &mut read).await?;
        }
        query.states = Some(request.status.clone())
            .into_iter()
            .filter(|state| *state != TaskState::Unspecified)
            .collect();
        query.since = request.status_timestamp_after;
        let page_query = TaskQuery { after, limit: page_size as usize + 1, ..query.clone() };
        let (mut records, mut total) = self.records(&page_query).await?;
        let has_more = records.len() > page_size as usize;
        records.truncate(page_size as usize);
        self.read_all(records.clone(), &request, &mut read).await?;
        let is_shown =
            |read: &Read, record: &TaskRecord| read.get(&record.id).is_some_and(Option::is_some);
        if self.session.entry().spec.judges_callers() {
            // Callers that share a name may hold different tokens, so only what the agent shows is counted.
            let counted = self.records(&query).await?.0;
            self.read_all(counted.clone(), &request, &mut read).await?;
            total = counted.iter().filter(|record| is_shown(&read, record)).count();
            if read.is_empty() {
                self.session.confirm_access().await?;
            }
        } else {
            total -= records.iter().filter(|record| !is_shown(&read, record)).count().min(total);
        }
        let is_wanted =
            |task: &Task| query.states.is_empty() || query.states.contains(task.state());
        Ok(ListTasksResponse::default()
            .with_tasks(
                records.iter().filter_map(|record| read.remove(&record.id)?).filter(is_wanted),
            )
            .with_next_page_token(
                records
                    .last()
                    .filter(|_| has_more)
                    .map(|last| self.write_token(last))
                    .transpose()?
                    .unwrap_or_default(),
            )
            .with_page_size(page_size)
            .with_total_size(i32::try_from(total).unwrap_or(i32::MAX)))
    }

    async fn records(&self, query: &TaskQuery) -> Result<(Vec<TaskRecord>, usize), Error> {
        self.session.tasks().store.tasks(query).await.map_err(store_failed)
    }

    async fn read_all(
        &self,
        mut records: Vec<TaskRecord>,
        request: &ListTasksRequest,
        read: &mut Read,
    ) -> Result<(), Error> {
        records.retain(|record| !read.contains_key(&record.id));
        // Each read beside the first has a connection of its own, so it counts as an open call.
        let (capacity, agent) = (&self.session.tasks().capacity, &self.session.entry().name);
        let more = (1..records.len().min(READS_AT_ONCE))
            .map_while(|_| capacity.admit(self.session.caller(), agent).ok());
        let more = Vec::from_iter(more);
        let reads = stream::iter(records).map(|record| self.read_one(record, request));
        read.extend(reads.buffer_unordered(1 + more.len()).try_collect::<Vec<_>>().await?);
        Ok(())
    }

    async fn read_one(
        &self,
        record: TaskRecord,
        request: &ListTasksRequest,
    ) -> Result<(String, Option<Task>), Error> {
        let (id, forwards) = (record.id.clone(), self.session.entry().spec.judges_callers());
        let task = match self.checked_task(&record, request.history_length).await {
            Ok(mut task) => {
                task.limit_history(request.history_length);
                if request.include_artifacts != Some(true) {
                    task.artifacts = Vec::new();
                }
                Some(task)
            }
            Err(error) if error.kind() == ErrorKind::TaskNotFound => {
                // With another token the task may still be there.
                let task = (!forwards).then_some(TaskRecord { gone: true, ..record });
                self.session.store(Entry { task, ..Entry::default() }).await.map(|()| None)?
            }
            // A replica that is down must not hide the tasks of the others.
            Err(error)
                if error.kind() == ErrorKind::Unavailable
                    && !forwards
                    && self.session.entry().spec.replicas.is_some() =>
            {
                let mut status = TaskStatus::default().with_state(record.state);
                status.timestamp = Some(record.updated);
                Some(
                    Task::default()
                        .with_id(record.id)
                        .with_context_id(record.context_id)
                        .with_status(status),
                )
            }
            // One task that may not be shown must not hide the others.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::InvalidAgentResponse
                ) =>
            {
                None
            }
            Err(error) => return Err(error),
        };
        Ok((id, task))
    }

    async fn checked_task(&self, record: &TaskRecord, history: Option<i32>) -> Result<Task, Error> {
        self.session.enter_context_of(Some(record)).await?;
        let task = get_task(self.session, &record.id, history).await?;
        let (mut path, mut findings) =
            (self.session.response_path(Some(record.clone()), &[]), Findings::default());
        let mut heading = Task::default().with_id(&task.id);
        heading.status.clone_from(&task.status);
        let checked = self.session.check_task(&mut path, task, &mut findings).await;
        self.findings.lock().merge(&findings);
        checked.or_else(|refusal| path.without_content(&heading, refusal))
    }

    /// Sealed, since under forwarded credentials it may name a task that the caller was not shown.
    fn write_token(&self, last: &TaskRecord) -> Result<String, Error> {
        self.session.tasks().vault.seal(TOKEN, &(last.updated, &last.id))
    }

    fn read_token(&self, token: &str) -> Result<Option<(Timestamp, String)>, Error> {
        let opened =
            (!token.is_empty()).then(|| self.session.tasks().vault.open(TOKEN, token)).transpose();
        opened.map_err(|_| {
            invalid("pageToken is not one that this gateway gave; leave it out to start again")
        })
    }
}

const TOKEN: &str = "(page token)";
