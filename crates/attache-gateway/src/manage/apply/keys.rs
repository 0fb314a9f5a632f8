//! The part of a plan for callers' keys.

use std::collections::{BTreeMap, HashMap};

use attache_protocol::Timestamp;
use attache_store::{FieldChange, Kind, Store};
use serde_json::{Value, json};

use super::{Draft, PlannedAction};
use crate::access::{KEY_PREFIX, KeyInfo, MadeBy, StoredSecret};
use crate::manage::teams::claim_name;
use crate::manage::{NewSecret, fields};
use crate::problem::Problem;
use crate::settings::KeyBody;
use crate::vault::{fingerprint, new_secret};

type StoredKey = StoredSecret<KeyInfo>;

/// With `prune`, it removes the keys that were `made_by` the same, and are not wanted.
pub(in crate::manage) async fn plan(
    store: &Store,
    wanted: &BTreeMap<String, KeyBody>,
    (made_by, prune): (MadeBy, bool),
    draft: &mut Draft,
) -> Result<(), Problem> {
    let (mut documents, mut holders) =
        (BTreeMap::from_iter(store.documents(Kind::Key).await?), HashMap::new());
    for (name, body) in wanted {
        let key = plan_one(name, documents.remove(name), body, made_by, draft)
            .map_err(|it| it.about("key", name))?;
        note_holder(&mut holders, &key)?;
        let claim = claim_name(store, (Kind::Key, name), body.team.as_deref(), false).await;
        draft.swaps.extend(claim.map_err(|it| it.about("key", name))?);
    }
    for (name, document) in documents {
        let Ok(key) = serde_json::from_str::<StoredKey>(&document) else { continue };
        if !prune || key.made_by != Some(made_by) {
            note_holder(&mut holders, &key)?;
            continue;
        }
        let changed = fields::of_key(Some(&key.info.body()), None);
        draft.show("key", &name, PlannedAction::Remove, changed.clone());
        draft.record("key.revoke", &name, key.info.team.as_deref(), changed);
        // Removals come first, so that a key can be renamed with its secret.
        draft.swap(Kind::Key, &name, Some(document), None);
        draft.swaps.rotate_right(1);
    }
    Ok(())
}

fn note_holder(holders: &mut HashMap<[u8; 32], String>, key: &StoredKey) -> Result<(), Problem> {
    holders.insert(key.hash(), key.info.name.clone()).map_or(Ok(()), |other| {
        Err(Problem::invalid(format!(
            "the keys {other} and {} have the same secret; give each its own",
            key.info.name
        )))
    })
}

/// Returns the key as it will be.
fn plan_one(
    name: &str,
    document: Option<String>,
    body: &KeyBody,
    made_by: MadeBy,
    draft: &mut Draft,
) -> Result<StoredKey, Problem> {
    body.check(name)?;
    let old = document.as_deref().map(serde_json::from_str::<StoredKey>).transpose();
    let old =
        old.map_err(|_| Problem::conflict("this gateway cannot read its record; upgrade attache"))?;
    let mut changed = fields::of_key(old.as_ref().map(|old| old.info.body()).as_ref(), Some(body));
    let given = body
        .secret
        .as_ref()
        .filter(|secret| old.as_ref().is_none_or(|old| old.hash() != fingerprint(secret)));
    let from = if old.is_some() { json!("[secret]") } else { Value::Null };
    changed.extend(given.map(|_| FieldChange {
        name: "secret".into(),
        from,
        to: json!("[secret]"),
    }));
    let action = PlannedAction::between(old.as_ref().map(drop), Some(()));
    let mut key = match (old, given) {
        (Some(old), None) if changed.is_empty() => return Ok(old),
        (Some(old), None) => old,
        (Some(old), Some(secret)) => old.with_secret(secret, None),
        (None, _) => {
            let secret = given.cloned().map_or_else(|| new_secret(KEY_PREFIX), Ok)?;
            let info = KeyInfo::new(name, Timestamp::now(), body);
            let mut key = StoredSecret::new(&secret, info);
            key.made_by = Some(made_by);
            draft
                .plan
                .keys
                .extend(given.is_none().then(|| NewSecret { name: name.into(), key: secret }));
            key
        }
    };
    key.info = KeyInfo::new(name, key.info.created, body);
    draft.show("key", name, action, changed.clone());
    draft.record(
        if action == PlannedAction::Add { "key.create" } else { "key.update" },
        name,
        body.team.as_deref(),
        changed,
    );
    draft.swap(Kind::Key, name, document, Some(json!(key).to_string()));
    Ok(key)
}
