//! What an MCP server says of itself. It stands where an agent's card does.

use attache_protocol::{AgentCard, AgentSkill, Error};
use rmcp::model::{Implementation, ProtocolVersion, Tool};
use serde::{Deserialize, Serialize};

use crate::problem::internal;

/// Stored as the text of a card version.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Listing {
    pub(crate) protocol_version: ProtocolVersion,
    pub(crate) server_info: Option<Implementation>,
    pub(crate) instructions: Option<String>,
    /// In the order of their names, each once.
    pub(crate) tools: Vec<Tool>,
}

impl Listing {
    pub(crate) fn read(text: &str) -> Result<Self, Error> {
        serde_json::from_str(text).map_err(internal)
    }

    /// The same claims in a card's terms, for search, manifests and disclosure: a tool is a skill.
    pub(crate) fn card(&self) -> AgentCard {
        let info = self.server_info.as_ref();
        let description = info.and_then(|info| info.description.as_ref());
        let skill = |tool: &Tool| {
            AgentSkill::default()
                .with_id(&*tool.name)
                .with_name(tool.title.as_deref().unwrap_or(&tool.name))
                .with_description(tool.description.as_deref().unwrap_or_default())
        };
        AgentCard::default()
            .with_name(info.map_or("", |info| &info.name))
            .with_version(info.map_or("", |info| &info.version))
            .with_description(description.or(self.instructions.as_ref()).map_or("", |text| text))
            .with_skills(self.tools.iter().map(skill))
    }

    pub(crate) fn has_header_arguments(&self) -> bool {
        let is_marked =
            |tool: &Tool| tool.schema_as_json_value().to_string().contains("x-mcp-header");
        !self.protocol_version.has_initialize() && self.tools.iter().any(is_marked)
    }
}
