//! The content of captured calls, by the id of their receipt.

use attache_protocol::Timestamp;

use crate::Store;
use crate::error::Result;
use crate::sql::params;

/// How many of an agent's calls are kept. A new one takes the place of the oldest.
const MAX_CALLS: i64 = 1000;

impl Store {
    pub async fn add_capture(&self, agent: String, receipt: String, body: String) -> Result<()> {
        self.write_rows(move |db| {
            db.send(
                "DELETE FROM captures WHERE receipt IN (SELECT receipt FROM captures WHERE agent = ?1 \
                 ORDER BY time DESC LIMIT ?2 OFFSET ?3)",
                params![&agent, MAX_CALLS, MAX_CALLS - 1],
            )?;
            db.send(
                "INSERT INTO captures VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
                params![&receipt, &agent, Timestamp::now().unix_millis(), &body],
            )
        })
        .await
    }

    pub async fn capture(&self, receipt: &str) -> Result<Option<String>> {
        let (sql, receipt) = ("SELECT body FROM captures WHERE receipt = ?1", receipt.to_owned());
        self.read(move |db| {
            db.first(sql, params![&receipt])?.map(|row| row.text("body")).transpose()
        })
        .await
    }

    pub async fn captured_agents(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT agent FROM captures";
        self.read(move |db| db.query(sql, params![])?.iter().map(|row| row.text("agent")).collect())
            .await
    }

    pub async fn delete_captures(&self, agent: String, before: Timestamp) -> Result<()> {
        let sql = "DELETE FROM captures WHERE agent = ?1 AND time < ?2";
        self.write_rows(move |db| db.send(sql, params![&agent, before.unix_millis()])).await
    }
}
