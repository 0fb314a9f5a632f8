//! Sends a message, with the waiting and streaming that the agent lacks.

use std::time::Duration;

use attache_protocol::*;
use attache_store::Delivery;
use attache_transport::internal::{
    Failure, Follower, Poller, Reply, TaskSource, get_task, task_has_ended,
};
use futures_util::{FutureExt, TryFutureExt};
use tokio::time::timeout;

use super::agent::AgentCall;
use super::late_answer::{self, FirstResponse};
use crate::tasks::{FirstSend, Reservation, Session, Subscriber, wrong_answer};

/// How long an agent has to name its task for a caller that does not want to wait at all.
const LEAST_WAIT_FOR_ID: Duration = Duration::from_secs(1);

/// What a send asks of its answer. The whole configuration would make the future of every send larger.
#[derive(Default)]
struct Wanted {
    accepted_output_modes: Vec<String>,
    history_length: Option<i32>,
    return_immediately: bool,
}

impl Wanted {
    fn of(send: &SendMessageRequest) -> Self {
        send.configuration.as_ref().map_or_else(Self::default, |given| Self {
            accepted_output_modes: given.accepted_output_modes.clone(),
            history_length: given.history_length,
            return_immediately: given.return_immediately,
        })
    }
}

pub(super) async fn unary(
    call: &mut AgentCall<'_>,
    mut send: Box<SendMessageRequest>,
) -> Result<Response, Error> {
    let wanted = Wanted::of(&send);
    if wanted.return_immediately {
        call.answer_within.get_or_insert_default();
    }
    // Notifications need the task's id, and must not wait for a call that may time out.
    if call.send.sending.push.is_some() && call.state.task.is_none() {
        send.configuration.get_or_insert_default().return_immediately = true;
    }
    let sent = match (call.send.first.take(), wait_for_id(call)) {
        (Some(first), _) => Box::pin(repeat(&call.session, first, wanted.history_length))
            .await
            .map(Into::into)
            .map_err(Failure::NotSent),
        (None, Some(limit)) => Box::pin(send_within(call, send, limit)).await,
        (None, None) => send_whole(&call.session, send).await,
    };
    let mut sent = sent.map_err(|failure| failed(call, failure))?;
    let mut answer: StreamResponse = sent.payload.take().ok_or_else(wrong_answer)?.into();
    let mut path =
        call.session.response_path(call.state.task.take(), &wanted.accepted_output_modes);
    let accepted = call.accept(&mut path, &mut answer).await;

    let (state, mut reservation) = (&mut *call.state, call.send.sending.reservation.take());
    let mut task = match answer.payload {
        Some(Event::Task(task)) => task,
        Some(Event::Message(message)) => {
            state.entry.context_id = Some(message.context_id.clone()).filter(|it| !it.is_empty());
            state.first = reservation.zip(outcome(&accepted, || FirstSend::message(&message)));
            sent.payload = Some(Answer::Message(message));
            return accepted.map(|()| Response::Sent(sent));
        }
        _ => return Err(wrong_answer()),
    };
    // The store keeps a retry key only beside its task's record.
    if reservation.is_some() && path.task.known().is_some_and(|known| known.id == task.id) {
        state.entry.retry_key = reservation.as_mut().map(Reservation::key_for_entry);
        state.entry.task = state.entry.task.take().or_else(|| path.task.known().cloned());
    }
    state.first = reservation.zip(outcome(&accepted, || FirstSend::Task(task.id.as_str().into())));
    accepted?;

    let is_under_way = matches!(task.state(), TaskState::Submitted | TaskState::Working);
    let waits = call.session.fills_gaps() && !wanted.return_immediately && is_under_way;
    if waits || call.send.sending.push.is_some() {
        Box::pin(commit(call, &task.id)).await?;
    }
    if waits {
        call.state.delivery = Some(Delivery::Poll);
        let settled = Box::pin(wait_until_settled(&call.session, &task.id, wanted.history_length));
        let mut settled = Event::Task(settled.await?).into();
        call.accept(&mut path, &mut settled).await?;
        let Some(Event::Task(settled)) = settled.payload else { return Err(wrong_answer()) };
        task = settled;
    }
    task.limit_history(wanted.history_length.filter(|_| call.session.fills_gaps()));
    sent.payload = Some(Answer::Task(task));
    Ok(Response::Sent(sent))
}

pub(super) async fn streaming(
    call: &mut AgentCall<'_>,
    send: Box<SendMessageRequest>,
) -> Result<Box<Subscriber>, Error> {
    let (session, wanted) = (call.session.clone(), Wanted::of(&send));
    call.state.history = wanted.history_length.filter(|_| session.fills_gaps());
    if let Some(first) = call.send.first.take() {
        call.state.delivery = Some(Delivery::Resubscribe);
        let FirstSend::Task(id) = first else {
            let mut answer = Box::pin(repeat(&session, first, None)).await?.into();
            call.accept(&mut session.response_path(None, &[]), &mut answer).await?;
            return Ok(Subscriber::of_one(&session, answer));
        };
        let subscriber = Box::pin(Subscriber::join(&session, &id, call.state.task.take()))
            .await?
            .until_settled();
        return call.send.sending.start_push(&session, &id).await.map(|()| subscriber);
    }
    let opened = match wait_for_id(call) {
        None => Box::pin(open(session.clone(), send)).await.map(|follower| (follower, None)),
        Some(limit) => {
            let details = late_answer::SendDetails::of(&send);
            let mut opening = Box::pin(open_and_read(session.clone(), send));
            match timeout(limit, &mut opening).await {
                Ok(opened) => opened.map(|opening| (opening.0, Some(Box::new(opening.1)))),
                Err(_) => {
                    let late = opening.map_ok(FirstResponse::of_stream);
                    return Box::pin(stream_of_named(call, details, late.boxed())).await;
                }
            }
        }
    };
    let opened = opened.map_err(|failure| failed(call, failure))?;
    let path = session.response_path(call.state.task.take(), &wanted.accepted_output_modes);
    Ok(Subscriber::first_of(&session, opened, path, std::mem::take(&mut call.send.sending)))
}

/// How long the agent has to name the task before the gateway does. `None` if there is no limit.
fn wait_for_id(call: &AgentCall<'_>) -> Option<Duration> {
    let is_new_task = call.state.task.is_none();
    call.answer_within
        .filter(|_| is_new_task && call.session.fills_gaps())
        .map(|limit| limit.max(LEAST_WAIT_FOR_ID))
}

async fn send_within(
    call: &mut AgentCall<'_>,
    send: Box<SendMessageRequest>,
    limit: Duration,
) -> Result<SendMessageResponse, Failure> {
    let (session, details) = (call.session.clone(), late_answer::SendDetails::of(&send));
    let mut sending = Box::pin(async move { send_whole(&session, send).await });
    if let Ok(sent) = timeout(limit, &mut sending).await {
        return sent;
    }
    let late = sending.map(FirstResponse::of_whole);
    let named = late_answer::name_task(call, details, late.boxed()).await;
    named.map(|task| Answer::Task(task).into()).map_err(Failure::MaybeApplied)
}

/// Sends a message whose caller has a task from the gateway already.
pub(super) fn later(
    session: Session,
    send: Box<SendMessageRequest>,
    streams: bool,
) -> late_answer::PendingSend {
    if streams {
        return open_and_read(session, send).map_ok(FirstResponse::of_stream).boxed();
    }
    let sending = async move { send_whole(&session, send).await };
    sending.map(FirstResponse::of_whole).boxed()
}

/// A stream of nothing but the task that the gateway has named.
async fn stream_of_named(
    call: &mut AgentCall<'_>,
    request: late_answer::SendDetails,
    late: late_answer::PendingSend,
) -> Result<Box<Subscriber>, Error> {
    let named = late_answer::name_task(call, request, late).await;
    let task = named.map_err(|error| failed(call, Failure::MaybeApplied(error)))?;
    if let Some(reservation) = call.send.sending.reservation.take() {
        reservation.settle(FirstSend::Task(task.id.as_str().into()));
    }
    call.send.sending.start_push(&call.session, &task.id).await?;
    Ok(Subscriber::of_one(&call.session, Event::Task(task).into()))
}

async fn open(
    session: Session,
    send: Box<SendMessageRequest>,
) -> Result<Follower<Session>, Failure> {
    if session.fills_gaps() {
        return Follower::send(session, send).await;
    }
    match session.ask(Request::SendStreamingMessage(*send).into()).await? {
        Reply::Stream(events) => Ok(Follower::passive(session, events)),
        Reply::One(_) => Err(Failure::MaybeApplied(wrong_answer())),
    }
}

async fn open_and_read(
    session: Session,
    send: Box<SendMessageRequest>,
) -> Result<(Follower<Session>, attache_transport::internal::Followed), Failure> {
    let mut follower = open(session.clone(), send).await?;
    let first = follower
        .next()
        .await
        .map_err(|error| Failure::after_sending(session.sanitize_error(error)))?;
    Ok((follower, first.ok_or_else(|| Failure::MaybeApplied(wrong_answer()))?))
}

async fn send_whole(
    session: &Session,
    send: Box<SendMessageRequest>,
) -> Result<SendMessageResponse, Failure> {
    let request = Box::new(Request::SendMessage(*send));
    match session.ask(request).await? {
        Reply::One(Response::Sent(sent)) => Ok(sent),
        _ => Err(Failure::MaybeApplied(wrong_answer())),
    }
}

/// Notes a failed send for its retries, and gives the error that the caller gets.
fn failed(call: &mut AgentCall<'_>, failure: Failure) -> Error {
    use ErrorKind::{Internal, InvalidParams, InvalidRequest, Other, Unavailable};
    call.send.sending.fail(&failure);
    let (was_sent, error) = (!matches!(failure, Failure::NotSent(_)), Error::from(failure));
    // A 0.3 agent has no error for this, and one over HTTP+JSON may just break the connection.
    let is_generic = matches!(error.kind(), InvalidParams | InvalidRequest | Internal | Other)
        || (error.kind(), error.received_as()) == (Unavailable, None);
    match call.state.task.as_ref().filter(|task| task.state.is_terminal()) {
        Some(ended) if was_sent && is_generic => task_has_ended(&ended.id, error),
        _ => error,
    }
}

/// What a retry gets. The agent has acted on a send even if its answer was refused.
fn outcome(accepted: &Result<(), Error>, answer: impl FnOnce() -> FirstSend) -> Option<FirstSend> {
    match accepted {
        Ok(()) => Some(answer()),
        Err(error) => FirstSend::failed(&Failure::MaybeApplied(error.clone())),
    }
}

async fn repeat(
    session: &Session,
    first: FirstSend,
    history: Option<i32>,
) -> Result<Answer, Error> {
    match first {
        FirstSend::Task(id) => get_task(session, &id, history).await.map(Answer::Task),
        FirstSend::Message(message) => {
            session.confirm_access().await.map(|()| Answer::Message(Message::clone(&message)))
        }
        FirstSend::Unknown(error) => Err(error),
    }
}

/// Stores the task's owner ahead of the receipt and sets its webhook, since the call may go on long.
async fn commit(call: &mut AgentCall<'_>, task: &str) -> Result<(), Error> {
    call.session.store(std::mem::take(&mut call.state.entry)).await?;
    call.recorder.note_task(task).await?;
    if let Some((reservation, first)) = call.state.first.take() {
        reservation.settle(first);
    }
    call.send.sending.start_push(&call.session, task).await
}

async fn wait_until_settled(
    session: &Session,
    id: &str,
    history: Option<i32>,
) -> Result<Task, Error> {
    let (limit, mut poller) = (session.entry().timeout(), Poller::default());
    let settled = async {
        loop {
            let task = poller.next(session, id, history).await?;
            if task.state().is_settled() {
                return Ok(task);
            }
        }
    };
    timeout(limit, settled).await.unwrap_or_else(|_| {
        let message = format!("task {id} is still running after the agent's time-out of {limit:?}; get it or subscribe to it");
        Err(Error::new(ErrorKind::Timeout, message))
    })
}
