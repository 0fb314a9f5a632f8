//! Who owns a context, so that one caller cannot join another's conversation.
//!
//! A caller becomes an owner by getting a task or a message in the context, or by being the first
//! to name it. On SQLite that first claim is an entry in the log. On PostgreSQL `shared` asks the
//! database, because another gateway may be claiming the same context.

use super::rows;
use crate::error::Result;
use crate::index::{Space, hash};
use crate::log::frame::{Claim, Frame};
use crate::sql::{Access, Db};
use crate::{Store, shared};

/// The owner that the log most recently gave a context.
enum LoggedOwner {
    /// The log does not mention the context.
    Nobody,
    /// The caller who is asking.
    Caller,
    /// Whoever owns the task with this id.
    Task(String),
    /// Another caller, or the entry is about another context with the same hash.
    Other,
}

impl Store {
    /// Whether the caller is among the context's owners. One that has none becomes the caller's.
    pub async fn claim_context(&self, agent: &str, context: &str, caller: &str) -> Result<bool> {
        if context.is_empty() {
            return Ok(true);
        }
        let claim = Claim { agent, context, caller };
        if let Some(shared) = &self.engine.shared {
            return shared::tasks::claim(&self.engine, shared, claim).await;
        }
        loop {
            if let Some(owns) = self.try_claim(claim).await? {
                return Ok(owns);
            }
            self.flush().await?;
            if let Some(owns) = self.stored_owner(claim).await? {
                return Ok(owns);
            }
        }
    }

    /// Decides the usual cases without a write transaction. `None` means that the log must be
    /// flushed before the answer is known.
    async fn try_claim(&self, claim: Claim<'_>) -> Result<Option<bool>> {
        let key = hash(claim.agent, claim.context);
        let (logged, oldest, end) = {
            let log = self.engine.log.lock();
            let last =
                log.context(key).map_or(LoggedOwner::Nobody, |frame| logged_owner(&frame, claim));
            (last, log.oldest(), log.end())
        };
        let is_callers = match &logged {
            LoggedOwner::Nobody | LoggedOwner::Other => false,
            LoggedOwner::Caller => true,
            LoggedOwner::Task(id) => {
                self.task(claim.agent, id).await?.is_some_and(|task| task.caller == claim.caller)
            }
        };
        if is_callers {
            return self.engine.wait_until_stored(end).await.map(|()| Some(true));
        }
        match (self.stored_owner(claim).await?, logged) {
            (None, LoggedOwner::Nobody) => {
                let (pushed, end) = self.engine.push(|log| {
                    // The context is still free if, since it was looked up, no segment has moved
                    // to the database and no entry has named it.
                    let is_free = log.oldest() == oldest && log.context(key).is_none();
                    let frame = Frame { claim: Some(claim), ..Frame::default() };
                    is_free.then(|| log.push(frame, None)).transpose()
                })?;
                self.engine.wait_until_stored(end).await.map(|()| pushed.map(|()| true))
            }
            (owns, LoggedOwner::Nobody) => Ok(owns),
            (owns, _) => Ok(owns.filter(|owns| *owns)),
        }
    }

    /// Whether the database has the caller as an owner. `None` if the context has no owner there.
    async fn stored_owner(&self, claim: Claim<'_>) -> Result<Option<bool>> {
        // An agent that answers with messages makes a new context for each call. The filters spare
        // those calls a query, and the switch to another thread that it takes.
        self.load_filters(Space::Contexts).await?;
        if self.is_ruled_out(Space::Contexts, hash(claim.agent, claim.context)) {
            return Ok(None);
        }
        let names = [claim.agent, claim.context, claim.caller].map(String::from);
        let owns = move |db: &mut Db| rows::owns(db, as_claim(&names));
        self.look_up(move |db| db.transaction(Access::Read, owns)).await
    }
}

fn as_claim([agent, context, caller]: &[String; 3]) -> Claim<'_> {
    Claim { agent, context, caller }
}

fn logged_owner(frame: &Frame<'_>, asked: Claim<'_>) -> LoggedOwner {
    let is_asked = |agent, context| (agent, context) == (asked.agent, asked.context);
    match (frame.claim, frame.task) {
        (Some(c), _) if is_asked(c.agent, c.context) && c.caller == asked.caller => {
            LoggedOwner::Caller
        }
        (_, Some(task)) if is_asked(task.agent, task.context) => LoggedOwner::Task(task.id.into()),
        _ => LoggedOwner::Other,
    }
}
