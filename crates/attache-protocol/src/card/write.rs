//! Writes the model's card as JSON for 1.0 clients, for 0.3 clients, or for both.

use serde_json::{Map, Value, json};

use crate::model::*;

pub(crate) const VERSION_03: &str = "0.3.0";

/// The shape in which a card is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// For 1.0 clients.
    V1_0,
    /// For 0.3 clients.
    V0_3,
    /// The 1.0 card with 0.3's fields beside its own, which both generations of client read.
    Hybrid,
}

/// A card as JSON.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Written {
    /// The card.
    pub json: Value,
    /// JSON pointers to what this form has no place for. From [`write()`], they are into the 1.0 form.
    pub lost: Vec<String>,
}

/// Writes `card` in `form`.
pub fn write(card: &AgentCard, form: Form) -> Written {
    let mut written = Written { json: json!(card), lost: Vec::new() };
    if form != Form::V1_0 {
        add_03_fields(card, &mut written.json);
    }
    if form == Form::V0_3 {
        remove_10_fields(card, &mut written);
    }
    written
}

/// The interfaces that 0.3's fields name, with their positions. These fields cannot give a version
/// or a tenant; but 0.3 clients need a `url`, so a card without 0.3 interfaces names its others.
pub(crate) fn interfaces_for_03(
    card: &AgentCard,
) -> impl Iterator<Item = (usize, &AgentInterface)> {
    let is_old = |interface: &AgentInterface| interface.protocol_version.starts_with("0.");
    let has_old = card.supported_interfaces.iter().any(is_old);
    // Without a binding, 0.3 would take an address for JSON-RPC.
    let bound = card
        .supported_interfaces
        .iter()
        .enumerate()
        .filter(|(_, i)| !i.protocol_binding.is_empty());
    bound.filter(move |(_, i)| is_old(i) || !has_old)
}

fn add_03_fields(card: &AgentCard, json: &mut Value) {
    let entry = |i: &AgentInterface| json!({"url": i.url, "transport": i.protocol_binding});
    if let Some((_, first)) = interfaces_for_03(card).next() {
        json["url"] = json!(first.url);
        json["preferredTransport"] = json!(first.protocol_binding);
        json["additionalInterfaces"] = interfaces_for_03(card).map(|(_, i)| entry(i)).collect();
    }
    json["protocolVersion"] = json!(VERSION_03);
    if card.has_extended_card() {
        json["supportsAuthenticatedExtendedCard"] = json!(true);
    }
    for (name, scheme) in &card.security_schemes {
        if let (Some(both), Some(scheme)) =
            (json["securitySchemes"][name].as_object_mut(), &scheme.scheme)
        {
            both.extend(scheme_03(scheme));
        }
    }
    add_security(&card.security_requirements, json);
    for (index, skill) in card.skills.iter().enumerate() {
        add_security(&skill.security_requirements, &mut json["skills"][index]);
    }
}

fn add_security(requirements: &[SecurityRequirement], holder: &mut Value) {
    let plain = |requirement: &SecurityRequirement| -> Value {
        requirement.schemes.iter().map(|(name, scopes)| (name, json!(scopes.list))).collect()
    };
    if !requirements.is_empty() {
        holder["security"] = requirements.iter().map(plain).collect();
    }
}

fn scheme_03(scheme: &Scheme) -> Map<String, Value> {
    let (kind, fields) = match scheme {
        Scheme::ApiKey(key) => ("apiKey", json!(key)),
        Scheme::HttpAuth(http) => ("http", json!(http)),
        Scheme::Oauth2(oauth) => ("oauth2", json!(oauth)),
        Scheme::OpenIdConnect(oidc) => ("openIdConnect", json!(oidc)),
        Scheme::Mtls(mtls) => ("mutualTLS", json!(mtls)),
    };
    let mut old = Map::from_iter([("type".to_owned(), json!(kind))]);
    for (key, value) in fields.as_object().into_iter().flatten() {
        old.insert(if key == "location" { "in" } else { key }.into(), value.clone());
    }
    // 0.3 requires the scopes of the withdrawn flows too.
    let flows = old.get_mut("flows").and_then(Value::as_object_mut);
    for flow in flows.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
        flow.entry("scopes").or_insert_with(|| json!({}));
    }
    old
}

fn remove_10_fields(card: &AgentCard, Written { json, lost }: &mut Written) {
    let remove = |holder: &mut Value, key: &str| holder.as_object_mut()?.shift_remove(key);
    let named: Vec<_> = interfaces_for_03(card).map(|(index, _)| index).collect();
    for (index, interface) in card.supported_interfaces.iter().enumerate() {
        let at = format!("/supportedInterfaces/{index}");
        if !named.contains(&index) {
            lost.push(at);
            continue;
        }
        lost.extend(
            (!interface.protocol_version.starts_with("0."))
                .then(|| format!("{at}/protocolVersion")),
        );
        lost.extend((!interface.tenant.is_empty()).then(|| format!("{at}/tenant")));
    }
    remove(json, "supportedInterfaces");
    remove(json, "securityRequirements");
    remove(&mut json["capabilities"], "extendedAgentCard");
    // They were made over the 1.0 form.
    lost.extend(remove(json, "signatures").map(|_| "/signatures".into()));
    for skill in json["skills"].as_array_mut().into_iter().flatten() {
        remove(skill, "securityRequirements");
    }
    for (name, scheme) in &card.security_schemes {
        let mut old = Value::from(scheme.scheme.as_ref().map(scheme_03).unwrap_or_default());
        if let Some(flows) = old.get_mut("flows") {
            let escaped = name.replace('~', "~0").replace('/', "~1");
            let at = format!("/securitySchemes/{escaped}/oauth2SecurityScheme/flows");
            lost.extend(remove(flows, "deviceCode").map(|_| format!("{at}/deviceCode")));
            let pkce =
                flows.get_mut("authorizationCode").and_then(|flow| remove(flow, "pkceRequired"));
            lost.extend(pkce.map(|_| format!("{at}/authorizationCode/pkceRequired")));
        }
        json["securitySchemes"][name] = old;
    }
}
