//! The `Connection` for PostgreSQL.
//!
//! It wraps the async client in a small runtime of its own, so that it blocks like SQLite does. It
//! reconnects after a failure, and pipelines the statements of a transaction to save round trips.
//!
//! A pooler in transaction mode may give each transaction another server connection. So nothing here
//! outlives a transaction: statements are unnamed, and settings are `LOCAL`.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::maybe_done;
use tokio::runtime::Runtime;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::postgres_url::Server;
use super::row::Columns;
use super::{Access, Cell, Connection, Param, Row};
use crate::error::{Result, StoreError};

/// The number of the advisory lock that `Access::Write` takes. It is "attache" in ASCII.
pub(crate) const WRITE_LOCK: i64 = 27_431_115_939_866_725;

/// For the functions that calls and heartbeats wait for.
const SHORT_TIMEOUT: Duration = Duration::from_secs(4);
const TIMEOUT: Duration = Duration::from_secs(15);
const LONG_TIMEOUT: Duration = Duration::from_hours(1);
/// A request gets one more second for each of these, so that a large one is not cut off every time.
const BYTES_A_SECOND: usize = 1 << 20;
const MAX_UNSENT_BYTES: usize = 4 << 20;

/// Ends the transaction of a gateway that froze before those who wait for its locks give up.
const LIMITS: &str = "SET LOCAL idle_in_transaction_session_timeout = '3s';
    SET LOCAL lock_timeout = '8s'; SET LOCAL statement_timeout = '14s'";
const LONG_LIMITS: &str = "SET LOCAL idle_in_transaction_session_timeout = '1min';
    SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = '1h'";
/// Sequential scans are off because the statistics of a table that grew quickly are out of date. JIT
/// is off because the cost that this adds to a plan would trigger it.
const PLANS: &str = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off";
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

type Value = (Box<dyn ToSql + Send + Sync>, Type);
type Outcome<T> = Result<T, tokio_postgres::Error>;

enum Request {
    Script(String),
    Query(String, Vec<Value>),
    Execute(String, Vec<Value>),
}

#[derive(Default)]
struct Reply {
    rows: Vec<Row>,
    changed: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    None,
    /// `BEGIN` waits to go with the first request that needs a reply.
    Unsent,
    Open,
    Failed,
}

struct Session {
    client: Client,
    /// Whether a statement outside a transaction runs at the level that the functions are written for.
    is_read_committed: bool,
    /// It drives the connection, but only during a request.
    runtime: Runtime,
}

pub(super) struct Postgres {
    server: Arc<Server>,
    session: Option<Session>,
    transaction: Transaction,
    unsent: Vec<Request>,
    unsent_bytes: usize,
    /// How long one round trip may take.
    timeout: Duration,
}

impl Request {
    async fn run(&self, client: &Client) -> Outcome<Reply> {
        fn borrowed(values: &[Value]) -> Vec<(&(dyn ToSql + Sync), Type)> {
            values.iter().map(|(value, kind)| (&**value as _, kind.clone())).collect()
        }
        Ok(match self {
            Self::Script(sql) => client.batch_execute(sql).await.map(|()| Reply::default())?,
            Self::Execute(sql, values) => {
                let changed = client.execute_typed(sql, &borrowed(values)).await?;
                Reply { changed, ..Reply::default() }
            }
            Self::Query(sql, values) => {
                let rows = read_rows(&client.query_typed(sql, &borrowed(values)).await?)?;
                Reply { rows, ..Reply::default() }
            }
        })
    }
}

impl Session {
    /// Sends all the requests before it waits for any, for the price of one round trip.
    async fn pipeline(&self, requests: &[Request]) -> Outcome<Vec<Reply>> {
        let mut pending = Vec::with_capacity(requests.len());
        for request in requests {
            // The client queues a request when its future is first polled.
            let mut reply = Box::pin(maybe_done(request.run(&self.client)));
            (&mut reply).now_or_never();
            // One that could not be queued must keep a later `COMMIT` from being sent.
            let is_refused = reply.as_mut().output_mut().is_some_and(|outcome| outcome.is_err());
            pending.push(reply);
            if is_refused {
                break;
            }
        }
        let mut replies = Vec::with_capacity(pending.len());
        for mut reply in pending {
            reply.as_mut().await;
            replies.extend(reply.as_mut().take_output().transpose()?);
        }
        Ok(replies)
    }

    /// Whether the server has closed the connection since the last request.
    fn is_closed(&self) -> bool {
        self.runtime.block_on(async {
            // The first yield polls the socket, and the second lets the connection's task read it.
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        });
        self.client.is_closed()
    }
}

impl Postgres {
    pub(super) fn new(server: Arc<Server>) -> Self {
        let (transaction, unsent) = (Transaction::None, Vec::new());
        Self { server, session: None, transaction, unsent, unsent_bytes: 0, timeout: TIMEOUT }
    }

    fn failure(&self, error: &(dyn Error + 'static)) -> StoreError {
        let causes = std::iter::successors(Some(error), |error| (*error).source());
        let causes: Vec<_> = causes.map(ToString::to_string).collect();
        StoreError::new(format!(
            "cannot use PostgreSQL at {}: {}; check the server and its URL",
            self.server.name,
            causes.join(": ")
        ))
    }

    fn silence(&self, limit: Duration) -> StoreError {
        StoreError::new(format!(
            "PostgreSQL at {} did not answer within {} s; check the server and the network",
            self.server.name,
            limit.as_secs()
        ))
    }

    fn connect(&self) -> Result<Session> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| self.failure(&error))?;
        let connect = async {
            let (client, connection) = self.server.connect().await?;
            tokio::spawn(connection);
            let level = client.simple_query("SHOW default_transaction_isolation").await?;
            let is_read_committed = level.iter().any(|message| {
                matches!(message, SimpleQueryMessage::Row(row) if row.get(0) == Some("read committed"))
            });
            Ok::<_, Box<dyn Error + Send + Sync>>((client, is_read_committed))
        };
        // The extra second lets the error of a host that timed out arrive first.
        let limit = self.server.connect_limit.saturating_add(Duration::from_secs(1));
        let made = runtime.block_on(async { tokio::time::timeout(limit, connect).await });
        let made = made.map_err(|_| self.silence(limit));
        let (client, is_read_committed) =
            match made.and_then(|made| made.map_err(|error| self.failure(&*error))) {
                Ok(made) => made,
                Err(error) => {
                    // A name lookup that hangs would hold up an ordinary drop of the runtime.
                    runtime.shutdown_background();
                    return Err(error);
                }
            };
        Ok(Session { client, is_read_committed, runtime })
    }

    fn queue(&mut self, make: fn(String, Vec<Value>) -> Request, sql: &str, params: &[Param<'_>]) {
        self.unsent_bytes += params.iter().map(size).sum::<usize>();
        self.unsent.push(make(sql.replace('?', "$"), params.iter().map(owned).collect()));
    }

    /// Sends what is queued. Any failure ends the connection, and with it the transaction.
    ///
    /// `is_repeatable` says that the requests may run twice. They are then sent again, once, if they
    /// meet a dead connection or a deadlock.
    fn round_trip(&mut self, timeout: Duration, is_repeatable: bool) -> Result<Vec<Reply>> {
        let (requests, before) = (std::mem::take(&mut self.unsent), self.transaction);
        let extra = std::mem::take(&mut self.unsent_bytes) / BYTES_A_SECOND;
        let limit = timeout + Duration::from_secs(extra as u64);
        if before != Transaction::None {
            self.transaction = Transaction::Failed;
        }
        match before {
            Transaction::Failed => return Err(StoreError::new("the transaction failed")),
            Transaction::Open => {}
            _ => drop(self.session.take_if(|session| !is_repeatable && session.is_closed())),
        }
        let mut may_repeat = is_repeatable && before != Transaction::Open;
        loop {
            let session = self.session.take().map_or_else(|| self.connect(), Ok)?;
            let sent = async { tokio::time::timeout(limit, session.pipeline(&requests)).await };
            match session.runtime.block_on(sent).map_err(|_| self.silence(limit))? {
                Ok(replies) => {
                    self.session = Some(session);
                    if before != Transaction::None {
                        self.transaction = Transaction::Open;
                    }
                    return Ok(replies);
                }
                Err(error) if std::mem::take(&mut may_repeat) && is_passing(&error) => {}
                Err(error) => return Err(self.failure(&error)),
            }
        }
    }

    /// The reply to the last request. Outside a transaction only `call` writes, so this may repeat.
    fn last_reply(&mut self) -> Result<Reply> {
        Ok(self.round_trip(self.timeout, true)?.pop().unwrap_or_default())
    }
}

impl Connection for Postgres {
    fn begin(&mut self, access: Access) -> Result<()> {
        let lock = format!("SELECT pg_advisory_xact_lock({WRITE_LOCK})");
        let (script, timeout) = match access {
            Access::Read => (format!("{BEGIN_READ}; {LIMITS}; {PLANS}"), TIMEOUT),
            Access::Rows => (format!("{BEGIN_WRITE}; {LIMITS}; {PLANS}"), TIMEOUT),
            Access::Write => (format!("{BEGIN_WRITE}; {LIMITS}; {PLANS}; {lock}"), TIMEOUT),
            Access::Bulk => (format!("{BEGIN_WRITE}; {LONG_LIMITS}; {lock}"), LONG_TIMEOUT),
        };
        self.unsent.push(Request::Script(script));
        (self.transaction, self.timeout) = (Transaction::Unsent, timeout);
        Ok(())
    }

    fn end(&mut self, how: &str) -> Result<()> {
        let is_rollback = how == "ROLLBACK";
        if is_rollback {
            (self.unsent, self.unsent_bytes) = (Vec::new(), 0);
        }
        let mut ended = Ok(());
        if !is_rollback || self.transaction == Transaction::Open {
            self.unsent.push(Request::Script(how.into()));
            ended = self.round_trip(self.timeout, false).map(drop);
        }
        (self.transaction, self.timeout) = (Transaction::None, TIMEOUT);
        ended
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.unsent.push(Request::Script(sql.into()));
        self.last_reply().map(drop)
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.queue(Request::Query, sql, params);
        self.last_reply().map(|reply| reply.rows)
    }

    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        self.queue(Request::Execute, sql, params);
        self.last_reply().map(|reply| reply.changed)
    }

    fn send(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        self.queue(Request::Execute, sql, params);
        if self.transaction == Transaction::None || self.unsent_bytes > MAX_UNSENT_BYTES {
            self.last_reply()?;
        }
        Ok(())
    }

    fn call(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let is_bare = self.session.as_ref().is_some_and(|session| session.is_read_committed);
        self.unsent.extend((!is_bare).then(|| Request::Script(BEGIN_WRITE.into())));
        self.queue(Request::Query, sql, params);
        self.unsent.extend((!is_bare).then(|| Request::Script("COMMIT".into())));
        let replies = self.round_trip(SHORT_TIMEOUT, true)?;
        Ok(replies.into_iter().flat_map(|reply| reply.rows).collect())
    }
}

/// Whether the same request may well succeed on a new connection.
fn is_passing(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_none_or(|error| {
        error.parsed_severity() != Some(Severity::Error)
            || *error.code() == SqlState::T_R_DEADLOCK_DETECTED
    })
}

fn size(param: &Param<'_>) -> usize {
    match param {
        Param::Int(_) => 8,
        Param::Bytes(bytes) => bytes.len(),
        Param::Ints(all) => 8 * all.len(),
        Param::Blobs(all) => all.iter().map(Vec::len).sum(),
    }
}

fn owned(param: &Param<'_>) -> Value {
    match param {
        Param::Int(value) => (Box::new(*value), Type::INT8),
        Param::Bytes(bytes) => (Box::new(bytes.to_vec()), Type::BYTEA),
        Param::Ints(all) => (Box::new(all.to_vec()), Type::INT8_ARRAY),
        Param::Blobs(all) => (Box::new(all.to_vec()), Type::BYTEA_ARRAY),
    }
}

fn read_rows(rows: &[tokio_postgres::Row]) -> Outcome<Vec<Row>> {
    let Some(first) = rows.first() else { return Ok(Vec::new()) };
    let columns = first.columns().iter().map(|column| column.name().into()).collect();
    rows.iter().map(|row| read_row(&columns, row)).collect()
}

fn read_row(columns: &Columns, row: &tokio_postgres::Row) -> Outcome<Row> {
    let cells = row.columns().iter().enumerate().map(|(place, column)| {
        let cell = if *column.type_() == Type::INT8 {
            row.try_get::<_, Option<i64>>(place)?.map(Cell::Int)
        } else if *column.type_() == Type::BYTEA {
            row.try_get::<_, Option<Vec<u8>>>(place)?.map(Cell::Bytes)
        } else {
            Some(Cell::Unsupported)
        };
        Ok(cell.unwrap_or(Cell::Null))
    });
    Ok(Row::new(columns, cells.collect::<Outcome<_>>()?))
}
