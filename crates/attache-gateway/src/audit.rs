//! The record of who changed what, which `attache changes` shows.

use attache_protocol::Timestamp;
use attache_store::{Change, Store};

use crate::problem::Problem;

/// The name under which changes that come from flags and the settings file are recorded.
pub(crate) const SETTINGS_OPERATOR: &str = "(settings)";

pub(crate) async fn record_change(
    store: &Store,
    operator: &str,
    action: &str,
    subject: &str,
    detail: Option<String>,
) -> Result<(), Problem> {
    let (operator, action, subject) = (operator.into(), action.into(), subject.into());
    let change = Change { time: Timestamp::now(), operator, action, subject, detail };
    Ok(store.record_change(&change).await?)
}
