//! The database's formats, and the migrations between them, which run when the store opens.
//!
//! Never edit a migration that has been released: add another. Gateways one release apart share a
//! PostgreSQL database, so a migration may only add to what the format before it has: tables, columns
//! with defaults at the end of a table, and functions under new names.

use std::time::Duration;

use attache_protocol::Timestamp;

use super::{Access, Db, params};
use crate::error::{Result, StoreError};
use crate::index::runs;
use crate::shared::import;
use crate::shared::upkeep::HEARTBEAT_TIMEOUT;

struct Migration {
    /// SQL for both databases, with SQLite's names for types.
    both: &'static str,
    /// What only SQLite needs, run after `both`.
    sqlite: fn(&mut Db) -> Result<()>,
    /// What only PostgreSQL needs, run after `both`.
    postgres: fn(&mut Db) -> Result<()>,
}

/// The migration to format 1 is first, and so on.
const MIGRATIONS: &[Migration] = &[
    Migration {
        both: include_str!("0001.sql"),
        sqlite: |db| db.script(SQLITE_1),
        postgres: |db| db.script(POSTGRES_1),
    },
    Migration {
        both: concat!(
            include_str!("0002.sql"),
            include_str!("0002_outbox.sql"),
            include_str!("0002_delegations.sql"),
            include_str!("0002_rules.sql"),
            include_str!("0002_fleets.sql"),
            include_str!("0002_teams.sql"),
            include_str!("0002_captures.sql")
        ),
        sqlite: runs::add_context_filters,
        postgres: postgres_2,
    },
];

/// The format that this gateway writes.
pub(crate) const FORMAT: i64 = MIGRATIONS.len() as i64;

const SQLITE_1: &str = "
        CREATE TABLE runs (number INTEGER PRIMARY KEY AUTOINCREMENT, space INTEGER, size INTEGER,
            newest INTEGER);
        CREATE TABLE run_pages (number INTEGER PRIMARY KEY, postings BLOB);
        CREATE TABLE run_filters (run INTEGER PRIMARY KEY, bits BLOB);";
const POSTGRES_1: &str = "
        CREATE TABLE postings (key BIGINT, target BIGINT, PRIMARY KEY (key, target));";

/// The settings of the functions that calls wait for. A function keeps its plans, so they must not
/// depend on how small a table was at first. The time-out is below the gateway's own, so that a
/// gateway that gives up leaves no session waiting on the server.
const FUNCTION: &str = "LANGUAGE plpgsql SET lock_timeout = '3s' SET enable_seqscan = off
    SET jit = off SET plan_cache_mode = force_generic_plan";

fn postgres_2(db: &mut Db) -> Result<()> {
    db.script(&include_str!("0002_postgres.sql").replace("{function}", FUNCTION))?;
    import::tasks_and_sends(None, db)?;
    // The postings from 1 << 32 on led to `holdings`.
    db.script("DROP TABLE holdings, sends; DELETE FROM postings WHERE key >= 4294967296")
}

/// Brings the database to the newest format, in one transaction.
pub(crate) fn migrate(db: &mut Db) -> Result<()> {
    let found = db.transaction(Access::Read, version)?;
    use_write_ahead_log(db)?;
    if found >= MIGRATIONS.len() {
        return Ok(());
    }
    if found == 1 && db.is_shared() {
        wait_for_gateways_of_format_1(db)?;
    }
    db.transaction(Access::Bulk, |db| {
        let now = Timestamp::now().unix_millis().to_string();
        // Read the version again: another gateway may have migrated while we waited for the lock.
        for migration in MIGRATIONS.iter().skip(version(db)?) {
            let both = migration.both.replace("{now}", &now);
            if db.is_shared() {
                db.script(&both.replace("INTEGER", "BIGINT").replace("BLOB", "BYTEA"))?;
                (migration.postgres)(db)?;
            } else {
                db.script(&both)?;
                (migration.sqlite)(db)?;
            }
        }
        db.send("UPDATE attache SET version = ?1 WHERE version < ?1", params![FORMAT])
    })
}

/// They cannot use format 2. One that was killed has a recent heartbeat too, hence the wait.
fn wait_for_gateways_of_format_1(db: &mut Db) -> Result<()> {
    let sql = "SELECT COUNT(*) AS running FROM gateways, attache
        WHERE version = 1 AND seen > EXTRACT(EPOCH FROM clock_timestamp()) * 1000 - ?1";
    for _ in 0..=HEARTBEAT_TIMEOUT.as_secs() + 1 {
        if db.one(sql, params![HEARTBEAT_TIMEOUT.as_millis() as i64])?.int("running")? == 0 {
            return Ok(());
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    Err(StoreError::new(
        "a gateway of an older attache is using this database, and would fail once it is upgraded \
         from format 1; stop all such gateways, then start this one again",
    ))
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
    let found = db.one("SELECT version FROM attache", &[])?.int("version")?;
    check_format(db, found).map(|()| found as usize)
}

/// Refuses a format that is too new. On PostgreSQL the next one is not, since it only adds to this.
pub(crate) fn check_format(db: &Db, found: i64) -> Result<()> {
    let newest = FORMAT + i64::from(db.is_shared());
    if (0..=newest).contains(&found) {
        return Ok(());
    }
    Err(StoreError::new(format!(
        "the store has format {found}, from a newer attache, and this one reads up to {newest}; \
         upgrade attache, or restore a backup made by this version"
    )))
}
