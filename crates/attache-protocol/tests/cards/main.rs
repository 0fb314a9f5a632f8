//! Reading, linting, converting and signing cards, all of them made up here.

mod convert;
mod keys;
mod lint;
mod reading;
mod signatures;

use attache_protocol::card::Card;
use serde_json::{Value, json};

fn with(mut card: Value, changes: Value) -> Value {
    for (key, value) in changes.as_object().unwrap() {
        match value {
            Value::Null => drop(card.as_object_mut().unwrap().shift_remove(key)),
            _ => card[key] = value.clone(),
        }
    }
    card
}

/// A sound 1.0 card with `changes`, in which `null` removes a field.
fn current(changes: Value) -> Value {
    let card = json!({
        "name": "Ledger",
        "description": "Keeps accounts",
        "supportedInterfaces": [interface("https://ledger.example/a2a", "JSONRPC")],
        "version": "2",
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "sum", "name": "Sum", "description": "Adds up", "tags": ["money"]}],
    });
    with(card, changes)
}

/// The same at 0.3.
fn old(changes: Value) -> Value {
    let shape = json!({
        "supportedInterfaces": null,
        "url": "https://ledger.example/a2a",
        "preferredTransport": "JSONRPC",
        "protocolVersion": "0.3.0",
    });
    with(current(shape), changes)
}

fn interface(url: &str, binding: &str) -> Value {
    json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"})
}

fn bearer() -> Value {
    json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}})
}

/// [`bearer`] as the JavaScript SDK serves it.
fn javascript_bearer() -> Value {
    json!({"scheme": {"$case": "httpAuthSecurityScheme", "value": {"scheme": "Bearer", "bearerFormat": ""}}})
}

fn read(card: &Value) -> Card {
    Card::read(card.to_string()).unwrap()
}
