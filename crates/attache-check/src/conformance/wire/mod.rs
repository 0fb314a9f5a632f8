//! Requests that may be wrong on purpose, and answers exactly as they came.

mod answer;
mod ask;
mod errors;
mod protobuf;
pub(super) mod shape;
pub(super) mod view;

pub(super) use answer::{Answer, End};
pub(super) use ask::{Ask, new_id, parameters};
pub(super) use errors::*;
