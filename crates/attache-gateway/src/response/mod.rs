//! The stages that everything an agent says must pass before a caller gets it.
//!
//! A whole answer is a stream of one event. Unary answers, stream events, polled tasks, list
//! entries and push notifications all go through [`ResponsePath::check`], and tool results through
//! [`ResponsePath::check_tool_result`]. The operators' rules come last, by a method of their own,
//! since for a stream they may hold an event back or give several.

mod links;
mod record;
mod rules;
mod tool;
mod verify;

use std::sync::Arc;

use attache_protocol::codec::{Repair, Repairs};
use attache_protocol::{Error, ErrorKind, Message, Part, StreamResponse, Task, TaskStatus};
use attache_store::{Receipt, Store, TaskRecord};

pub(crate) use links::LinkGuard;
use record::TaskRecorder;
pub(crate) use rules::Asked;
use rules::RuleStage;
pub(crate) use tool::as_artifact;
use verify::Verifier;

use crate::background::Background;
use crate::mcp::{McpResult, Params};
use crate::registry::{Entry, Evidence, EvidenceKind, Registry};
use crate::rules::{Matches, Rules, Subject, is_withheld};

/// What the stages need, for all calls.
pub(crate) struct Responses {
    pub(crate) store: Store,
    pub(crate) registry: Arc<Registry>,
    pub(crate) links: LinkGuard,
    pub(crate) rules: Arc<Rules>,
    pub(crate) background: Background,
}

/// What the stages found, for the receipt.
#[derive(Clone, Default)]
pub(crate) struct Findings {
    pub(crate) repairs: Repairs,
    pub(crate) violations: Vec<&'static str>,
    /// Boxed, because every idle stream has room for it.
    matches: Option<Box<Matches>>,
}

impl Findings {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.repairs.extend(other.repairs);
        other.violations.iter().for_each(|rule| self.add_violation(rule));
        other.matches.iter().for_each(|matches| self.add_matches(matches));
    }

    pub(crate) fn add_matches(&mut self, matches: &Matches) {
        if !matches.is_empty() {
            self.matches.get_or_insert_default().merge(matches);
        }
    }

    pub(crate) fn matches(&self) -> Option<&Matches> {
        self.matches.as_deref()
    }

    /// Adds the rules that matched to a receipt, with why any of them failed.
    pub(crate) fn write_in(&self, receipt: &mut Receipt) {
        self.matches.iter().for_each(|matches| matches.write_in(receipt));
    }

    fn add_violation(&mut self, rule: &'static str) {
        if !self.violations.contains(&rule) {
            self.violations.push(rule);
        }
    }
}

/// The stages for one answer, or for the events of one stream in their order.
pub(crate) struct ResponsePath {
    shared: Arc<Responses>,
    entry: Arc<Entry>,
    verifier: Verifier,
    rules: RuleStage,
    /// The calling code must store `take_change()` after each `check`, even one that failed.
    pub(crate) task: TaskRecorder,
    pub(crate) findings: Findings,
}

impl ResponsePath {
    /// `known` is the record of the task that the call is about, and `modes` the output modes that it accepts.
    pub(crate) fn new(
        shared: Arc<Responses>,
        entry: Arc<Entry>,
        (caller, asked): (&str, Asked),
        known: Option<TaskRecord>,
        modes: &[String],
    ) -> Self {
        let verifier = Verifier::new(Arc::clone(&entry.spec), known.as_ref(), modes);
        let task = TaskRecorder::new(caller, known);
        Self {
            shared,
            entry,
            verifier,
            rules: RuleStage::new(asked),
            task,
            findings: Findings::default(),
        }
    }

    /// An error means that the caller must not get `event`.
    pub(crate) async fn check(
        &mut self,
        event: &StreamResponse,
        repairs: Repairs,
    ) -> Result<(), Error> {
        // Repair. The transport's client has applied the repairs already, so they are only counted.
        self.note_repairs(repairs);
        // Verify the protocol's rules and the operator's schema.
        let broken = self.verifier.check(event, repairs.contains(Repair::FirstAppend));
        // Record the task before any refusal, since it exists at the agent and needs its owner.
        self.task.observe(&self.shared.store, &self.entry.name, event).await?;
        self.record_violations(broken)?;
        // The caller would fetch these URLs from inside its own network.
        let checked = self.shared.links.check_event(&self.entry, event).await;
        checked.map_err(|error| naming_task(error, event.ids().0))
    }

    /// Whether there are rules for this answer.
    pub(crate) fn has_rules(&mut self) -> bool {
        self.rules.prepare(&self.shared.rules, (&self.entry, &self.task.caller), |it| it).is_some()
    }

    /// Applies the rules to the next event of a stream, and returns the events that go out.
    pub(crate) async fn apply_rules_in_stream(
        &mut self,
        event: Option<StreamResponse>,
        is_last: bool,
    ) -> Result<Vec<StreamResponse>, Error> {
        let stage =
            self.rules.prepare(&self.shared.rules, (&self.entry, &self.task.caller), |it| it);
        let Some((rules, subject)) = stage else { return Ok(Vec::from_iter(event)) };
        let shown = rules.next_event(&subject, event, is_last).await;
        self.findings.add_matches(&rules.matches);
        shown.map_err(|error| naming_task(error, self.task.known().map_or("", |known| &known.id)))
    }

    /// Applies the rules to a whole answer. A task that goes on may have the end of its text held back.
    pub(crate) async fn apply_rules(&mut self, answer: &mut StreamResponse) -> Result<(), Error> {
        if self.has_rules() {
            let is_last = answer.status().is_none_or(|status| status.state.is_settled());
            let mut shown =
                Box::pin(self.apply_rules_in_stream(Some(answer.clone()), is_last)).await?;
            *answer = shown.pop().unwrap_or_default();
        }
        Ok(())
    }

    /// Applies the rules to an error, which may quote what the agent was about to say.
    pub(crate) fn redact_error(&mut self, error: &mut Error) {
        let stage =
            self.rules.prepare(&self.shared.rules, (&self.entry, &self.task.caller), |it| it);
        if let Some((rules, _)) = stage.filter(|_| !is_withheld(error)) {
            rules.redact_error(error);
            self.findings.add_matches(&rules.matches);
        }
    }

    /// Whether a rule may keep something of this tool's result from its caller.
    pub(crate) fn may_withhold_from(&mut self, call: &Params) -> bool {
        let stage =
            self.rules.prepare(&self.shared.rules, (&self.entry, &self.task.caller), of_tool(call));
        stage.is_some_and(|(rules, _)| rules.may_withhold())
    }

    pub(crate) async fn apply_rules_to_tool(
        &mut self,
        call: &Params,
        outcome: &mut Result<McpResult, Error>,
    ) {
        let stage =
            self.rules.prepare(&self.shared.rules, (&self.entry, &self.task.caller), of_tool(call));
        let Some((rules, subject)) = stage else { return };
        match outcome {
            Ok(result) => {
                if let Err(refusal) = rules.tool_result(&subject, result).await {
                    *outcome = Err(refusal);
                }
            }
            Err(error) => rules.redact_error(error),
        }
        self.findings.add_matches(&rules.matches);
    }

    /// What may still be shown of a task that `check` refused: its ids and state, and the reason.
    /// Its owner needs that much to list and cancel it.
    pub(crate) fn without_content(&self, task: &Task, refusal: Error) -> Result<Task, Error> {
        let is_known = |known: &&TaskRecord| {
            known.id == task.id
                && (refusal.kind() == ErrorKind::InvalidAgentResponse || is_withheld(&refusal))
        };
        let Some(known) = self.task.known().filter(is_known) else { return Err(refusal) };
        let why = format!("The gateway withholds this task's content: {}", refusal.message());
        let mut status = TaskStatus::default().with_state(known.state.clone());
        status.timestamp = task.status.as_ref().and_then(|status| status.timestamp);
        let status = status
            .with_message(Message::agent(format!("withheld-{}", known.id), [Part::text(why)]));
        Ok(Task::default()
            .with_id(&known.id)
            .with_context_id(&known.context_id)
            .with_status(status))
    }

    /// The same stages for the result of an MCP tool, which has no task. The tool has run by now, so
    /// a refused link is left out and the rest is passed on. Returns how many were left out.
    pub(crate) async fn check_tool_result(
        &mut self,
        result: &mut McpResult,
        repairs: Repairs,
    ) -> usize {
        self.note_repairs(repairs);
        tool::withhold_refused_links(&self.shared.links, &self.entry, result).await
    }

    /// Counts each kind of repair once for a call, however many of its events needed it.
    fn note_repairs(&mut self, repairs: Repairs) {
        let new = repairs.without(self.findings.repairs);
        if !new.is_empty() {
            self.entry.state.count_repairs(new);
            self.findings.repairs.extend(new);
        }
    }

    /// Adds broken rules to the findings and the agent's evidence, and fails if `enforce` is set.
    fn record_violations(&mut self, broken: Vec<&'static str>) -> Result<(), Error> {
        if broken.is_empty() {
            return Ok(());
        }
        let summary = broken.join("; ");
        broken.into_iter().for_each(|rule| self.findings.add_violation(rule));
        if self.entry.state.may_note_violation(&summary) {
            let (registry, entry) = (Arc::clone(&self.shared.registry), Arc::clone(&self.entry));
            let evidence = Evidence::new(EvidenceKind::Artifact, Err(summary.clone()));
            self.shared
                .background
                .spawn_to_finish(async move { registry.add_evidence(&entry, evidence).await });
        }
        if !self.entry.spec.enforce {
            return Ok(());
        }
        let message = format!("the agent's answer breaks a rule ({summary})");
        Err(Error::new(ErrorKind::InvalidAgentResponse, message))
    }
}

/// The task exists whatever is wrong with its answer, and its caller may want to cancel it.
fn naming_task(error: Error, id: &str) -> Error {
    match id {
        "" => error,
        id => Error::new(error.kind(), format!("{} (task {id:.200})", error.message())),
    }
}

fn of_tool<'a>(call: &'a Params) -> impl FnOnce(Subject<'a>) -> Subject<'a> {
    |subject| Subject { tool: &call.name, arguments: call.arguments.as_ref(), ..subject }
}
