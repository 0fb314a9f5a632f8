//! Extensions that add methods of their own. The gateway relays only the protocol's, so it does not offer those.

use attache_protocol::{AgentCard, AgentExtension};
use serde_json::{Map, Value};

/// The protocol has no field for them. This is the parameter in which cards list them.
const METHODS: &str = "methods";
const VERBS: [&str; 8] = ["Get", "List", "Search", "Create", "Update", "Delete", "Send", "Cancel"];

/// Tells `tasks/search` and `SearchTasks` from other things that are called methods, such as ways to pay.
fn is_rpc_method(name: &str) -> bool {
    let after_verb = VERBS.iter().find_map(|verb| name.strip_prefix(verb));
    name.contains('/') && !name.contains(':')
        || after_verb.is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

fn parameters(extension: &AgentExtension) -> Map<String, Value> {
    extension.params.as_ref().and_then(|params| params.to().ok()).unwrap_or_default()
}

fn methods(extension: &AgentExtension) -> Vec<String> {
    let name = |item: &Value| {
        [item, &item["name"], &item["method"]].into_iter().find_map(Value::as_str).map(String::from)
    };
    let mut names = match parameters(extension).get(METHODS) {
        Some(Value::Array(items)) => items.iter().filter_map(name).collect(),
        Some(Value::Object(items)) => {
            items.values().filter_map(name).chain(items.keys().cloned()).collect()
        }
        _ => Vec::new(),
    };
    names.retain(|name| is_rpc_method(name));
    names
}

/// A required extension stays, since callers must ask for it, but it no longer lists its methods.
pub(super) fn offered(card: &AgentCard) -> Vec<AgentExtension> {
    let offer = |extension: &AgentExtension| match methods(extension)[..] {
        [] => Some(extension.clone()),
        _ if extension.required => {
            let (mut extension, mut params) = (extension.clone(), parameters(extension));
            params.remove(METHODS);
            extension.params = serde_json::from_value(params.into()).ok();
            Some(extension)
        }
        _ => None,
    };
    card.extensions().iter().filter_map(offer).collect()
}

pub(super) fn warnings(card: &AgentCard) -> impl Iterator<Item = String> {
    card.extensions().iter().filter_map(|extension| {
        let (uri, method) = (&extension.uri, methods(extension).into_iter().next()?);
        let left_out = if extension.required { "them" } else { "the extension" };
        Some(format!(
            "the extension {uri:.200} adds methods such as {method:.80}, which the gateway does not relay; its card leaves {left_out} out"
        ))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_methods_that_would_be_refused_are_left_out() {
        let extensions = json!([
            {"uri": "a", "params": {"methods": ["tasks/search"]}},
            {"uri": "b", "params": {"methods": [{"name": "SearchTasks"}], "limit": 5}, "required": true},
            {"uri": "c", "params": {"methods": ["card", "PayPal", "https://pay.example/wallet"]}},
            {"uri": "d"},
        ]);
        let card = json!({"capabilities": {"extensions": extensions}});
        let card = serde_json::from_value(card).unwrap();
        let required = json!({"uri": "b", "params": {"limit": 5}, "required": true});
        assert_eq!(json!(offered(&card)), json!([required, extensions[2], extensions[3]]));
        assert_eq!(warnings(&card).count(), 2);
    }
}
