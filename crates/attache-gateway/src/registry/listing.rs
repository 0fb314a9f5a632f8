//! What an MCP server says of itself. It stands where an agent's card does.

use attache_protocol::Error;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::mcp::List;
use crate::problem::internal;

/// The members that are kept of the items of each list. What changes with every edit of a resource, such as its
/// size, is not among them, since it would have to be approved each time.
const KNOWN_FIELDS: [&str; 4] = [
    "name title description inputSchema outputSchema annotations icons _meta",
    "name title description arguments icons _meta",
    "uri name title description mimeType icons _meta",
    "uriTemplate name title description mimeType icons _meta",
];

/// Stored as the text of a card version. Each list is in the order of its ids, and has each once.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Listing {
    pub(crate) protocol_version: String,
    server_info: Value,
    pub(crate) instructions: Option<String>,
    tools: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    prompts: Vec<Value>,
    /// `None` if the server has none at all. It may have some that it does not list.
    #[serde(skip_serializing_if = "Option::is_none")]
    resources: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_templates: Vec<Value>,
    /// It speaks only the older HTTP+SSE transport.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) uses_sse: bool,
    /// What was left out as it was read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) faults: Vec<String>,
}

fn only(keys: &str, object: &Value) -> Value {
    let is_kept =
        |(key, value): &(&String, &Value)| !value.is_null() && keys.split(' ').any(|it| it == *key);
    let kept = |fields: &serde_json::Map<_, _>| {
        fields.iter().filter(is_kept).map(|(key, it)| (key.clone(), it.clone())).collect()
    };
    object.as_object().map_or(Value::Null, kept)
}

impl Listing {
    /// `description` is the result of the handshake.
    pub(crate) fn new(revision: &str, description: &Value, uses_sse: bool) -> Self {
        Self {
            protocol_version: revision.into(),
            server_info: only(
                "name title version description icons websiteUrl",
                &description["serverInfo"],
            ),
            instructions: description["instructions"].as_str().map(Into::into),
            uses_sse,
            ..Self::default()
        }
    }

    pub(crate) fn read(text: &str) -> Result<Self, Error> {
        serde_json::from_str(text).map_err(internal)
    }

    pub(crate) fn known_fields(list: List, item: &Value) -> Value {
        only(KNOWN_FIELDS[list as usize], item)
    }

    pub(crate) fn set(&mut self, list: List, items: Vec<Value>) {
        match list {
            List::Tools => self.tools = items,
            List::Prompts => self.prompts = items,
            List::Resources => self.resources = Some(items),
            List::Templates => self.resource_templates = items,
        }
    }

    pub(super) fn get(&self, list: List) -> &[Value] {
        match list {
            List::Tools => &self.tools,
            List::Prompts => &self.prompts,
            List::Resources => self.resources.as_deref().unwrap_or_default(),
            List::Templates => &self.resource_templates,
        }
    }

    pub(crate) fn has_resources(&self) -> bool {
        self.resources.is_some()
    }

    /// The server's own `name`, `version` or `description`. Empty if it gives none.
    pub(super) fn about(&self, key: &str) -> &str {
        self.server_info[key].as_str().unwrap_or_default()
    }
}
