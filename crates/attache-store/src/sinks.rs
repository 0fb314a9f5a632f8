//! What sinks are sent, and how far each has got.
//!
//! Nothing is copied for a sink. It has a cursor into the hash chain, and one into the record of
//! changes and notices. Both are numbered under the write lock, so no entry appears behind a cursor.

use std::sync::atomic::Ordering;
use std::time::Duration;

use attache_protocol::Timestamp;

use crate::error::Result;
use crate::sql::{Db, params};
use crate::{Store, chain};

/// Retention stops waiting for a sink that no gateway's settings have named for so long.
const FORGOTTEN_AFTER: Duration = Duration::from_hours(24 * 7);
const EVENTS_PER_BATCH: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventSource {
    Receipts = 0,
    /// Changes and notices.
    Record = 1,
}

#[derive(Clone, Debug)]
pub struct SinkCursor {
    pub sink: String,
    pub source: EventSource,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SinkEvent {
    /// Its place in its source.
    pub number: i64,
    /// `receipt`, `change`, or the kind of a notice.
    pub kind: String,
    /// An object with a `time`.
    pub json: String,
}

fn newest(source: EventSource) -> &'static str {
    match source {
        EventSource::Receipts => "(SELECT receipts FROM head)",
        EventSource::Record => {
            "(SELECT COALESCE(MAX(number), 0) FROM
            (SELECT MAX(number) AS number FROM changes UNION ALL SELECT MAX(number) FROM notices) AS ends)"
        }
    }
}

/// The last entry of `source` that every sink has had.
pub(crate) fn delivered_to_all(db: &mut Db, source: EventSource) -> Result<i64> {
    let sql = "SELECT COALESCE(MIN(delivered), ?3) AS least FROM sink_cursors WHERE source = ?1 AND seen > ?2";
    let since = Timestamp::now().unix_millis() - FORGOTTEN_AFTER.as_millis() as i64;
    db.one(sql, params![source as i64, since, i64::MAX])?.int("least")
}

impl Store {
    /// Notices are stored only while this is on, so that a gateway without sinks keeps none.
    pub fn keep_notices(&self, is_on: bool) {
        self.engine.keeps_notices.store(is_on, Ordering::Relaxed);
    }

    pub async fn add_notice(&self, kind: &'static str, json: String) -> Result<()> {
        if !self.engine.keeps_notices.load(Ordering::Relaxed) {
            return Ok(());
        }
        let now = Timestamp::now().unix_millis();
        self.write(move |db| {
            let number = db.next("serial")?;
            db.send(
                "INSERT INTO notices VALUES (?1, ?2, ?3, ?4)",
                params![number, now, kind, &json],
            )
        })
        .await
    }

    /// Notes that the sink is in use. A new one begins after the newest entry.
    pub async fn keep_sink(&self, SinkCursor { sink, source }: SinkCursor) -> Result<()> {
        self.flush().await?;
        let sql = format!(
            "INSERT INTO sink_cursors VALUES (?1, ?2, {}, 0, 0, ?3)
            ON CONFLICT (sink, source) DO UPDATE SET seen = ?3",
            newest(source)
        );
        let now = Timestamp::now().unix_millis();
        self.write_rows(move |db| db.send(&sql, params![&sink, source as i64, now])).await
    }

    /// How many entries the sink has yet to get.
    pub async fn sink_lag(&self, SinkCursor { sink, source }: SinkCursor) -> Result<i64> {
        // SQLite's log is otherwise moved into the chain only every ten seconds.
        if !self.is_shared() {
            self.flush().await?;
        }
        let waiting = match source {
            EventSource::Receipts => "(SELECT receipts FROM head) - delivered",
            EventSource::Record => {
                "(SELECT COUNT(*) FROM changes WHERE number > delivered)
                + (SELECT COUNT(*) FROM notices WHERE number > delivered)"
            }
        };
        let sql = format!(
            "SELECT {waiting} AS waiting FROM sink_cursors WHERE sink = ?1 AND source = ?2"
        );
        self.read(move |db| db.one(&sql, params![&sink, source as i64])?.int("waiting")).await
    }

    /// Takes the cursor for `length`, and returns it. `None` while another gateway has it.
    pub async fn lease_sink(&self, cursor: SinkCursor, length: Duration) -> Result<Option<i64>> {
        let (SinkCursor { sink, source }, gateway) = (cursor, self.engine.gateway);
        self.write_rows(move |db| {
            // The database's clock, since those of gateways differ.
            let now = if db.is_shared() { "attache_now()" } else { "0" };
            let sql = format!(
                "UPDATE sink_cursors SET holder = ?3, leased_until = {now} + ?4
                WHERE sink = ?1 AND source = ?2 AND (holder = ?3 OR leased_until <= {now}) RETURNING delivered"
            );
            let row = db.first(&sql, params![&sink, source as i64, gateway, length.as_millis() as i64])?;
            row.map(|row| row.int("delivered")).transpose()
        })
        .await
    }

    /// Ends this gateway's lease, and moves the cursor on to `delivered`.
    pub async fn release_sink(&self, cursor: SinkCursor, delivered: i64) -> Result<()> {
        let sql = "UPDATE sink_cursors SET delivered = ?4, leased_until = 0
            WHERE sink = ?1 AND source = ?2 AND holder = ?3 AND delivered <= ?4";
        let (SinkCursor { sink, source }, gateway) = (cursor, self.engine.gateway);
        self.write_rows(move |db| db.send(sql, params![&sink, source as i64, gateway, delivered]))
            .await
    }

    /// The next few hundred entries after this one, in their order.
    pub async fn sink_events(&self, source: EventSource, after: i64) -> Result<Vec<SinkEvent>> {
        let record = "SELECT * FROM (SELECT number, ?3 AS kind, body FROM changes WHERE number > ?1 ORDER BY number LIMIT ?2) AS a
            UNION ALL SELECT * FROM (SELECT number, kind, body FROM notices WHERE number > ?1 ORDER BY number LIMIT ?2) AS b
            ORDER BY number LIMIT ?2";
        self.read(move |db| {
            if source == EventSource::Receipts {
                let event = |(number, json)| SinkEvent { number, kind: "receipt".into(), json };
                let lines = chain::export::lines_after(db, after, EVENTS_PER_BATCH)?;
                return Ok(lines.into_iter().map(event).collect());
            }
            let rows = db.query(record, params![after, EVENTS_PER_BATCH as i64, "change"])?;
            rows.iter()
                .map(|row| {
                    Ok(SinkEvent {
                        number: row.int("number")?,
                        kind: row.text("kind")?,
                        json: row.text("body")?,
                    })
                })
                .collect()
        })
        .await
    }

    pub(crate) async fn prune_notices(&self, before: i64) -> Result<()> {
        self.write_rows(move |db| {
            let delivered = delivered_to_all(db, EventSource::Record)?;
            db.send(
                "DELETE FROM notices WHERE time < ?1 AND number <= ?2",
                params![before, delivered],
            )
        })
        .await
    }
}
