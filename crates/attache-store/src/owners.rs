//! Whose each task and context is, by the log and the database together.
//!
//! The log is always read first: an entry leaves it only after the database has it.

use attache_protocol::Timestamp;

use crate::error::Result;
use crate::index::{self, Filters, hash};
use crate::log::frame::{Claim, Frame};
use crate::sql::{Access, Db, params};
use crate::{Store, TaskQuery, TaskRecord, chain, holdings, task_list};

/// What the log says of who was last given a context.
enum Logged {
    Nobody,
    Caller,
    /// The owner of this task.
    Task(String),
    Other,
}

impl Store {
    /// Times are kept to the millisecond.
    pub async fn task(&self, agent: &str, id: &str) -> Result<Option<TaskRecord>> {
        let key = hash(agent, id);
        let recent = self.engine.log.lock().task(key, agent, id);
        if self.engine.filters.as_ref().and_then(|filters| filters.may_hold(key)) == Some(false) {
            return Ok(recent);
        }
        // Boxed, so that the usual miss has a small future.
        Ok(match (recent, Box::pin(self.stored_task(key, agent, id)).await?) {
            (Some(recent), Some(stored)) => Some(TaskRecord { caller: stored.caller, ..recent }),
            (recent, stored) => recent.or(stored),
        })
    }

    async fn stored_task(&self, key: u64, agent: &str, id: &str) -> Result<Option<TaskRecord>> {
        if self.engine.filters.as_ref().is_some_and(|filters| filters.may_hold(key).is_none()) {
            self.engine.writer.run(Filters::refresh).await?;
        }
        let (agent, id) = (agent.to_owned(), id.to_owned());
        self.look_up(move |db| {
            // A miss needs no transaction, which saves two round trips.
            if db.is_shared() && index::known_tasks(db, vec![key])?.is_empty() {
                return Ok(None);
            }
            let found = db.transaction(Access::Read, |db| holdings::task(db, &agent, &id))?;
            Ok(found.map(|(_, task)| task))
        })
        .await
    }

    /// Whether the caller is among the context's owners. One that has none becomes the caller's.
    pub async fn claim_context(&self, agent: &str, context: &str, caller: &str) -> Result<bool> {
        if context.is_empty() {
            return Ok(true);
        }
        let claim = Claim { agent, context, caller };
        loop {
            if let Some(owns) = self.try_claim(claim).await? {
                return Ok(owns);
            }
            self.flush().await?;
            if self.is_shared() {
                let names = [agent, context, caller].map(String::from);
                return self.write(move |db| claim_in_database(db, as_claim(&names))).await;
            }
            if let Some(owns) = self.stored_owner(claim).await? {
                return Ok(owns);
            }
        }
    }

    /// Decides the usual cases without a transaction that writes.
    async fn try_claim(&self, claim: Claim<'_>) -> Result<Option<bool>> {
        let key = hash(claim.agent, claim.context);
        let (logged, oldest, end) = {
            let log = self.engine.log.lock();
            let last = log.context(key).map_or(Logged::Nobody, |frame| logged(&frame, claim));
            (last, log.oldest(), log.end())
        };
        let is_callers = match &logged {
            Logged::Nobody | Logged::Other => false,
            Logged::Caller => true,
            Logged::Task(id) => {
                self.task(claim.agent, id).await?.is_some_and(|task| task.caller == claim.caller)
            }
        };
        if is_callers {
            return self.engine.settle(end).await.map(|()| Some(true));
        }
        match (self.stored_owner(claim).await?, logged) {
            (None, Logged::Nobody) if !self.is_shared() => {
                let (pushed, end) = self.engine.push(|log| {
                    // Nobody came between if nothing has left the log or named the context.
                    let is_free = log.oldest() == oldest && log.context(key).is_none();
                    let frame = Frame { claim: Some(claim), ..Frame::default() };
                    is_free.then(|| log.push(frame, None)).transpose()
                })?;
                self.engine.settle(end).await.map(|()| pushed.map(|()| true))
            }
            (owns, Logged::Nobody) => Ok(owns),
            (owns, _) => Ok(owns.filter(|owns| *owns)),
        }
    }

    async fn stored_owner(&self, claim: Claim<'_>) -> Result<Option<bool>> {
        let names = [claim.agent, claim.context, claim.caller].map(String::from);
        let owns = move |db: &mut Db| holdings::owns(db, as_claim(&names));
        self.look_up(move |db| db.transaction(Access::Read, owns)).await
    }

    /// A page of the tasks that are not gone, and how many match in all.
    pub async fn tasks(&self, query: &TaskQuery) -> Result<(Vec<TaskRecord>, usize)> {
        let query = query.clone();
        self.flush().await?;
        self.read(move |db| task_list::list(db, &query)).await
    }

    /// The last `limit` retry keys from `since` on, with their tasks' ids, oldest first.
    pub async fn recent_sends(
        &self,
        since: Timestamp,
        limit: usize,
    ) -> Result<Vec<([u8; 16], String, Timestamp)>> {
        self.flush().await?;
        self.read(move |db| recent_sends(db, since.unix_millis(), limit)).await
    }
}

fn as_claim([agent, context, caller]: &[String; 3]) -> Claim<'_> {
    Claim { agent, context, caller }
}

fn logged(frame: &Frame<'_>, asked: Claim<'_>) -> Logged {
    let is_asked = |agent, context| (agent, context) == (asked.agent, asked.context);
    match (frame.claim, frame.task) {
        (Some(c), _) if is_asked(c.agent, c.context) && c.caller == asked.caller => Logged::Caller,
        (_, Some(task)) if is_asked(task.agent, task.context) => Logged::Task(task.id.into()),
        _ => Logged::Other,
    }
}

fn claim_in_database(db: &mut Db, claim: Claim<'_>) -> Result<bool> {
    if let Some(owns) = holdings::owns(db, claim)? {
        return Ok(owns);
    }
    let mut head = chain::Head::read(db)?;
    let frame = Frame { claim: Some(claim), ..Frame::default() };
    holdings::apply(db, &[frame], Timestamp::now().unix_millis(), &mut head.holdings)?;
    head.write(db).map(|()| true)
}

type Sent<'a> = ([u8; 16], &'a str, i64);

pub(crate) fn add_sends(db: &mut Db, frames: &[Frame<'_>]) -> Result<()> {
    let pairs = frames.iter().filter_map(|frame| frame.retry.zip(frame.task));
    let sends: Vec<Sent<'_>> = pairs.map(|((key, time), task)| (key, task.id, time)).collect();
    let Some(newest) = sends.iter().map(|send| send.2).max() else { return Ok(()) };
    let body = postcard::to_io(&sends, Vec::with_capacity(sends.len() * 64))?;
    let number = db.next("serial")?;
    db.send("INSERT INTO sends VALUES (?1, ?2, ?3)", params![number, newest, &body])
}

fn recent_sends(
    db: &mut Db,
    since: i64,
    limit: usize,
) -> Result<Vec<([u8; 16], String, Timestamp)>> {
    let sql = "SELECT newest, number, body FROM sends WHERE newest >= ?1
        AND (newest, number) < (?2, ?3) ORDER BY newest DESC, number DESC LIMIT 16";
    let (mut found, mut below) = (Vec::new(), (i64::MAX, i64::MAX));
    while found.len() < limit {
        let rows = db.query(sql, params![since, below.0, below.1])?;
        if rows.is_empty() {
            break;
        }
        for row in rows {
            below = (row.int("newest")?, row.int("number")?);
            let sends: Vec<Sent<'_>> = postcard::from_bytes(row.bytes("body")?)?;
            for (key, task, time) in sends.into_iter().rev().filter(|send| send.2 >= since) {
                found.push((key, task.to_owned(), Timestamp::from_unix_millis(time)));
            }
        }
    }
    found.sort_by_key(|send| std::cmp::Reverse(send.2));
    found.truncate(limit);
    found.reverse();
    Ok(found)
}
