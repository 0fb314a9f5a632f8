//! What operators change: agents, keys, teams, the policy and the rules. Each change is recorded.
//!
//! The admin API and the settings file both come through here.

mod agents;
mod apply;
mod declared;
mod fields;
mod history;
mod keys;
mod policy;
mod registration;
mod rules;
mod team_limits;
mod teams;
mod undeclared;

pub(crate) use agents::AgentManager;
pub(crate) use apply::apply;
pub use apply::{ApplyOptions, Plan, PlannedAction, PlannedChange, Wanted};
pub(crate) use declared::{apply_settings, check_declared};
pub(crate) use keys::KeyManager;
pub use keys::NewSecret;
pub(crate) use policy::set_policy;
pub(crate) use registration::check_hosts;
pub(crate) use rules::set_rules;
pub use teams::Team;
pub(crate) use teams::{create_team, list_teams, remove_team};

/// What a change of several kinds at once goes through.
#[derive(Clone, Copy)]
pub(crate) struct Managers<'a> {
    pub(crate) agents: &'a AgentManager,
    pub(crate) keys: &'a KeyManager,
    pub(crate) rules: &'a crate::rules::Rules,
}
