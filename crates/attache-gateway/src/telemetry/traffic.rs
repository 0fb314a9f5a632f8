//! Calls, errors, latency and the use of 0.3 over time. They are counted in memory, and added to
//! the store every few seconds.

use std::time::Duration;

use attache_protocol::{ErrorKind, Timestamp};
use attache_store::{Counter, Counts, Delivery, Leg, Receipt, Step, Store, Subject};
use foldhash::HashMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::problem::Problem;

pub(super) const STORE_EVERY: Duration = Duration::from_secs(10);
/// Durations are counted in classes, each a quarter of a doubling wide, from this one up.
const SHORTEST_MS: f64 = 0.1;
/// The class of streams, notifications and refusals, whose durations are no latency.
const UNTIMED: u8 = u8::MAX;

#[derive(Default)]
pub(super) struct Uncounted(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    all: Recent,
    teams: HashMap<String, Recent>,
}

#[derive(Default)]
struct Recent {
    durations: std::collections::BTreeMap<u8, Counts>,
    /// Each with the time of its last call.
    agents: HashMap<String, (Counts, Timestamp)>,
    callers: HashMap<String, (Counts, Timestamp)>,
}

impl Uncounted {
    pub(super) async fn store(&self, store: &Store) {
        // Until the store is back, the counts wait.
        if store.health().is_err() {
            return;
        }
        let Pending { all, teams } = std::mem::take(&mut *self.0.lock());
        // The name of a stored key has no colon.
        let keys = all.callers.iter().filter(|(name, _)| !name.contains(':'));
        let uses = Vec::from_iter(keys.map(|(name, (_, last))| (name.clone(), *last)));
        let mut rows = all.into_rows(None);
        rows.extend(teams.into_iter().flat_map(|(team, recent)| recent.into_rows(Some(&team))));
        if !rows.is_empty()
            && let Err(error) =
                store.count(Timestamp::now(), rows).await.and(store.note_key_uses(uses).await)
        {
            tracing::warn!(%error, "the last calls are missing from the console's overview");
        }
    }

    pub(super) fn add(&self, agent: &str, receipt: &Receipt) {
        let Pending { all, teams } = &mut *self.0.lock();
        all.add(agent, receipt);
        // A caller's team must not learn that an agent exists which is closed to it.
        let is_absent = receipt
            .error
            .as_ref()
            .is_some_and(|error| error.name == ErrorKind::AgentNotFound.name());
        let of_caller =
            receipt.caller_team.as_ref().filter(|team| Some(*team) != receipt.team.as_ref());
        for (team, agent) in [
            (receipt.team.as_ref(), agent),
            (of_caller, if is_absent { "(unknown)" } else { agent }),
        ] {
            team.into_iter()
                .for_each(|team| teams.entry(team.clone()).or_default().add(agent, receipt));
        }
    }
}

impl Recent {
    fn into_rows(self, team: Option<&str>) -> Vec<(Subject, String, Counts)> {
        let row = |subject: Subject, name: &str, counts| {
            let (subject, prefix) = subject.of_team(team);
            (subject, prefix + name, counts)
        };
        let durations = self
            .durations
            .iter()
            .map(|(class, counts)| row(Subject::Duration, &class.to_string(), *counts));
        let agents =
            self.agents.iter().map(|(name, (counts, _))| row(Subject::Agent, name, *counts));
        let callers =
            self.callers.iter().map(|(name, (counts, _))| row(Subject::Caller, name, *counts));
        durations.chain(agents).chain(callers).collect()
    }

    fn add(&mut self, agent: &str, receipt: &Receipt) {
        let is_old = |leg: &Option<Leg>| leg.as_ref().is_some_and(|leg| leg.version == "0.3");
        let (inbound, upstream) = (is_old(&receipt.inbound), is_old(&receipt.upstream));
        let one =
            |old: bool| Counts { calls: 1, errors: receipt.has_failed().into(), old: old.into() };
        let class = match receipt.delivery {
            _ if receipt.error.is_some() && receipt.upstream.is_none() => UNTIMED,
            Delivery::Unary => (4.0 * (receipt.duration_ms / SHORTEST_MS).log2()).round() as u8,
            _ => UNTIMED,
        };
        let caller = receipt.caller.as_deref().unwrap_or("(refused)");
        let Self { durations, agents, callers } = self;
        *durations.entry(class).or_default() += one(inbound || upstream);
        for (all, name, old) in [(agents, agent, upstream), (callers, caller, inbound)] {
            match all.get_mut(name) {
                Some((counts, last)) => {
                    *counts += one(old);
                    *last = receipt.time.max(*last);
                }
                None => drop(all.insert(name.into(), (one(old), receipt.time))),
            }
        }
    }
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub(crate) enum Period {
    #[default]
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "24h")]
    Day,
    #[serde(rename = "7d")]
    Week,
    #[serde(rename = "30d")]
    Month,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Traffic {
    total: Interval,
    /// Steps of equal length, oldest first. The last has not ended.
    series: Vec<Interval>,
    /// The 100 that called most in 0.3, and then most of all.
    callers: Vec<Party>,
    /// The 100 that were called most in 0.3, and then most of all.
    agents: Vec<Party>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Interval {
    start: Timestamp,
    calls: i64,
    /// Calls that ended in an error, or with a task that had failed or was rejected.
    errors: i64,
    /// Calls with 0.3 on either side.
    v03: i64,
    /// The median time of the calls with one answer, within 10%.
    p50_ms: Option<f64>,
    p95_ms: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Party {
    name: String,
    calls: i64,
    errors: i64,
    /// Calls with 0.3 on this party's side.
    v03: i64,
    last_v03: Option<Timestamp>,
}

impl Interval {
    fn of(start: i64, counters: &[&Counter]) -> Self {
        let (mut sum, mut timed) = (Counts::default(), [0; UNTIMED as usize]);
        for counter in counters {
            sum += counter.counts;
            if let Some(class) = counter.name.parse().ok().and_then(|at: usize| timed.get_mut(at)) {
                *class += counter.counts.calls;
            }
        }
        let all: i64 = timed.iter().sum();
        let percentile = |percent: i64| {
            let mut so_far = 0;
            let class = timed.iter().position(|calls| {
                so_far += calls;
                so_far > 0 && so_far * 100 >= all * percent
            })?;
            Some((SHORTEST_MS * (class as f64 / 4.0).exp2() * 100.0).round() / 100.0)
        };
        Self {
            start: Timestamp::from_unix_millis(start),
            calls: sum.calls,
            errors: sum.errors,
            v03: sum.old,
            p50_ms: percentile(50),
            p95_ms: percentile(95),
        }
    }
}

pub(super) async fn read(
    store: &Store,
    team: Option<&str>,
    period: Period,
) -> Result<Traffic, Problem> {
    let (step, steps) = match period {
        Period::Hour => (Step::Minute, 60),
        Period::Day => (Step::Hour, 24),
        Period::Week => (Step::Hour, 7 * 24),
        Period::Month => (Step::Day, 30),
    };
    let since = step.floor(Timestamp::now()) - (steps - 1) * step.millis();
    let durations = store.counters(Subject::Duration, team, step, since).await?;
    let interval = |index| {
        let start = since + index * step.millis();
        let within = durations.iter().filter(|counter| counter.start.unix_millis() == start);
        Interval::of(start, &within.collect::<Vec<_>>())
    };
    let parties = async |subject| {
        let party = |Counter { name, counts, last_old, .. }| {
            let Counts { calls, errors, old } = counts;
            Party { name, calls, errors, v03: old, last_v03: last_old }
        };
        let totals = store.totals(subject, team, step, since).await;
        totals.map(|totals| totals.into_iter().map(party).collect())
    };
    Ok(Traffic {
        total: Interval::of(since, &durations.iter().collect::<Vec<_>>()),
        series: (0..steps).map(interval).collect(),
        callers: parties(Subject::Caller).await?,
        agents: parties(Subject::Agent).await?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_or_rejected_task_counts_as_a_failure() {
        let uncounted = Uncounted::default();
        for state in ["COMPLETED", "CANCELED", "FAILED", "REJECTED"] {
            let state = Some(format!("TASK_STATE_{state}"));
            uncounted.add("a", &Receipt { state, ..Receipt::default() });
        }
        let (counts, _) = uncounted.0.into_inner().all.agents["a"];
        assert_eq!(counts, Counts { calls: 4, errors: 2, old: 0 });
    }

    #[test]
    fn percentiles_are_within_a_tenth_and_leave_streams_and_refusals_out() {
        let uncounted = Uncounted::default();
        for millis in 1..=1000 {
            uncounted.add("a", &Receipt { duration_ms: millis.into(), ..Receipt::default() });
            let delivery = Delivery::Stream;
            uncounted.add("a", &Receipt { duration_ms: 1e6, delivery, ..Receipt::default() });
            let error = serde_json::from_str(r#"{"name": "UnauthenticatedError"}"#).unwrap();
            uncounted.add("a", &Receipt { error, ..Receipt::default() });
        }
        let counter = |(class, counts): (u8, Counts)| Counter {
            start: Timestamp::now(),
            name: class.to_string(),
            counts,
            last_old: None,
        };
        let counters: Vec<_> =
            uncounted.0.into_inner().all.durations.into_iter().map(counter).collect();
        let interval = Interval::of(0, &counters.iter().collect::<Vec<_>>());
        assert_eq!(interval.calls, 3000);
        assert!((interval.p50_ms.unwrap() / 500.0 - 1.0).abs() < 0.1);
        assert!((interval.p95_ms.unwrap() / 950.0 - 1.0).abs() < 0.1);
        assert_eq!(Interval::of(0, &[]).p50_ms, None);
    }
}
