//! Bounds open calls, so that no one caller or agent takes all file descriptors.
//!
//! A call counts for as long as the gateway works on it, also after its caller has left or has had
//! an early answer, since its connection to the agent is still open then.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::{Bound, Claim, FairShare, Holder, Shortage};

const CALLER_PERCENT: u8 = 90;
/// More than a caller's, so that one caller cannot keep the others from an agent.
const AGENT_PERCENT: u8 = 95;

pub(crate) struct Capacity {
    open_calls: usize,
    by_caller: Arc<FairShare>,
    by_agent: Arc<FairShare>,
    followed: Arc<FairShare>,
}

impl Capacity {
    pub(crate) fn new(open_calls: usize) -> Self {
        Self {
            open_calls,
            by_caller: FairShare::new(Bound::Percent(CALLER_PERCENT)),
            by_agent: FairShare::new(Bound::Percent(AGENT_PERCENT)),
            followed: FairShare::new(Bound::Percent(CALLER_PERCENT)),
        }
    }

    pub(crate) fn admit_caller(&self, caller: Holder) -> Result<Claim, Error> {
        self.claim(&self.by_caller, caller, |open| {
            let message = format!(
                "this caller has {open} open calls, which is its share of the gateway; a call counts until the agent ends it, even if its caller has left"
            );
            Error::new(ErrorKind::RateLimited, message)
        })
    }

    /// An open call that the gateway makes for a caller, beside the caller's own.
    pub(crate) fn admit(&self, caller: &str, agent: &str) -> Result<[Option<Claim>; 2], Error> {
        Ok([Some(self.admit_caller(Holder::named(caller))?), Some(self.admit_to_agent(agent)?)])
    }

    /// Room to follow a task for its webhooks. That can take days, so it gets only half of the open
    /// calls, and the caller can still cancel its tasks.
    pub(crate) fn admit_followed(&self, caller: &str) -> Option<Claim> {
        self.followed.claim(Some(Holder::named(caller)), self.open_calls / 2).ok()
    }

    pub(crate) fn admit_to_agent(&self, agent: &str) -> Result<Claim, Error> {
        self.claim(&self.by_agent, Holder::named(agent), |_| {
            let message = format!(
                "{agent} has its share of the gateway's open calls, and may be slow or stuck; this call was not sent"
            );
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    fn claim(
        &self,
        from: &Arc<FairShare>,
        holder: Holder,
        has_its_share: impl FnOnce(usize) -> Error,
    ) -> Result<Claim, Error> {
        let refusal = |shortage| match shortage {
            Shortage::Share(open) => has_its_share(open),
            Shortage::Total => {
                let message = format!(
                    "the gateway is at its limit of {} open calls; this call was not sent",
                    self.open_calls
                );
                Error::new(ErrorKind::Unavailable, message)
            }
        };
        let claimed = from.claim(Some(holder), self.open_calls);
        claimed.map_err(|shortage| refusal(shortage).with_retry_after(Duration::from_secs(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_leaves_room_at_its_agent_and_an_agent_leaves_room_for_the_others() {
        let capacity = Capacity::new(1000);
        let admit = |caller, agent| {
            Ok::<_, Error>([
                capacity.admit_caller(Holder::named(caller))?,
                capacity.admit_to_agent(agent)?,
            ])
        };
        let mut open = Vec::new();
        for (caller, agent, admitted, refusal) in [
            ("first", "stuck", 900, ErrorKind::RateLimited),
            ("second", "stuck", 50, ErrorKind::Unavailable),
            ("third", "other", 45, ErrorKind::RateLimited),
        ] {
            let claims: Vec<_> = std::iter::from_fn(|| admit(caller, agent).ok()).collect();
            assert_eq!(claims.len(), admitted, "{caller}");
            assert_eq!(admit(caller, agent).err().map(|error| error.kind()), Some(refusal));
            open.push(claims);
        }
    }
}
