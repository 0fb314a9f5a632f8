//! The gateway: a registry of agents, and one pipeline through which every call to them passes.
//!
//! `pipeline` is the place to start reading. This crate is internal to attache, and its interface
//! may change in any release.

mod access;
mod feeds;
mod gateway;
mod mcp;
pub mod oauth;
mod pipeline;
mod problem;
mod push;
mod registry;
mod settings;
mod span;
mod telemetry;
mod vault;
mod web;

pub use access::{Disclosure, KeyInfo, NewSecret, Oidc, OperatorInfo, Policy, Rights, Role};
pub use gateway::{Gateway, Started};
pub use registry::{
    AgentKind, AgentSpec, Contract, Difference, Evidence, EvidenceKind, PendingChange, Provider,
    SearchQuery, Tier, ToolContract, Verdict,
};
pub use settings::{Anonymous, LogFormat, LogLevel, Settings, read_secret};
pub use span::Span;
