//! Divides something scarce, such as memory or file descriptors, so that no one holder gets all of it.
//!
//! What a holder may have depends on what is still free. Alone it gets a stated percentage of the
//! whole, a second greedy holder gets that percentage of the rest, and so on. So nothing is set
//! aside for holders that are absent, and one that has little is served as long as anything is left.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

/// Stands for a caller, an agent or an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Holder(u64);

impl Holder {
    /// The hash has a secret key, so that nobody can choose a name that counts as another's.
    pub fn named(name: impl Hash) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(KEY.hash_one(name))
    }
}

/// How much one holder may have.
#[derive(Clone, Copy)]
pub enum Bound {
    /// This percentage of what the others leave.
    Percent(u8),
    /// This much, whatever the others have.
    Fixed(usize),
}

/// Why something was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// The holder has its share, which is this much just now.
    Share(usize),
    /// Not enough is left for anyone.
    Total,
}

/// Counts what each holder has.
pub struct FairShare {
    bound: Bound,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    total: usize,
    by_holder: HashMap<Holder, usize>,
}

impl FairShare {
    /// A count in which nobody has anything yet.
    pub fn new(bound: Bound) -> Arc<Self> {
        Arc::new(Self { bound, used: Mutex::default() })
    }

    /// Takes one out of `capacity`, until the claim is dropped. `None` has no bound of its own.
    pub fn claim(
        self: &Arc<Self>,
        holder: Option<Holder>,
        capacity: usize,
    ) -> Result<Claim, Shortage> {
        self.take(holder, 1, capacity).map(|()| Claim { from: Arc::clone(self), holder })
    }

    pub(super) fn take(
        &self,
        holder: Option<Holder>,
        amount: usize,
        capacity: usize,
    ) -> Result<(), Shortage> {
        let mut used = self.used.lock();
        let free = capacity.saturating_sub(used.total);
        if amount > free {
            return Err(Shortage::Total);
        }
        if let Some(holder) = holder {
            let held = used.by_holder.entry(holder).or_default();
            let most = match self.bound {
                Bound::Percent(percent) => {
                    (*held + free).saturating_mul(percent.into()).div_ceil(100)
                }
                Bound::Fixed(most) => most,
            };
            if *held >= most {
                return Err(Shortage::Share(*held));
            }
            *held += amount;
        }
        used.total += amount;
        Ok(())
    }

    pub(super) fn give_back(&self, holder: Option<Holder>, amount: usize) {
        let mut used = self.used.lock();
        used.total -= amount;
        if let Some(holder) = holder
            && let Entry::Occupied(mut held) = used.by_holder.entry(holder)
        {
            *held.get_mut() -= amount;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}

/// One unit of a [`FairShare`].
pub struct Claim {
    from: Arc<FairShare>,
    holder: Option<Holder>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.from.give_back(self.holder, 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(share: &Arc<FairShare>, name: Option<&str>) -> Vec<Claim> {
        std::iter::from_fn(|| share.claim(name.map(Holder::named), 1000).ok()).collect()
    }

    #[test]
    fn each_greedy_holder_gets_its_percentage_of_what_the_others_leave() {
        let share = FairShare::new(Bound::Percent(90));
        let [first, second, third] = ["a", "b", "c"].map(|name| take_all(&share, Some(name)));
        assert_eq!([first.len(), second.len(), third.len()], [900, 90, 9]);
        assert_eq!(share.claim(Some(Holder::named("a")), 1000).err(), Some(Shortage::Share(900)));
        let last = share.claim(Some(Holder::named("d")), 1000).unwrap();
        assert_eq!(share.claim(None, 1000).err(), Some(Shortage::Total));
        drop((first, second, third, last));
        assert!(share.used.lock().by_holder.is_empty());
        assert_eq!(take_all(&share, None).len(), 1000);
    }

    #[test]
    fn a_fixed_bound_is_the_same_for_each_holder() {
        let share = FairShare::new(Bound::Fixed(7));
        assert_eq!(["a", "b"].map(|name| take_all(&share, Some(name))).map(|it| it.len()), [7, 7]);
    }
}
