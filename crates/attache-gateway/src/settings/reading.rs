//! Reads the settings file, and the files and variables that it names.

use std::collections::BTreeMap;
use std::path::Path;

use attache_protocol::Error;
use serde::de::IgnoredAny;
use toml::Spanned;

use super::{AgentSpec, RulesFile, Settings, check_name, read_secret, read_text, with_nearest_key};
use crate::problem::invalid;

/// Says where in the file a problem is, from its offset.
type Locate<'a> = &'a dyn Fn(usize, &str) -> Error;

pub(super) fn read(path: &Path) -> Result<Settings, Error> {
    let text = read_text(path)?;
    let at = |offset: usize, problem: &str| {
        invalid(format!("{}, {}: {problem}", path.display(), place(&text, offset)))
    };
    let mut settings = toml::from_str::<Settings>(&text).map_err(|error| {
        at(error.span().map_or(0, |span| span.start), &with_nearest_key(error.message()))
    })?;
    let folder = path.parent().unwrap_or(Path::new(""));
    read_agents(&mut settings, folder, &at)?;
    read_keys_and_sinks(&mut settings, folder, &at)?;
    let data = Some(&mut settings.data).filter(|data| !data.as_os_str().is_empty());
    let authorities = settings.oidc.iter_mut().map(|oidc| oidc.ca_cert.as_mut());
    let authorities = authorities.chain(settings.sign_in.iter_mut().map(|it| it.ca_cert.as_mut()));
    for file in [data, settings.tls_cert.as_mut(), settings.tls_key.as_mut()]
        .into_iter()
        .chain(authorities)
        .flatten()
    {
        *file = folder.join(&file);
    }
    let mut no_secret = None;
    let secrets = [
        ("database-url", &mut settings.database_url),
        ("secret-key", &mut settings.secret_key),
        ("admin-token", &mut settings.admin_token),
        ("embeddings-key", &mut settings.embeddings_key),
        ("proxy", &mut settings.proxy),
        ("sign-in", settings.sign_in.as_mut().map_or(&mut no_secret, |it| &mut it.client_secret)),
    ];
    let keys = toml::from_str::<BTreeMap<Spanned<String>, IgnoredAny>>(&text).unwrap_or_default();
    for (key, secret) in secrets {
        let Some(secret) = secret else { continue };
        let offset = keys.get_key_value(key).map_or(0, |(key, _)| key.span().start);
        *secret = read_secret(secret, folder).map_err(|error| at(offset, error.message()))?;
    }
    settings.keys_in_file = keys.into_keys().map(Spanned::into_inner).collect();
    settings.inner_keys_in_file = inner_keys(&text);
    settings.rules = Some(RulesFile::parse(path, text)?);
    Ok(settings)
}

fn inner_keys(text: &str) -> Vec<String> {
    let top = toml::from_str::<BTreeMap<String, serde_json::Value>>(text).unwrap_or_default();
    let keys_of = |name: &'static str| {
        let table =
            top.get(name).map(|table| table.get(0).unwrap_or(table)).and_then(|it| it.as_object());
        table.into_iter().flat_map(|table| table.keys()).map(move |key| format!("{name}.{key}"))
    };
    ["policy", "oidc", "sign-in"].into_iter().flat_map(keys_of).collect()
}

fn read_agents(settings: &mut Settings, folder: &Path, at: Locate<'_>) -> Result<(), Error> {
    let agents = std::mem::take(&mut settings.written_agents).into_iter();
    let servers = std::mem::take(&mut settings.written_servers).into_iter();
    for (name, written) in agents.chain(servers.map(|(name, it)| (name, it.of_server()))) {
        let read = || {
            check_name(name.get_ref())?;
            let body = written.read_files(folder)?;
            AgentSpec::new(&body).map(|_| body)
        };
        let offset = name.span().start;
        let body = read().map_err(|error| at(offset, error.message()))?;
        if settings.agents.insert(name.into_inner(), body).is_some() {
            return Err(at(offset, "an agent has this name too; choose another"));
        }
    }
    Ok(())
}

fn read_keys_and_sinks(
    settings: &mut Settings,
    folder: &Path,
    at: Locate<'_>,
) -> Result<(), Error> {
    for (name, mut key) in std::mem::take(&mut settings.written_keys) {
        let failed = |error: Error| at(name.span().start, error.message());
        key.secret =
            key.secret.map(|given| read_secret(&given, folder)).transpose().map_err(failed)?;
        key.check(name.get_ref()).map_err(failed)?;
        if key.secret.is_some()
            && settings.keys.values().any(|earlier| earlier.secret == key.secret)
        {
            return Err(at(
                name.span().start,
                "another key has the same secret; give each its own",
            ));
        }
        settings.keys.insert(name.into_inner(), key);
    }
    for written in std::mem::take(&mut settings.written_sinks) {
        let (offset, mut sink) = (written.span().start, written.into_inner());
        let failed = |error: Error| at(offset, error.message());
        sink.url = read_secret(&sink.url, folder).map_err(failed)?;
        sink.secret = read_secret(&sink.secret, folder).map_err(failed)?;
        sink.check().map_err(failed)?;
        if settings.sinks.iter().any(|earlier| earlier.identity() == sink.identity()) {
            return Err(at(
                offset,
                "an earlier sink has this origin and path; give that one all its `events`",
            ));
        }
        settings.sinks.push(sink);
    }
    Ok(())
}

/// The line and the key at `offset`. The line's value is left out: it may be a secret.
fn place(text: &str, offset: usize) -> String {
    let number = text.as_bytes().iter().take(offset).filter(|byte| **byte == b'\n').count() + 1;
    let lines: Vec<_> = text.lines().take(number).map(str::trim).collect();
    let key = lines.iter().rev().find_map(|line| match line.split_once('=') {
        _ if line.starts_with("[[") => line.split_inclusive("]]").next(),
        _ if line.starts_with('[') => line.split_inclusive(']').next(),
        Some((key, _)) if !line.starts_with(['#', '"']) => Some(key.trim()),
        _ => None,
    });
    key.map_or(format!("line {number}"), |key| format!("line {number}, `{key}`"))
}
