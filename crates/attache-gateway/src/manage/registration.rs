//! From an agent's new settings to a record that can be stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use attache_transport::internal::Reference;
use serde_json::{Map, Value};
use url::Url;

use crate::access::Operator;
use crate::monitor::{CardSource, private_hosts};
use crate::problem::Problem;
use crate::registry::{Entry, EvidenceKind, Record, Registry, adopt_or_hold, new_exposure};
use crate::settings::{AgentBody, AgentKind, AgentSpec, Site};

/// Checks the settings by themselves, and against the gateway's addresses and other agents.
pub(super) fn check(
    registry: &Registry,
    site: &Site,
    name: Option<&str>,
    body: &AgentBody,
) -> Result<Arc<AgentSpec>, Problem> {
    let spec = Arc::new(AgentSpec::new(body)?);
    body.capture.map(crate::settings::CaptureTime::check).transpose()?;
    if spec.kind == AgentKind::Mcp && name.is_some_and(|name| name.ends_with('_')) {
        return Err(Problem::invalid(
            "the name of an MCP server cannot end in `_`, since its tools are called NAME__TOOL",
        ));
    }
    if spec.kind == AgentKind::Mcp && is_own_endpoint(&site.url, &spec.url) {
        return Err(Problem::invalid(
            "this is the gateway's own endpoint, whose tools it offers already",
        ));
    }
    let Some(host) = &spec.host else { return Ok(spec) };
    if site.is_own_authority(host) {
        return Err(Problem::invalid(format!(
            "{host} is the gateway's own address, and an agent's --host serves nothing else; use another name for this machine"
        )));
    }
    match registry.at_host(host) {
        Some(other) if Some(&*other) != name => {
            Err(Problem::conflict(format!("the agent {other:?} is served at {host} already")))
        }
        _ => Ok(spec),
    }
}

/// The gateway's tools would list themselves, one level deeper at each refresh.
fn is_own_endpoint(own: &Url, given: &str) -> bool {
    let Ok(Reference::Url(url)) = given.parse() else { return false };
    let is_here = |url: &Url| matches!(url.host_str(), Some("localhost" | "127.0.0.1"));
    (url.host() == own.host() || is_here(&url) && is_here(own))
        && url.port_or_known_default() == own.port_or_known_default()
        && url.path().trim_end_matches('/') == format!("{}mcp", own.path())
}

/// Whether the addresses and files in new settings may be the gateway's private ones.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Typed {
    ByGateway,
    ByTeam,
}

impl From<&Operator> for Typed {
    fn from(operator: &Operator) -> Self {
        if operator.team.is_some() { Self::ByTeam } else { Self::ByGateway }
    }
}

/// The record under new settings. What was known of an agent at another URL is dropped.
pub(super) async fn new_record(
    registry: &Registry,
    old: Option<(&AgentSpec, &Record)>,
    spec: &AgentSpec,
    typed: Typed,
) -> Record {
    let command = |spec: &AgentSpec| spec.program.as_ref().map(|program| program.command.clone());
    let same = old.filter(|(old, _)| {
        (old.kind, &old.url, command(old)) == (spec.kind, &spec.url, command(spec))
    });
    let mut record = match (same, old) {
        (Some((_, same)), _) => same.clone(),
        (None, Some((_, old))) => old.started_afresh(),
        (None, None) => Record::default(),
    };
    record.has_moved =
        old.is_some_and(|(old, record)| record.has_moved || old.address() != spec.address());
    let formerly = same.map(|(same, _)| same.typed_hosts()).unwrap_or_default();
    let new: Vec<_> = spec
        .typed_hosts()
        .into_iter()
        .filter(|host| typed == Typed::ByGateway && !formerly.contains(host))
        .collect();
    record.private_hosts.extend(private_hosts(&registry.egress_for(&[]), &new).await);
    if same.is_none_or(|(same, _)| !has_same_files(same, spec)) {
        record.local_files = typed == Typed::ByGateway
            && is_local(Some(&spec.url), &spec.card).await
            && is_local(spec.jwks.as_ref(), &spec.keys).await;
    }
    record
}

/// A new URL drops the old card, and with it the comparison that would hold a change for approval.
/// So a credential that `patch` does not give again must go nowhere new under the new card.
pub(super) fn refuse_new_exposure(
    old: &Entry,
    (spec, record): (&AgentSpec, &Record),
    body: &AgentBody,
    patch: &Map<String, Value>,
) -> Result<(), Problem> {
    let kept = body.credential_flags().into_iter().find(|(field, _)| !patch.contains_key(*field));
    let (Some((_, flag)), Some(before), Some(after)) = (kept, &old.record.current, &record.current)
    else {
        return Ok(());
    };
    let typed = if let Ok(Reference::Url(url)) = spec.url.parse() {
        Some(url.origin().ascii_serialization())
    } else {
        None
    };
    new_exposure((&old.spec, before), (spec, after), typed).map_or(Ok(()), |exposure| {
        Err(Problem::invalid(format!(
            "{exposure}; to allow that, give --{flag} again, or remove it with `--unset {flag}`"
        )))
    })
}

pub(super) fn has_same_files(old: &AgentSpec, new: &AgentSpec) -> bool {
    (&old.card, &old.jwks, &old.keys) == (&new.card, &new.jwks, &new.keys)
}

/// Whether the file that `reference` names is on this machine and holds exactly `text`. Only then
/// may the gateway read it again, since whoever gave the text has shown that they can read it.
async fn is_local(reference: Option<&String>, text: &Option<String>) -> bool {
    let Some(Ok(Reference::File(path))) = reference.map(|reference| reference.parse()) else {
        return text.is_none();
    };
    let size = text.as_ref().map(|text| text.len() as u64);
    let has_size = tokio::fs::metadata(&path)
        .await
        .is_ok_and(|file| file.is_file() && Some(file.len()) == size);
    has_size && tokio::fs::read_to_string(path).await.ok() == *text
}

/// Reads the keys and the card into a record that is not stored yet. Returns the card's lifetime.
pub(super) async fn fetch_keys_and_card(
    source: &CardSource,
    record: &mut Record,
) -> Result<Option<Duration>, Problem> {
    record.pinned_keys = source.pinned_keys(record).await.map_err(Problem::of_agent)?;
    source.verify_again(record).await?;
    if !source.spec.pins_keys() {
        record.current.iter_mut().for_each(|card| card.lapsed_signature = None);
    }
    let (card, max_age) = source.fetch(record).await.map_err(Problem::of_agent)?;
    record.forget(EvidenceKind::Card);
    adopt_or_hold(&source.spec, record, &card);
    Ok(max_age)
}

/// Finds two agents of one file that are to be served at the same host.
pub(crate) fn check_hosts(agents: &BTreeMap<String, AgentBody>) -> Result<(), Problem> {
    let mut served = BTreeMap::new();
    for (name, host) in agents.iter().filter_map(|(name, body)| Some((name, body.host.as_ref()?))) {
        if let Some(other) = served.insert(host.to_ascii_lowercase(), name) {
            return Err(Problem::invalid(format!(
                "the agents {other} and {name} have the same `host`; give each its own"
            )));
        }
    }
    Ok(())
}
