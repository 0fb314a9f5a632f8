//! Reads a card of any version into the 1.0 model, which the rest of the code works with.

use serde_json::Value;

use super::{Loose, interfaces, security};
use crate::JsonObject;
use crate::model::*;

pub(crate) fn normalize(json: &Value) -> AgentCard {
    let card = Loose(json);
    let provider = card.get("provider");
    let declared = interfaces::declared(card).filter(|entry| entry.has_url());
    AgentCard {
        name: card.get("name").text(),
        description: card.get("description").text(),
        supported_interfaces: interfaces::distinct(declared.map(|entry| entry.to_model())),
        provider: provider.is_present().then(|| AgentProvider {
            url: provider.get("url").text(),
            organization: provider.get("organization").or(provider.get("name")).or(provider).text(),
            ..Default::default()
        }),
        version: card.get("version").text(),
        documentation_url: card.get("documentationUrl").optional_text(),
        capabilities: Some(capabilities(card)),
        security_schemes: security::schemes(card),
        security_requirements: security::requirements(card),
        default_input_modes: card.get("defaultInputModes").texts(),
        default_output_modes: card.get("defaultOutputModes").texts(),
        skills: card.get("skills").items().map(skill).collect(),
        signatures: card.get("signatures").items().filter_map(signature).collect(),
        icon_url: card.get("iconUrl").optional_text(),
        ..Default::default()
    }
}

fn capabilities(card: Loose<'_>) -> AgentCapabilities {
    let offered = card.get("capabilities");
    // Some cards have a list of names where the object belongs.
    let listed = |key: &str| offered.texts().iter().any(|name| name == key).then_some(true);
    let flag = |key| offered.get(key).flag().or_else(|| listed(key));
    let extended =
        card.get("supportsAuthenticatedExtendedCard").or(card.get("supportsExtendedAgentCard"));
    let extensions = offered.get("extensions").items().map(|extension| AgentExtension {
        uri: extension.get("uri").or(extension).text(),
        description: extension.get("description").text(),
        required: extension.get("required").flag().unwrap_or_default(),
        params: object(extension.get("params")),
        ..Default::default()
    });
    AgentCapabilities {
        streaming: flag("streaming"),
        push_notifications: flag("pushNotifications"),
        extended_agent_card: flag("extendedAgentCard").or(extended.flag()),
        extensions: extensions.filter(|extension| !extension.uri.is_empty()).collect(),
        ..Default::default()
    }
}

fn object(value: Loose<'_>) -> Option<JsonObject> {
    JsonObject::new(value.0).ok()
}

fn skill(skill: Loose<'_>) -> AgentSkill {
    let (id, name) = (skill.get("id"), skill.get("name"));
    AgentSkill {
        id: id.or(name).or(skill).text(),
        name: name.or(id).or(skill).text(),
        description: skill.get("description").text(),
        tags: skill.get("tags").texts(),
        examples: skill.get("examples").texts(),
        input_modes: skill.get("inputModes").texts(),
        output_modes: skill.get("outputModes").texts(),
        security_requirements: security::requirements(skill),
        ..Default::default()
    }
}

fn signature(signature: Loose<'_>) -> Option<AgentCardSignature> {
    Some(AgentCardSignature {
        protected: signature.get("protected").optional_text()?,
        signature: signature.get("signature").optional_text()?,
        header: object(signature.get("header")),
        ..Default::default()
    })
}
