//! The client through which one caller reaches one agent.
//!
//! It translates ids in both directions, so the code that uses it sees only the caller's.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use attache_protocol::codec::Repairs;
use attache_protocol::*;
use attache_store::{TaskKey, TaskRecord};
use attache_transport::internal::{Claim, Failure, Reply, TaskSource, get_task};
use attache_transport::{Call, Events};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::named::route;
use super::{Aliases, Tasks, ids, placement};
use crate::access::Caller;
use crate::backend::{A2aAgent, Backend, Forwarded, Principal, Target, forwarded};
use crate::problem::store_failed;
use crate::registry::Entry;
use crate::response::{Asked, Findings, ResponsePath};
use crate::settings::Disclosure;

/// Clones share the call, and so what its receipt will say.
#[derive(Clone)]
pub(crate) struct Session(Arc<Inner>);

struct Inner {
    tasks: Arc<Tasks>,
    entry: Arc<Entry>,
    agent: Arc<A2aAgent>,
    caller: String,
    level: Disclosure,
    /// Replaced when a caller presents a newer credential for a task that is being followed.
    call: Mutex<Arc<Call>>,
    /// Replaced like `call`.
    principal: Mutex<Option<Arc<Principal>>>,
    /// Set once the session has met an id that the gateway gave.
    aliases: OnceLock<Arc<Mutex<Aliases>>>,
    /// The key that made the call, where there was one.
    key: OnceLock<Arc<Caller>>,
    /// The call's part of the gateway's capacity, which is taken for as long as any work for it lasts.
    claims: OnceLock<Arc<[Option<Claim>; 2]>>,
    asked: OnceLock<Asked>,
    woken: Notify,
}

impl Session {
    pub(crate) fn new(
        tasks: &Arc<Tasks>,
        entry: Arc<Entry>,
        caller: &str,
        level: Disclosure,
        call: Call,
    ) -> Result<Self, Error> {
        Ok(Self(Arc::new(Inner {
            agent: tasks.backends.agent(&entry)?,
            tasks: Arc::clone(tasks),
            entry,
            caller: caller.into(),
            level,
            call: Mutex::new(Arc::new(call)),
            principal: Mutex::default(),
            aliases: OnceLock::new(),
            key: OnceLock::new(),
            claims: OnceLock::new(),
            asked: OnceLock::new(),
            woken: Notify::new(),
        })))
    }

    /// A session for work that outlives this call, and so must not add to its receipt.
    pub(super) fn detached(&self) -> Self {
        Self(Arc::new(Inner {
            tasks: Arc::clone(&self.0.tasks),
            entry: Arc::clone(&self.0.entry),
            agent: Arc::clone(&self.0.agent),
            caller: self.0.caller.clone(),
            level: self.0.level,
            call: Mutex::new(Arc::new(self.call().again())),
            principal: Mutex::new(self.principal()),
            aliases: self.0.aliases.clone(),
            key: self.0.key.clone(),
            claims: self.0.claims.clone(),
            asked: self.0.asked.clone(),
            woken: Notify::new(),
        }))
    }

    pub(crate) fn made_with(self, key: &Arc<Caller>) -> Self {
        self.0.key.get_or_init(|| Arc::clone(key));
        self
    }

    pub(crate) fn made_for(self, principal: Option<Arc<Principal>>) -> Self {
        *self.0.principal.lock() = principal;
        self
    }

    pub(crate) fn answering(self, asked: Asked) -> Self {
        self.0.asked.get_or_init(|| asked);
        self
    }

    pub(super) fn asked(&self) -> Asked {
        self.0.asked.get().cloned().unwrap_or_default()
    }

    pub(super) fn principal(&self) -> Option<Arc<Principal>> {
        self.0.principal.lock().clone()
    }

    /// The user that a caller acts for, as text for a hash. It is `None` for most calls.
    pub(super) fn user(&self) -> Option<String> {
        serde_json::to_string(&self.principal()?.user()?).ok()
    }

    /// Who sends a message. Callers that share a name may differ in their credential or their user.
    pub(super) fn sender(&self) -> impl serde::Serialize {
        (self.caller(), self.forwarded(), self.user())
    }

    pub(crate) fn holding(self, claims: [Option<Claim>; 2]) -> Self {
        self.0.claims.get_or_init(|| Arc::new(claims));
        self
    }

    /// Whether the caller has no key now, or the one that it used was replaced under the same name.
    pub(super) async fn is_revoked(&self) -> Result<bool, Error> {
        let is_replaced = self.0.key.get().is_some_and(|key| key.revoked.is_cancelled());
        Ok(is_replaced || self.tasks().access.is_revoked(self.caller()).await?)
    }

    pub(crate) fn tasks(&self) -> &Arc<Tasks> {
        &self.0.tasks
    }

    pub(crate) fn entry(&self) -> &Arc<Entry> {
        &self.0.entry
    }

    pub(crate) fn caller(&self) -> &str {
        &self.0.caller
    }

    pub(super) fn level(&self) -> Disclosure {
        self.0.level
    }

    pub(crate) fn call(&self) -> Arc<Call> {
        Arc::clone(&self.0.call.lock())
    }

    /// Whether the gateway supplies the waiting, streaming and push that the agent lacks.
    pub(crate) fn fills_gaps(&self) -> bool {
        !self.entry().spec.no_fill
    }

    pub(crate) fn key(&self, task: &str) -> TaskKey {
        TaskKey { agent: self.entry().name.clone(), task: task.into() }
    }

    pub(super) fn forwarded(&self) -> Forwarded {
        forwarded(&self.call())
    }

    pub(super) fn aliases(&self) -> &Mutex<Aliases> {
        self.0.aliases.get_or_init(Arc::default)
    }

    /// The agent's id of a task that the gateway named, if this session has learnt it.
    pub(crate) fn upstream_task_id(&self, named: &str) -> Option<String> {
        self.0.aliases.get()?.lock().upstream_task(named)
    }

    /// Prepares to read a task, whose context may be one that the gateway named.
    pub(crate) async fn enter_context_of(&self, task: Option<&TaskRecord>) -> Result<(), Error> {
        match task.filter(|task| route::is_named_context(&task.context_id)) {
            Some(task) => Box::pin(route::load_context(self, &task.context_id)).await.map(drop),
            None => Ok(()),
        }
    }

    /// Asks the agent itself. The request has the agent's ids, and the answer gets the caller's.
    pub(super) async fn ask_agent(&self, request: Box<Request>) -> Result<Reply, Failure> {
        // A follower outlives changes to its agent's settings, and must not use a replaced credential.
        let latest = self.tasks().responses.registry.get(&self.entry().name);
        let latest = latest.filter(|latest| !Arc::ptr_eq(&latest.state, &self.entry().state));
        if self.entry().state.retired.is_cancelled() {
            return Err(Failure::NotSent(retired(self.entry())));
        }
        let agent = latest.as_ref().map(|latest| self.tasks().backends.agent(latest));
        let agent = agent.transpose().map_err(Failure::NotSent)?;
        let (entry, agent) =
            (latest.as_ref().unwrap_or(self.entry()), agent.as_ref().unwrap_or(&self.0.agent));
        if self.entry().spec.forwards() && !entry.spec.forwards() {
            let bare = self.call().extensions().iter().fold(Call::default(), Call::with_extension);
            *self.0.call.lock() = Arc::new(bare);
        }
        // Only the gateway asks an agent for its list, to find a task that it must cancel.
        if request.operation() != Operation::ListTasks {
            entry.check_enabled(Some(&request)).map_err(Failure::NotSent)?;
        }
        let (call, principal) = (self.call(), self.principal());
        let (caller, level, principal) = (self.caller(), self.level(), principal.as_deref());
        let target = Target { entry, caller, level, call: &call, principal };
        let reply = if placement::applies_to(entry, agent) {
            let router = placement::Router { backends: &self.tasks().backends, agent, target };
            Box::pin(router.call(*request)).await?
        } else {
            agent.call(target, request).await?
        };
        let aliases = self.0.aliases.get().cloned();
        Ok(match reply {
            Reply::One(mut response) => {
                with_aliases(&aliases, |aliases| aliases.restore_response(&mut response));
                Reply::One(response)
            }
            Reply::Stream(events) => Reply::Stream(Events::new(events.map_ok(move |mut event| {
                with_aliases(&aliases, |aliases| aliases.restore_event(&mut event));
                event
            }))),
        })
    }

    /// [`TaskSource::ask`] for an operation that does not stream.
    pub(crate) async fn ask_once(&self, request: Box<Request>) -> Result<Response, Failure> {
        match self.ask(request).await? {
            Reply::One(response) => Ok(response),
            Reply::Stream(_) => Err(Failure::MaybeApplied(wrong_answer())),
        }
    }

    /// An error that came within a stream, as a caller may see it.
    pub(crate) fn sanitize_error(&self, error: Error) -> Error {
        self.0.agent.connection.sanitize_error(self.entry(), error)
    }

    /// Under forwarded credentials, the agent must accept the caller's before the gateway answers
    /// from its own memory. This asks for a task that does not exist.
    pub(crate) async fn confirm_access(&self) -> Result<(), Error> {
        use ErrorKind::{PermissionDenied, Timeout, Unauthenticated, Unavailable};
        if !self.entry().spec.judges_callers() {
            return Ok(());
        }
        let get = GetTaskRequest::default().with_id(placement::ABSENT_TASK);
        let asked = self.ask_agent(Request::GetTask(get.with_history_length(0)).into()).await;
        match asked.map_err(Error::from) {
            Err(error)
                if matches!(
                    error.kind(),
                    Unauthenticated | PermissionDenied | Unavailable | Timeout
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// [`Session::confirm_access`] for one task, which the agent must show to the caller.
    pub(crate) async fn confirm_task_access(&self, id: &str) -> Result<(), Error> {
        if self.entry().spec.judges_callers() {
            get_task(self, id, Some(1)).await.map(drop)
        } else {
            Ok(())
        }
    }

    pub(crate) fn response_path(
        &self,
        known: Option<TaskRecord>,
        modes: &[String],
    ) -> ResponsePath {
        let (shared, entry) = (Arc::clone(&self.tasks().responses), Arc::clone(self.entry()));
        ResponsePath::new(shared, entry, (self.caller(), self.asked()), known, modes)
    }

    /// The repairs that the client has made since this was last called.
    pub(crate) fn take_repairs(&self) -> Repairs {
        std::mem::take(&mut self.0.call.lock().notes().repairs)
    }

    /// Passes a task that was read through the response stages, and stores what has changed of it.
    pub(crate) async fn check_task(
        &self,
        path: &mut ResponsePath,
        task: Task,
        findings: &mut Findings,
    ) -> Result<Task, Error> {
        let mut event = Event::Task(task).into();
        let mut checked = path.check(&event, self.take_repairs()).await;
        if checked.is_ok() {
            checked = path.apply_rules(&mut event).await;
        }
        findings.merge(&path.findings);
        self.store(attache_store::Entry { task: path.task.take_change(), ..Default::default() })
            .await?;
        match checked.map(|()| event.payload)? {
            Some(Event::Task(task)) => Ok(task),
            _ => Err(wrong_answer()),
        }
    }

    /// Stores a task's record or a context's owner without waiting for a receipt.
    pub(crate) async fn store(&self, entry: attache_store::Entry) -> Result<(), Error> {
        if entry.task.is_none() && entry.context_id.is_none() {
            return Ok(());
        }
        self.tasks().store.append(entry).await.map_err(store_failed)
    }

    /// Applies the rules on responses to an error that the caller is about to get.
    pub(crate) fn redact_error(&self, error: &mut Error, findings: &mut Findings) {
        let mut path = self.response_path(None, &[]);
        path.redact_error(error);
        findings.merge(&path.findings);
    }

    /// Ends the pause between two polls.
    pub(super) fn wake(&self) {
        self.0.woken.notify_one();
    }

    /// Gives the task's background followers this caller's credential, which has just worked.
    pub(crate) async fn share_credential(&self, task: &str) -> Result<(), Error> {
        let key = self.key(task);
        // A follower at the agent's former address must not get a token that is meant for the new one.
        let is_stale = |it: &&Self| {
            !it.entry().state.retired.is_cancelled()
                && (it.forwarded(), it.principal()) != (self.forwarded(), self.principal())
        };
        for follower in self.tasks().feeds.sessions(&key).iter().filter(is_stale) {
            *follower.0.call.lock() = Arc::new(self.call().again());
            *follower.0.principal.lock() = self.principal();
        }
        if self.fills_gaps() { super::push::renew_credential(self, &key).await } else { Ok(()) }
    }
}

impl TaskSource for Session {
    async fn ask(&self, mut request: Box<Request>) -> Result<Reply, Failure> {
        if route::applies_to(&request)
            && let Some(task) =
                Box::pin(route::route(self, &mut request)).await.map_err(Failure::NotSent)?
        {
            return Ok(Reply::One(Response::Task(task)));
        }
        if let Some(message) = request.send_mut().and_then(|send| send.message.as_mut()) {
            ids::scope_message_id(&mut message.message_id, &self.sender());
        }
        self.ask_agent(request).await
    }

    fn card(&self) -> &AgentCard {
        static NONE: LazyLock<AgentCard> = LazyLock::new(AgentCard::default);
        self.entry().routing().map_or(&NONE, |routing| &routing.card)
    }

    fn timeout(&self) -> Duration {
        self.entry().timeout()
    }

    async fn woken(&self) {
        self.0.woken.notified().await;
    }
}

fn with_aliases(aliases: &Option<Arc<Mutex<Aliases>>>, restore: impl FnOnce(&Aliases)) {
    match aliases {
        Some(aliases) => restore(&aliases.lock()),
        None => restore(&Aliases::default()),
    }
}

pub(crate) fn wrong_answer() -> Error {
    let message = "the agent answered with something other than what was asked for";
    Error::new(ErrorKind::InvalidAgentResponse, message)
}

/// Why a task is no longer followed.
pub(super) fn retired(entry: &Entry) -> Error {
    let message =
        format!("an operator has removed the agent {}, or given it another address", entry.name);
    Error::new(ErrorKind::AgentNotFound, message)
}
