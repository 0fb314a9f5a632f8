//! Conformance runs, on request and on a schedule. The verdict is evidence, and the report is kept.

use std::sync::Arc;
use std::time::Duration;

use attache_check::conformance::{Level, Plan, Report, Subject};
use attache_protocol::Timestamp;
use attache_store::{Kind, Store};
use attache_transport::Call;
use attache_transport::internal::Reference;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backend::Backends;
use crate::problem::{Problem, internal};
use crate::registry::{Entry, Evidence, EvidenceKind, Registry};
use crate::settings::{Disclosure, ago};
use crate::vault::Vault;

/// Short enough that a run ends before the command that waits for it gives up.
const TASK_TIMEOUT: Duration = Duration::from_secs(25);
const MAX_AT_ONCE: usize = 4;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CheckOrder {
    #[schemars(regex(pattern = r"[^\s\u0085]"))]
    prompt: Option<String>,
    /// If true, scheduled runs use this prompt, or none, from now on. If false, there are no more.
    schedule: Option<bool>,
}

/// What is stored of an agent's runs, apart from its record, which stays in memory. It is sealed,
/// since the report may repeat the prompt and the agent's replies.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Runs {
    unscheduled: bool,
    scheduled_prompt: Option<String>,
    /// When a scheduled run last began, and the `identity` of the card then.
    claim: Option<(Timestamp, String)>,
    report: Option<Report>,
}

fn document(agent: &str) -> String {
    format!("check/{agent}")
}

/// A run without a prompt cannot see what one with a prompt found, and must not clear it.
fn failed_with_prompt(entry: &Entry, runs: &Runs) -> bool {
    entry.record.latest(EvidenceKind::Conformance).is_some_and(|run| !run.passed())
        && runs.report.as_ref().is_some_and(|run| run.prompted)
}

/// A report names the addresses that it tried, and their queries may hold a key.
fn without_queries(report: Report, entry: &Entry) -> Result<Report, Problem> {
    let hide = |text: String, query: String| text.replace(&format!("?{query}"), "");
    let text = entry.spec.queries().fold(serde_json::json!(report).to_string(), hide);
    Ok(serde_json::from_str(&text).map_err(internal)?)
}

fn card_identity(entry: &Entry) -> Option<&str> {
    entry.record.current.as_ref().map(|card| card.identity.as_str())
}

pub(crate) struct Conformance {
    pub(crate) registry: Arc<Registry>,
    pub(crate) backends: Backends,
    pub(crate) store: Store,
    pub(crate) vault: Vault,
    /// How long after an agent's last run the next is due.
    pub(crate) interval: Duration,
}

impl Conformance {
    pub(crate) async fn latest_check(&self, name: &str) -> Result<Report, Problem> {
        self.registry.require(name)?;
        self.runs(name).await?.1.report.ok_or_else(|| Problem {
            status: 404,
            code: "NotFoundError",
            message: format!("{name} has not been checked; run `attache agent check {name}`"),
        })
    }

    pub(crate) async fn check_agent(
        &self,
        by: &str,
        name: &str,
        order: CheckOrder,
    ) -> Result<Report, Problem> {
        let entry = self.registry.require(name)?;
        entry.routing().map_err(Problem::of_agent)?;
        if order.prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
            return Err(Problem::invalid("the prompt is empty; give some text, or leave it out"));
        }
        let detail = match (&order.prompt, order.schedule) {
            (Some(_), Some(true)) => Some("with a prompt, which scheduled runs will use"),
            (Some(_), Some(false)) => Some("with a prompt; there will be no scheduled runs"),
            (Some(_), None) => Some("with a prompt"),
            (None, Some(true)) => Some("scheduled runs will use no prompt"),
            (None, Some(false)) => Some("there will be no scheduled runs"),
            (None, None) => None,
        };
        self.registry.record_change(by, "agent.check", name, detail.map(String::from)).await?;
        if let Some(is_on) = order.schedule {
            let prompt = order.prompt.as_ref().filter(|_| is_on);
            let set = |runs: &mut Runs| {
                (runs.unscheduled, runs.scheduled_prompt) = (!is_on, prompt.cloned());
            };
            self.amend_runs(name, set).await?;
        }
        if order.prompt.is_none() && failed_with_prompt(&entry, &self.runs(name).await?.1) {
            let done = if order.schedule.is_some() { "the schedule is changed, but " } else { "" };
            return Err(Problem::conflict(format!(
                "{done}the last run had a prompt and failed, which a run without one cannot clear; \
                 run `attache agent check {name} --prompt TEXT`"
            )));
        }
        self.check(&entry, order.prompt).await
    }

    pub(crate) async fn forget_checks(&self, name: &str) -> Result<(), Problem> {
        while let Some(old) = self.store.document(Kind::Setting, &document(name)).await? {
            self.store.swap(Kind::Setting, &document(name), Some(&old), None).await?;
        }
        Ok(())
    }

    /// Calls go by the card in use, so the credential reaches only addresses that were accepted.
    async fn check(&self, entry: &Entry, prompt: Option<String>) -> Result<Report, Problem> {
        let routing = entry.routing().map_err(Problem::of_agent)?;
        let seen =
            entry.record.current.as_ref().ok_or_else(|| internal("the agent has no card"))?;
        let agent = self.backends.representative(entry).map_err(Problem::of_agent)?;
        let mut plan = Plan::new(agent.http.clone(), self.credentials(entry).await?);
        (plan.prompt, plan.task_timeout) = (prompt, TASK_TIMEOUT);
        plan.keys = entry.record.pinned_keys.clone();
        let discovery = match entry.spec.with_query(&seen.url).parse() {
            Ok(url @ Reference::Url(_)) if entry.spec.card.is_none() => {
                Some(plan.discover(&url).await)
            }
            _ => None,
        };
        let interfaces = agent.reachable(&routing.candidates).into_iter().map(|(_, here)| here);
        let subject = Subject { card: seen.card()?, interfaces: Ok(interfaces.collect()) };
        let report =
            without_queries(plan.run(discovery.as_ref(), Some(&subject), &|_| {}).await?, entry)?;

        let is_same_agent = |now: Arc<Entry>| {
            card_identity(&now) == card_identity(entry) && Arc::ptr_eq(&now.spec, &entry.spec)
        };
        if !self.registry.get(&entry.name).is_some_and(is_same_agent) {
            return Err(Problem::conflict(
                "the agent's card or settings changed during the run; run it again",
            ));
        }
        self.amend_runs(&entry.name, |runs| runs.report = Some(report.clone())).await?;
        if let Some(evidence) = evidence(&report) {
            if !evidence.passed() {
                tracing::warn!(
                    agent = entry.name,
                    cause = evidence.detail,
                    "a conformance run failed"
                );
            }
            self.registry.add_evidence(entry, evidence).await?;
        }
        Ok(report)
    }

    async fn credentials(&self, entry: &Entry) -> Result<Call, Problem> {
        let call = match (
            self.backends.connection(entry).tokens(Disclosure::Public),
            entry.spec.credential(Disclosure::Public),
        ) {
            (Some(tokens), _) => {
                let token = tokens.token(&entry.record).await.map_err(Problem::of_agent)?;
                entry.spec.base_call().with_header("authorization", &format!("Bearer {token}"))?
            }
            (_, Some(credential)) => {
                entry.spec.base_call().with_credential(&credential, &entry.routing()?.card)?
            }
            _ => entry.spec.base_call(),
        };
        Ok(call)
    }

    pub(crate) async fn keep_agents_checked(self: Arc<Self>) {
        let interval = self.interval;
        loop {
            tokio::time::sleep(
                (interval / 10).clamp(Duration::from_millis(250), Duration::from_mins(10)),
            )
            .await;
            let due = self.registry.all().into_iter().filter(|entry| {
                let latest = entry.record.latest(EvidenceKind::Conformance);
                // An agent that is down has failed its probe, which says enough.
                entry.is_probed()
                    && !entry.is_server()
                    && latest.is_none_or(|run| run.time < ago(interval))
            });
            let due: Vec<_> = due.collect();
            stream::iter(due)
                .for_each_concurrent(MAX_AT_ONCE, |entry| {
                    let checker = Arc::clone(&self);
                    async move {
                        if let Err(problem) = checker.check_if_due(&entry, interval).await {
                            tracing::warn!(
                                agent = entry.name,
                                cause = problem.message,
                                "a scheduled check was not made"
                            );
                        }
                    }
                })
                .await;
        }
    }

    async fn check_if_due(&self, entry: &Entry, interval: Duration) -> Result<(), Problem> {
        let (old, mut runs) = self.runs(&entry.name).await?;
        let identity = card_identity(entry).unwrap_or_default();
        let is_claimed = runs
            .claim
            .as_ref()
            .is_some_and(|(time, card)| *time > ago(interval) && card == identity);
        let would_hide = runs.scheduled_prompt.is_none() && failed_with_prompt(entry, &runs);
        if runs.unscheduled || is_claimed || would_hide {
            return Ok(());
        }
        // Of gateways that share a database, the one whose write succeeds makes the run.
        runs.claim = Some((Timestamp::now(), identity.into()));
        if self.swap_runs(&entry.name, old, &runs).await? {
            self.check(entry, runs.scheduled_prompt).await?;
        }
        Ok(())
    }

    async fn runs(&self, name: &str) -> Result<(Option<String>, Runs), Problem> {
        let text = self.store.document(Kind::Setting, &document(name)).await?;
        let sealed: Option<String> =
            text.as_deref().map(serde_json::from_str).transpose().map_err(internal)?;
        let runs = sealed.map(|sealed| self.vault.open(&document(name), &sealed)).transpose()?;
        Ok((text, runs.unwrap_or_default()))
    }

    async fn swap_runs(
        &self,
        name: &str,
        old: Option<String>,
        new: &Runs,
    ) -> Result<bool, Problem> {
        let new = serde_json::Value::from(self.vault.seal(&document(name), new)?).to_string();
        Ok(self.store.swap(Kind::Setting, &document(name), old.as_deref(), Some(&new)).await?)
    }

    async fn amend_runs(&self, name: &str, change: impl Fn(&mut Runs)) -> Result<(), Problem> {
        loop {
            let (old, mut runs) = self.runs(name).await?;
            change(&mut runs);
            if self.swap_runs(name, old, &runs).await? {
                return Ok(());
            }
        }
    }
}

/// A run that every interface turned away, or whose prompt none took, counts only if a MUST fails.
fn evidence(report: &Report) -> Option<Evidence> {
    let failures = report.failures().into_iter().filter(|check| check.level == Level::Must);
    let mut failed: Vec<_> = failures.map(|check| check.id.as_str()).collect();
    failed.dedup();
    let summary = format!(
        "{}, {} a prompt",
        report.summary,
        if report.prompted { "with" } else { "without" }
    );
    let outcome = match report.obstacle() {
        _ if !failed.is_empty() => Err(format!("{summary}: {}", failed.join(", "))),
        Some(_) => return None,
        None if report.prompt_was_refused() => return None,
        None => Ok(Some(summary)),
    };
    let version = report.interfaces.first().map(|interface| interface.version);
    Some(Evidence { version, ..Evidence::new(EvidenceKind::Conformance, outcome) })
}
