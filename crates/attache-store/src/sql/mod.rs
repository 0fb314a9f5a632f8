//! One blocking interface to both databases.
//!
//! Every value is a 64-bit integer or bytes. Text is stored as bytes so that both databases sort
//! it alike, and because PostgreSQL's text cannot hold every string that an agent may send.

mod pool;
mod postgres;
pub(crate) mod postgres_url;
mod row;
pub(crate) mod schema;
pub(crate) mod sqlite;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

pub(crate) use pool::{Pool, no_thread};
pub(crate) use postgres::WRITE_LOCK;
pub(crate) use row::{Cell, Row};

use crate::error::{Result, StoreError};
use crate::index::Filters;

#[derive(Clone, Copy)]
pub(crate) enum Param<'a> {
    Int(i64),
    Bytes(&'a [u8]),
    /// The two kinds of array are for PostgreSQL only.
    Ints(&'a [i64]),
    Blobs(&'a [Vec<u8>]),
}

impl From<i64> for Param<'_> {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Param<'a> {
    fn from(value: &'a T) -> Self {
        Self::Bytes(value.as_ref())
    }
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::sql::Param::from($value)),*] };
}
pub(crate) use params;

/// `?1, ?2, …` for so many values.
pub(crate) fn placeholders(count: usize) -> String {
    Vec::from_iter((1..=count).map(|place| format!("?{place}"))).join(", ")
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    /// Sees one snapshot of the database throughout.
    Read,
    /// Writes, but on PostgreSQL locks only the rows that it changes.
    Rows,
    /// Holds the write lock, which excludes every other such transaction of any gateway.
    Write,
    /// Like `Write`, with time enough to migrate or fill a large database.
    Bulk,
}

/// Statements are written with SQLite's `?1` placeholders.
pub(crate) trait Connection: Send {
    fn begin(&mut self, access: Access) -> Result<()>;
    /// Runs `COMMIT` or `ROLLBACK`.
    fn end(&mut self, how: &str) -> Result<()> {
        self.script(how)
    }
    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;
    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>>;
    /// Returns the number of rows changed.
    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64>;
    /// Like `execute`, but PostgreSQL may hold the statement back and send it with the next one, to
    /// save a round trip. Its error then comes from that later statement, or from the commit.
    fn send(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        self.execute(sql, params).map(drop)
    }
    /// Runs one statement as a transaction of its own, in one round trip and with a short time-out.
    /// It may run twice.
    fn call(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.query(sql, params)
    }
}

/// One connection to either database.
pub(crate) struct Db {
    connection: Box<dyn Connection>,
    /// SQLite only. They would go stale on PostgreSQL, where other gateways add to the index.
    pub(crate) filters: Option<Arc<Filters>>,
}

impl Db {
    /// Whether this is PostgreSQL, which other gateways may be using.
    pub(crate) fn is_shared(&self) -> bool {
        self.filters.is_none()
    }

    pub(crate) fn transaction<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            self.connection.begin(access).and_then(|()| work(self))
        }));
        let outcome = outcome.unwrap_or_else(|panic| {
            // The thread survives a panic, so its next job must not find the transaction open.
            self.connection.end("ROLLBACK").ok();
            resume_unwind(panic)
        });
        let outcome = outcome.and_then(|value| self.connection.end("COMMIT").map(|()| value));
        if outcome.is_err() {
            // Fails only if the database has already ended the transaction.
            self.connection.end("ROLLBACK").ok();
        }
        outcome
    }

    pub(crate) fn script(&mut self, sql: &str) -> Result<()> {
        self.connection.script(sql)
    }

    pub(crate) fn call(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.connection.call(sql, params)
    }

    pub(crate) fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.connection.query(sql, params)
    }

    pub(crate) fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        self.connection.execute(sql, params)
    }

    pub(crate) fn send(&mut self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        self.connection.send(sql, params)
    }

    pub(crate) fn first(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Option<Row>> {
        Ok(self.query(sql, params)?.into_iter().next())
    }

    pub(crate) fn one(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Row> {
        self.first(sql, params)?.ok_or_else(|| StoreError::damaged("a row is missing"))
    }

    /// Takes the next value of a counter in `head`.
    pub(crate) fn next(&mut self, counter: &'static str) -> Result<i64> {
        let sql = format!("UPDATE head SET {counter} = {counter} + 1 RETURNING {counter} AS value");
        self.one(&sql, &[])?.int("value")
    }
}

/// Where the database is.
#[derive(Clone)]
pub(crate) enum Location {
    Sqlite(std::path::PathBuf, Arc<Filters>),
    Postgres(Arc<postgres_url::Server>),
}

impl Location {
    /// A connection that is made when it is first used.
    pub(crate) fn db(&self) -> Db {
        match self {
            Self::Postgres(server) => Db {
                connection: Box::new(postgres::Postgres::new(Arc::clone(server))),
                filters: None,
            },
            Self::Sqlite(path, filters) => Db {
                connection: Box::new(sqlite::Sqlite::new(path.clone())),
                filters: Some(Arc::clone(filters)),
            },
        }
    }
}
