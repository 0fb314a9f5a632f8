//! Predicts whether the clients that most people use would refuse a card, and why.
//!
//! Each function follows one release with its default settings, up to the point where it has picked
//! an interface. `interop/test_card_clients.py` compares them with those releases.

use serde::Serialize;
use serde_json::{Map, Value, json};
use url::{Host, Url};

use super::fields::{self, Field, Kind, Presence};
use super::{Loose, parse};
use crate::losses::At;

/// What one client does with a card.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ClientVerdict {
    /// Its name and release.
    pub client: &'static str,
    /// Why it refuses the card, if it does.
    pub refusal: Option<String>,
}

type Refusal = Result<(), String>;

/// `source` is the URL from which clients fetch the card, if that is known.
pub fn client_verdicts(card: &[u8], source: Option<&Url>) -> Vec<ClientVerdict> {
    let json = parse(card).map_err(|_| "it is not JSON".to_owned());
    let verdict = |client, read: &dyn Fn(&Value) -> Refusal| ClientVerdict {
        client,
        refusal: json
            .as_ref()
            .map_err(String::clone)
            .and_then(read)
            .err()
            .map(|why| format!("{why:.400}")),
    };
    vec![
        verdict("Python SDK 1.4.1", &|card| python_picks(&python_reads(card)?, &["JSONRPC"])),
        verdict("Python SDK 0.3.26", &python_03),
        verdict("JavaScript SDK 1.3.0", &javascript),
        verdict("Google ADK 2.17.1", &|card| adk(card, source)),
    ]
}

/// The library with which a Python SDK parses a card.
#[derive(Clone, Copy, PartialEq)]
enum Parser {
    /// Requires no field, and converts no type.
    Protobuf,
    /// Requires fields, and takes words and digits for a flag.
    Pydantic,
}

impl Parser {
    fn check(self, value: &Value, kind: Kind, at: &At<'_>) -> Refusal {
        let is_pydantic = self == Self::Pydantic;
        match (kind.resolved(value), value) {
            (Kind::Text, Value::String(_))
            | (Kind::Flag, Value::Bool(_))
            | (Kind::Object, Value::Object(_)) => Ok(()),
            (Kind::Flag, _) if is_pydantic && is_flag_word(value) => Ok(()),
            (Kind::List(inner), Value::Array(items)) => (items.iter().enumerate())
                .try_for_each(|(index, item)| self.check(item, *inner, &at.index(index))),
            (Kind::Map(inner), Value::Object(members)) => members
                .iter()
                .try_for_each(|(key, member)| self.check(member, *inner, &at.key(key))),
            // A scheme without a `type` passes for mutual TLS, which has no required field.
            (Kind::Record([]), Value::Object(scheme)) if scheme.contains_key("type") => {
                Err(format!("{at}/type is no kind of scheme"))
            }
            (Kind::Record(fields), Value::Object(_)) => self.check_record(Loose(value), fields, at),
            // Protobuf takes each character or item for the name of a field that it does not know.
            (Kind::Record(_), Value::String(_)) if !is_pydantic => Ok(()),
            (Kind::Record(fields), Value::Array(items)) if !is_pydantic => {
                let is_unknown = |name: &str| fields::find(fields, name).is_none();
                let is_ignored = items.iter().all(|item| item.as_str().is_some_and(is_unknown));
                if is_ignored { Ok(()) } else { Err(format!("{at} has the wrong type")) }
            }
            _ if matches!(at, At::Root) => Err("it is not a JSON object".into()),
            _ => Err(format!("{at} has the wrong type")),
        }
    }

    fn check_record(self, record: Loose<'_>, fields: &[Field], at: &At<'_>) -> Refusal {
        for Field(name, kind, presence) in fields {
            let (value, key) = (record.get(name), record.spelling(name));
            if value.is_present() {
                self.check(value.0, *kind, &at.key(&key))?;
            } else if self == Self::Pydantic && *presence == Presence::Required {
                return Err(format!("{} is missing", at.key(name)));
            }
        }
        let place = fields.iter().find(|it| it.0 == "in").map(|_| record.get("in").text());
        if place.is_some_and(|place| !["header", "query", "cookie"].contains(&&*place)) {
            return Err(format!("{at}/in is not header, query or cookie"));
        }
        let is_choice = fields.iter().any(|it| matches!(it.0, "mtlsSecurityScheme" | "deviceCode"));
        if is_choice && fields.iter().filter(|it| record.get(it.0).is_present()).count() > 1 {
            return Err(format!("{at} has several members, of which 1.0 allows one"));
        }
        Ok(())
    }
}

fn is_flag_word(value: &Value) -> bool {
    let words = ["0", "1", "f", "t", "n", "y", "no", "yes", "off", "on", "false", "true"];
    words.contains(&&*Loose(value).text().to_ascii_lowercase())
}

/// The card as the Python SDK 1.x has it, which first moves the fields of 0.3 to their new places.
fn python_reads(card: &Value) -> Result<Value, String> {
    let mut moved = card.as_object().ok_or("it is not a JSON object")?.clone();
    let given = |key, default: &str| card.get(key).cloned().unwrap_or(default.into());
    if !moved.contains_key("supportedInterfaces")
        && card["url"].as_str().is_some_and(|it| !it.is_empty())
    {
        let interface = |url: &Value, binding: &Value| {
            let version = given("protocolVersion", "0.3.0");
            json!({"url": url, "protocolBinding": binding, "protocolVersion": version})
        };
        let others = Loose(&card["additionalInterfaces"]).items();
        let others = others.map(|other| interface(&other.0["url"], &other.0["transport"]));
        let first = interface(&card["url"], &given("preferredTransport", "JSONRPC"));
        moved.insert("supportedInterfaces".into(), [first].into_iter().chain(others).collect());
    }
    let old_requirements = Kind::List(&Kind::Map(&Kind::List(&Kind::Text)));
    if !card["security"].is_null() && !moved.contains_key("securityRequirements") {
        Parser::Protobuf.check(&card["security"], old_requirements, &At::Root.key("security"))?;
    }
    if let Some(skills) = card.get("skills") {
        let objects = Kind::List(&Kind::Object);
        Parser::Protobuf.check(skills, objects, &At::Root.key("skills"))?;
    }
    let schemes = moved.get_mut("securitySchemes").and_then(Value::as_object_mut);
    for (name, scheme) in schemes.into_iter().flatten() {
        let members = scheme.as_object_mut();
        wrap_scheme(members.ok_or(format!("the scheme {name:?} is not an object"))?);
    }
    let moved = Value::Object(moved);
    Parser::Protobuf.check(&moved, Kind::Record(fields::CARD), &At::Root)?;
    Ok(moved)
}

/// Puts a 0.3 scheme under its 1.0 name, with one OAuth flow.
fn wrap_scheme(scheme: &mut Map<String, Value>) {
    let types = ["apiKey", "http", "oauth2", "openIdConnect", "mutualTLS"];
    let position = types.iter().position(|name| scheme.get("type").is_some_and(|it| it == name));
    let Some(Field(wrapper, ..)) = position.and_then(|at| fields::SCHEME.get(at)) else { return };
    if let Some(Value::Object(flows)) = scheme.get_mut("flows") {
        let known = ["authorizationCode", "clientCredentials", "implicit", "password"];
        let mut given =
            known.into_iter().filter(|name| flows.get(*name).is_some_and(|it| !it.is_null()));
        if let (Some(first), Some(_)) = (given.next(), given.next()) {
            flows.retain(|name, _| name == first);
        }
    }
    *scheme = Map::from_iter([((*wrapper).into(), std::mem::take(scheme).into())]);
}

fn python_picks(card: &Value, bindings: &[&str]) -> Refusal {
    let named = |entry: &Loose<'_>| bindings.contains(&&*entry.get("protocolBinding").text());
    let mut candidates = Loose(card).get("supportedInterfaces").items().filter(named).peekable();
    if candidates.peek().is_none() {
        return Err(no_binding(bindings));
    }
    let mut versions = candidates.map(|entry| entry.get("protocolVersion"));
    match versions.any(|it| it.text().is_empty() || it.version() >= Some((0, 3))) {
        true => Ok(()),
        false => Err("it wants a protocolVersion of 0.3 or later".into()),
    }
}

fn no_binding(bindings: &[&str]) -> String {
    format!("it finds no interface whose binding is written {}", bindings.join(" or "))
}

fn python_03(card: &Value) -> Refusal {
    if card["url"].is_null() && Loose(card).get("supportedInterfaces").is_present() {
        return Err("it needs 0.3's `url`; `attache card convert --to hybrid` adds that".into());
    }
    Parser::Pydantic.check(card, Kind::Record(fields::CARD_03), &At::Root)?;
    let card = Loose(card);
    let preferred = card.get("preferredTransport").text();
    let mut others = card.get("additionalInterfaces").items();
    let url = match others.find(|other| other.0["transport"] == "JSONRPC") {
        Some(other) => other.get("url"),
        None if ["", "JSONRPC"].contains(&&*preferred) => card.get("url"),
        None => return Err(no_binding(&["JSONRPC"])),
    };
    if url.text().is_empty() { Err("its `url` is empty".into()) } else { Ok(()) }
}

fn javascript(card: &Value) -> Refusal {
    // Only a card with a scheme in the 1.0 form is parsed. Any other is used as it came.
    let first_scheme = Loose(&card["securitySchemes"]).members().next();
    let is_parsed =
        first_scheme.is_some_and(|(_, it)| it.0.is_object() && it.0.get("type").is_none());
    let get = |object, key| if is_parsed { Loose(object).get(key).0 } else { &object[key] };
    let interfaces = get(card, "supportedInterfaces").as_array();
    let interfaces =
        interfaces.ok_or("it reads only `supportedInterfaces`, unless legacyCompat is on")?;
    let bindings = || interfaces.iter().map(|entry| get(entry, "protocolBinding").as_str());
    if let Some(index) = bindings().position(|name| name.is_none() && !is_parsed) {
        return Err(format!("/supportedInterfaces/{index}/protocolBinding is missing"));
    }
    let known = ["JSONRPC", "HTTP+JSON"];
    let is_known = |name: &str| known.contains(&&*name.to_ascii_uppercase());
    if bindings().flatten().any(is_known) { Ok(()) } else { Err(no_binding(&known)) }
}

/// ADK checks every address, also those that it will not call.
fn adk(card: &Value, source: Option<&Url>) -> Refusal {
    let card = python_reads(card)?;
    python_picks(&card, &["JSONRPC", "HTTP+JSON"])?;
    let addresses = Loose(&card).get("supportedInterfaces").items().map(|it| it.get("url").text());
    let addresses: Vec<_> = addresses.filter(|address| !address.is_empty()).collect();
    // Wherever a card from a file is served, its addresses can match only one origin.
    let mut home = source.map(Url::origin);
    for address in &addresses {
        let is_allowed = |url: &Url| url.scheme() == "https" || is_loopback(url);
        let url = Url::parse(address).ok().filter(is_allowed);
        let url = url.ok_or(format!("{address} is neither https nor on loopback"))?;
        let home = home.get_or_insert_with(|| url.origin());
        if url.origin() != *home {
            let home = home.ascii_serialization();
            return Err(format!(
                "it wants every address at the card's own origin, {home}, and {address} is not"
            ));
        }
    }
    if addresses.is_empty() { Err("no interface has a `url`".into()) } else { Ok(()) }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
