//! An agent's settings as a person writes them, in flags or in the settings file.

use std::path::Path;

use attache_protocol::Error;
use attache_transport::internal::Reference;
use serde::Deserialize;
use url::Url;

use super::{AgentBody, AgentKind};
use crate::problem::invalid;
use crate::settings::files::{read_secret, read_text, unreadable};

/// Its values may name files and variables. Only the command line and the settings file make one,
/// so the gateway never opens a path for the admin API.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct AgentSettings(AgentBody);

impl AgentSettings {
    pub fn new(written: AgentBody) -> Self {
        Self(written)
    }

    /// The same settings under `[mcp.NAME]`.
    pub(crate) fn of_server(self) -> Self {
        Self(AgentBody { kind: AgentKind::Mcp, ..self.0 })
    }

    /// Replaces the names of files and variables by what they hold. Paths are relative to `folder`.
    pub fn read_files(self, folder: &Path) -> Result<AgentBody, Error> {
        let mut body = self.0;
        let inline = |reference: &mut String| {
            let beside = folder.join(&*reference);
            let path = match reference.parse()? {
                _ if beside.is_file() => beside,
                Reference::File(path) => folder.join(path),
                Reference::Url(_) => return Ok(None),
            };
            let text = std::fs::read(&path).map_err(|error| unreadable(&path, &error))?;
            let url =
                std::path::absolute(&path).ok().and_then(|path| Url::from_file_path(path).ok());
            *reference = url.map_or_else(|| path.display().to_string(), String::from);
            String::from_utf8(text)
                .map(Some)
                .map_err(|_| invalid(format!("{} is not UTF-8; save it as UTF-8", path.display())))
        };
        if !body.url.is_empty() {
            body.card = inline(&mut body.url)?;
        }
        if let Some(jwks) = &mut body.jwks {
            body.keys = inline(jwks)?;
        }
        for secret in secrets(&mut body) {
            *secret = read_secret(secret, folder)?;
        }
        for value in
            body.env.values_mut().chain(body.headers.values_mut()).filter(|value| !value.is_empty())
        {
            *value = read_secret(value, folder)?;
        }
        if !body.command.is_empty() {
            let place = folder.join(body.folder.take().unwrap_or_else(|| ".".into()));
            body.folder = Some(std::path::absolute(&place).unwrap_or(place));
        }
        let files =
            [&mut body.ca_cert, &mut body.client_cert, &mut body.client_key, &mut body.data_schema];
        for file in files.into_iter().flatten() {
            *file = read_text(&folder.join(file.trim_start_matches('@')))?;
        }
        Ok(body)
    }
}

fn secrets(body: &mut AgentBody) -> impl Iterator<Item = &mut String> {
    let own = [&mut body.bearer, &mut body.api_key, &mut body.basic];
    let extended =
        [&mut body.extended_bearer, &mut body.extended_api_key, &mut body.extended_basic];
    let oauth = [
        &mut body.client_secret,
        &mut body.refresh_token,
        &mut body.extended_client_secret,
        &mut body.extended_refresh_token,
    ];
    own.into_iter().chain(extended).chain(oauth).flatten()
}
