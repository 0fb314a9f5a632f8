//! Counters of calls by minute, hour and day, so that an overview need not read the receipts.
//!
//! The gateway counts in memory and adds its counts here from time to time. The table is `tallies`.

use attache_protocol::Timestamp;

use crate::Store;
use crate::error::Result;
use crate::sql::{Db, Row, params};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const OF_SUBJECT: &str = "step = ?1 AND subject = ?2 AND start >= ?3 AND name >= ?4 AND name < ?5";

/// The length of time that one count covers.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Minute,
    Hour,
    Day,
}

impl Step {
    const ALL: [Self; 3] = [Self::Minute, Self::Hour, Self::Day];

    pub fn millis(self) -> i64 {
        [MINUTE, HOUR, DAY][self as usize]
    }

    fn kept_for(self) -> i64 {
        [2 * HOUR, 8 * DAY, 32 * DAY][self as usize]
    }

    /// The start of the step that `time` falls in.
    pub fn floor(self, time: Timestamp) -> i64 {
        time.unix_millis() - time.unix_millis().rem_euclid(self.millis())
    }
}

/// What calls are grouped by, and so what a counter's `name` means. It is stored as its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Duration = 0,
    Agent = 1,
    Caller = 2,
    /// The same for one team. Their names begin with the team's and a space.
    TeamDuration = 3,
    TeamAgent = 4,
    TeamCaller = 5,
}

impl Subject {
    /// Where this subject is counted for a team, and what the names there begin with.
    pub fn of_team(self, team: Option<&str>) -> (Self, String) {
        match (self, team) {
            (_, None) => (self, String::new()),
            (Self::Duration | Self::TeamDuration, Some(team)) => {
                (Self::TeamDuration, format!("{team} "))
            }
            (Self::Agent | Self::TeamAgent, Some(team)) => (Self::TeamAgent, format!("{team} ")),
            (Self::Caller | Self::TeamCaller, Some(team)) => (Self::TeamCaller, format!("{team} ")),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub calls: i64,
    pub errors: i64,
    /// The calls that were made in A2A 0.3.
    pub old: i64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.calls += more.calls;
        self.errors += more.errors;
        self.old += more.old;
    }
}

/// The counts for one name, over one step or summed over several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    /// The start of the first step that it covers.
    pub start: Timestamp,
    pub name: String,
    pub counts: Counts,
    /// When the last call in A2A 0.3 was counted.
    pub last_old: Option<Timestamp>,
}

fn counter(row: &Row) -> Result<Counter> {
    let last_old = row.int("last_old")?;
    Ok(Counter {
        start: Timestamp::from_unix_millis(row.int("start")?),
        name: row.text("name")?,
        counts: Counts {
            calls: row.int("calls")?,
            errors: row.int("errors")?,
            old: row.int("old")?,
        },
        last_old: (last_old > 0).then(|| Timestamp::from_unix_millis(last_old)),
    })
}

impl Store {
    /// Adds to the counts of every step that `time` falls in, and drops those that are too old.
    pub async fn count(&self, time: Timestamp, all: Vec<(Subject, String, Counts)>) -> Result<()> {
        let sql = "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
            ON CONFLICT (step, subject, start, name) DO UPDATE SET calls = tallies.calls + ?5,
                errors = tallies.errors + ?6, old = tallies.old + ?7,
                last_old = CASE WHEN tallies.last_old > ?8 THEN tallies.last_old ELSE ?8 END";
        self.write(move |db| {
            for step in Step::ALL {
                let (length, start) = (step.millis(), step.floor(time));
                for (subject, name, Counts { calls, errors, old }) in &all {
                    let (subject, last) = (*subject as i64, time.unix_millis() * old.signum());
                    let row = params![length, subject, start, name, *calls, *errors, *old, last];
                    db.send(sql, row)?;
                }
                delete_expired(db, step, start - step.kept_for())?;
            }
            Ok(())
        })
        .await
    }

    /// Every counter of a subject from `since` on.
    pub async fn counters(
        &self,
        subject: Subject,
        team: Option<&str>,
        step: Step,
        since: i64,
    ) -> Result<Vec<Counter>> {
        let sql = format!(
            "SELECT start, name, calls, errors, old, last_old FROM tallies WHERE {OF_SUBJECT}"
        );
        self.read_counters(sql, subject.of_team(team), step, since).await
    }

    /// The sums for the 100 names with the most calls in 0.3, and then with the most calls.
    pub async fn totals(
        &self,
        subject: Subject,
        team: Option<&str>,
        step: Step,
        since: i64,
    ) -> Result<Vec<Counter>> {
        let sql = format!(
            "SELECT MIN(start) AS start, name, CAST(SUM(calls) AS BIGINT) AS calls,
                CAST(SUM(errors) AS BIGINT) AS errors, CAST(SUM(old) AS BIGINT) AS old,
                MAX(last_old) AS last_old
            FROM tallies WHERE {OF_SUBJECT} GROUP BY name ORDER BY old DESC, calls DESC, name LIMIT 100"
        );
        self.read_counters(sql, subject.of_team(team), step, since).await
    }

    async fn read_counters(
        &self,
        sql: String,
        (subject, prefix): (Subject, String),
        step: Step,
        since: i64,
    ) -> Result<Vec<Counter>> {
        let (length, end) = (prefix.len(), [prefix.as_bytes(), &[0xff]].concat());
        let rows = self.read(move |db| {
            db.query(&sql, params![step.millis(), subject as i64, since, &prefix, &end])
        });
        let unprefixed =
            |counter: Counter| Counter { name: counter.name[length..].into(), ..counter };
        rows.await?.iter().map(|row| counter(row).map(unprefixed)).collect()
    }
}

fn delete_expired(db: &mut Db, step: Step, before: i64) -> Result<()> {
    // Listing every subject lets the database use the primary key for `start` too.
    let sql =
        "DELETE FROM tallies WHERE step = ?1 AND subject IN (0, 1, 2, 3, 4, 5) AND start < ?2";
    db.send(sql, params![step.millis(), before])
}
