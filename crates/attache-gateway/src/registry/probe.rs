//! Asks each interface for a task that cannot exist. Only a live agent that speaks the dialect and
//! accepts our credential answers that it is not found, and nothing happens on its side.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::card::Interface;
use attache_protocol::{Binding, Error, ErrorKind, GetTaskRequest, Request};
use attache_transport::internal::Relay;
use attache_transport::{Call, Client};
use futures_util::future::join_all;

use super::record::{Evidence, EvidenceKind, Record};
use super::{AgentSpec, Entry, Terms};
use crate::pipeline::without_secrets;
use crate::problem::Problem;
use crate::{Disclosure, Gateway};

const PATIENCE: Duration = Duration::from_secs(5);

impl Gateway {
    pub(super) async fn probe(&self, entry: Arc<Entry>) -> Result<Arc<Entry>, Problem> {
        let results = match entry.terms() {
            Ok(terms) => {
                join_all(terms.candidates.iter().map(|interface| async {
                    let outcome = self.probe_interface(&entry, terms, interface).await;
                    Evidence::new(EvidenceKind::Probe, outcome).at(interface)
                }))
                .await
            }
            Err(_) => Vec::from_iter(entry.probe_server().await),
        };
        let passed = !results.is_empty() && results.iter().all(Evidence::passed);
        entry.link.clock.lock().probed(&self.settings, passed);
        // An unchanged result is not written; the contract dates it by the clock.
        let is_known = |new: &Evidence| {
            entry
                .record
                .evidence
                .iter()
                .any(|old| *old == Evidence { time: old.time, ..new.clone() })
        };
        if results.iter().all(is_known) {
            return Ok(entry);
        }
        for failed in results.iter().filter(|result| !result.passed()) {
            tracing::warn!(
                agent = entry.name,
                url = failed.url,
                cause = failed.detail,
                "an interface fails its probe"
            );
        }
        let hash = |record: &Record| record.current.as_ref().map(|seen| seen.version.hash.clone());
        self.amend_entry(&entry, |record| {
            if hash(record) == hash(&entry.record) {
                record.forget(EvidenceKind::Probe);
                record.evidence.extend(results.iter().cloned());
            }
        })
        .await
    }

    async fn probe_interface(
        &self,
        entry: &Entry,
        terms: &Terms,
        interface: &Interface,
    ) -> Result<Option<String>, String> {
        let mut options = self.client_options(&entry.spec, Disclosure::Public);
        options.timeout = options.timeout.min(PATIENCE);
        let id = uuid::Uuid::new_v4().to_string();
        let ask = async {
            let client = Client::assemble(
                Arc::clone(&terms.card),
                std::slice::from_ref(interface),
                entry.link.http.clone(),
                &options,
            )?;
            let required = terms.card.extensions().iter().filter(|extension| extension.required);
            let call = required
                .fold(Call::default(), |call, extension| call.with_extension(&extension.uri));
            let request = Request::GetTask(GetTaskRequest::default().with_id(&id));
            match entry.link.keeper(Disclosure::Public) {
                Some(keeper) => keeper.relay(entry, &client, &call, request).await,
                None => client.relay(&call, request).await,
            }
        };
        let Err(error) = ask.await else { return Ok(None) };
        match error.kind() {
            // An agent that keeps no tasks may give either of the last two.
            ErrorKind::TaskNotFound
            | ErrorKind::InvalidParams
            | ErrorKind::UnsupportedOperation
                if is_in_protocol(interface, &error) =>
            {
                Ok(None)
            }
            ErrorKind::TaskNotFound => {
                Err("the address answers 404 as any web server would, not as an A2A agent".into())
            }
            // Without the id, the same fault reads the same each time.
            _ => entry.spec.probe_failure(error).map_err(|cause| cause.replace(&id, "ID")),
        }
    }
}

impl AgentSpec {
    /// What an error says of an agent or a server. One that turns a stranger away may be well.
    pub(super) fn probe_failure(&self, error: Error) -> Result<Option<String>, String> {
        match error.kind() {
            ErrorKind::Unauthenticated | ErrorKind::PermissionDenied if self.forward_auth => {
                Ok(Some("it is up, and wants the caller's own credential".into()))
            }
            ErrorKind::Unauthenticated | ErrorKind::PermissionDenied => {
                Err(match self.configured() {
                    Some(_) => "the agent refuses the gateway's credential".into(),
                    None => "the agent wants a credential, and the gateway has none for it".into(),
                })
            }
            _ => Err(without_secrets(error, self).to_string()),
        }
    }
}

/// Whether an agent wrote the error. A bare HTTP status could come from any web server.
fn is_in_protocol(interface: &Interface, error: &Error) -> bool {
    let is_not_found = error.kind() == ErrorKind::TaskNotFound;
    let names_a_task =
        error.message().to_lowercase().contains("task") && !error.message().contains("/tasks/");
    match interface.binding {
        Binding::JsonRpc => error.received_as().is_some_and(|code| code.starts_with('-')),
        Binding::Grpc => is_not_found || !error.details().is_empty(),
        _ => is_not_found && names_a_task || !error.details().is_empty(),
    }
}
