//! The registry's storage: JSON documents such as agents and keys, the versions of agents' cards,
//! and the record of what operators changed.
//!
//! Each write gives its document a new revision. Gateways that share a store poll `Store::changed`
//! to learn of each other's writes.

use std::sync::atomic::Ordering;

use crate::error::{Result, StoreError};
use crate::sql::{Db, params};
use crate::{CardVersion, Change, Kind, Page, Store, Swap};

/// A kind is stored as its index in this list, so add new ones at the end.
const KINDS: [Kind; 5] = [Kind::Agent, Kind::Key, Kind::Operator, Kind::Setting, Kind::Team];

fn code(kind: Kind) -> i64 {
    KINDS.iter().take_while(|known| **known != kind).count() as i64
}

fn document(db: &mut Db, kind: Kind, name: &str) -> Result<Option<String>> {
    let sql = "SELECT body FROM documents WHERE kind = ?1 AND name = ?2 AND present = 1";
    db.first(sql, params![code(kind), name])?.map(|row| row.text("body")).transpose()
}

fn add_change(db: &mut Db, change: &Change) -> Result<()> {
    let (number, body) = (db.next("serial")?, serde_json::to_vec(change)?);
    db.send("INSERT INTO changes VALUES (?1, ?2)", params![number, &body])
}

impl Store {
    /// Every document of a kind with its name, by name.
    pub async fn documents(&self, kind: Kind) -> Result<Vec<(String, String)>> {
        let sql = "SELECT name, body FROM documents WHERE kind = ?1 AND present = 1 ORDER BY name";
        let rows = self.read(move |db| db.query(sql, params![code(kind)])).await?;
        rows.iter().map(|row| Ok((row.text("name")?, row.text("body")?))).collect()
    }

    pub async fn document(&self, kind: Kind, name: &str) -> Result<Option<String>> {
        let name = name.to_owned();
        self.read(move |db| document(db, kind, &name)).await
    }

    /// Whether there is such a document, or ever was.
    pub async fn has_had(&self, kind: Kind, name: &str) -> Result<bool> {
        let (sql, name) =
            ("SELECT revision FROM documents WHERE kind = ?1 AND name = ?2", name.to_owned());
        self.read(move |db| Ok(db.first(sql, params![code(kind), &name])?.is_some())).await
    }

    /// Replaces a document only if it still is `old`. `None` is a document that does not exist.
    pub async fn swap(
        &self,
        kind: Kind,
        name: &str,
        old: Option<&str>,
        new: Option<&str>,
    ) -> Result<bool> {
        let (name, old, new) = (name.to_owned(), old.map(String::from), new.map(String::from));
        self.swap_all(vec![Swap { kind, name, old, new }], Vec::new()).await
    }

    /// Makes all the swaps and records the changes, or does nothing if any document has changed.
    pub async fn swap_all(&self, swaps: Vec<Swap>, changes: Vec<Change>) -> Result<bool> {
        self.write(move |db| {
            for Swap { kind, name, old, .. } in &swaps {
                if document(db, *kind, name)? != *old {
                    return Ok(false);
                }
            }
            let sql = "INSERT INTO documents VALUES (?1, ?2, ?3, ?4, ?5)
                ON CONFLICT (kind, name) DO UPDATE SET revision = ?3, present = ?4, body = ?5";
            for Swap { kind, name, new, .. } in swaps {
                let (revision, present) = (db.next("serial")?, i64::from(new.is_some()));
                db.send(
                    sql,
                    params![code(kind), &name, revision, present, &new.unwrap_or_default()],
                )?;
            }
            changes.iter().try_for_each(|change| add_change(db, change)).map(|()| true)
        })
        .await
    }

    /// The documents that any gateway changed or deleted since the last call, or since opening.
    pub async fn changed(&self) -> Result<Vec<(Kind, String)>> {
        let engine = &self.engine;
        let seen = engine.revision.load(Ordering::Relaxed);
        let sql =
            "SELECT kind, name, revision FROM documents WHERE revision > ?1 ORDER BY revision";
        let rows = self.read(move |db| db.query(sql, params![seen])).await?;
        let (mut changed, mut latest) = (Vec::new(), seen);
        for row in &rows {
            latest = row.int("revision")?;
            // A newer gateway may have written a kind that this one does not know.
            if let Some(kind) = KINDS.get(row.int("kind")? as usize) {
                changed.push((*kind, row.text("name")?));
            }
        }
        engine.revision.fetch_max(latest, Ordering::Relaxed);
        Ok(changed)
    }

    /// Does nothing if the agent has a version with this hash.
    pub async fn add_card(&self, agent: &str, card: &CardVersion) -> Result<()> {
        let (agent, hash, body) = (agent.to_owned(), card.hash.clone(), serde_json::to_vec(card)?);
        self.write(move |db| {
            let number = db.next("serial")?;
            let sql = "INSERT INTO cards VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
            db.send(sql, params![number, &agent, &hash, &body])
        })
        .await
    }

    /// Newest first.
    pub async fn cards(&self, agent: &str) -> Result<Vec<CardVersion>> {
        let agent = agent.to_owned();
        let sql = "SELECT body FROM cards WHERE agent = ?1 ORDER BY number DESC";
        let rows = self.read(move |db| db.query(sql, params![&agent])).await?;
        rows.iter().map(|row| Ok(serde_json::from_slice(row.bytes("body")?)?)).collect()
    }

    pub async fn record_change(&self, change: &Change) -> Result<()> {
        let change = change.clone();
        self.write(move |db| add_change(db, &change)).await
    }

    /// Newest first, and at most 1,000.
    pub async fn changes(&self, cursor: Option<&str>, limit: usize) -> Result<Page<Change>> {
        self.changes_of(None, cursor, limit).await
    }

    /// The same, of one team only if one is given.
    pub async fn changes_of(
        &self,
        team: Option<String>,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<Change>> {
        let mut below =
            cursor.map_or(Ok(i64::MAX), str::parse).map_err(|_| StoreError::bad_cursor())?;
        let limit = limit.clamp(1, 1000);
        let sql =
            "SELECT body, number FROM changes WHERE number < ?1 ORDER BY number DESC LIMIT ?2";
        self.read(move |db| {
            let (mut items, mut last) = (Vec::new(), 0);
            loop {
                let rows = db.query(
                    sql,
                    params![below, if team.is_some() { 1000 } else { limit as i64 + 1 }],
                )?;
                for row in &rows {
                    let change: Change = serde_json::from_slice(row.bytes("body")?)?;
                    below = row.int("number")?;
                    if team.is_some() && change.team != team {
                        continue;
                    }
                    if items.len() == limit {
                        return Ok(Page { items, next: Some(i64::to_string(&last)) });
                    }
                    items.push(change);
                    last = below;
                }
                if rows.is_empty() {
                    return Ok(Page { items, next: None });
                }
            }
        })
        .await
    }
}
