//! Which replica of an agent has each task and context. The first to be stored stays.

use attache_protocol::Timestamp;

use crate::error::Result;
use crate::sql::{Db, params};
use crate::{Store, index};

const ROWS_PER_PRUNE: i64 = 1024;

/// A task or a context, by the agent's own id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed(Vec<u8>);

impl Placed {
    pub fn task(agent: &str, id: &str) -> Self {
        Self(index::digest(&format!("task {agent}"), id))
    }

    pub fn context(agent: &str, id: &str) -> Self {
        Self(index::digest(&format!("context {agent}"), id))
    }
}

/// Either field is empty if the agent does not use it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub replica: String,
    /// The value of the agent's session header.
    pub session: String,
}

fn find(db: &mut Db, Placed(place): &Placed) -> Result<Option<Placement>> {
    let row =
        db.first("SELECT replica, session FROM placements WHERE place = ?1", params![place])?;
    row.map(|row| Ok(Placement { replica: row.text("replica")?, session: row.text("session")? }))
        .transpose()
}

impl Store {
    pub async fn placements(&self, of: Vec<Placed>) -> Result<Vec<Option<Placement>>> {
        self.read(move |db| of.iter().map(|placed| find(db, placed)).collect()).await
    }

    /// Puts each at `at`, unless it is at another replica than `instead_of`. Returns where each is now.
    pub async fn place(
        &self,
        all: Vec<Placed>,
        at: Placement,
        instead_of: Option<String>,
    ) -> Result<Vec<Placement>> {
        let sql = "INSERT INTO placements VALUES (?1, ?2, ?3, ?4) ON CONFLICT (place) DO UPDATE
            SET stored = ?2, replica = CASE WHEN placements.replica = ?5 THEN ?3 ELSE placements.replica END
            RETURNING replica, session";
        let (now, instead_of) = (Timestamp::now().unix_millis(), instead_of.unwrap_or_default());
        self.write_rows(move |db| {
            let place = |Placed(place): &Placed| {
                let row =
                    db.one(sql, params![place, now, &at.replica, &at.session, &instead_of])?;
                Ok(Placement { replica: row.text("replica")?, session: row.text("session")? })
            };
            all.iter().map(place).collect()
        })
        .await
    }

    /// Forgets a context that was placed at a replica which then did not get its first message.
    pub async fn unplace(&self, Placed(place): Placed, replica: String) -> Result<()> {
        let sql = "DELETE FROM placements WHERE place = ?1 AND replica = ?2";
        self.write_rows(move |db| db.send(sql, params![&place, &replica])).await
    }

    pub(crate) async fn prune_placements(&self, before: i64) -> Result<()> {
        let sql = "DELETE FROM placements WHERE place IN
            (SELECT place FROM placements WHERE stored < ?1 LIMIT ?2)";
        while self.write_rows(move |db| db.execute(sql, params![before, ROWS_PER_PRUNE])).await? > 0
        {
        }
        Ok(())
    }
}
