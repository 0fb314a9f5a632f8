//! The job that applies what other gateways change in a shared database.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use attache_store::Kind;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::ingress::Services;
use crate::registry::POLICY_DOCUMENT;
use crate::rules::RULES_DOCUMENT;

const SYNC_INTERVAL: Duration = Duration::from_millis(250);

/// The documents that are known to have changed. They are kept outside the job, so that a restart
/// after a panic loses none.
pub(super) type Outdated = Arc<Mutex<VecDeque<(Kind, String)>>>;

pub(super) async fn sync((services, outdated): (Arc<Services>, Outdated)) {
    loop {
        sleep(SYNC_INTERVAL).await;
        let changed = services.store.changed().await.unwrap_or_default();
        let due = {
            let mut outdated = outdated.lock();
            outdated.extend(changed);
            outdated.clone()
        };
        for document in due {
            // To the back first, so that one that panics does not keep the others waiting.
            outdated.lock().rotate_left(1);
            let reloaded = match &document {
                (Kind::Agent, name) => services.registry.reload(name).await.map(drop),
                (kind @ (Kind::Key | Kind::Operator), name) => {
                    services.access.reload(*kind, name).await
                }
                (Kind::Setting, name) if name == POLICY_DOCUMENT => {
                    services.registry.reload_policy().await
                }
                (Kind::Setting, name) if name == RULES_DOCUMENT => services.rules.reload().await,
                (Kind::Setting, name) if name == crate::signer::SIGNING_KEY => {
                    let reloaded = services.cards.signer.reload().await;
                    services.registry.forget_derived().await;
                    reloaded
                }
                (Kind::Setting | Kind::Team, _) => Ok(()),
            };
            // It fails only while the store is down, which `/readyz` reports.
            if reloaded.is_ok() {
                outdated.lock().pop_back();
            }
        }
    }
}
