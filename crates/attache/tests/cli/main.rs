//! The real binary, as a person or a script uses it.

mod card;
mod check;
mod demo;
mod radar;
mod send;
mod support;
mod task;
mod usage;
