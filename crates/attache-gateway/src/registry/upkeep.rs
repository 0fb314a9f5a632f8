//! Refreshes cards and probes interfaces as they fall due, a bounded number at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::Timestamp;
use tokio::sync::Semaphore;

use super::drift::consider;
use super::entry::Link;
use super::observe::verify;
use super::record::{Evidence, EvidenceKind, Record};
use super::{AgentKind, Entry};
use crate::problem::Problem;
use crate::{Gateway, Settings};

const TICK: Duration = Duration::from_millis(500);
const MOST_AT_ONCE: usize = 64;
/// An agent that is down is looked for this often at first, then less and less.
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// When an agent was last looked at, and is next. It is not stored.
pub(super) struct Clock {
    next_probe: Instant,
    next_refresh: Instant,
    /// The card's server said not to ask before then.
    fresh_until: Instant,
    probed_at: Timestamp,
    checked_at: Timestamp,
    checked: Option<Instant>,
    failed_probes: u32,
    failed_refreshes: u32,
    pub(super) busy: bool,
}

impl Clock {
    /// The first turns are spread over a whole interval, so that a restart causes no burst.
    pub(super) fn new(settings: &Settings) -> Self {
        let now = Instant::now();
        Self {
            next_probe: now + settings.probe_interval.0.mul_f64(fastrand::f64()),
            next_refresh: now + settings.refresh_interval.0.mul_f64(0.5 + fastrand::f64() / 2.0),
            fresh_until: now,
            probed_at: Timestamp::default(),
            checked_at: Timestamp::default(),
            checked: None,
            failed_probes: 0,
            failed_refreshes: 0,
            busy: false,
        }
    }

    pub(super) fn probed(&mut self, settings: &Settings, passed: bool) {
        self.probed_at = Timestamp::now();
        self.next_probe = next_turn(settings.probe_interval.0, &mut self.failed_probes, passed);
    }

    /// When the probes ran, and when the card was last found to be current.
    pub(super) fn last_times(&self) -> (Timestamp, Timestamp) {
        (self.probed_at, self.checked_at)
    }
}

fn next_turn(interval: Duration, failures: &mut u32, passed: bool) -> Instant {
    *failures = if passed { 0 } else { (*failures + 1).min(24) };
    let wait = if passed { interval } else { interval.min(FIRST_RETRY * (1 << (*failures - 1))) };
    Instant::now() + wait.mul_f64(0.9 + fastrand::f64() / 5.0)
}

impl Record {
    /// A key may have been revoked, or pinned, since the card in use was read.
    pub(super) async fn verify_again(&mut self, link: &Link) -> Result<(), Problem> {
        let cards = self.current.iter_mut().chain(&mut self.pending);
        for seen in cards.filter(|seen| seen.kind == AgentKind::A2a) {
            seen.set_signature(verify(seen.card()?, &self.pinned_keys, link).await?);
        }
        Ok(())
    }
}

impl Gateway {
    pub(crate) async fn keep_agents_fresh(self: Arc<Self>) {
        let slots = Arc::new(Semaphore::new(MOST_AT_ONCE));
        loop {
            tokio::time::sleep(TICK).await;
            let now = Instant::now();
            let due_since = |entry: Arc<Entry>| {
                entry.link.server.iter().for_each(|server| server.close_idle_sessions());
                let clock = entry.link.clock.lock();
                let (due, busy) = (clock.next_probe.min(clock.next_refresh), clock.busy);
                drop(clock);
                (due <= now && !busy && !entry.runs_elsewhere()).then_some((due, entry))
            };
            let mut due: Vec<_> = self.registry.all().into_iter().filter_map(due_since).collect();
            due.sort_unstable_by_key(|(since, _)| *since);
            for (_, entry) in due.into_iter().take(MOST_AT_ONCE) {
                let Ok(slot) = Arc::clone(&slots).try_acquire_owned() else { break };
                let (gateway, link) = (Arc::clone(&self), Arc::clone(&entry.link));
                let needs_refresh = {
                    let mut clock = link.clock.lock();
                    clock.busy = true;
                    clock.next_refresh <= now
                };
                self.in_background(async move {
                    let _ = if needs_refresh {
                        gateway.refresh(entry, false).await
                    } else {
                        gateway.probe(entry).await
                    };
                    link.clock.lock().busy = false;
                    drop(slot);
                });
            }
        }
    }

    /// Looks for the card of an agent that has none yet, on behalf of a caller, at most once a second.
    pub(crate) async fn ensure_card(&self, entry: Arc<Entry>) -> Arc<Entry> {
        let now = Instant::now();
        let may_look = || {
            let mut clock = entry.link.clock.lock();
            let rested = clock.checked.is_none_or(|checked| now > checked + FIRST_RETRY);
            clock.checked = if rested { Some(now) } else { clock.checked };
            rested
        };
        if entry.has_card() || !may_look() {
            return entry;
        }
        Box::pin(self.refresh(Arc::clone(&entry), true)).await.unwrap_or(entry)
    }

    /// Reads the pinned keys and the card again, and probes. A failure leaves the card in use as
    /// it is. `insist` asks for the card even while its cache lifetime lasts.
    pub(crate) async fn refresh(
        &self,
        mut entry: Arc<Entry>,
        insist: bool,
    ) -> Result<Arc<Entry>, Problem> {
        if !entry.has_card() {
            // A name that did not resolve at the start has only now been seen to be private or public.
            let private = self.private_hosts(&entry.spec.typed_hosts()).await;
            if entry.record.private_hosts.is_empty() && !private.is_empty() {
                entry = self
                    .amend_entry(&entry, |record| record.private_hosts.clone_from(&private))
                    .await?;
            }
        }
        let (spec, link, mut read) = (&entry.spec, &entry.link, entry.record.clone());
        let keys = self.pinned_keys(spec, &read, link).await;
        if let Ok(keys) = &keys {
            read.pinned_keys = keys.clone();
        }
        // Even an unchanged set may hold a key that has expired since.
        if spec.pins_keys() || read.pinned_keys != entry.record.pinned_keys {
            read.verify_again(link).await?;
        }
        let is_fresh = !insist && Instant::now() < link.clock.lock().fresh_until;
        let observed =
            if is_fresh { Ok(None) } else { self.observe(spec, &read, link).await.map(Some) };
        let failure = observed.as_ref().err().or(keys.as_ref().err()).cloned();
        let observed = observed.ok().flatten();
        self.schedule_refresh(
            link,
            failure.is_none(),
            observed.as_ref().map(|observed| observed.max_age),
        );
        let apply = |record: &mut Record| {
            record.pinned_keys = read.pinned_keys.clone();
            for seen in record.current.iter_mut().chain(&mut record.pending) {
                let again = read
                    .current
                    .iter()
                    .chain(&read.pending)
                    .find(|read| read.version.hash == seen.version.hash);
                again.into_iter().for_each(|again| seen.set_signature(again.signature.clone()));
            }
            observed.iter().for_each(|observed| consider(spec, record, &observed.seen));
            match (&failure, record.latest(EvidenceKind::Card)) {
                (Some(error), Some(known)) if known.detail.as_deref() == Some(error.message()) => {}
                (Some(error), _) => {
                    record.note(Evidence::new(EvidenceKind::Card, Err(error.message().into())))
                }
                (None, _) => record.forget(EvidenceKind::Card),
            }
        };
        let mut after = entry.record.clone();
        apply(&mut after);
        let refreshed = if serde_json::json!(after) == serde_json::json!(entry.record) {
            Arc::clone(&entry)
        } else {
            let refreshed = self.amend_entry(&entry, apply).await?;
            self.report_refresh(&entry, &refreshed).await?;
            refreshed
        };
        let probed = self.probe(refreshed).await?;
        failure.map_or(Ok(probed), |error| Err(Problem::of_agent(error)))
    }

    /// `lifetime` is `None` if the card was not fetched, and holds `None` if it came without a max-age.
    pub(super) fn schedule_refresh(
        &self,
        link: &Link,
        succeeded: bool,
        lifetime: Option<Option<Duration>>,
    ) {
        let mut clock = link.clock.lock();
        let mut interval = self.settings.refresh_interval.0;
        if let Some(max_age) = lifetime {
            let max_age = max_age.map(|max_age| max_age.min(Duration::from_hours(24)));
            (clock.checked_at, clock.fresh_until) =
                (Timestamp::now(), Instant::now() + max_age.unwrap_or_default().mul_f64(0.9));
            interval = max_age
                .filter(|max_age| !max_age.is_zero())
                .map_or(interval, |max_age| max_age.max(Duration::from_secs(5)).min(interval));
        }
        if !succeeded {
            // The retry must really ask, or it would clear the failure unseen.
            clock.fresh_until = Instant::now();
        }
        clock.next_refresh = next_turn(interval, &mut clock.failed_refreshes, succeeded);
    }

    async fn report_refresh(&self, before: &Entry, after: &Entry) -> Result<(), Problem> {
        self.keep_versions(after).await?;
        let hash = |seen: &Option<super::record::Seen>| {
            seen.as_ref().map(|seen| seen.version.hash.clone())
        };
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
        }
        if before.has_card() && current != hash(&before.record.current) {
            self.record_change("(refresh)", "agent.adopt", name, current).await?;
        }
        Ok(())
    }
}
