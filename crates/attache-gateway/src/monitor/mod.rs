//! Looks at agents: reads their cards, probes them, and runs conformance checks.
//!
//! What it finds goes to the registry as evidence. It works on a schedule, and on an operator's request.

mod conformance;
mod fetch;
mod replicas;
mod schedule;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use attache_protocol::{Error, Timestamp};
use attache_store::Store;
use attache_transport::Egress;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;

pub(crate) use conformance::{CheckOrder, Conformance};
pub(crate) use fetch::{CardSource, private_hosts};
pub(crate) use replicas::{keep_probing_replicas, look_up_replicas, note_fault};
use schedule::{Due, Fetch, Intervals, Schedule};

use crate::audit::notify;
use crate::backend::Backends;
use crate::problem::Problem;
use crate::registry::{
    Entry, Evidence, EvidenceKind, FetchedCard, Record, Registry, adopt_or_hold, interface_works,
    probe_reason, probes_to_share,
};
use crate::settings::Settings;

const TICK: Duration = Duration::from_millis(500);
const MAX_AT_ONCE: usize = 64;
/// How often a card is read in one refresh, if others keep changing the record meanwhile.
const MAX_READINGS: usize = 3;
const STORE_REPAIRS_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Monitor {
    registry: Arc<Registry>,
    backends: Backends,
    store: Store,
    egress: Egress,
    intervals: Intervals,
}

/// The monitor's own state for one agent.
struct Watched {
    schedule: Mutex<Schedule>,
    /// Its one permit is held while the agent's scheduled turn runs.
    turn: Arc<Semaphore>,
}

/// What came of reading an agent's keys and card once.
struct Reading {
    entry: Arc<Entry>,
    failure: Option<Error>,
    /// The record's cards or keys changed meanwhile, so what was read has not been stored.
    was_overtaken: bool,
}

impl Monitor {
    pub(crate) fn new(settings: &Settings, registry: Arc<Registry>, backends: Backends) -> Self {
        let (store, egress) = (backends.store.clone(), registry.egress_for(&[]));
        Self { registry, backends, store, egress, intervals: settings.into() }
    }

    fn watched(&self, entry: &Entry) -> Arc<Watched> {
        entry.state.cache.get_or_make(|| Watched {
            schedule: Mutex::new(Schedule::new(self.intervals)),
            turn: Arc::new(Semaphore::new(1)),
        })
    }

    /// Refreshes cards and probes interfaces as they fall due, a bounded number at a time.
    pub(crate) async fn keep_agents_fresh(self: Arc<Self>) {
        let slots = Arc::new(Semaphore::new(MAX_AT_ONCE));
        loop {
            tokio::time::sleep(TICK).await;
            let (now, mut waiting) = (Instant::now(), Vec::new());
            for entry in self.registry.all().into_iter().filter(|it| !it.state.runs_elsewhere) {
                let watched = self.watched(&entry);
                if let Some(server) = self.backends.server(&entry) {
                    server.close_idle_sessions();
                    // A refresh that is under way may have read the list before it changed.
                    if watched.turn.available_permits() > 0 && server.take_list_changed() {
                        watched.schedule.lock().refresh_soon();
                    }
                }
                let due = watched.schedule.lock().due(now);
                let due = due.or_else(|| self.lacks_own_probe(&entry).then_some((now, Due::Probe)));
                let turn = due.and_then(|_| Arc::clone(&watched.turn).try_acquire_owned().ok());
                waiting.extend(due.zip(turn).map(|(due, turn)| (due, turn, entry)));
            }
            waiting.sort_unstable_by_key(|((since, _), ..)| *since);
            for ((_, due), turn, entry) in waiting {
                let Ok(slot) = Arc::clone(&slots).try_acquire_owned() else { break };
                let monitor = Arc::clone(&self);
                self.backends.background.spawn_until_stop(async move {
                    let _held = (slot, turn);
                    // A failure has become evidence, and the schedule has the next try.
                    let _ = match due {
                        Due::Refresh => monitor.refresh(entry, false).await,
                        Due::Probe => monitor.probe(entry).await,
                    };
                });
            }
        }
    }

    /// Another gateway's probe says little of what this one can reach, so it makes its own soon.
    fn lacks_own_probe(&self, entry: &Entry) -> bool {
        self.store.is_shared()
            && entry.has_card()
            && entry.state.own.lock().probes_of(&entry.record).is_none()
    }

    pub(crate) async fn keep_storing_repairs(self: Arc<Self>) {
        loop {
            tokio::time::sleep(STORE_REPAIRS_EVERY).await;
            self.store_repairs().await;
        }
    }

    pub(crate) async fn store_repairs(&self) {
        for entry in self.registry.all() {
            // If the store is down, the counts wait in memory.
            if self.registry.store_repairs(&entry).await.is_err_and(|problem| problem.status == 503)
            {
                return;
            }
        }
    }

    /// Looks for the card of an agent that has none yet, on behalf of a caller.
    pub(crate) async fn ensure_card(&self, entry: Arc<Entry>) -> Arc<Entry> {
        if entry.has_card() || !self.watched(&entry).schedule.lock().allow_demand() {
            return entry;
        }
        Box::pin(self.refresh(Arc::clone(&entry), true)).await.unwrap_or(entry)
    }

    /// Notes that the card of a new agent has just been read, and may be kept for `max_age`.
    pub(crate) fn card_was_read(&self, entry: &Entry, max_age: Duration) {
        self.note_refresh(entry, &Fetch::Done { max_age: Some(max_age) }, true);
    }

    fn note_refresh(&self, entry: &Entry, fetch: &Fetch, succeeded: bool) {
        if matches!(fetch, Fetch::Done { .. }) {
            entry.state.last_checked.lock().card = Timestamp::now();
        }
        self.watched(entry).schedule.lock().refreshed(fetch, succeeded);
    }

    /// Reads the pinned keys and the card again, and probes. A failure leaves the card in use as
    /// it is. `force` asks for the card even while its cache lifetime lasts.
    pub(crate) async fn refresh(
        &self,
        mut entry: Arc<Entry>,
        force: bool,
    ) -> Result<Arc<Entry>, Problem> {
        if !entry.has_card() && entry.record.private_hosts.is_empty() {
            // A name that did not resolve at the start has only now been seen to be private or public.
            let private = private_hosts(&self.egress, &entry.spec.typed_hosts()).await;
            let note = |record: &mut Record| {
                if record.private_hosts.is_empty() {
                    record.private_hosts.clone_from(&private);
                }
            };
            if !private.is_empty() {
                entry = self.registry.amend(&entry, note).await?;
            }
        }
        let mut reading = self.read_card(entry, force).await?;
        for _ in 1..MAX_READINGS {
            if reading.was_overtaken {
                reading = self.read_card(reading.entry, true).await?;
            }
        }
        let probed = self.probe(reading.entry).await?;
        reading.failure.map_or(Ok(probed), |error| Err(Problem::of_agent(error)))
    }

    async fn read_card(&self, entry: Arc<Entry>, force: bool) -> Result<Reading, Problem> {
        let (source, mut read) = (CardSource::of(&entry, &self.backends), entry.record.clone());
        let is_outdated = |file: &Option<String>| entry.state.has_other_files && file.is_some();
        let keys = if is_outdated(&entry.spec.keys) {
            Ok(read.pinned_keys.clone())
        } else {
            source.pinned_keys(&read).await
        };
        if let Ok(keys) = &keys {
            read.pinned_keys = keys.clone();
        }
        // Even an unchanged set may hold a key that has expired since.
        if entry.spec.pins_keys() || read.pinned_keys != entry.record.pinned_keys {
            source.verify_again(&mut read).await?;
        }
        let is_fresh = !force && self.watched(&entry).schedule.lock().is_card_fresh();
        let skips = is_fresh || is_outdated(&entry.spec.card);
        let fetched = if skips { Ok(None) } else { source.fetch(&read).await.map(Some) };
        let failure = fetched.as_ref().err().or(keys.as_ref().err()).cloned();
        let (card, fetch) = match fetched.ok().flatten() {
            Some((card, max_age)) => (Some(card), Fetch::Done { max_age }),
            None => (None, Fetch::Skipped),
        };
        self.note_refresh(&entry, &fetch, failure.is_none());

        let (problem, is_shared) = (failure.as_ref().map(Error::message), self.store.is_shared());
        let apply = |record: &mut Record| {
            take_signatures(record, &read);
            card.iter().for_each(|card| adopt_or_hold(&entry.spec, record, card));
        };
        let mut after = entry.record.clone();
        apply(&mut after);
        note_card_problem(&mut after, problem);
        if json!(after) == json!(entry.record) {
            return Ok(Reading { entry, failure, was_overtaken: false });
        }
        entry.state.own.lock().card_problem = after.latest(EvidenceKind::Card).cloned();
        let was_overtaken = AtomicBool::new(false);
        let refreshed = self.registry.amend(&entry, |record| {
            // What was read here may be older than what another refresh or an approval has stored.
            let is_unchanged = record.has_same_cards(&entry.record);
            was_overtaken.store(!is_unchanged, Ordering::Relaxed);
            if is_unchanged {
                apply(record);
            }
            note_card_problem(record, problem.filter(|_| !is_shared));
        });
        let (refreshed, was_overtaken) = (refreshed.await?, was_overtaken.into_inner());
        if !was_overtaken {
            self.report_refresh(&entry, &refreshed).await?;
        }
        Ok(Reading { entry: refreshed, failure, was_overtaken })
    }

    pub(crate) async fn probe(&self, entry: Arc<Entry>) -> Result<Arc<Entry>, Problem> {
        replicas::probe_replicas(&self.backends, &entry).await;
        replicas::compare_cards(&self.backends, &entry).await;
        let results = self.backends.probe(&entry, &self.registry.policy()).await;
        // An interface that passes at the other version is in use, so it needs no early retry.
        let all_work = results.iter().all(|result| interface_works(result, &results));
        entry.state.last_checked.lock().probe = Timestamp::now();
        self.watched(&entry).schedule.lock().probed(!results.is_empty() && all_work);
        let own = if results.is_empty() {
            entry.record.probes().cloned().collect()
        } else {
            results.clone()
        };
        entry.state.own.lock().set_probes(&entry.record, own);
        if results.is_empty() || entry.record.has_probes(&results) {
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
        let is_shared = self.store.is_shared();
        let amended = self.registry.amend(&entry, |record| {
            let results =
                if is_shared { probes_to_share(record, &results) } else { results.clone() };
            if record.card_hash() == entry.record.card_hash() && !record.has_probes(&results) {
                record.set_probes(results);
            }
        });
        let probed = amended.await?;
        // An agent that passes its first probe is no news.
        if probed.is_probed() != (entry.is_probed() || entry.record.probes().count() == 0) {
            let detail = (!probed.is_probed()).then(|| probe_reason(&probed));
            let event = json!({"agent": probed.name, "up": probed.is_probed(), "detail": detail});
            notify(self.store.clone(), "health", event).await;
        }
        Ok(probed)
    }

    async fn report_refresh(&self, before: &Entry, after: &Entry) -> Result<(), Problem> {
        self.registry.keep_versions(after).await?;
        let (name, current, pending) =
            (&after.name, hash(&after.record.current), hash(&after.record.pending));
        if let Some(cause) =
            after.card_problem().filter(|cause| Some(*cause) != before.card_problem())
        {
            tracing::warn!(
                agent = name,
                cause,
                "the card cannot be read; the gateway keeps trying"
            );
        }
        if pending.is_some() && pending != hash(&before.record.pending) {
            tracing::warn!(
                agent = name,
                "a changed card waits for approval; see `attache agent diff {name}`"
            );
            notify(
                self.store.clone(),
                "drift",
                json!({"agent": name, "state": "pending", "cardHash": pending}),
            )
            .await;
        }
        if before.has_card() && current != hash(&before.record.current) {
            notify(
                self.store.clone(),
                "drift",
                json!({"agent": name, "state": "adopted", "cardHash": current}),
            )
            .await;
            self.registry.record_change("(refresh)", "agent.adopt", name, current).await?;
        }
        Ok(())
    }
}

fn hash(card: &Option<FetchedCard>) -> Option<String> {
    card.as_ref().map(|card| card.version.hash.clone())
}

/// Copies the pinned keys, and what they show of each card, from `verified`.
fn take_signatures(record: &mut Record, verified: &Record) {
    record.pinned_keys = verified.pinned_keys.clone();
    for card in record.current.iter_mut().chain(&mut record.pending) {
        let mut again = verified.current.iter().chain(&verified.pending);
        if let Some(again) = again.find(|again| again.version.hash == card.version.hash) {
            card.set_signature(again.signature.clone());
        }
    }
}

/// The same problem again keeps its date, so that it causes no write.
fn note_card_problem(record: &mut Record, problem: Option<&str>) {
    match (problem, record.latest(EvidenceKind::Card)) {
        (Some(_), Some(known)) if known.detail.as_deref() == problem => {}
        (Some(problem), _) => record.note(Evidence::new(EvidenceKind::Card, Err(problem.into()))),
        (None, _) => record.forget(EvidenceKind::Card),
    }
}
