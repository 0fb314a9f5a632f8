//! The stage that sends an approved request, once, and keeps its answer under the caller's task.

use std::sync::Arc;

use attache_protocol::*;
use attache_store::{Entry as StoreEntry, Leg, TaskKey};
use attache_transport::internal::Reply;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::backend::{Principal, ServerRequest, Target};
use crate::call::agent::AgentCall;
use crate::call::late_answer::{self, SendDetails};
use crate::call::{CallResult, CallState, Outcome, Recorder, send, tool};
use crate::problem::{internal, store_failed};
use crate::registry::Entry;
use crate::response::Asked;
use crate::tasks::{NamedTask, Stage, Tasks};

/// What a call that a person has approved has in place of a caller's connection.
pub(crate) struct Approved {
    pub(in crate::call) key: TaskKey,
    pub(in crate::call) inbound: Option<Leg>,
    pub(in crate::call) principal: Option<Arc<Principal>>,
    pub(super) approver: String,
    pub(super) on_behalf_of: Option<String>,
    pub(super) address: String,
    /// Told once the request can no longer be decided by anyone else.
    pub(super) taken: Mutex<Option<oneshot::Sender<()>>>,
}

impl Approved {
    /// Refuses a call that would no longer be the one that the approver saw.
    pub(in crate::call) fn check(
        &self,
        entry: &Entry,
        on_behalf_of: Option<&String>,
    ) -> Result<(), Error> {
        let why = if entry.spec.address() != self.address {
            "the agent has been given another address since"
        } else if on_behalf_of != self.on_behalf_of.as_ref() {
            "the caller no longer acts for whom it did, since that task has ended or that key is revoked"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::PermissionDenied, why))
    }

    /// Ends the wait in the store. From then on a crash fails the task, and nothing sends it again.
    async fn take(&self, tasks: &Tasks, recorder: &Recorder) -> Result<NamedTask, Error> {
        // The open receipt comes first, since a waiting task without one counts as lost.
        recorder.open().await?;
        let id = &recorder.receipt.id;
        let begin = |task: &mut NamedTask| {
            if task.is_held() {
                task.stage = Stage::Waiting { receipt: id.clone() };
            }
        };
        let named = tasks.named.update(&self.key, begin).await?;
        if !matches!(&named.stage, Stage::Waiting { receipt } if receipt == id) {
            return Err(Error::new(
                ErrorKind::PermissionDenied,
                "the request has been decided or canceled already",
            ));
        }
        recorder.approver.get_or_init(|| self.approver.clone());
        let caller = recorder.receipt.caller.as_deref().unwrap_or_default();
        let task = Some(NamedTask::record(&named.submitted(), &self.key.agent, caller));
        let stored = tasks.store.append(StoreEntry { task, ..StoreEntry::default() });
        let stored =
            tokio::try_join!(recorder.open(), async { stored.await.map_err(store_failed) });
        self.taken.lock().take().map(|taken| taken.send(()));
        tasks.wake_followers(&self.key);
        stored.map(|_| named)
    }

    pub(in crate::call) async fn send(
        &self,
        call: AgentCall<'_>,
        request: Request,
    ) -> Result<Outcome, Error> {
        let streams = request.operation().is_streaming();
        let (Request::SendMessage(send) | Request::SendStreamingMessage(send)) = request else {
            return Err(internal("only a send is held"));
        };
        let session = call.session.clone();
        session.enter_context_of(call.state.task.as_ref()).await?;
        let named = self.take(session.tasks(), call.recorder).await?;
        let (details, late) =
            (SendDetails::of(&send), send::later(session.clone(), send.into(), streams));
        let task = late_answer::wait_for(session, named, &details, late, call.state).await?;
        Ok(Outcome::Whole(CallResult::Agent(Reply::One(Response::Task(task)))))
    }

    /// The result is kept as the one artifact of the caller's task.
    pub(in crate::call) async fn tool_call(
        &self,
        tasks: &Tasks,
        recorder: &Recorder,
        (entry, target, request, asked): (&Arc<Entry>, Target<'_>, Box<ServerRequest>, Asked),
        state: &mut CallState,
    ) -> Result<Outcome, Error> {
        let named = self.take(tasks, recorder).await?;
        let outcome = tool::call(tasks, entry, target, request, asked, state).await;
        let ended = match &outcome {
            Ok(Outcome::Whole(CallResult::Mcp(result))) => {
                let artifact = Artifact::default()
                    .with_artifact_id("result")
                    .with_parts([Part::data(Json::new(result)?)]);
                named.with_status(TaskStatus::now(TaskState::Completed)).with_artifacts([artifact])
            }
            Ok(_) => named.ended(TaskState::Failed, "The tool gave no result."),
            Err(error) => named.ended(TaskState::Failed, &error.to_string()),
        };
        tasks
            .named
            .update(&self.key, |task| task.stage = Stage::Kept(Box::new(ended.clone())))
            .await?;
        let caller = recorder.receipt.caller.as_deref().unwrap_or_default();
        state.entry.task = Some(NamedTask::record(&ended, &self.key.agent, caller));
        state.progress.state = ended.state().clone();
        outcome
    }
}
