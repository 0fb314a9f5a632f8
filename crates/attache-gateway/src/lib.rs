//! The gateway: a registry of agents, and the one path that every call to them takes.
//!
//! Start reading at `call`. The modules are listed from the top down, and each imports only those
//! after it, which `tests/architecture.rs` checks. `docs/architecture.md` says where new code goes.
//!
//! This crate is internal to attache, and its interface may change in any release.

mod app;

mod ingress;

mod call;

mod manage;

mod tasks;

mod response;

mod monitor;

mod backend;

mod access;

mod rules;

mod search;

mod registry;

mod telemetry;

mod settings;

pub mod oauth;

mod mcp;

mod signer;

mod audit;

mod background;

mod vault;

mod problem;

pub use access::{KeyInfo, OperatorInfo};
pub use app::{Gateway, Reloader, check_settings, rotate_secret_key, rotate_secret_key_file};
pub use call::approval::{Approval, Decision, Reason};
pub use call::{CapturedCall, CapturedSide};
pub use ingress::TaskSummary;
pub use manage::{ApplyOptions, NewSecret, Plan, PlannedAction, PlannedChange, Team, Wanted};
pub use registry::{
    Contract, Difference, Evidence, EvidenceKind, KEY_SCHEME, PendingChange, Provider,
    ReplicaStatus, ToolContract, Verdict,
};
pub use rules::{Sample, Trial, check_rules, try_rules};
pub use search::SearchQuery;
pub use settings::{
    Action, AgentBody, AgentKind, AgentSettings, Anonymous, CaptureTime, Disclosure, Expiry,
    KeyBody, LogFormat, LogLevel, Oidc, Policy, Quota, ReplicaBody, Rights, Role, RuleBody,
    RulesFile, Settings, Side, Span, TeamBody, Tier, header_lines, read_secret, shown_settings,
};
