//! The settings as `attache config show` gives them, and those that a running gateway cannot change.

use serde_json::{Map, Value, json};

use super::{Settings, shown_setting};

const SECRETS: [&str; 5] = ["embeddings-key", "database-url", "secret-key", "admin-token", "proxy"];
/// Beside agents, keys, rules and sinks.
const RELOADED: [&str; 4] = ["policy", "settings-revision", "tls-cert", "tls-key"];

fn plain_values(settings: &Settings) -> Map<String, Value> {
    if let Ok(Value::Object(values)) = serde_json::to_value(settings) { values } else { Map::new() }
}

/// Each setting by its key in the file, without secrets. Those of a table have a dot in their key.
pub fn shown_settings(settings: &Settings) -> Vec<(String, Value)> {
    let mut shown = Vec::new();
    for (key, mut value) in plain_values(settings) {
        if let ("oidc", [only]) = (key.as_str(), &settings.oidc[..]) {
            value = json!(only);
        }
        if let Some(secret) = value.get_mut("client-secret").filter(|secret| !secret.is_null()) {
            *secret = json!("[secret]");
        }
        match value {
            Value::Object(table) => shown
                .extend(table.into_iter().map(|(inner, value)| (format!("{key}.{inner}"), value))),
            Value::String(text) if SECRETS.contains(&key.as_str()) && text != "env" => {
                shown.push((key, json!("[secret]")))
            }
            value => shown.push((key, value)),
        }
    }
    let unset = json!(super::AgentBody::default());
    for (name, body) in &settings.agents {
        let (table, fields) =
            (if body.kind == super::AgentKind::Mcp { "mcp" } else { "agents" }, json!(body));
        let given = fields
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(field, value)| unset[field] != **value);
        shown.push((
            format!("{table}.{name}"),
            given.map(|(field, value)| (field.clone(), shown_setting(field, value))).collect(),
        ));
    }
    shown.extend(settings.keys.iter().map(|(name, key)| {
        (format!("keys.{name}"), json!(super::KeyBody { secret: None, ..key.clone() }))
    }));
    shown.extend(settings.teams.keys().map(|name| (format!("teams.{name}"), json!({}))));
    let rules = settings.rules.iter().flat_map(|file| &file.rules).flatten();
    shown.extend(rules.map(|rule| (format!("rules.{}", rule.name), rule.shown())));
    for (number, sink) in (1..).zip(&settings.sinks) {
        let origin = sink.check().ok().map(|(url, _)| url.origin().ascii_serialization());
        shown.push((format!("sinks.{number}"), json!({"origin": origin, "events": sink.events})));
    }
    shown
}

/// The keys of the settings that differ, and that take effect only at a start.
pub(crate) fn needing_restart(running: &Settings, new: &Settings) -> Vec<String> {
    let (old, turns_tls) =
        (plain_values(running), running.tls_cert.is_some() != new.tls_cert.is_some());
    let is_fixed = |key: &str| !RELOADED.contains(&key) || turns_tls && key.starts_with("tls-");
    let changed = plain_values(new).into_iter().filter(|(key, value)| old.get(key) != Some(value));
    changed.map(|(key, _)| key).filter(|key| is_fixed(key)).collect()
}
