//! When each key last made a call.

use std::collections::HashMap;

use attache_protocol::Timestamp;

use crate::Store;
use crate::error::Result;
use crate::sql::params;

impl Store {
    pub async fn note_key_uses(&self, uses: Vec<(String, Timestamp)>) -> Result<()> {
        let sql = "INSERT INTO key_uses VALUES (?1, ?2)
            ON CONFLICT (name) DO UPDATE SET used = ?2 WHERE key_uses.used < ?2";
        self.write(move |db| {
            uses.iter().try_for_each(|(name, time)| db.send(sql, params![name, time.unix_millis()]))
        })
        .await
    }

    pub async fn key_uses(&self) -> Result<HashMap<String, Timestamp>> {
        let rows = self.read(|db| db.query("SELECT name, used FROM key_uses", &[])).await?;
        rows.iter()
            .map(|row| Ok((row.text("name")?, Timestamp::from_unix_millis(row.int("used")?))))
            .collect()
    }

    pub async fn forget_key_use(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.write(move |db| db.send("DELETE FROM key_uses WHERE name = ?1", params![&name])).await
    }
}
