//! The gateway as a real process, in front of agents that run in the test.

mod abuse;
mod bad_input;
mod callers;
mod card_site;
mod conformance;
mod contracts;
mod dialects;
mod drift;
mod egress;
mod filling;
mod harness;
mod operating;
mod ownership;
mod pinned_keys;
mod probes;
mod puppet;
mod push;
mod resume;
mod retries;
mod scripted;
mod search;
mod setting_up;
mod spy;
mod verifier;
