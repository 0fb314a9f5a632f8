//! Operators' sessions. They are in the store so that every gateway knows when one has ended.

use attache_protocol::Timestamp;

use crate::Store;
use crate::error::Result;
use crate::sql::params;

impl Store {
    /// It also deletes those that have expired.
    pub async fn add_session(
        &self,
        token: [u8; 32],
        expires: Timestamp,
        body: String,
    ) -> Result<()> {
        self.write_rows(move |db| {
            db.send(
                "DELETE FROM sessions WHERE expires < ?1",
                params![Timestamp::now().unix_millis()],
            )?;
            db.send(
                "INSERT INTO sessions VALUES (?1, ?2, ?3)",
                params![&token, expires.unix_millis(), &body],
            )
        })
        .await
    }

    pub async fn session(&self, token: [u8; 32]) -> Result<Option<String>> {
        let (sql, now) = (
            "SELECT body FROM sessions WHERE token = ?1 AND expires > ?2",
            Timestamp::now().unix_millis(),
        );
        self.read(move |db| {
            db.first(sql, params![&token, now])?.map(|row| row.text("body")).transpose()
        })
        .await
    }

    pub async fn end_session(&self, token: [u8; 32]) -> Result<()> {
        self.write_rows(move |db| db.send("DELETE FROM sessions WHERE token = ?1", params![&token]))
            .await
    }
}
