//! Prometheus metrics. No label takes its value from a caller, so their number has a bound.

use std::borrow::Cow;

use attache_store::{Leg, Receipt};
use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::settings::Tier;

pub(crate) const MEDIA_TYPE: &str = prometheus_text::CONTENT_TYPE;
/// Agents that are first called after this many share one label.
const MAX_AGENTS: usize = 500;
const SECONDS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.25, 1., 2.5, 10., 30., 120., 600., 3600.];
const STORE_SECONDS: [f64; 9] = [0.0001, 0.0005, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.5, 2.5];

type Word = Cow<'static, str>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Target {
    agent: String,
    operation: Word,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Course {
    inbound_binding: Word,
    inbound_version: Word,
    upstream_binding: Word,
    upstream_version: Word,
    outcome: Word,
}

pub(super) struct Metrics {
    /// The series of each agent's label. Finding one here costs less than hashing all its labels.
    in_use: Mutex<HashMap<String, Vec<Series>>>,
    calls: Family<(Target, Course), Counter>,
    durations: Family<Target, Histogram>,
    rule_matches: Family<[(&'static str, String); 2], Counter>,
    pub(super) open_calls: Gauge,
    pub(super) store_latency: Histogram,
}

struct Series {
    operation: Word,
    course: Course,
    calls: Counter,
    durations: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            in_use: Mutex::default(),
            calls: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            rule_matches: Family::default(),
            open_calls: Gauge::default(),
            store_latency: Histogram::new(STORE_SECONDS),
        }
    }
}

impl Metrics {
    pub(super) fn count(&self, agent: &str, receipt: &Receipt) {
        for rule in &receipt.rules {
            self.rule_matches
                .get_or_create(&[("rule", rule.name.clone()), ("action", rule.action.to_string())])
                .inc();
        }
        let words = |leg: &Option<Leg>| {
            leg.clone().map(|leg| (leg.binding, leg.version)).unwrap_or_default()
        };
        let ((inbound_binding, inbound_version), (upstream_binding, upstream_version)) =
            (words(&receipt.inbound), words(&receipt.upstream));
        let outcome = receipt.error.as_ref().map_or("ok".into(), |error| error.name.clone().into());
        let course = Course {
            inbound_binding,
            inbound_version,
            upstream_binding,
            upstream_version,
            outcome,
        };
        let operation = receipt.operation.clone().unwrap_or_default();
        let count = |series: &Series| {
            series.calls.inc();
            series.durations.observe(receipt.duration_ms / 1000.0);
        };

        let mut in_use = self.in_use.lock();
        let has_label = in_use.len() < MAX_AGENTS || in_use.contains_key(agent);
        let agent = if has_label { agent } else { "(other)" };
        let mut known = in_use.get(agent).into_iter().flatten();
        if let Some(series) = known.find(|it| it.operation == operation && it.course == course) {
            return count(series);
        }
        let target = Target { agent: agent.into(), operation: operation.clone() };
        let durations = self.durations.get_or_create_owned(&target);
        let calls = self.calls.get_or_create_owned(&(target, course.clone()));
        let series = Series { operation, course, calls, durations };
        count(&series);
        in_use.entry(agent.into()).or_default().push(series);
    }

    pub(super) fn page(&self, status: &Status) -> String {
        let Self { calls, durations, open_calls, .. } = self;
        let tiers = Family::<_, Gauge>::default();
        for tier in [Tier::Listed, Tier::Probed, Tier::Verified, Tier::Trusted] {
            let count = status.tiers.iter().filter(|held| **held == tier).count();
            tiers.get_or_create(&[("tier", tier.to_string())]).set(count as i64);
        }
        let gauge = |value: usize| {
            let gauge = <Gauge>::default();
            gauge.set(value as i64);
            gauge
        };
        let mut all = Registry::with_prefix("attache");
        all.register("calls", "Calls that have ended", calls.clone());
        all.register(
            "call_duration_seconds",
            "From a call's arrival to its end",
            durations.clone(),
        );
        all.register("open_calls", "Calls and streams under way", open_calls.clone());
        all.register("agents", "Entries of the registry whose card has been read", tiers);
        all.register(
            "pending_changes",
            "Changed cards that wait for approval",
            gauge(status.pending_changes),
        );
        all.register(
            "store_writable",
            "1 while calls can be taken",
            gauge(status.is_writable.into()),
        );
        all.register(
            "unreadable_records",
            "Stored agents, keys and policies that this gateway cannot read",
            gauge(status.unreadable_records),
        );
        all.register("rule_matches", "Calls that a rule has matched", self.rule_matches.clone());
        all.register(
            "store_latency_seconds",
            "How long a call waits for its receipt to be stored",
            self.store_latency.clone(),
        );
        let agents = status
            .agents_up
            .iter()
            .map(|(agent, is_up)| (vec![("agent", agent.clone())], i64::from(*is_up)));
        all.register(
            "agent_up",
            "1 while this gateway can reach the agent or MCP server",
            gauges(agents),
        );
        let replicas = status.replicas_up.iter().map(|(agent, replica, is_up)| {
            (vec![("agent", agent.clone()), ("replica", replica.clone())], i64::from(*is_up))
        });
        all.register("replica_up", "1 while this gateway can reach the replica", gauges(replicas));
        let sinks = status.sink_lag.iter().map(|(sink, lag)| (vec![("sink", sink.clone())], *lag));
        all.register("sink_lag_events", "Events that a sink has yet to get", gauges(sinks));
        if let Some((waiting, bytes)) = status.push_backlog {
            all.register(
                "push_backlog_notifications",
                "Push notifications that wait for their webhooks",
                gauge(waiting as usize),
            );
            all.register(
                "push_backlog_bytes",
                "The size of the events that wait for webhooks",
                gauge(bytes as usize),
            );
        }
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut page, &all);
        page
    }
}

type Labels = Vec<(&'static str, String)>;

/// Values with the same labels are added up.
fn gauges(values: impl Iterator<Item = (Labels, i64)>) -> Family<Labels, Gauge> {
    let family = Family::<_, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).inc_by(value);
    }
    family
}

/// How the gateway stands at the moment of a scrape.
pub(crate) struct Status {
    /// The tier of each entry whose card has been read.
    pub(crate) tiers: Vec<Tier>,
    pub(crate) pending_changes: usize,
    pub(crate) is_writable: bool,
    pub(crate) unreadable_records: usize,
    /// Without those that an operator has disabled.
    pub(crate) agents_up: Vec<(String, bool)>,
    pub(crate) replicas_up: Vec<(String, String, bool)>,
    /// These two come from the store, and are left out while it is down.
    pub(crate) sink_lag: Vec<(String, i64)>,
    pub(crate) push_backlog: Option<(i64, i64)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_past_the_bound_share_a_label() {
        let metrics = Metrics::default();
        for number in 0..2 * MAX_AGENTS {
            metrics.count(&format!("agent{number}"), &Receipt::default());
        }
        let calls = |agent: &str| {
            let target = Target { agent: agent.into(), operation: "".into() };
            metrics.durations.get(&target).is_some()
        };
        assert_eq!(["agent499", "agent500", "(other)"].map(calls), [true, false, true]);
    }
}
