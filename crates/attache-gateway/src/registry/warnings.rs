//! What an operator should know of an agent that works, or may work, all the same.

use attache_protocol::Scheme;

use super::{Entry, Replica};
use crate::mcp::List;
use crate::settings::fits;

pub(super) fn warnings(entry: &Entry) -> Vec<String> {
    let Ok(card) = entry.card() else { return Vec::new() };
    let (spec, routing) = (&entry.spec, entry.routing().ok());
    let gives_any_address = routing.iter().flat_map(|routing| &routing.listed).any(|interface| {
        interface.url.contains("//0.0.0.0") || interface.url.starts_with("0.0.0.0")
    });
    let names_cookie_header = card.security_schemes.values().any(|entry| {
        matches!(&entry.scheme, Some(Scheme::ApiKey(key))
            if key.location != "cookie" && key.name.eq_ignore_ascii_case("cookie"))
    });
    let fixed = [
        (
            gives_any_address && spec.endpoint.is_none(),
            "the card gives 0.0.0.0, which is an address to listen on and not one to call; correct the card, or give --endpoint",
        ),
        (
            !card.security_requirements.is_empty() && !spec.has_credential(),
            "the card asks for a credential, and the gateway has none; give one, or --forward-auth",
        ),
        (
            spec.pins_keys() && !entry.record.is_signed(),
            "keys are pinned, and none of them vouches for the whole card in use; see `attache card verify`",
        ),
        (
            names_cookie_header && spec.forwards(),
            "the card asks for the whole Cookie header, which is never forwarded; have it name one cookie, with the location `cookie`",
        ),
        (
            entry.state.has_other_files,
            "this gateway was started with another card file or key file than the cluster's, so it does not read its own again; restart it with the current files",
        ),
    ];
    let fixed = fixed.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned());
    let versions = routing.into_iter().flat_map(|routing| routing.misdeclared()).map(|spoken| {
        let (binding, version) = (spoken.binding, spoken.version);
        format!("the card names the wrong version for {binding}: the agent speaks only {version}, which the gateway uses; set `protocolVersion` to \"{version}\" on that interface")
    });
    let items = || List::ALL.into_iter().flat_map(|list| entry.items(list));
    let unknown_skills = spec.extended_skills.iter().filter(|id| {
        card.skills.iter().all(|skill| skill.id != **id)
            && items().all(|item| item.name != **id && item.id != **id)
    });
    let unknown_settings = entry.state.unknown_settings.iter().map(|name| {
        format!("the setting `{name}` is from a newer attache, and this gateway does not apply it")
    });
    of_server(entry)
        .chain(fixed)
        .chain(versions)
        .chain(super::extensions::warnings(card))
        .chain(replicas(entry))
        .chain(unknown_skills.map(|id| format!("the card has no skill {id:?} to mark as extended")))
        .chain(unknown_settings)
        .collect()
}

fn replicas(entry: &Entry) -> Vec<String> {
    let (all, mut warnings) = (entry.replicas(), Vec::new());
    for Replica { url, fault, card_differs, .. } in &all {
        warnings.extend(fault.iter().map(|fault| format!("the replica {url} is down: {fault}")));
        warnings.extend(card_differs.then(|| {
            format!("the card of the replica {url} differs from the one in use; callers see only that one")
        }));
    }
    if entry.spec.replicas.is_some() && all.iter().all(|replica| replica.weight == 0) {
        warnings.push(
            "no replica takes new work; give one a weight with `attache agent replica`".into(),
        );
    }
    warnings
}

fn of_server(entry: &Entry) -> impl Iterator<Item = String> {
    const MOST: usize = 20;
    let all = entry.offers().map_or(&[][..], |offers| &offers.warnings);
    let rest = (all.len() > MOST)
        .then(|| format!("the server's lists have {} more such faults", all.len() - MOST));
    let fits_nothing =
        |pattern: &&String| entry.items(List::Tools).iter().all(|tool| !fits(pattern, &tool.name));
    let idle = entry
        .spec
        .tools
        .iter()
        .filter(fits_nothing)
        .map(|it| format!("no tool fits --tool {it:?}"));
    all.iter().take(MOST).cloned().chain(rest).chain(idle)
}
