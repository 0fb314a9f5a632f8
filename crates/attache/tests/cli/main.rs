//! The real binary, as a person or a script uses it.

mod card;
mod demo;
mod send;
mod support;
mod task;
mod usage;
