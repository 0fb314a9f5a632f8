//! The `Connection` for PostgreSQL.
//!
//! It wraps the async client in a small runtime of its own, so that it blocks like SQLite does. It
//! reconnects after a failure, and pipelines the writes of a transaction to save round trips.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, try_join_all};
use tokio::runtime::Runtime;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};

use super::postgres_url::Server;
use super::row::Columns;
use super::{Access, Cell, Connection, Param, Row};
use crate::error::{Result, StoreError};

const TIMEOUT: Duration = Duration::from_secs(15);
const SLOW_SCRIPT_TIMEOUT: Duration = Duration::from_hours(1);
/// `try_join_all` polls a short list in order but not a long one, and the order of statements matters.
const MAX_UNSENT: usize = 24;
/// The time-out frees the write lock of a gateway that froze. Sequential scans are off because a
/// prepared plan that was made for a nearly empty table would still scan it once it is large. JIT
/// is off because the cost that this adds to a plan would trigger it.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '10s';
    SET enable_seqscan = off; SET jit = off";
/// The lock's number is "attache" in ASCII.
const BEGIN_WRITE: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(27431115939866725)";
const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

type Value = Box<dyn ToSql + Send + Sync>;
type Outcome<T> = Result<T, tokio_postgres::Error>;

struct Session {
    client: Client,
    statements: HashMap<String, Statement>,
    unsent: Vec<(Statement, Vec<Value>)>,
}

pub(super) struct Postgres {
    server: Arc<Server>,
    /// The runtime drives the connection, but only during a request.
    connected: Option<(Session, Runtime)>,
    in_transaction: bool,
    /// How long one request may take.
    timeout: Duration,
}

impl Session {
    async fn prepare(&mut self, sql: &str, params: &[Param<'_>]) -> Outcome<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let kind = |param: &Param<'_>| match param {
            Param::Int(_) => Type::INT8,
            Param::Bytes(_) => Type::BYTEA,
        };
        let types: Vec<_> = params.iter().map(kind).collect();
        let statement = self.client.prepare_typed(&sql.replace('?', "$"), &types).await?;
        self.statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }

    /// Sends the unsent statements and `last` together, for the price of one round trip.
    async fn send_with<T>(&mut self, last: impl AsyncFnOnce(&Client) -> Outcome<T>) -> Outcome<T> {
        let unsent = std::mem::take(&mut self.unsent);
        let all = unsent.iter().map(|(sql, values)| self.client.execute_raw(sql, borrowed(values)));
        let (earlier, last) = join(try_join_all(all), last(&self.client)).await;
        earlier.and(last)
    }
}

fn owned(params: &[Param<'_>]) -> Vec<Value> {
    let own = |param: &Param<'_>| -> Value {
        match param {
            Param::Int(value) => Box::new(*value),
            Param::Bytes(bytes) => Box::new(bytes.to_vec()),
        }
    };
    params.iter().map(own).collect()
}

fn borrowed(values: &[Value]) -> Vec<&(dyn ToSql + Sync)> {
    values.iter().map(|value| &**value as _).collect()
}

impl Postgres {
    pub(super) fn new(server: Arc<Server>) -> Self {
        Self { server, connected: None, in_transaction: false, timeout: TIMEOUT }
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

    fn connect(&self) -> Result<(Session, Runtime)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| self.failure(&error))?;
        let connect = async {
            let (client, connection) = self.server.connect().await?;
            tokio::spawn(connection);
            client.batch_execute(SETTINGS).await?;
            Ok::<_, Box<dyn Error + Send + Sync>>(client)
        };
        let limit = self.server.connect_limit.saturating_add(TIMEOUT);
        let client = runtime.block_on(async { tokio::time::timeout(limit, connect).await });
        let client = client.map_err(|e| self.failure(&e))?.map_err(|e| self.failure(&*e))?;
        Ok((Session { client, statements: HashMap::new(), unsent: Vec::new() }, runtime))
    }

    /// Any failure ends the connection, and with it the transaction. Outside a transaction nothing
    /// is written, so a request that finds the connection dead is made again on a new one.
    fn with<T>(&mut self, work: impl AsyncFn(&mut Session) -> Outcome<T>) -> Result<T> {
        let timeout = self.timeout;
        let may_retry = self.connected.is_some() && !self.in_transaction;
        let (mut session, runtime) = match self.connected.take() {
            Some(connected) => connected,
            None if self.in_transaction => return Err(StoreError::new("the transaction failed")),
            None => self.connect()?,
        };
        match runtime.block_on(async { tokio::time::timeout(timeout, work(&mut session)).await }) {
            Ok(Ok(value)) => {
                self.connected = Some((session, runtime));
                Ok(value)
            }
            Ok(Err(_)) if may_retry => self.with(work),
            Ok(Err(error)) => Err(self.failure(&error)),
            Err(elapsed) => Err(self.failure(&elapsed)),
        }
    }
}

impl Connection for Postgres {
    fn begin(&mut self, access: Access) -> Result<()> {
        let begun = self.script(if access == Access::Write { BEGIN_WRITE } else { BEGIN_READ });
        self.in_transaction = true;
        begun
    }

    fn end(&mut self, how: &str) -> Result<()> {
        let ended = self.script(how);
        // A failed commit is followed by a rollback, which needs no new connection.
        self.in_transaction = ended.is_err() && how == "COMMIT";
        ended
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.with(async |session| {
            session.send_with(async |client| client.batch_execute(sql).await).await
        })
    }

    fn slow_script(&mut self, sql: &str) -> Result<()> {
        self.timeout = SLOW_SCRIPT_TIMEOUT;
        let outcome = self.script(sql);
        self.timeout = TIMEOUT;
        outcome
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.with(async |session| {
            let (sql, values) = (session.prepare(sql, params).await?, owned(params));
            let rows = session.send_with(async |c| c.query(&sql, &borrowed(&values)).await).await?;
            let columns = sql.columns().iter().map(|column| column.name().into()).collect();
            rows.iter().map(|row| read_row(&columns, row)).collect()
        })
    }

    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        self.with(async |session| {
            let (sql, values) = (session.prepare(sql, params).await?, owned(params));
            session.send_with(async |client| client.execute(&sql, &borrowed(&values)).await).await
        })
    }

    fn send(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        if self.connected.as_ref().is_none_or(|(session, _)| session.unsent.len() == MAX_UNSENT) {
            return self.execute(sql, params).map(drop);
        }
        self.with(async |session| {
            let statement = session.prepare(sql, params).await?;
            session.unsent.push((statement, owned(params)));
            Ok(())
        })
    }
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
