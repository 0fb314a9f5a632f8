//! Versioned migrations. A released one is never edited: add another.

use attache_protocol::Timestamp;

use super::{Access, Db, params};
use crate::error::{Result, StoreError};

struct Migration {
    /// In SQLite's names for types.
    both: &'static str,
    sqlite: &'static str,
    postgres: &'static str,
}

const MIGRATIONS: &[Migration] = &[
    Migration {
        both: include_str!("0001.sql"),
        sqlite: "
        CREATE TABLE runs (number INTEGER PRIMARY KEY AUTOINCREMENT, space INTEGER, size INTEGER,
            newest INTEGER);
        CREATE TABLE run_pages (number INTEGER PRIMARY KEY, postings BLOB);
        CREATE TABLE run_filters (run INTEGER PRIMARY KEY, bits BLOB);",
        postgres: "
        CREATE TABLE postings (key BIGINT, target BIGINT, PRIMARY KEY (key, target));",
    },
    Migration { both: include_str!("0002.sql"), sqlite: "", postgres: "" },
];

pub(crate) fn migrate(db: &mut Db) -> Result<()> {
    if db.transaction(Access::Read, version)? == MIGRATIONS.len() {
        return use_write_ahead_log(db);
    }
    use_write_ahead_log(db)?;
    db.transaction(Access::Write, |db| {
        let now = Timestamp::now().unix_millis().to_string();
        // Another gateway may have got here first.
        for migration in &MIGRATIONS[version(db)?..] {
            let both = migration.both.replace("{now}", &now);
            if db.is_shared() {
                db.script(&both.replace("INTEGER", "BIGINT").replace("BLOB", "BYTEA"))?;
                db.script(migration.postgres)?;
            } else {
                db.script(&both)?;
                db.script(migration.sqlite)?;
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
