//! The `Connection` for SQLite. It opens the file on first use, on the thread that owns it.

use std::fs::{File, OpenOptions};
use std::path::{Path, PathBuf};

use rusqlite::types::ValueRef;
use rusqlite::{OpenFlags, params_from_iter};

use super::row::Columns;
use super::{Access, Cell, Connection, Param, Row};
use crate::error::{Result, StoreError};

const SETTINGS: &str = "PRAGMA busy_timeout = 5000; PRAGMA page_size = 16384;
    PRAGMA synchronous = FULL; PRAGMA cache_size = -1024; PRAGMA journal_size_limit = 33554432;";

/// Opens or creates a file that only its owner can read. SQLite's own files take the same mode.
pub(crate) fn private_file(path: &Path, must_be_new: bool) -> std::io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).create_new(must_be_new).open(path)
}

pub(super) struct Sqlite {
    path: PathBuf,
    connection: Option<rusqlite::Connection>,
}

impl Sqlite {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, connection: None }
    }

    fn with<T>(
        &mut self,
        work: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let outcome = match &self.connection {
            Some(connection) => work(connection),
            None => connect(&self.path).and_then(|made| work(self.connection.insert(made))),
        };
        outcome.map_err(|error| match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
                StoreError::damaged(format_args!("{}: {error}", self.path.display()))
            }
            _ => StoreError::file(&self.path, error),
        })
    }
}

fn connect(path: &Path) -> rusqlite::Result<rusqlite::Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = rusqlite::Connection::open_with_flags(path, flags)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.execute_batch(SETTINGS)?;
    Ok(connection)
}

impl Connection for Sqlite {
    fn begin(&mut self, access: Access) -> Result<()> {
        self.execute(if access == Access::Read { "BEGIN" } else { "BEGIN IMMEDIATE" }, &[])?;
        Ok(())
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.with(|connection| connection.execute_batch(sql))
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.with(|connection| {
            let mut statement = connection.prepare_cached(sql)?;
            // Made at the first row, so that a query that finds nothing allocates nothing.
            let mut columns: Option<Columns> = None;
            let rows = statement.query_map(bound(params), |row| {
                let names = || row.as_ref().column_names().map(Box::from).collect();
                let columns = columns.get_or_insert_with(names);
                let cells = (0..columns.len()).map(|column| row.get_ref(column).map(cell));
                Ok(Row::new(columns, cells.collect::<Result<_, _>>()?))
            })?;
            rows.collect()
        })
    }

    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        self.with(|connection| connection.prepare_cached(sql)?.execute(bound(params)))
            .map(|changed| changed as u64)
    }
}

fn cell(value: ValueRef<'_>) -> Cell {
    match value {
        ValueRef::Integer(value) => Cell::Int(value),
        ValueRef::Blob(bytes) | ValueRef::Text(bytes) => Cell::Bytes(bytes.to_vec()),
        ValueRef::Null => Cell::Null,
        ValueRef::Real(_) => Cell::Unsupported,
    }
}

fn bound<'a>(params: &'a [Param<'a>]) -> impl rusqlite::Params {
    params_from_iter(params.iter().map(|param| match param {
        Param::Int(value) => ValueRef::Integer(*value),
        Param::Bytes(bytes) => ValueRef::Blob(bytes),
        Param::Ints(_) | Param::Blobs(_) => ValueRef::Null,
    }))
}
