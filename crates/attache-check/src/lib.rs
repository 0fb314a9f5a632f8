//! Evidence about A2A software: checks of a live agent, and a radar for source and tutorials.
//!
//! This crate is internal to attache, and its interface may change in any release.

pub mod conformance;
mod protobuf;
pub mod radar;
mod secrets;
pub mod wire_log;
