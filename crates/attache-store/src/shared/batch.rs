//! Answers many calls' questions with one round trip.
//!
//! The first question is sent at once. Those that come while it is under way go together in the next
//! request, so a lone call waits for nothing, and load makes the batches larger and cheaper.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::engine::Engine;
use crate::error::{Result, StoreError};
use crate::panics;
use crate::sql::Db;

/// Keeps one request well within its time-out.
const MAX_QUESTIONS: usize = 2048;

/// Gives one answer for each question, in their order.
type AnswerAll<Q, A> = dyn Fn(&mut Db, &[Q]) -> Result<Vec<A>> + Send + Sync;

pub(super) struct Batch<Q, A>(Arc<Inner<Q, A>>);

struct Inner<Q, A> {
    answer_all: Box<AnswerAll<Q, A>>,
    /// `None` while no job is queued or running.
    waiting: Mutex<Option<Vec<Waiting<Q, A>>>>,
}

struct Waiting<Q, A> {
    question: Q,
    reply: oneshot::Sender<Result<A>>,
}

impl<Q: Send + 'static, A: Send + 'static> Batch<Q, A> {
    pub(super) fn new(
        answer_all: impl Fn(&mut Db, &[Q]) -> Result<Vec<A>> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Inner { answer_all: Box::new(answer_all), waiting: Mutex::default() }))
    }

    pub(super) async fn ask(&self, engine: &Arc<Engine>, question: Q) -> Result<A> {
        let asked = async {
            let (reply, answer) = oneshot::channel();
            let is_idle = {
                let mut waiting = self.0.waiting.lock();
                let is_idle = waiting.is_none();
                waiting.get_or_insert_default().push(Waiting { question, reply });
                is_idle
            };
            if is_idle {
                queue_job(Arc::clone(&self.0), engine);
            }
            answer.await.map_err(|_| StoreError::closed())?
        };
        engine.health.unless_failing(asked).await
    }
}

fn queue_job<Q: Send + 'static, A: Send + 'static>(batch: Arc<Inner<Q, A>>, engine: &Arc<Engine>) {
    let own = Arc::clone(engine);
    engine.lookups.spawn(move |db| {
        let taken = batch.waiting.lock().as_mut().map(|waiting| {
            waiting.retain(|one| !one.reply.is_closed());
            let later = waiting.split_off(waiting.len().min(MAX_QUESTIONS));
            std::mem::replace(waiting, later)
        });
        answer(&batch, db, taken.unwrap_or_default());
        // A new job, and not a loop, so that the other batches get their turn at the threads.
        let is_done = batch.waiting.lock().take_if(|waiting| waiting.is_empty()).is_some();
        if !is_done {
            queue_job(batch, &own);
        }
    });
}

fn answer<Q, A>(batch: &Inner<Q, A>, db: &mut Db, waiting: Vec<Waiting<Q, A>>) {
    if waiting.is_empty() {
        return;
    }
    let (questions, replies): (Vec<_>, Vec<_>) =
        waiting.into_iter().map(|one| (one.question, one.reply)).unzip();
    match panics::catch("a lookup", || (batch.answer_all)(db, &questions)).flatten() {
        Ok(answers) => {
            for (reply, answer) in replies.into_iter().zip(answers) {
                reply.send(Ok(answer)).ok();
            }
        }
        Err(error) => {
            for reply in replies {
                reply.send(Err(error.clone())).ok();
            }
        }
    }
}

/// The answer that a row's `place` column, which counts from 1, belongs to.
pub(super) fn at_place<'a, A>(answers: &'a mut [A], row: &crate::sql::Row) -> Result<&'a mut A> {
    let index = usize::try_from(row.int("place")? - 1).ok();
    index
        .and_then(|index| answers.get_mut(index))
        .ok_or_else(|| StoreError::damaged("a function answered what it was not asked"))
}
