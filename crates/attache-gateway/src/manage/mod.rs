//! What operators change: agents, keys, the policy and the rules. Each change is stored and recorded.
//!
//! The admin API and the settings file both come through here.

mod agents;
mod declared;
mod history;
mod keys;
mod policy;
mod registration;
mod rules;
mod undeclared;

pub(crate) use agents::AgentManager;
pub(crate) use declared::apply_settings;
pub(crate) use keys::KeyManager;
pub use keys::NewSecret;
pub(crate) use policy::set_policy;
pub(crate) use rules::set_rules;
