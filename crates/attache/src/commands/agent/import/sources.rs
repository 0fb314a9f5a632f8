//! Reads what `agent import` is given into the agents to add.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use attache_gateway::AgentBody;
use attache_protocol::{AgentCard, Json};
use attache_transport::internal::{Http, Reference};
use attache_transport::{Call, Credential, Egress, Tls};
use http::HeaderMap;
use serde_json::Value;
use url::Url;

use super::{Candidate, Fate};
use crate::commands::mcp::format_of_servers;
use crate::failure::{self, Failure};
use crate::input::{Secret, read_text, utf8};
use crate::output::{Output, one_line};

const MOST_DOCUMENTS: usize = 10_000;
const LARGEST_DOCUMENT: usize = 64 << 20;

pub(super) struct Reader {
    http: Http,
    /// The typed catalog's origin, and the token for it.
    home: Option<(url::Origin, Secret)>,
    pub(super) visited: HashSet<Url>,
    added: HashSet<String>,
    pub(super) found: Vec<Candidate>,
    out: Output,
}

impl Reader {
    /// Only the typed host may be private beyond what `egress` allows.
    pub(super) async fn read(
        source: &str,
        mut egress: Egress,
        bearer: Option<Secret>,
        out: Output,
    ) -> Result<Vec<Candidate>, Failure> {
        let is_local = source == "-" || Path::new(source).exists() || source.ends_with(".txt");
        let mut place = match source.parse() {
            _ if is_local => file_url(Path::new(source))?,
            Ok(Reference::Url(url)) => url,
            Ok(Reference::File(path)) => file_url(&path)?,
            Err(_) => return Err(Failure::usage(format!("{source:?} is no file, folder or URL"))),
        };
        if let Some(host) = place.host_str() {
            egress = egress.allow_host(host);
            if place.path() == "/" {
                place.set_path("/.well-known/ai-catalog.json");
            }
        }
        let (http, home) = (
            Http::new(egress.proxy_from_env(), Tls::default()),
            bearer.map(|key| (place.origin(), key)),
        );
        let (visited, added, found) = Default::default();
        let mut reader = Self { http, home, visited, added, found, out };
        if Path::new(source).is_dir() {
            reader.folder(Path::new(source))?;
        } else if source == "-" {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes)?;
            reader.document(&utf8(&bytes, &"standard input")?, &place).await?;
        } else {
            let text = reader.fetch(&place).await?;
            reader.document(&text, &place).await?;
        }
        Ok(reader.found)
    }

    fn token_for(&self, url: &Url) -> Option<String> {
        let (_, token) = self.home.as_ref().filter(|(origin, _)| *origin == url.origin())?;
        Some(token.expose().into())
    }

    pub(super) async fn fetch(&mut self, url: &Url) -> Result<String, Failure> {
        self.visited.insert(url.clone());
        if let Some(path) = path_of(url) {
            return read_text(&path);
        }
        if self.visited.len() > MOST_DOCUMENTS {
            return Err(Failure::other(format!(
                "an import reads at most {MOST_DOCUMENTS} documents"
            )));
        }
        self.out.note(one_line(&format!("Reading {}", shown(url))));
        let mut call = Call::default();
        if let Some(token) = self.token_for(url) {
            call = call.with_credential(&Credential::Bearer(token), &AgentCard::default())?;
        }
        let fetched =
            self.http.get(url, &HeaderMap::new(), call.to_send().0, LARGEST_DOCUMENT).await?;
        let problem = format!("{} answered {}", shown(url), fetched.status);
        match fetched.status.as_u16() {
            200 => utf8(&fetched.body, &shown(url)),
            401 | 403 => {
                Err(Failure::new(failure::AUTH_FAILED, problem).hint("give a token with --bearer"))
            }
            _ => Err(Failure::new(failure::UNREACHABLE, problem)
                .hint("give the catalog's own URL; for a single agent, use `attache agent add`")),
        }
    }

    fn folder(&mut self, folder: &Path) -> Result<(), Failure> {
        let mut items = std::fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
        items.sort_by_key(std::fs::DirEntry::file_name);
        for item in items {
            let (path, name) = (item.path(), item.file_name().to_string_lossy().to_lowercase());
            match item.file_type()?.is_dir() {
                _ if name.starts_with('.') && name != ".well-known" || name == "__macosx" => {}
                true => self.folder(&path)?,
                false if name.ends_with(".json") => {
                    self.note(path.display().to_string(), self.card_at(&file_url(&path)?));
                }
                false => {}
            }
        }
        Ok(())
    }

    /// A catalog, one card, a list of URLs as lines, or a JSON array of URLs and cards.
    async fn document(&mut self, text: &str, place: &Url) -> Result<(), Failure> {
        let is_json =
            text.lines().any(|line| line.trim_start().starts_with('{') || line.trim() == "[")
                || text.trim_start().starts_with("[\"");
        let unusable =
            |cause| Failure::usage(format!("{} cannot be imported: {cause}", shown(place)));
        if let Some(format) = format_of_servers(text) {
            return Err(unusable(format!("it is {format}")).hint("use `attache mcp import`"));
        }
        let listed: Vec<String> = match serde_json::from_str::<Value>(text) {
            Ok(catalog) if catalog.get("entries").or(catalog.get("specVersion")).is_some() => {
                return self.catalog(&catalog, place, 1).await;
            }
            Ok(Value::Object(_)) => {
                self.note(shown(place), self.card_at(place));
                return Ok(());
            }
            Ok(Value::Array(_)) => {
                let mut urls = Vec::new();
                for (index, item) in serde_json::from_str::<Vec<Json>>(text)
                    .map_err(Failure::other)?
                    .iter()
                    .enumerate()
                {
                    match item.to::<String>() {
                        Ok(url) => urls.push(url),
                        Err(_) if item.as_str().starts_with('{') => {
                            self.inline_card(place, index + 1, item)
                        }
                        Err(_) => {
                            return Err(unusable(
                                "a JSON list must hold only URLs and cards".into(),
                            ));
                        }
                    }
                }
                urls
            }
            Err(error) if is_json => {
                return Err(unusable(format!("it is not valid JSON: {error}")));
            }
            _ if text.trim().is_empty() => return Err(unusable("it is empty".into())),
            _ if text.trim_start().starts_with('<') => {
                return Err(unusable("it is a web page".into()));
            }
            // Its lines would be shown as hosts, and they may hold secrets.
            _ if text.lines().any(is_setting) => {
                return Err(unusable(
                    "it looks like a settings file, and not a list of URLs".into(),
                ));
            }
            _ => text.split(['\n', '\r']).map(str::to_owned).collect(),
        };
        for line in listed {
            let line = line.split(" #").next().unwrap_or_default().trim().trim_matches('"');
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let spec = match line.parse() {
                Ok(Reference::Url(url)) => self.card_at(&url),
                Ok(Reference::File(_)) => resolve(place, line).and_then(|url| self.card_at(&url)),
                Err(error) => Err(Failure::from(error)),
            };
            self.note(line.split('?').next().unwrap_or_default().into(), spec);
        }
        Ok(())
    }

    fn inline_card(&mut self, place: &Url, number: usize, card: &Json) {
        let mut url = place.clone();
        url.set_fragment(Some(&number.to_string()));
        let spec = AgentBody {
            url: url.into(),
            card: Some(card.to_string()),
            imported: true,
            ..AgentBody::default()
        };
        self.note(format!("card {number}"), Ok(spec));
    }

    pub(super) fn card_at(&self, url: &Url) -> Result<AgentBody, Failure> {
        // With its byte order mark, if it has one: the gateway compares the text with the file.
        let card = path_of(url)
            .map(|path| read_text(&path).and_then(|_| Ok(std::fs::read_to_string(path)?)));
        let (card, bearer) = (card.transpose()?, self.token_for(url));
        Ok(AgentBody { url: url.to_string(), card, bearer, imported: true, ..AgentBody::default() })
    }

    pub(super) fn note(&mut self, source: String, spec: Result<AgentBody, Failure>) {
        match spec {
            Ok(spec) if !self.added.insert(spec.url.clone()) => {
                self.skip(source, "an earlier entry has the same URL".into());
            }
            spec => {
                let spec = spec.map_err(|failure| (Fate::Failed, failure.message));
                // A catalog's identifier ends in the name that its publisher uses.
                let name = source
                    .strip_prefix("urn:air:")
                    .and_then(|rest| rest.rsplit(':').next())
                    .map(Into::into);
                self.found.push(Candidate { source, name, spec });
            }
        }
    }

    pub(super) fn skip(&mut self, source: String, reason: String) {
        self.found.push(Candidate { source, name: None, spec: Err((Fate::Skipped, reason)) });
    }
}

/// Whether a line is `key: value`, `key:` or `key = value`.
fn is_setting(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let first = words.next().filter(|word| !word.starts_with('#'));
    first.is_some_and(|word| word.ends_with(':') || words.next() == Some("="))
}

/// Only a file on this machine may name another.
pub(super) fn resolve(place: &Url, link: &str) -> Result<Url, Failure> {
    let url = place.join(link).ok().filter(|url| {
        matches!((url.scheme(), place.scheme()), ("http" | "https", _) | ("file", "file"))
    });
    url.ok_or_else(|| {
        Failure::other(format!("{:?} is not an http or https URL", format!("{link:.100}")))
    })
}

fn file_url(path: &Path) -> Result<Url, Failure> {
    Url::from_file_path(std::path::absolute(path)?)
        .map_err(|()| Failure::usage(format!("{} is not a path that can be read", path.display())))
}

fn path_of(url: &Url) -> Option<PathBuf> {
    url.to_file_path().ok().filter(|_| url.scheme() == "file")
}

/// A query may hold a key.
fn shown(url: &Url) -> String {
    path_of(url)
        .map_or_else(|| url[..url::Position::AfterPath].into(), |path| path.display().to_string())
}
