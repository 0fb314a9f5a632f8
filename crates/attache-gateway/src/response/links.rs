//! The stage that checks addresses which the other side would fetch: file URLs in parts, and
//! webhooks. Requests pass it too.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use attache_protocol::*;
use attache_transport::Egress;
use parking_lot::Mutex;
use url::{Host, Url};

use crate::problem::invalid;
use crate::registry::Entry;

/// Their "host" is a bucket or the like, and no address.
const STORAGE_SCHEMES: [&str; 12] =
    ["s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "wasbs", "oss", "r2", "ipfs", "artifact"];
const MAX_HOSTS: usize = 32;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// A stream may link to the same host in every event.
const LOOKUP_LIFETIME: Duration = Duration::from_secs(10);

pub(crate) struct LinkGuard {
    /// If not empty, the only hosts that file URLs may name. `*.` stands for any subdomain.
    allowed: Vec<String>,
    lookups: Mutex<HashMap<String, (Instant, Vec<IpAddr>)>>,
}

impl LinkGuard {
    pub(crate) fn new(allowed: &[String]) -> Self {
        Self {
            allowed: allowed.iter().map(|host| host.to_ascii_lowercase()).collect(),
            lookups: Mutex::default(),
        }
    }

    pub(crate) async fn check_request(
        &self,
        egress: &Egress,
        request: &Request,
    ) -> Result<(), Error> {
        let parts =
            request.send().and_then(|send| send.message.as_ref()).map(|message| &message.parts);
        let checked = self.check_links(egress, links(parts.into_iter().flatten()), &[]).await;
        checked.map_err(|problem| {
            invalid(format!("a file URL in the message is refused: {problem}"))
        })?;
        let webhook = match request {
            Request::CreateTaskPushNotificationConfig(config) => Some(config),
            _ => request.send().and_then(|send| {
                send.configuration.as_ref()?.task_push_notification_config.as_ref()
            }),
        };
        let Some(host) =
            webhook.and_then(|config| Url::parse(&config.url).ok()?.host_str().map(str::to_owned))
        else {
            return Ok(());
        };
        Box::pin(self.check_host(egress, &host))
            .await
            .map_err(|problem| invalid(format!("the webhook is refused: {problem}")))
    }

    /// Judges a link in a tool's result as a file URL, but a server may link to its own host.
    pub(super) async fn allows_tool_link(&self, entry: &Entry, link: &str) -> bool {
        let host = |url: &str| {
            let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url?.host_str().map(str::to_owned)
        };
        // Parsers disagree on where the host ends in a URL that has a backslash.
        let is_own = !link.contains('\\')
            && host(link).is_some_and(|own| Some(own) == host(&entry.spec.url));
        is_own || self.check_links(&entry.state.egress, vec![link], &[]).await.is_ok()
    }

    pub(super) async fn check_event(
        &self,
        entry: &Entry,
        event: &StreamResponse,
    ) -> Result<(), Error> {
        let links = match &event.payload {
            Some(Event::Task(task)) => links(task_parts(task)),
            Some(Event::Message(message)) => links(&message.parts),
            Some(Event::StatusUpdate(update)) => links(status_parts(&update.status)),
            Some(Event::ArtifactUpdate(update)) => {
                links(update.artifact.iter().flat_map(|artifact| &artifact.parts))
            }
            _ => return Ok(()),
        };
        self.check_answer(entry, links).await
    }

    async fn check_answer(&self, entry: &Entry, links: Vec<&str>) -> Result<(), Error> {
        if links.is_empty() {
            return Ok(());
        }
        let interfaces =
            entry.routing()?.candidates.iter().filter_map(|interface| interface.http_url().ok());
        let own: Vec<_> = interfaces.filter_map(|url| url.host_str().map(str::to_owned)).collect();
        Box::pin(self.check_links(&entry.state.egress, links, &own)).await.map_err(|problem| {
            Error::new(
                ErrorKind::InvalidAgentResponse,
                format!("a file URL in the agent's answer is refused: {problem}"),
            )
        })
    }

    /// `own` hosts need not be on the allow-list, though the egress guard still judges them.
    async fn check_links(
        &self,
        egress: &Egress,
        links: Vec<&str>,
        own: &[String],
    ) -> Result<(), String> {
        let mut hosts = BTreeSet::new();
        for link in links {
            let url = Url::parse(link).map_err(|_| "it is not an absolute URL")?;
            let host = url.host_str().unwrap_or_default().to_ascii_lowercase();
            let is_listed = |pattern: &String| {
                *pattern == host
                    || pattern.strip_prefix('*').is_some_and(|domain| host.ends_with(domain))
            };
            match url.scheme() {
                "data" | "urn" | "cid" => {}
                scheme if scheme == "file" || host.is_empty() => {
                    return Err(format!("`{scheme:.20}:` URLs name local resources"));
                }
                // Parsers disagree on where such a URL's host ends.
                _ if link.split('/').nth(2).is_none_or(|authority| authority.contains('\\')) => {
                    return Err("its host is ambiguous".into());
                }
                _ if !self.allowed.is_empty()
                    && !own.contains(&host)
                    && !self.allowed.iter().any(is_listed) =>
                {
                    return Err(format!("{host:.100} is not among the gateway's `--file-host`s"));
                }
                scheme if STORAGE_SCHEMES.contains(&scheme) => {}
                _ => drop(hosts.insert(host)),
            }
        }
        if hosts.len() > MAX_HOSTS {
            return Err(format!("the URLs name more than the limit of {MAX_HOSTS} hosts"));
        }
        if hosts.is_empty() {
            return Ok(());
        }
        futures_util::future::try_join_all(hosts.iter().map(|host| self.check_host(egress, host)))
            .await
            .map(drop)
    }

    /// A name that does not resolve passes: it may be one that only the other side knows.
    async fn check_host(&self, egress: &Egress, host: &str) -> Result<(), String> {
        let kept = self
            .lookups
            .lock()
            .get(host)
            .filter(|(time, _)| time.elapsed() < LOOKUP_LIFETIME)
            .cloned();
        let addresses = match kept {
            Some((_, addresses)) => addresses,
            None => {
                let found = tokio::time::timeout(LOOKUP_TIMEOUT, egress.resolve(host)).await;
                let addresses = found.ok().and_then(Result::ok).unwrap_or_default();
                let mut lookups = self.lookups.lock();
                if lookups.len() > 1000 {
                    lookups.clear();
                }
                lookups.insert(host.into(), (Instant::now(), addresses.clone()));
                addresses
            }
        };
        let verdicts: Vec<_> =
            addresses.iter().map(|address| egress.check(host, *address)).collect();
        // `localhost` is two addresses of one machine, of which an operator will have allowed one.
        let is_this_machine =
            addresses.iter().all(IpAddr::is_loopback) && verdicts.iter().any(Result::is_ok);
        match verdicts.into_iter().find_map(Result::err).filter(|_| !is_this_machine) {
            None => Ok(()),
            // The guard's message has the address, which a caller must not learn from the gateway's DNS.
            Some(_) if matches!(Host::parse(host), Ok(Host::Domain(_))) => Err(format!(
                "{host:.100} resolves to an address that is not public; `--allow-net` on the gateway, with its network, would allow it"
            )),
            Some(refused) => Err(refused.message().to_owned()),
        }
    }
}

fn links<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Vec<&'a str> {
    let link = |part: &'a Part| {
        if let Some(Content::Url(url)) = &part.content { Some(url.as_str()) } else { None }
    };
    parts.into_iter().filter_map(link).collect()
}

fn status_parts(status: &Option<TaskStatus>) -> impl Iterator<Item = &Part> {
    status.iter().flat_map(|status| &status.message).flat_map(|message| &message.parts)
}

fn task_parts(task: &Task) -> impl Iterator<Item = &Part> {
    let said = task.history.iter().flat_map(|message| &message.parts);
    task.artifacts
        .iter()
        .flat_map(|artifact| &artifact.parts)
        .chain(said)
        .chain(status_parts(&task.status))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn a_link_passes_only_if_it_leads_to_a_public_host_on_the_list() {
        let egress = Egress::public_only().with_resolver(Arc::new(|host| {
            let address = if host.starts_with("inside") { [10, 0, 0, 1] } else { [8, 8, 8, 8] };
            Box::pin(async move { Ok(vec![address.into()]) })
        }));
        let guard = LinkGuard::new(&["*.example".into()]);
        for (link, passes) in [
            ("https://files.example/a", true),
            ("data:text/plain,hi", true),
            ("https://inside.example/a", false),
            ("https://files.test/a", false),
            ("file:///etc/hostname", false),
            ("a/relative/path", false),
        ] {
            assert_eq!(guard.check_links(&egress, vec![link], &[]).await.is_ok(), passes, "{link}");
        }
    }
}
