//! The gateway as a real process, in front of agents that run in the test.

mod abuse;
mod bad_input;
mod callers;
mod dialects;
mod egress;
mod harness;
mod operating;
mod ownership;
mod puppet;
mod setting_up;
mod spy;
