//! Opens the vault, and rotates the secret key of a store whose gateways are stopped.
//!
//! A rotation seals every document anew. The rows of tasks under way, such as the push outbox, can be
//! very many, so they stay as they are, and the former keys are kept for them under the new one.

use std::path::Path;

use attache_protocol::Error;
use attache_store::{Kind, Store, Swap};
use serde_json::{Value, json};

use crate::audit::change;
use crate::problem::{Problem, internal};
use crate::signer::SIGNING_KEY;
use crate::vault::{Vault, secret_file};

const FORMER_KEYS: &str = "former-secret-keys";

async fn former_keys(store: &Store, vault: &Vault) -> Result<Vec<String>, Problem> {
    let Some(document) = store.document(Kind::Setting, FORMER_KEYS).await? else {
        return Ok(Vec::new());
    };
    Ok(vault.open(FORMER_KEYS, &serde_json::from_str::<String>(&document).map_err(internal)?)?)
}

pub(super) async fn open_vault(store: &Store, secret: &str) -> Result<Vault, Problem> {
    let vault = Vault::new(secret)?;
    Ok(vault.clone().with_former(&former_keys(store, &vault).await?)?)
}

/// Replaces `secret.key` in the data folder. After a crash in the middle, running it again finishes it.
pub async fn rotate_secret_key_file(store: &Store, data: &Path) -> Result<(), Error> {
    let (file, draft) = (data.join("secret.key"), data.join("secret.key.new"));
    let old = crate::settings::read_secret("@secret.key", data)?;
    rotate_secret_key(store, &old, &secret_file(&draft, "")?).await?;
    std::fs::rename(draft, file).map_err(internal)
}

/// It does nothing if the store is under `new` already.
pub async fn rotate_secret_key(store: &Store, old: &str, new: &str) -> Result<(), Error> {
    Ok(rotate(store, old, new).await?)
}

async fn rotate(store: &Store, old: &str, new: &str) -> Result<(), Problem> {
    let signing_key = store.document(Kind::Setting, SIGNING_KEY).await?;
    let signing_key =
        signing_key.ok_or_else(|| Problem::invalid("no gateway has used this store"))?;
    let (to, sample) =
        (Vault::new(new)?, serde_json::from_str::<String>(&signing_key).map_err(internal)?);
    if to.open::<Value>(SIGNING_KEY, &sample).is_ok() {
        return Ok(());
    }
    let (mut former, from) =
        (former_keys(store, &Vault::new(old)?).await?, open_vault(store, old).await?);
    former.insert(0, old.into());
    let mut swaps = vec![Swap {
        kind: Kind::Setting,
        name: FORMER_KEYS.into(),
        old: store.document(Kind::Setting, FORMER_KEYS).await?,
        new: Some(json!(to.seal(FORMER_KEYS, &former)?).to_string()),
    }];
    for kind in [Kind::Agent, Kind::Setting] {
        for (name, text) in
            store.documents(kind).await?.into_iter().filter(|it| it.0 != FORMER_KEYS)
        {
            let mut document: Value = serde_json::from_str(&text).map_err(internal)?;
            // A document is sealed as a whole, or is the record of an agent with sealed settings.
            let pointer = if document.is_string() { "" } else { "/sealedSpec" };
            let Some(Value::String(sealed)) = document.pointer_mut(pointer) else { continue };
            let place = name.strip_prefix("undeclared/").unwrap_or(&name);
            *sealed = to.seal(place, &from.open::<Value>(place, sealed)?)?;
            swaps.push(Swap { kind, name, old: Some(text), new: Some(document.to_string()) });
        }
    }
    let change = change("(store)", "secret-key.rotate", "secret-key", None, Vec::new());
    if !store.swap_all(swaps, vec![change]).await? {
        return Err(Problem::conflict("a gateway is changing the store; stop all of them first"));
    }
    Ok(())
}
