//! An agent's settings in the store, where a newer gateway may have written them.

use attache_protocol::Error;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::AgentBody;
use crate::problem::invalid;

/// The fields of an [`AgentBody`], and any others. The record around it has the version.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct StoredAgent(Map<String, Value>);

impl StoredAgent {
    /// The same document with the known fields of `body`.
    pub(crate) fn with(mut self, body: &AgentBody) -> Self {
        self.0.extend(fields(body));
        self
    }

    pub(crate) fn body(&self) -> Result<AgentBody, Error> {
        let known = fields(&AgentBody::default());
        let given = self.0.iter().filter(|(name, _)| known.contains_key(*name));
        let given: Map<_, _> = given.map(|(name, value)| (name.clone(), value.clone())).collect();
        // serde's message would quote the value, which may be a secret.
        serde_json::from_value(given.into())
            .map_err(|_| invalid("a setting has a value that this version does not know"))
    }

    /// The settings that are in use and that this version does not know, and so does not apply.
    pub(crate) fn unknown_fields(&self) -> Vec<String> {
        let (known, unset) =
            (fields(&AgentBody::default()), [json!(null), json!(false), json!([]), json!({})]);
        let unknown =
            self.0.iter().filter(|(name, it)| !known.contains_key(*name) && !unset.contains(it));
        unknown.map(|(name, _)| name.clone()).collect()
    }
}

pub(super) fn fields(body: &AgentBody) -> Map<String, Value> {
    if let Value::Object(fields) = json!(body) { fields } else { Map::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_of_a_newer_gateway_outlast_a_change() {
        let document = json!({"url": "http://old", "regions": ["http://b"], "mirrors": false});
        let stored: StoredAgent = serde_json::from_value(document).unwrap();
        assert_eq!(stored.unknown_fields(), ["regions"]);
        let body = AgentBody { url: "http://new".into(), ..stored.body().unwrap() };
        let changed = json!(stored.with(&body));
        assert_eq!(
            (&changed["url"], &changed["regions"]),
            (&json!("http://new"), &json!(["http://b"]))
        );
    }
}
