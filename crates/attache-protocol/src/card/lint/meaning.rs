//! Lints values that have the right type but are still wrong: versions, modes, security and
//! signatures.

use std::collections::HashSet;

use url::Url;

use super::{Lint, endpoints, is_current, rules};
use crate::card::fields::{self, Kind};
use crate::card::keys::Header;
use crate::card::{Generation, Loose, security};
use crate::losses::At;

pub(super) fn check(card: Loose<'_>, generation: Generation, lint: &mut Lint) {
    versions(card, generation, lint);
    modes(card, ["defaultInputModes", "defaultOutputModes"], &At::Root, lint);
    requirements(card, card, &At::Root, lint);
    let (skills, mut ids) = (At::Root.key("skills"), HashSet::new());
    for (index, skill) in card.get("skills").listed() {
        let at = skills.index(index);
        modes(skill, ["inputModes", "outputModes"], &at, lint);
        requirements(card, skill, &at, lint);
        if skill.get("id").0.as_str().is_some_and(|id| !ids.insert(id)) {
            lint.report(rules::DUPLICATE_SKILL, at.key("id"), "an earlier skill has this id");
        }
    }
    let schemes = card.spelling("securitySchemes");
    for (name, entry) in card.get("securitySchemes").members() {
        scheme(entry, is_current(card), &At::Root.key(&schemes).key(name), lint);
    }
    for (index, signature) in card.get("signatures").listed() {
        if Header::read(&signature.get("protected").text())
            .is_none_or(|header| header.kid.is_none())
        {
            let message = "`protected` is not a JWS header with a public-key algorithm and a `kid`";
            lint.report(rules::SIGNATURE_NOT_JWS, format_args!("/signatures/{index}"), message);
        }
    }
}

fn versions(card: Loose<'_>, generation: Generation, lint: &mut Lint) {
    let (interfaces, key) =
        (card.spelling("supportedInterfaces"), card.spelling("protocolVersion"));
    for (index, entry) in card.get("supportedInterfaces").listed() {
        let stated = entry.get("protocolVersion").0.as_str();
        if let Some(stated) = stated.filter(|text| !matches!(*text, "1.0" | "0.3")) {
            let at = format_args!("/{interfaces}/{index}/{}", entry.spelling("protocolVersion"));
            lint.report(
                rules::PROTOCOL_VERSION,
                at,
                format_args!("{stated:?} is neither 1.0 nor 0.3"),
            );
        }
    }
    let stated = card.get("protocolVersion");
    let (rule, message) = match stated.version() {
        _ if is_current(card) => return,
        Some((0, 3)) => return,
        _ if generation == Generation::Hybrid => {
            (rules::VERSION_WITHOUT_INTERFACES, "1.0 clients find no interface in this card")
        }
        Some((0, 1 | 2)) => (rules::PROTOCOL_VERSION, "current SDKs no longer speak this version"),
        _ if stated.is_present() => (rules::PROTOCOL_VERSION, "A2A has no such version"),
        _ => (rules::PROTOCOL_VERSION, "the card does not say which version the agent speaks"),
    };
    lint.report(rule, At::Root.key(&key), message);
}

fn modes(holder: Loose<'_>, keys: [&str; 2], at: &At<'_>, lint: &mut Lint) {
    for key in keys {
        for (index, mode) in holder.get(key).listed() {
            if let Some(mode) = mode.0.as_str().filter(|mode| !mode.contains('/')) {
                let message = format_args!("{mode:?} is not a media type");
                lint.report(
                    rules::MODE_NOT_MEDIA_TYPE,
                    at.key(&holder.spelling(key)).index(index),
                    message,
                );
            }
        }
    }
}

fn requirements(card: Loose<'_>, holder: Loose<'_>, at: &At<'_>, lint: &mut Lint) {
    for key in ["securityRequirements", "security"] {
        let spelt = holder.spelling(key);
        let list = at.key(&spelt);
        for (index, entry) in holder.get(key).listed() {
            if key != "security"
                && entry.members().next().is_some()
                && !entry.get("schemes").is_present()
            {
                let fix = r#"write {"schemes": {"NAME": {"list": ["SCOPE"]}}}"#;
                lint.report_with_fix(
                    rules::WRONG_TYPE,
                    list.index(index),
                    "1.0 clients read this as no requirement",
                    fix,
                );
            }
            for name in security::requirement(entry).schemes.keys() {
                if card.get("securitySchemes").0.get(name).is_none() {
                    lint.report(
                        rules::UNDEFINED_SCHEME,
                        list.index(index),
                        format_args!("no scheme is called {name:?}"),
                    );
                }
            }
        }
    }
}

fn scheme(entry: Loose<'_>, is_current: bool, at: &At<'_>, lint: &mut Lint) {
    let wrappers = fields::SCHEME.iter().filter(|field| entry.get(field.0).is_present()).count();
    let is_old = !matches!(Kind::Scheme03.resolved(entry.0), Kind::Record([]));
    if entry.get("scheme").0.get("$case").is_some() {
        lint.report(rules::JAVASCRIPT_OBJECT_FORM, at, "other SDKs read this scheme as empty");
    } else if security::scheme(entry).is_none() {
        lint.report(rules::SCHEME_FORM, at, "this is no scheme that A2A defines");
    } else if is_current && wrappers != 1 {
        lint.report(
            rules::SCHEME_FORM,
            at,
            "in 1.0 a scheme has one member, such as `httpAuthSecurityScheme`",
        );
    } else if !is_current && !is_old {
        lint.report(
            rules::SCHEME_FORM,
            at,
            "in 0.3 a scheme's `type` is apiKey, http, oauth2, openIdConnect or mutualTLS",
        );
    }
    let (body, path) = security::body(entry);
    let at = format!("{at}{path}");
    let place = ["location", "in"].into_iter().find_map(|key| Some((key, body.0[key].as_str()?)));
    if let Some((key, place)) =
        place.filter(|(_, place)| !["header", "query", "cookie"].contains(place))
    {
        lint.report(
            rules::API_KEY_LOCATION,
            format_args!("{at}/{key}"),
            format_args!("a key cannot be sent in {place:?}"),
        );
    }
    urls(body, &at, lint);
    let flows: Vec<_> = security::flows(body.get("flows")).collect();
    if is_current && flows.len() > 1 {
        lint.report(
            rules::SEVERAL_OAUTH_FLOWS,
            format_args!("{at}/flows"),
            "1.0 allows one flow in a scheme",
        );
    }
    for (name, flow, path) in flows {
        let at = format!("{at}/flows{path}");
        if matches!(name, "implicit" | "password") {
            lint.report(
                rules::REMOVED_OAUTH_FLOW,
                &at,
                format_args!("1.0 withdrew the {name} flow as unsafe"),
            );
        }
        urls(flow, &at, lint);
    }
}

fn urls(holder: Loose<'_>, at: &str, lint: &mut Lint) {
    for (key, value) in
        holder.members().filter(|(key, _)| key.ends_with("Url") || key.ends_with("_url"))
    {
        if let Ok(url) = Url::parse(&value.text()) {
            endpoints::check_encrypted(&url, format_args!("{at}{}", At::Root.key(key)), lint);
        }
    }
}
