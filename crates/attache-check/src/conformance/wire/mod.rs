//! Requests that may be wrong on purpose, and answers exactly as they came.

mod answer;
mod ask;
mod errors;
pub(super) mod hello;
pub(super) mod shape;
pub(super) mod view;

pub(super) use answer::{Answer, End};
pub(super) use ask::{Ask, new_id, parameters};
pub(super) use errors::*;
