//! The store's one error type. Each message says what went wrong and what the operator can do.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Why the store could not do something, and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    message: Arc<str>,
    bad_input: bool,
}

impl StoreError {
    /// Whether the request was at fault, and not the store.
    pub fn is_bad_input(&self) -> bool {
        self.bad_input
    }

    pub(crate) fn new(message: impl Display) -> Self {
        Self { message: message.to_string().into(), bad_input: false }
    }

    pub(crate) fn bad_input(message: impl Display) -> Self {
        Self { bad_input: true, ..Self::new(message) }
    }

    pub(crate) fn bad_cursor() -> Self {
        Self::bad_input("the cursor is not valid; pass the `next` of the page before, unchanged")
    }

    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        let path = path.display();
        Self::new(format!("cannot use {path}: {cause}; check its permissions and the free space"))
    }

    pub(crate) fn damaged(cause: impl Display) -> Self {
        Self::new(format!("the store is damaged ({cause}); restore it from a backup"))
    }

    pub(crate) fn closed() -> Self {
        Self::new("the store is closed because the gateway is stopping")
    }
}

impl From<postcard::Error> for StoreError {
    fn from(error: postcard::Error) -> Self {
        Self::damaged(error)
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::damaged(error)
    }
}
