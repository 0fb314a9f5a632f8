//! An agent's settings as plans and the record of changes show them, without secrets.

use serde_json::{Value, json};

use crate::vault::fingerprint;

const HIDDEN: &str = "[secret]";
/// A field that is in none of these lists is hidden, so that a new secret cannot be forgotten.
const PLAIN: &str = "kind imported host transports a2aVersion timeout forwardAuth identity clientId scopes \
    extendedClientId extendedScopes flow audience publicCard extendedSkills noFill enforce folder \
    replicasFromDns sessionHeader team sharedWith tools allowSampling capture";
const ADDRESSES: &str = "url endpoint jwks issuer tokenUrl resource";
const DOCUMENTS: &str = "card keys caCert clientCert dataSchema";

/// One field of an `AgentBody`.
pub(crate) fn shown_setting(field: &str, value: &Value) -> Value {
    let is_in = |list: &str| list.split(' ').any(|name| name == field);
    match value {
        _ if value.is_null() || is_in(PLAIN) => value.clone(),
        Value::String(url) if is_in(ADDRESSES) => {
            url.split_once('?').map_or(url.clone(), |(start, _)| format!("{start}?{HIDDEN}")).into()
        }
        Value::String(text) if is_in(DOCUMENTS) => {
            format!("[{} bytes, SHA-256 {}]", text.len(), hex::encode(&fingerprint(text)[..6]))
                .into()
        }
        Value::Array(replicas) if field == "replicas" => {
            let shown = |replica: &Value| {
                let mut replica = replica.clone();
                replica["url"] = shown_setting("url", &replica["url"]);
                replica
            };
            replicas.iter().map(shown).collect()
        }
        // A program's arguments may hold a secret.
        Value::Array(words) => {
            words.iter().take(1).cloned().chain(words.get(1).map(|_| json!(HIDDEN))).collect()
        }
        Value::Object(pairs) => pairs.keys().map(|name| (name.clone(), json!(HIDDEN))).collect(),
        _ => HIDDEN.into(),
    }
}
