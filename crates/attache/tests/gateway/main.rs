//! The gateway as a real process, in front of agents that run in the test.

mod harness;
mod operating;
