//! The database's formats, and the migrations between them, which run when the store opens.
//!
//! Never edit a migration that has been released: add another.

use attache_protocol::Timestamp;

use super::{Access, Db, params};
use crate::error::{Result, StoreError};
use crate::index::runs;

struct Migration {
    /// SQL for both databases, with SQLite's names for types.
    both: &'static str,
    /// What only SQLite needs, run after `both`.
    sqlite: fn(&mut Db) -> Result<()>,
    /// What only PostgreSQL needs, run after `both`.
    postgres: &'static str,
}

/// The migration to format 1 is first, and so on.
const MIGRATIONS: &[Migration] = &[
    Migration {
        both: include_str!("0001.sql"),
        sqlite: |db| db.script(SQLITE_1),
        postgres: POSTGRES_1,
    },
    Migration {
        both: concat!(include_str!("0002.sql"), include_str!("0002_outbox.sql")),
        sqlite: runs::add_context_filters,
        postgres: "",
    },
];

const SQLITE_1: &str = "
        CREATE TABLE runs (number INTEGER PRIMARY KEY AUTOINCREMENT, space INTEGER, size INTEGER,
            newest INTEGER);
        CREATE TABLE run_pages (number INTEGER PRIMARY KEY, postings BLOB);
        CREATE TABLE run_filters (run INTEGER PRIMARY KEY, bits BLOB);";
const POSTGRES_1: &str = "
        CREATE TABLE postings (key BIGINT, target BIGINT, PRIMARY KEY (key, target));";

/// Brings the database to the newest format, in one transaction.
pub(crate) fn migrate(db: &mut Db) -> Result<()> {
    if db.transaction(Access::Read, version)? == MIGRATIONS.len() {
        return use_write_ahead_log(db);
    }
    use_write_ahead_log(db)?;
    db.transaction(Access::Write, |db| {
        let now = Timestamp::now().unix_millis().to_string();
        // Read the version again: another gateway may have migrated while we waited for the lock.
        for migration in &MIGRATIONS[version(db)?..] {
            let both = migration.both.replace("{now}", &now);
            if db.is_shared() {
                db.slow_script(&both.replace("INTEGER", "BIGINT").replace("BLOB", "BYTEA"))?;
                db.slow_script(migration.postgres)?;
            } else {
                db.script(&both)?;
                (migration.sqlite)(db)?;
            }
        }
        db.execute("UPDATE attache SET version = ?1", params![MIGRATIONS.len() as i64]).map(drop)
    })
}

fn use_write_ahead_log(db: &mut Db) -> Result<()> {
    if db.is_shared() { Ok(()) } else { db.script("PRAGMA journal_mode = WAL") }
}

fn version(db: &mut Db) -> Result<usize> {
    let exists = if db.is_shared() {
        "SELECT COUNT(*) AS found FROM pg_tables
            WHERE tablename = 'attache' AND schemaname = current_schema"
    } else {
        "SELECT COUNT(*) AS found FROM sqlite_schema WHERE name = 'attache'"
    };
    if db.one(exists, &[])?.int("found")? == 0 {
        return Ok(0);
    }
    let (found, known) =
        (db.one("SELECT version FROM attache", &[])?.int("version")?, MIGRATIONS.len());
    usize::try_from(found).ok().filter(|found| *found <= known).ok_or_else(|| {
        StoreError::new(format!(
            "the store has format {found}, from a newer attache, and this one reads up to {known}; \
             upgrade attache, or restore a backup made by this version"
        ))
    })
}
