//! The stages that link a call to the one that caused it, and keep a chain within its limits.
//!
//! `token` is what an agent is given and sends back, `headers` is where that travels, and `cascade`
//! cancels the tasks beneath a canceled one. `docs/security.md` has the threat model.

pub(super) mod cascade;
mod claims;
mod headers;
mod token;

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Operation, TaskState};
use attache_store::{Delegation, Receipt, Store};
use attache_transport::Call;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use claims::ClaimStore;
pub(super) use claims::Digest;
use token::Claims;
pub(crate) use token::Tokens;

use super::cancel::TaskOwner;
use super::{CallKind, Recorder};
use crate::access::{Access, Identity, is_offered};
use crate::backend::{Principal, forwarded};
use crate::problem::store_failed;
use crate::registry::{Entry, Registry};
use crate::rules::{Asker, Party};
use crate::telemetry::SpanIds;
use crate::vault::Vault;

/// A call stores a receipt within a second, so one that has none after this died with its gateway.
const RECEIPT_EXPECTED_WITHIN: Duration = Duration::from_secs(10);
/// How many agents an error names at each end of a long path.
const PATH_ENDS: usize = 16;

pub(crate) struct Chains {
    pub(crate) tokens: Tokens,
    pub(crate) claims: ClaimStore,
    pub(crate) store: Store,
    pub(crate) vault: Vault,
    pub(crate) registry: Arc<Registry>,
    pub(crate) access: Arc<Access>,
}

/// Where a call stands in its chain, as its receipt says.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) parent: String,
    pub(super) root: String,
    pub(super) depth: u32,
}

impl Position {
    fn beneath(parent: &Receipt) -> Self {
        let root = parent.root.as_ref().unwrap_or(&parent.id).clone();
        Self { parent: parent.id.clone(), root, depth: parent.depth.unwrap_or(0) + 1 }
    }
}

/// What a call's token says.
pub(super) struct Link {
    pub(super) position: Position,
    pub(super) parent_span: Option<SpanIds>,
    parent_agent: String,
    principal: String,
    stored_claims: Option<claims::Digest>,
    pub(super) token: String,
}

/// What it takes to cancel a child's task. It is stored encrypted.
#[derive(Serialize, Deserialize)]
pub(super) struct Child {
    owner: TaskOwner,
    /// The only address that the owner's credentials may go to.
    address: String,
    depth: u32,
    /// The task that the message was for, and the message's own id. A tool call has neither.
    task: Option<String>,
    message: Option<String>,
}

impl Child {
    /// `None` for a call that starts no work.
    pub(super) fn of(
        kind: &CallKind,
        link: &Link,
        entry: &Entry,
        identity: &Identity,
        call: &Call,
        principal: Option<&Principal>,
    ) -> Option<Self> {
        let message = kind.request().and_then(|request| request.send()?.message.as_ref());
        kind.starts_work().then(|| Self {
            owner: TaskOwner {
                caller: identity.caller.name.clone(),
                level: identity.disclosure,
                // A tool call has no task to cancel, so its credentials are not kept.
                forwarded: message.map(|_| forwarded(call)).unwrap_or_default(),
                principal: message.and(principal).cloned(),
            },
            address: entry.spec.address(),
            depth: link.position.depth,
            task: message.map(|message| message.task_id.clone()).filter(|id| !id.is_empty()),
            message: message.map(|message| message.message_id.clone()),
        })
    }
}

/// How far an earlier call has come.
struct CallStatus {
    is_open: bool,
    /// It ended without the agent's answer, and may have started a task all the same.
    was_cut_off: bool,
    task: Option<String>,
}

impl Chains {
    /// A token that is bad or has expired is ignored.
    pub(super) fn link(&self, call: &Call) -> Option<Box<Link>> {
        let ((parent, claims), token) =
            headers::tokens(call.received().0).find_map(|it| Some((self.tokens.read(it)?, it)))?;
        let (root, depth) = claims.beneath.unwrap_or((parent.into_bytes(), 0));
        let root = Uuid::from_bytes(root).to_string();
        Some(Box::new(Link {
            position: Position { parent: parent.to_string(), root, depth: depth.saturating_add(1) },
            parent_span: claims.span,
            parent_agent: claims.agent.into_owned(),
            principal: claims.principal.into_owned(),
            stored_claims: claims.stored_claims,
            token: String::from_utf8_lossy(token).into(),
        }))
    }

    /// Whom the caller acts for. That takes both the token and the key of the agent that was given it.
    pub(super) async fn on_behalf_of(
        &self,
        link: Option<&Link>,
        identity: &Identity,
    ) -> Result<Option<String>, Error> {
        let rights = &identity.caller.rights;
        let why_not = match link {
            None => {
                "the call has no delegation token, or a bad or expired one; send back the `Attache-Delegation` header of the call that is being served"
            }
            Some(link) if rights.for_agent.as_ref() != Some(&link.parent_agent) => {
                "the call's delegation token was given to another agent"
            }
            Some(link) if !self.is_being_served(link).await? => {
                "the call that the delegation token came with has ended, and so has its task"
            }
            Some(link) if self.access.is_revoked(&link.principal).await? => {
                "the key of the caller that it would act for has been revoked"
            }
            Some(link) => return Ok(Some(link.principal.clone())),
        };
        if !rights.require_delegation {
            return Ok(None);
        }
        let message = format!("this key may only act for someone else, and {why_not}");
        Err(Error::new(ErrorKind::PermissionDenied, message))
    }

    /// What rules are told of a caller that has a JWT, a team or a parent.
    pub(super) async fn asker(
        &self,
        link: Option<&Link>,
        identity: &Identity,
        on_behalf_of: Option<&String>,
    ) -> Result<Arc<Asker>, Error> {
        let inherited =
            match link.and_then(|link| link.stored_claims).filter(|_| on_behalf_of.is_some()) {
                Some(digest) => self.claims.find(digest).await?,
                None => None,
            };
        Ok(Arc::new(Asker {
            claims: identity.caller.claims.clone(),
            team: identity.caller.team.clone(),
            on_behalf_of: on_behalf_of.map(|name| Party {
                name: name.clone(),
                team: self.access.team_of(name, inherited.as_deref()),
                claims: inherited,
            }),
            depth: link.map_or(0, |link| link.position.depth),
        }))
    }

    /// Whether the parent call or its task is open.
    async fn is_being_served(&self, link: &Link) -> Result<bool, Error> {
        let (Position { parent, depth, .. }, agent) = (&link.position, &link.parent_agent);
        if self.registry.get(agent).is_none_or(|entry| entry.record.disabled)
            || *depth > 1
                && self.store.is_canceled_from_above(parent).await.map_err(store_failed)?
        {
            return Ok(false);
        }
        let CallStatus { is_open, task, .. } = self.status_of(parent).await?;
        let Some(task) = task else { return Ok(is_open) };
        let task = self.store.task(agent, &task).await.map_err(store_failed)?;
        Ok(task.is_some_and(|task| !task.gone && !task.state.is_terminal()))
    }

    async fn status_of(&self, receipt: &str) -> Result<CallStatus, Error> {
        Ok(match self.store.latest_receipt(receipt).await.map_err(store_failed)? {
            Some(Receipt { open, task_id, upstream, error, .. }) => {
                let cuts = ["InterruptedError", "TimeoutError", "UnavailableError"];
                let is_cut = error.is_some_and(|error| cuts.contains(&error.name.as_str()));
                CallStatus {
                    is_open: open,
                    was_cut_off: is_cut && upstream.is_some(),
                    task: task_id,
                }
            }
            None => {
                let is_recent = |id| token::age(id) < RECEIPT_EXPECTED_WITHIN;
                let is_open = receipt.parse().is_ok_and(is_recent);
                CallStatus { is_open, was_cut_off: !is_open, task: None }
            }
        })
    }

    /// Refuses a call that is past a limit. `child` is given for a send or a tool call, which is
    /// stored so that a cancellation can find it, and counted unless it was when it was held.
    pub(super) async fn admit(
        &self,
        link: &Link,
        receipt: &Receipt,
        identity: &Identity,
        child: Option<Child>,
        was_counted: bool,
    ) -> Result<(), Error> {
        let (policy, Position { parent, root, depth }) =
            (self.registry.policy(), link.position.clone());
        let limit = match child {
            _ if depth > policy.max_hops => format!("{} hops (max-hops)", policy.max_hops),
            None => return Ok(()),
            Some(child) => {
                let (id, agent) = (receipt.id.clone(), receipt.agent.clone());
                let (sealed, parent_agent) =
                    (self.vault.seal(&place(&id), &child)?, link.parent_agent.clone());
                let call = Delegation { id, parent, root, agent, parent_agent, sealed };
                let added = self
                    .store
                    .add_delegation(call, policy.max_calls.filter(|_| !was_counted))
                    .await;
                match (added.map_err(store_failed)?, policy.max_calls) {
                    (false, Some(most)) => format!("{most} calls (max-calls)"),
                    _ => return Ok(()),
                }
            }
        };
        let mut agents =
            self.store.agents_above(&link.position.parent).await.map_err(store_failed)?;
        agents.extend([link.parent_agent.clone(), receipt.agent.clone()]);
        let is_shown = |name: &str| {
            self.registry.get(name).is_some_and(|it| is_offered(&policy, &it, identity))
        };
        let message = format!(
            "the chain of delegation has reached its limit of {limit} on the path {}; an operator can raise it with `attache policy set`",
            path(&agents, is_shown)
        );
        Err(Error::new(ErrorKind::DelegationLimit, message))
    }

    /// Gives a send or a tool call its token. No call passes on the token that it came with.
    pub(super) fn give_token(
        &self,
        recorder: &Recorder,
        starts_work: bool,
        stored_claims: Option<claims::Digest>,
        call: &mut Call,
    ) {
        let write = || {
            let receipt = &recorder.receipt;
            let root = receipt.root.as_deref().and_then(|root| Uuid::try_parse(root).ok());
            let claims = Claims {
                beneath: root.map(Uuid::into_bytes).zip(receipt.depth),
                agent: receipt.agent.as_str().into(),
                principal: recorder.on_behalf_of.get().or(receipt.caller.as_ref())?.into(),
                span: recorder.span_ids(),
                stored_claims,
            };
            let mut entry = String::with_capacity(128);
            entry.push_str(headers::ENTRY);
            self.tokens.write(Uuid::try_parse(&receipt.id).ok()?, &claims, &mut entry)?;
            Some(entry)
        };
        if !headers::replace(call.outgoing().0, starts_work.then(write).flatten()) {
            call.notes().losses.add("/baggage");
        }
    }
}

/// Whether a call that has been answered shows that its task has just been canceled.
pub(super) fn has_canceled(receipt: &Receipt, state: &TaskState, has_changed: bool) -> bool {
    let is_cancel = || receipt.operation.as_deref() == Some(Operation::CancelTask.name());
    match state {
        TaskState::Canceled => has_changed || receipt.is_send() || is_cancel(),
        // An agent may accept a cancellation before its task shows it.
        state => !state.is_terminal() && is_cancel(),
    }
}

fn place(receipt: &str) -> String {
    format!("delegation {receipt}")
}

fn path(agents: &[String], is_shown: impl Fn(&str) -> bool) -> String {
    let mut names: Vec<_> =
        agents.iter().map(|name| if is_shown(name) { name } else { "(hidden)" }).collect();
    if names.len() > 2 * PATH_ENDS + 1 {
        names.splice(PATH_ENDS..names.len() - PATH_ENDS, ["..."]);
    }
    names.join(" -> ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_only_what_the_caller_may_see_and_stays_short() {
        let agents = ["planner", "payroll", "mail"].map(String::from);
        assert_eq!(path(&agents, |name| name != "payroll"), "planner -> (hidden) -> mail");
        let long = Vec::from_iter((0..1000).map(|hop| hop.to_string()));
        assert!(path(&long, |_| true).contains(" 14 -> 15 -> ... -> 984 -> 985 "));
    }

    #[test]
    fn only_a_cancellation_that_is_new_or_asked_for_goes_down_the_chain() {
        for (operation, state, has_changed, expected) in [
            ("CancelTask", TaskState::Canceled, false, true),
            ("CancelTask", TaskState::Working, false, true),
            ("CancelTask", TaskState::Completed, true, false),
            ("SendMessage", TaskState::Canceled, false, true),
            ("SendMessage", TaskState::Working, true, false),
            ("GetTask", TaskState::Canceled, true, true),
            ("GetTask", TaskState::Canceled, false, false),
        ] {
            let receipt = Receipt { operation: Some(operation.into()), ..Receipt::default() };
            assert_eq!(
                has_canceled(&receipt, &state, has_changed),
                expected,
                "{operation} {state}"
            );
        }
    }
}
