//! How much of its quota each caller has used. Each call is one write, so the count is exact across
//! gateways and restarts.

use attache_protocol::Timestamp;

use crate::Store;
use crate::error::Result;
use crate::sql::params;

/// One caller's hour, day or month.
#[derive(Clone, Debug)]
pub struct QuotaPeriod {
    pub caller: String,
    pub name: &'static str,
    pub ends: Timestamp,
}

impl Store {
    /// Counts one call. Returns false, and counts nothing, if the period has had `most` already.
    pub async fn use_quota(&self, period: QuotaPeriod, most: u32) -> Result<bool> {
        // A gateway whose clock is behind counts in the newer period, and does not bring back the old.
        let sql = "INSERT INTO quotas VALUES (?1, ?2, ?3, 1) ON CONFLICT (caller, period) DO UPDATE
            SET used = CASE WHEN quotas.ends < ?3 THEN 1 ELSE quotas.used + 1 END,
                ends = CASE WHEN quotas.ends < ?3 THEN ?3 ELSE quotas.ends END
            WHERE quotas.ends < ?3 OR quotas.used < ?4";
        let QuotaPeriod { caller, name, ends } = period;
        self.write_rows(move |db| {
            Ok(db.execute(sql, params![&caller, name, ends.unix_millis(), i64::from(most)])? > 0)
        })
        .await
    }

    pub async fn quota_used(&self, period: QuotaPeriod) -> Result<u32> {
        let sql = "SELECT used FROM quotas WHERE caller = ?1 AND period = ?2 AND ends >= ?3";
        let QuotaPeriod { caller, name, ends } = period;
        let row =
            self.read(move |db| db.first(sql, params![&caller, name, ends.unix_millis()])).await?;
        row.map_or(Ok(0), |row| Ok(row.int("used")? as u32))
    }
}
