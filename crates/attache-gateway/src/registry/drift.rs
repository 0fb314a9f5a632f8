//! What a new card changes, and whether that has to wait for an operator.

use std::collections::BTreeSet;

use attache_protocol::Scheme;
use attache_protocol::card::Interface;
use attache_transport::internal::with_implied_tls;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::record::{FetchedCard, Record};
use crate::mcp::List;
use crate::settings::{AgentKind, AgentSpec};

const OAUTH_SERVER: &str = "the OAuth server ";

/// One place in which two cards differ, in their 1.0 form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// `endpoints`, `security`, `signature`, `extensions`, `skills`, `tools`, `prompts`, `resources`, `descriptions`
    /// or `other`.
    pub area: String,
    /// A skill is named by its id, a tool by its name, and an extension by its URI.
    pub pointer: String,
    pub before: Value,
    pub after: Value,
}

fn area(pointer: &str) -> &'static str {
    match pointer.split('/').nth(1).unwrap_or_default() {
        "supportedInterfaces" => "endpoints",
        "securitySchemes" | "securityRequirements" => "security",
        "signature" => "signature",
        "skills" => "skills",
        "tools" => "tools",
        "prompts" => "prompts",
        "resources" | "resourceTemplates" => "resources",
        "instructions" => "descriptions",
        "serverInfo" if pointer != "/serverInfo/version" => "descriptions",
        "name" | "description" | "provider" | "documentationUrl" | "iconUrl" => "descriptions",
        _ if pointer.starts_with("/capabilities/extensions") => "extensions",
        _ => "other",
    }
}

/// Signatures are compared by what they prove, since the same card can be signed in many ways.
fn comparable(seen: &FetchedCard) -> Value {
    let mut json = match (seen.kind, seen.card()) {
        (AgentKind::Mcp, _) => serde_json::from_str(&seen.version.text).unwrap_or_default(),
        (_, Ok(card)) => json!(card.model().clone().with_signatures([])),
        _ => return Value::Null,
    };
    json["signature"] = json!(seen.signature);
    let of_servers = List::ALL.map(|list| (format!("/{}", list.key()), list.id_key()));
    let of_agents = [("/skills".to_owned(), "id"), ("/capabilities/extensions".to_owned(), "uri")];
    for (list, key) in of_servers.into_iter().chain(of_agents) {
        let Some(items) = json.pointer_mut(&list) else { continue };
        let mut named = serde_json::Map::new();
        for (index, item) in items.as_array().into_iter().flatten().enumerate() {
            let name = item[key].as_str().unwrap_or_default();
            let name =
                if named.contains_key(name) { format!("{name} ({index})") } else { name.into() };
            named.insert(name, item.clone());
        }
        *items = named.into();
    }
    json
}

pub(super) fn differences(before: &FetchedCard, after: &FetchedCard) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", &comparable(before), &comparable(after), &mut found);
    // The same addresses may be listed, and yet one come into use that a signature had left out.
    if found.iter().all(|difference| difference.area != "endpoints") {
        let routes = |seen: &FetchedCard| {
            json!(seen.reliable_card().ok().map(|card| card.model().supported_interfaces.clone()))
        };
        compare("/supportedInterfaces", &routes(before), &routes(after), &mut found);
    }
    found
}

fn compare(pointer: &str, before: &Value, after: &Value, found: &mut Vec<Difference>) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let step = key.replace('~', "~0").replace('/', "~1");
                compare(&format!("{pointer}/{step}"), &before[key], &after[key], found);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.iter().chain(new).all(Value::is_object) => {
            for index in 0..old.len().max(new.len()) {
                compare(&format!("{pointer}/{index}"), &before[index], &after[index], found);
            }
        }
        _ => found.push(Difference {
            area: area(pointer).into(),
            pointer: pointer.into(),
            before: before.clone(),
            after: after.clone(),
        }),
    }
}

/// Everywhere that the card would send a credential: its interfaces, and its OAuth servers.
fn credential_origins(spec: &AgentSpec, seen: &FetchedCard) -> BTreeSet<String> {
    fn urls(json: &Value, found: &mut Vec<url::Url>) {
        for (key, value) in json.as_object().into_iter().flatten() {
            found.extend(
                value.as_str().filter(|_| key.ends_with("Url")).and_then(|url| url.parse().ok()),
            );
            urls(value, found);
        }
    }
    let Ok(card) = seen.reliable_card() else { return BTreeSet::new() };
    let interfaces = with_implied_tls(&card, seen.url.parse().ok().as_ref());
    let interfaces = interfaces.iter().filter(|_| spec.endpoint.is_none());
    let interfaces = interfaces.filter_map(|interface| Interface::http_url(interface).ok());
    let mut servers = Vec::new();
    urls(&json!(card.model().security_schemes), &mut servers);
    for flow in card.model().security_schemes.keys().flat_map(|name| card.oauth_flows(name)) {
        let mut flows = attache_protocol::OAuthFlows::default();
        flows.flow = Some(flow);
        urls(&json!(flows), &mut servers);
    }
    // OAuth servers are listed apart from interfaces, because only they are given the client's secret.
    let origin = |url: url::Url| url.origin().ascii_serialization();
    let servers = servers.into_iter().map(|url| format!("{OAUTH_SERVER}{}", origin(url)));
    interfaces.map(origin).chain(servers).collect()
}

/// The origins of the OAuth servers that an agent's card names.
pub(crate) fn oauth_origins(entry: &super::Entry) -> Vec<String> {
    let all = entry.record.current.iter().flat_map(|card| credential_origins(&entry.spec, card));
    all.filter_map(|origin| origin.strip_prefix(OAUTH_SERVER).map(Into::into)).collect()
}

/// The headers, cookies and query parameters that the card asks of a caller.
fn forwarded_places(card: &FetchedCard) -> BTreeSet<String> {
    let schemes = card.reliable_card().map(|card| card.model().security_schemes.clone());
    let place = |scheme| match scheme {
        Scheme::ApiKey(key) => Some(format!("{} {:?}", key.location, key.name)),
        _ => None,
    };
    schemes.into_iter().flatten().filter_map(|(_, entry)| place(entry.scheme?)).collect()
}

/// Why `candidate` may not replace the card in use without approval.
pub(super) fn approval_reason(
    spec: &AgentSpec,
    record: &Record,
    candidate: &FetchedCard,
) -> Option<String> {
    let current = record.current.as_ref()?;
    let areas: BTreeSet<_> = differences(current, candidate)
        .into_iter()
        .map(|d| d.area)
        .filter(|area| area != "other")
        .collect();
    if !areas.is_empty() && (spec.pins_keys() || record.ever_approved) {
        let subject = if spec.kind == AgentKind::Mcp { "server" } else { "card" };
        return Some(format!(
            "the {subject} changed its {}",
            areas.into_iter().collect::<Vec<_>>().join(", ")
        ));
    }
    new_exposure((spec, current), (spec, candidate), None)
}

/// Where the `new` settings and card would take a credential that the `old` ones did not.
/// `typed` is an origin that an operator has chosen for it.
pub(crate) fn new_exposure(
    old: (&AgentSpec, &FetchedCard),
    new: (&AgentSpec, &FetchedCard),
    typed: Option<String>,
) -> Option<String> {
    if new.0.forwards()
        && let Some(place) = forwarded_places(new.1).difference(&forwarded_places(old.1)).next()
    {
        return Some(format!("the card would have callers' {place} forwarded to the agent"));
    }
    let mut known = credential_origins(old.0, old.1);
    known.extend(typed);
    let origin =
        credential_origins(new.0, new.1).into_iter().find(|origin| !known.contains(origin));
    origin
        .filter(|_| new.0.has_credential())
        .map(|origin| format!("the card would take the agent's credential to {origin}"))
}

/// Adopts `candidate`, sets it aside for approval, or finds that it is the card in use.
pub(crate) fn adopt_or_hold(spec: &AgentSpec, record: &mut Record, candidate: &FetchedCard) {
    // A card with one more signer counts as new, because that signature is needed once the old key goes.
    let signers = |seen: &FetchedCard| {
        let signatures = seen.card().map(|card| card.model().signatures.clone());
        signatures.into_iter().flatten().map(|jws| jws.protected).collect::<Vec<_>>()
    };
    let is_same = |seen: &FetchedCard| {
        (&seen.identity, &seen.signature) == (&candidate.identity, &candidate.signature)
            && (seen.version.hash == candidate.version.hash || signers(seen) == signers(candidate))
    };
    let keep_validators = |seen: &mut FetchedCard| {
        (seen.etag, seen.last_modified) = (candidate.etag.clone(), candidate.last_modified.clone());
        // Format 1 stored the query too, which may hold a key.
        seen.url = super::without_query(&seen.url);
    };
    if let Some(current) = record.current.as_mut().filter(|current| is_same(current)) {
        keep_validators(current);
        record.pending = None;
    } else if approval_reason(spec, record, candidate).is_none() {
        record.adopt(candidate.clone());
    } else if let Some(pending) = record.pending.as_mut().filter(|pending| is_same(pending)) {
        keep_validators(pending);
    } else {
        record.pending = Some(candidate.clone());
    }
}
