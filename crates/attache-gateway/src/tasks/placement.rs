//! Sends each request to where its task or context is: to one of the agent's replicas, in one of its
//! sessions, or to one of the origins that its card lists.
//!
//! A task's place is stored before any caller learns of the task, so it holds across restarts and
//! gateways. The ids here are the agent's own.

use attache_protocol::{Error, ErrorKind, Request, Response, StreamResponse};
use attache_store::{Placed, Placement, Store, TaskQuery};
use attache_transport::Events;
use attache_transport::internal::{Failure, Reply};
use futures_util::TryStreamExt;

use super::named::TASK_PREFIX;
use crate::backend::{A2aAgent, Backend, Backends, Target};
use crate::monitor::{look_up_replicas, note_fault};
use crate::problem::store_failed;
use crate::registry::{Entry, Replica};

/// The id of a task that no agent has, so that any replica can say so.
pub(super) const ABSENT_TASK: &str = "00000000-0000-4000-8000-000000000000";

/// How long a replica that is known to be down has to answer a probe, before a call to it fails.
const SECOND_CHANCE: std::time::Duration = std::time::Duration::from_secs(1);

/// Whether it matters where a request goes. For most agents it does not.
pub(super) fn applies_to(entry: &Entry, agent: &A2aAgent) -> bool {
    entry.spec.replicas.is_some()
        || entry.spec.session_header.is_some()
        || !agent.mirrors.is_empty()
}

pub(super) struct Router<'a> {
    pub(super) backends: &'a Backends,
    /// Stands for the agent's only replica, where it has none.
    pub(super) agent: &'a A2aAgent,
    pub(super) target: Target<'a>,
}

impl Router<'_> {
    pub(super) async fn call(self, request: Request) -> Result<Reply, Failure> {
        let entry = self.target.entry;
        if entry.spec.replicas.as_ref().is_some_and(|spec| entry.state.replicas.needs_lookup(spec))
        {
            look_up_replicas(entry).await;
        }
        let task = request.task_id().filter(|id| *id != ABSENT_TASK).map(String::from);
        match (task, request) {
            (None, request) if !self.stores_places() => {
                self.agent.call(self.target, request.into()).await
            }
            (Some(_), request) if !self.stores_places() => {
                let ask = async |mirror: &A2aAgent, request: Request| {
                    mirror.call(self.target, request.into()).await
                };
                search(self.agent.mirrors.iter().collect(), request, ask).await
            }
            (Some(id), request) => self.about_task(&id, request).await,
            (_, request @ Request::ListTasks(_)) => self.list(request).await,
            (_, request) if request.send().is_some() => self.new_message(request).await,
            (_, request) => self.anywhere(request).await,
        }
    }

    fn stores_places(&self) -> bool {
        self.target.entry.spec.replicas.is_some() || self.target.entry.spec.session_header.is_some()
    }

    /// Those that are up first, and among them the agent's own address.
    fn replicas(&self) -> Vec<Replica> {
        let Some(spec) = &self.target.entry.spec.replicas else { return vec![Replica::default()] };
        let (mut all, own) = (self.target.entry.replicas(), spec.own_origin());
        all.sort_by_key(|replica| (replica.fault.is_some(), Some(&replica.url) != own.as_ref()));
        all
    }

    /// `None` if it has been removed. What was placed before there were replicas is at the agent's own address.
    fn replica(&self, url: &str) -> Option<Replica> {
        let Some(spec) = &self.target.entry.spec.replicas else { return Some(Replica::default()) };
        let url = if url.is_empty() { spec.own_origin()? } else { url.into() };
        self.target.entry.replicas().into_iter().find(|replica| replica.url == url)
    }

    async fn placement(&self, of: Placed) -> Result<Option<Placement>, Failure> {
        Ok(self.backends.store.placements(vec![of]).await.map_err(not_sent)?.pop().flatten())
    }

    async fn about_task(&self, id: &str, request: Request) -> Result<Reply, Failure> {
        let known = self.placement(Placed::task(&self.target.entry.name, id)).await?;
        let Placement { replica: url, session } = known.clone().unwrap_or_default();
        if let Some(replica) = known.and_then(|known| self.replica(&known.replica)) {
            let keeper = request.send().map(|_| self.keeper(&replica, &session, url));
            return keep(keeper, self.send(&replica, &session, request).await?).await;
        }
        // It is from before there were replicas, or its replica has gone. Replicas may share their tasks.
        let ask = async |replica: &Replica, request| {
            let reply = self.send(replica, &session, request).await?;
            keep(Some(self.keeper(replica, &session, url.clone())), reply).await
        };
        search(self.replicas().iter().collect(), request, ask).await
    }

    async fn new_message(&self, request: Request) -> Result<Reply, Failure> {
        let (entry, store) = (self.target.entry, &self.backends.store);
        let message = request.send().and_then(|send| send.message.as_ref());
        let context = message.map(|it| it.context_id.clone()).filter(|id| !id.is_empty());
        let place = context.as_ref().map(|id| Placed::context(&entry.name, id));
        let known = match &place {
            Some(place) => self.placement(place.clone()).await?,
            None => None,
        };
        let new_session =
            || entry.spec.session_header.iter().map(|_| uuid::Uuid::new_v4().to_string()).collect();
        let mut session = known.as_ref().map_or_else(new_session, |known| known.session.clone());
        let reference = message.and_then(|message| message.reference_task_ids.first());
        let candidates =
            match self.bound_replica(known.as_ref(), context.as_deref(), reference).await? {
                Some(replica) => vec![replica],
                None => entry
                    .spec
                    .replicas
                    .as_ref()
                    .map_or(self.replicas(), |it| entry.state.replicas.for_new_work(it)),
            };

        let (mut former, mut failure) = (known.as_ref().map(|it| it.replica.clone()), no_replica());
        for (mut replica, request) in with_copies(candidates, request) {
            // Two first messages of a context must not go to two replicas.
            if let Some(place) = place.clone().filter(|_| former.as_ref() != Some(&replica.url)) {
                let wanted = Placement { replica: replica.url.clone(), session: session.clone() };
                let at = store
                    .place(vec![place], wanted, former)
                    .await
                    .map_err(not_sent)?
                    .pop()
                    .unwrap_or_default();
                if at.replica != replica.url {
                    replica = self.replica(&at.replica).ok_or_else(no_replica)?;
                    let reply = self.send(&replica, &at.session, request).await?;
                    return keep(Some(self.keeper(&replica, &at.session, String::new())), reply)
                        .await;
                }
                (former, session) = (Some(at.replica), at.session);
            }
            match self.send(&replica, &session, request).await {
                Err(unsent) if is_unreachable(&unsent) => failure = unsent,
                sent => {
                    return keep(Some(self.keeper(&replica, &session, String::new())), sent?).await;
                }
            }
        }
        if let (None, Some(place), Some(replica)) = (known, place, former) {
            store.unplace(place, replica).await.map_err(not_sent)?;
        }
        Err(failure)
    }

    /// The replica that a new message must go to, for its context or for a task that it refers to.
    async fn bound_replica(
        &self,
        known: Option<&Placement>,
        context: Option<&str>,
        reference: Option<&String>,
    ) -> Result<Option<Replica>, Failure> {
        let agent = &self.target.entry.name;
        if let Some(known) = known {
            return Ok(self.replica(&known.replica));
        }
        if let Some(context) = context {
            let (agent, caller, context_id) =
                (agent.clone(), self.target.caller.into(), Some(context.into()));
            let query = TaskQuery { agent, caller, context_id, limit: 8, ..TaskQuery::default() };
            let (earlier, _) = self.backends.store.tasks(&query).await.map_err(not_sent)?;
            // A task that the gateway has named may be this very message, which no replica has had yet.
            if earlier.iter().any(|task| !task.id.starts_with(TASK_PREFIX)) {
                return Ok(self.replica(""));
            }
        }
        let Some(id) = reference else { return Ok(None) };
        Ok(self
            .replica(&self.placement(Placed::task(agent, id)).await?.unwrap_or_default().replica))
    }

    async fn anywhere(&self, request: Request) -> Result<Reply, Failure> {
        let mut failure = no_replica();
        for (replica, request) in with_copies(self.replicas(), request) {
            match self.send(&replica, "", request).await {
                Err(unsent) if is_unreachable(&unsent) => failure = unsent,
                sent => return sent,
            }
        }
        Err(failure)
    }

    /// Only the gateway asks for the agent's list. It gets the first page of each replica's.
    async fn list(&self, request: Request) -> Result<Reply, Failure> {
        let mut all = attache_protocol::ListTasksResponse::default();
        for (replica, request) in with_copies(self.replicas(), request) {
            match self.send(&replica, "", request).await {
                Ok(Reply::One(Response::Tasks(page))) => all.tasks.extend(page.tasks),
                Err(unsent) if is_unreachable(&unsent) => {}
                other => return other,
            }
        }
        Ok(Reply::One(Response::Tasks(all)))
    }

    async fn send(
        &self,
        replica: &Replica,
        session: &str,
        request: Request,
    ) -> Result<Reply, Failure> {
        let (entry, mut call) = (self.target.entry, self.target.call.clone());
        if let Some(name) = entry.spec.session_header.as_ref().filter(|_| !session.is_empty()) {
            call = call.with_header(name, session).map_err(Failure::NotSent)?;
        }
        let target = Target { call: &call, ..self.target };
        if entry.spec.replicas.is_none() {
            return self.agent.call(target, request.into()).await;
        }
        call.notes().replica = Some(replica.url.clone());
        let agent = self.backends.replica(entry, replica).map_err(Failure::NotSent)?;
        // One that hangs would hold the call for the agent's whole time-out.
        if replica.fault.is_some()
            && tokio::time::timeout(SECOND_CHANCE, Box::pin(agent.fault(entry))).await.is_err()
        {
            let message = "the agent could not be reached: its replica does not answer";
            return Err(Failure::NotSent(Error::new(ErrorKind::Unavailable, message)));
        }
        let reply = agent.call(target, request.into()).await;
        if let Some(failure) = reply.as_ref().err().filter(|failure| is_unreachable(failure)) {
            note_fault(self.backends, entry, &replica.url, Some(failure.error().message().into()));
        }
        reply
    }

    fn keeper(&self, replica: &Replica, session: &str, instead_of: String) -> Keeper {
        let at = Placement { replica: replica.url.clone(), session: session.into() };
        Keeper {
            store: self.backends.store.clone(),
            agent: self.target.entry.name.clone(),
            at,
            instead_of,
        }
    }
}

/// Stores the place of the task and the context that an answer names.
#[derive(Clone)]
struct Keeper {
    store: Store,
    agent: String,
    at: Placement,
    /// The replica that the task was known to be at, and that has gone.
    instead_of: String,
}

impl Keeper {
    async fn keep(self, (task, context): (String, String)) -> Result<(), Error> {
        let Self { store, agent, at, instead_of } = self;
        let ids = [(&task, Placed::task as fn(&str, &str) -> Placed), (&context, Placed::context)];
        let places = Vec::from_iter(
            ids.iter().filter(|(id, _)| !id.is_empty()).map(|(id, of)| of(&agent, id)),
        );
        if places.is_empty() {
            return Ok(());
        }
        let placed =
            store.place(places, at.clone(), Some(instead_of)).await.map_err(store_failed)?;
        // Later reads would show the other replica's task as this one.
        if !task.is_empty()
            && placed.first().is_some_and(|first| first.replica != at.replica)
            && !at.replica.is_empty()
        {
            let message = "two replicas of the agent have given a task the same id; each needs ids of its own, such as UUIDs";
            return Err(Error::new(ErrorKind::InvalidAgentResponse, message));
        }
        Ok(())
    }
}

async fn keep(keeper: Option<Keeper>, reply: Reply) -> Result<Reply, Failure> {
    let Some(keeper) = keeper else { return Ok(reply) };
    let owned = |(task, context): (&str, &str)| (task.to_owned(), context.to_owned());
    match reply {
        Reply::One(response) => {
            keeper.keep(owned(ids_in(&response))).await.map_err(Failure::MaybeApplied)?;
            Ok(Reply::One(response))
        }
        Reply::Stream(events) => {
            let mut has_task = false;
            Ok(Reply::Stream(Events::new(events.and_then(move |event: StreamResponse| {
                let keeping =
                    (!has_task).then(|| Box::pin(keeper.clone().keep(owned(event.ids()))));
                has_task |= !event.ids().0.is_empty();
                async move {
                    futures_util::future::OptionFuture::from(keeping)
                        .await
                        .transpose()
                        .map(|_| event)
                }
            }))))
        }
    }
}

fn ids_in(response: &Response) -> (&str, &str) {
    use attache_protocol::Answer;
    match response {
        Response::Task(task) => (&task.id, &task.context_id),
        Response::Sent(sent) => match &sent.payload {
            Some(Answer::Task(task)) => (&task.id, &task.context_id),
            Some(Answer::Message(message)) => (&message.task_id, &message.context_id),
            _ => ("", ""),
        },
        _ => ("", ""),
    }
}

/// Asks each in turn until one has the task. While any cannot be asked, the task may be there.
async fn search<'a, T, F>(
    places: Vec<&'a T>,
    request: Request,
    ask: impl Fn(&'a T, Request) -> F,
) -> Result<Reply, Failure>
where
    F: Future<Output = Result<Reply, Failure>>,
{
    let (mut unreachable, mut not_found) = (None, None);
    for (place, request) in with_copies(places, request) {
        match ask(place, request).await {
            Err(failure) if is_unreachable(&failure) => unreachable = Some(failure),
            Err(Failure::Refused(error)) if error.kind() == ErrorKind::TaskNotFound => {
                not_found = Some(Failure::Refused(error))
            }
            outcome => return outcome,
        }
    }
    Err(unreachable.or(not_found).unwrap_or_else(no_replica))
}

/// Each candidate with the request. The last gets the request itself, and so it is not copied for one.
fn with_copies<T>(candidates: Vec<T>, request: Request) -> impl Iterator<Item = (T, Request)> {
    let copies = std::iter::repeat_n(request, candidates.len());
    candidates.into_iter().zip(copies)
}

fn is_unreachable(failure: &Failure) -> bool {
    matches!(failure, Failure::NotSent(error) if error.kind() == ErrorKind::Unavailable)
}

fn not_sent(error: attache_store::StoreError) -> Failure {
    Failure::NotSent(store_failed(error))
}

fn no_replica() -> Failure {
    Failure::NotSent(Error::new(
        ErrorKind::Unavailable,
        "the agent has no replica that takes new work just now",
    ))
}
