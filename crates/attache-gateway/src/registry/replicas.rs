//! What this gateway knows of an agent's replicas: which there are, which are up, and whose turn it is.
//!
//! It is in memory only, and outlasts a change of the agent's settings.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::settings::ReplicaSpec;

/// Kubernetes takes a pod's address out of DNS when it begins to stop, and its tasks may go on.
const DRAINS_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Replica {
    /// Its origin.
    pub(crate) url: String,
    pub(crate) weight: u32,
    /// Set if DNS gave it. Calls then name the agent's own host, and connect here.
    pub(crate) address: Option<IpAddr>,
    /// Why it is down. One that has not been tried yet counts as up.
    pub(crate) fault: Option<String>,
    pub(crate) card_differs: bool,
}

#[derive(Default)]
pub(crate) struct Replicas(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// Each with the time since which DNS no longer gives it. `None` until the name has been looked up.
    addresses: Option<BTreeMap<IpAddr, Option<Instant>>>,
    found: HashMap<String, Found>,
}

#[derive(Default)]
struct Found {
    fault: Option<String>,
    card_differs: bool,
    /// How far it is behind its share of new work.
    credit: i64,
}

impl Known {
    fn all(&self, spec: &ReplicaSpec) -> Vec<Replica> {
        let addresses = self.addresses.iter().flatten().filter(|_| spec.from_dns);
        let from_dns = addresses.filter_map(|(address, gone_since)| {
            let mut url = spec.own.clone()?;
            url.set_ip_host(*address).ok()?;
            let url = url.origin().ascii_serialization();
            let listed = spec.listed.iter().find(|listed| listed.url == url);
            let weight = if gone_since.is_some() { 0 } else { listed.map_or(1, |it| it.weight) };
            let replica = Replica { url, weight, address: Some(*address), ..Replica::default() };
            listed.is_none_or(|it| !it.removed).then_some(replica)
        });
        let mut all = Vec::from_iter(from_dns);
        for listed in spec.listed.iter().filter(|listed| !listed.removed) {
            if all.iter().all(|known| known.url != listed.url) {
                all.push(Replica {
                    url: listed.url.clone(),
                    weight: listed.weight,
                    ..Replica::default()
                });
            }
        }
        for replica in &mut all {
            if let Some(found) = self.found.get(&replica.url) {
                (replica.fault, replica.card_differs) = (found.fault.clone(), found.card_differs);
            }
        }
        all
    }
}

impl Replicas {
    pub(crate) fn all(&self, spec: &ReplicaSpec) -> Vec<Replica> {
        self.0.lock().all(spec)
    }

    /// The order in which new work tries them: by smooth weighted round-robin, and last those that
    /// are down, since one may be back.
    pub(crate) fn for_new_work(&self, spec: &ReplicaSpec) -> Vec<Replica> {
        let mut known = self.0.lock();
        let (mut order, mut total) = (known.all(spec), 0);
        order.retain(|replica| replica.weight > 0);
        for replica in order.iter().filter(|replica| replica.fault.is_none()) {
            known.found.entry(replica.url.clone()).or_default().credit += i64::from(replica.weight);
            total += i64::from(replica.weight);
        }
        order.sort_by_key(|it| {
            (it.fault.is_some(), known.found.get(&it.url).map(|found| -found.credit))
        });
        if let Some(first) = order.first().and_then(|first| known.found.get_mut(&first.url)) {
            first.credit -= total;
        }
        order
    }

    /// Returns whether it has gone down or come up with this.
    pub(crate) fn set_fault(&self, url: &str, fault: Option<String>) -> bool {
        let mut known = self.0.lock();
        let found = known.found.entry(url.into()).or_default();
        std::mem::replace(&mut found.fault, fault).is_some() != found.fault.is_some()
    }

    /// Returns whether that is news.
    pub(crate) fn set_card_differs(&self, url: &str, differs: bool) -> bool {
        let mut known = self.0.lock();
        std::mem::replace(&mut known.found.entry(url.into()).or_default().card_differs, differs)
            != differs
    }

    pub(crate) fn needs_lookup(&self, spec: &ReplicaSpec) -> bool {
        spec.from_dns && self.0.lock().addresses.is_none()
    }

    /// Takes on what DNS has answered at `now`.
    pub(crate) fn set_addresses(&self, spec: &ReplicaSpec, present: &[IpAddr], now: Instant) {
        let mut known = self.0.lock();
        let addresses = known.addresses.get_or_insert_default();
        addresses.retain(|_, gone_since| now - *gone_since.get_or_insert(now) < DRAINS_FOR);
        addresses.extend(present.iter().map(|address| (*address, None)));
        let all = known.all(spec);
        known.found.retain(|url, _| all.iter().any(|replica| replica.url == *url));
    }

    /// Starts the round-robin afresh, since credit under old weights would skew the new ones.
    pub(super) fn forget_turns(&self) {
        self.0.lock().found.values_mut().for_each(|found| found.credit = 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::ReplicaBody;

    fn spec(weights: &[(&str, u32)], from_dns: bool) -> ReplicaSpec {
        let listed = weights
            .iter()
            .map(|(url, weight)| ReplicaBody { weight: *weight, ..url.to_string().into() });
        ReplicaSpec { own: "http://pods:80".parse().ok(), listed: listed.collect(), from_dns }
    }

    #[test]
    fn new_work_is_spread_by_weight_over_those_that_are_up() {
        let (replicas, spec) = (Replicas::default(), spec(&[("a", 3), ("b", 1), ("c", 0)], false));
        let firsts = |count| {
            String::from_iter((0..count).map(|_| replicas.for_new_work(&spec).remove(0).url))
        };
        assert_eq!(firsts(8), "aabaaaba");
        assert!(replicas.set_fault("a", Some("down".into())));
        assert_eq!(firsts(3), "bbb");
        assert_eq!(
            Vec::from_iter(replicas.for_new_work(&spec).into_iter().map(|it| it.url)),
            ["b", "a"]
        );
    }

    #[test]
    fn an_address_that_leaves_dns_drains_and_is_then_forgotten() {
        let (replicas, spec) = (Replicas::default(), spec(&[("http://10.0.0.2", 5)], true));
        let ([one, two], start) =
            ([1, 2].map(|last| IpAddr::from([10, 0, 0, last])), Instant::now());
        let after = |present: &[IpAddr], minutes| {
            replicas.set_addresses(&spec, present, start + Duration::from_mins(minutes));
            Vec::from_iter(replicas.all(&spec).iter().map(|it| format!("{} {}", it.url, it.weight)))
        };
        assert_eq!(after(&[one, two], 0), ["http://10.0.0.1 1", "http://10.0.0.2 5"]);
        assert_eq!(after(&[two], 20), ["http://10.0.0.1 0", "http://10.0.0.2 5"]);
        assert_eq!(after(&[two], 31), ["http://10.0.0.2 5"]);
    }
}
