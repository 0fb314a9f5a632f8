//! Makes the calls to one interface, and notes the verdicts on them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use attache_protocol::card::Interface;
use attache_protocol::{AgentCard, Binding, Error, Operation, Version};
use attache_transport::internal::Target;
use serde_json::Value;
use tokio::time::Instant;

use super::Plan;
use super::catalogue::Id;
use super::checks::observe;
use super::sheet::{Sheet, Verdict};
use super::wire::{Answer, Ask, Class, NO_METHOD, Named};

/// After so many calls without an answer, an interface is left alone.
const MOST_SILENCES: usize = 3;
/// Advice names the command, since a gateway's run has no such flag.
pub(super) const WAIT_LONGER: &str = "`attache check --task-timeout` can wait longer";

pub(super) struct Probe<'a> {
    pub(super) plan: &'a Plan,
    pub(super) card: &'a AgentCard,
    pub(super) interface: &'a Interface,
    pub(super) sheet: Sheet,
    pub(super) target: Target,
    /// The first call that was refused for its credential, and the answer.
    pub(super) denial: OnceLock<String>,
    silences: AtomicUsize,
    has_tasks: AtomicBool,
    deadline: Instant,
}

impl<'a> Probe<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        card: &'a AgentCard,
        interface: &'a Interface,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let (target, sheet) = (Target::new(interface)?, Sheet::default());
        Ok(Self {
            plan,
            card,
            interface,
            sheet,
            target,
            denial: OnceLock::new(),
            silences: 0.into(),
            has_tasks: false.into(),
            deadline,
        })
    }

    pub(super) fn is_current(&self) -> bool {
        self.interface.version != Version::V0_3
    }

    /// Whether the check has a row here. No call is spent on one that has none.
    pub(super) fn has(&self, id: Id) -> bool {
        let check = &super::CHECKS[id as usize];
        check.rule(Some(self.interface.binding), self.interface.version).is_some()
    }

    /// From now on an answer may be as large as a task.
    pub(super) fn expect_tasks(&self) {
        self.has_tasks.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_tasks(&self) -> bool {
        self.has_tasks.load(Ordering::Relaxed)
    }

    /// The task timeout, or what the run has left.
    pub(super) fn work_time(&self) -> Duration {
        let left = self.deadline.saturating_duration_since(Instant::now());
        self.plan.task_timeout.min(left.max(self.plan.timeout))
    }

    /// The whole answer; of a stream, as far as its first event.
    pub(super) async fn call(&self, ask: Ask) -> Answer {
        if self.silences.load(Ordering::Relaxed) >= MOST_SILENCES {
            return Answer::unsent(self, &ask, "the interface has stopped answering");
        }
        if Instant::now() > self.deadline {
            return Answer::unsent(self, &ask, &format!("the run is out of time; {WAIT_LONGER}"));
        }
        let patience = if ask.causes_work() { self.work_time() } else { self.plan.timeout };
        let (needs_answer, patience) = (ask.patience.is_none(), ask.patience.unwrap_or(patience));
        let is_own = ask.credentials.is_none();
        let answer = ask.send(self, patience).await;
        // An open agent still guards its extended card, and may guard another tenant.
        let is_expected = answer.is_off_route
            || answer.operation == Operation::GetExtendedAgentCard && !self.plan.has_credential();
        if is_own && answer.class() == Class::Denied && !is_expected {
            self.note_denial(&answer);
        }
        if answer.class() == Class::Silent && needs_answer {
            self.silences.fetch_add(1, Ordering::Relaxed);
        }
        observe(self, &answer);
        answer
    }

    pub(super) fn note_denial(&self, answer: &Answer) {
        self.denial.get_or_init(|| format!("{} got {answer}", answer.operation));
    }

    /// Reads on until the stream is `done` or closed, or the time is up.
    pub(super) async fn follow(
        &self,
        stream: &mut Answer,
        patience: Duration,
        done: impl Fn(&Value) -> bool,
    ) {
        stream.read_until(Instant::now() + patience, done).await;
        observe(self, stream);
    }

    /// What kept the call from the agent turns a failure into a skip.
    pub(super) fn note(&self, id: Id, answer: &Answer, verdict: Verdict) {
        let verdict = match (verdict, answer.obstacle().or_else(|| self.lacks_an_option(answer))) {
            (Verdict::Fail(_), Some(obstacle)) => Verdict::Skip(obstacle),
            (verdict, _) => verdict,
        };
        self.sheet.note(id, verdict, || Some(answer.exhibit()));
    }

    /// A 0.3 agent need not have these methods (§11.1.3). Its other bindings must cover them all.
    fn lacks_an_option(&self, answer: &Answer) -> Option<String> {
        use Operation::*;
        let is_optional = matches!(
            answer.operation,
            SubscribeToTask
                | GetTaskPushNotificationConfig
                | ListTaskPushNotificationConfigs
                | DeleteTaskPushNotificationConfig
        );
        let is_rpc = self.interface.binding == Binding::JsonRpc;
        (is_optional && is_rpc && !self.is_current() && answer.is(&NO_METHOD))
            .then(|| format!("the agent lacks a method that 0.3 makes optional ({answer})"))
    }

    /// Notes whether `answer` is the error `wanted`, and if so whether it says which error it is.
    pub(super) fn expect(&self, id: Id, answer: &Answer, wanted: &Named) {
        let is_right = answer.is(wanted);
        let problem = format!("expected {}, got {answer}", wanted.as_in(self.interface.dialect()));
        self.note(id, answer, Verdict::require(is_right, problem));
        if let Some(reason) = wanted.reason.filter(|_| is_right) {
            let is_rpc = self.interface.binding == Binding::JsonRpc;
            let problem = format!("{} came without the ErrorInfo {reason}", wanted.name);
            let verdict = Verdict::require(answer.reason() == Some(reason), problem);
            self.note(if is_rpc { Id::RpcErrorInfo } else { Id::ErrorInfo }, answer, verdict);
        }
    }

    /// Makes the call, if the check applies, and expects the error `wanted`.
    pub(super) async fn refuses(&self, id: Id, ask: Ask, wanted: &Named) {
        if self.has(id) {
            self.expect(id, &self.call(ask).await, wanted);
        }
    }

    /// Makes the call, if the check applies, and expects it answered as the `plain` one was.
    pub(super) async fn makes_no_difference(&self, id: Id, ask: Ask, plain: &Answer) {
        if !self.has(id) {
            return;
        }
        if !plain.class().is_callers_error() {
            return self.sheet.skip(&[id], &format!("the plain call already gives {plain}"));
        }
        let answer = self.call(ask).await;
        let is_same = (answer.code(), answer.reason()) == (plain.code(), plain.reason());
        let problem = format!("got {answer}, where the plain call gives {plain}");
        self.note(id, &answer, Verdict::require(is_same, problem));
    }
}
