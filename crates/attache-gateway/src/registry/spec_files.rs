//! The files and variables that an agent's settings name.

use std::path::Path;

use attache_protocol::Error;
use attache_transport::internal::Reference;
use url::Url;

use super::AgentSpec;
use crate::problem::invalid;
use crate::settings::{read_secret, read_text, unreadable};

impl AgentSpec {
    /// Replaces the names of files and variables by what they hold, so that the gateway never
    /// opens a path for the admin API.
    pub fn read_files(&mut self, folder: &Path) -> Result<(), Error> {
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
        if !self.url.is_empty() {
            self.card = inline(&mut self.url)?;
        }
        if let Some(jwks) = &mut self.jwks {
            self.keys = inline(jwks)?;
        }
        for secret in self.secrets_mut() {
            *secret = read_secret(secret, folder)?;
        }
        for value in self.env.values_mut().filter(|value| !value.is_empty()) {
            *value = read_secret(value, folder)?;
        }
        if !self.command.is_empty() {
            let place = folder.join(self.folder.take().unwrap_or_else(|| ".".into()));
            self.folder = Some(std::path::absolute(&place).unwrap_or(place));
        }
        let files =
            [&mut self.ca_cert, &mut self.client_cert, &mut self.client_key, &mut self.data_schema];
        for file in files.into_iter().flatten() {
            *file = read_text(&folder.join(file.trim_start_matches('@')))?;
        }
        Ok(())
    }

    fn secrets_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let own = [&mut self.bearer, &mut self.api_key, &mut self.basic];
        let extended =
            [&mut self.extended_bearer, &mut self.extended_api_key, &mut self.extended_basic];
        let oauth = [
            &mut self.client_secret,
            &mut self.refresh_token,
            &mut self.extended_client_secret,
            &mut self.extended_refresh_token,
        ];
        own.into_iter().chain(extended).chain(oauth).flatten()
    }
}
