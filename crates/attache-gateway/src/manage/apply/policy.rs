//! The part of a plan for the policy.

use attache_store::Kind;

use super::{Draft, PlannedAction};
use crate::manage::policy::document_with;
use crate::manage::{AgentManager, fields};
use crate::problem::Problem;
use crate::registry::POLICY_DOCUMENT;
use crate::settings::Policy;

pub(super) async fn plan(
    manager: &AgentManager,
    wanted: Option<&Policy>,
    draft: &mut Draft,
) -> Result<(), Problem> {
    let Some(wanted) = wanted else { return Ok(()) };
    wanted.check_lists()?;
    let old = manager.store.document(Kind::Setting, POLICY_DOCUMENT).await?;
    let changed =
        fields::of_policy(&Policy::from_stored(old.as_deref(), &Policy::default()).0, wanted);
    if !changed.is_empty() {
        draft.show("policy", POLICY_DOCUMENT, PlannedAction::Update, changed.clone());
        draft.record("policy.set", POLICY_DOCUMENT, None, changed);
        let new = document_with(old.as_deref(), wanted);
        draft.swap(Kind::Setting, POLICY_DOCUMENT, old, Some(new));
    }
    Ok(())
}
