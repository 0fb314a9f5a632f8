//! Turns packed rows of tasks and sends into PostgreSQL's plain ones.
//!
//! The packed form is SQLite's, and was PostgreSQL's too in format 1. So this serves both the move
//! from SQLite and the migration to format 2.

use attache_protocol::Timestamp;

use super::tasks::Changes;
use crate::error::Result;
use crate::sql::{Db, Param, params, placeholders};
use crate::tasks::retry_keys;
use crate::tasks::rows::TaskRow;

/// As many as a gateway on SQLite remembers.
const MAX_SENDS: usize = 100_000;

/// Copies from `source`, or within `target` if there is none.
pub(crate) fn tasks_and_sends(mut source: Option<&mut Db>, target: &mut Db) -> Result<()> {
    let page =
        "SELECT number, stored, body FROM holdings WHERE number > ?1 ORDER BY number LIMIT 128";
    let mut after = i64::MIN;
    loop {
        let rows = source.as_deref_mut().unwrap_or(target).query(page, params![after])?;
        let Some(last) = rows.last() else { break };
        after = last.int("number")?;
        let mut changes = Changes::default();
        for row in &rows {
            let (packed, stored) = (TaskRow::read(row)?, row.int("stored")?);
            packed.tasks().for_each(|task| changes.add_task(&task, &[], stored));
            packed.claims().for_each(|claim| changes.add_owner(claim));
        }
        let values = changes.params();
        target
            .send(&format!("SELECT attache_save_tasks({})", placeholders(values.len())), &values)?;
    }

    let mut sends = retry_keys::read(source.unwrap_or(target), i64::MIN, MAX_SENDS)?;
    // Latest first, because a key may have been used again after its window.
    sends.reverse();
    let keys: Vec<_> = sends.iter().map(|(key, ..)| key.to_vec()).collect();
    let tasks: Vec<_> = sends.iter().map(|(_, task, _)| Vec::from(task.as_str())).collect();
    let times: Vec<_> = sends.iter().map(|(.., time)| Timestamp::unix_millis(*time)).collect();
    let sql = "INSERT INTO recent_sends (key, task_id, reserved, settled)
        SELECT * FROM unnest(?1, ?2, ?3, ?3) ON CONFLICT DO NOTHING";
    target.send(sql, &[Param::Blobs(&keys), Param::Blobs(&tasks), Param::Ints(&times)])
}
