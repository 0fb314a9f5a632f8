//! Values that the modules above the registry derive from an entry, such as its clients.
//!
//! They are kept with the entry, so that they are dropped with it and never need invalidating.

use std::sync::Arc;

use http::Extensions;
use parking_lot::RwLock;

/// Holds at most one value of each type.
#[derive(Default)]
pub(crate) struct Cache(RwLock<Extensions>);

impl Cache {
    pub(crate) fn get<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.0.read().get().cloned()
    }

    /// Keeps `value`, unless another thread was first. Returns the one that is kept.
    pub(crate) fn keep<T: Send + Sync + 'static>(&self, value: T) -> Arc<T> {
        Arc::clone(self.0.write().get_or_insert(Arc::new(value)))
    }

    pub(crate) fn get_or_make<T: Send + Sync + 'static>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        self.get().unwrap_or_else(|| self.keep(make()))
    }
}
