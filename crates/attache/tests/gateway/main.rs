//! The gateway as a real process, in front of agents that run in the test.

mod abuse;
mod callers;
mod egress;
mod harness;
mod operating;
mod ownership;
mod spy;
