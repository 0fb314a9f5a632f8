//! Values that one request leaves for another to find, such as the token that cancels it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

type Rows<T> = Arc<Mutex<HashMap<String, T>>>;

pub(super) struct Table<T>(Rows<T>);

/// Dropping it removes the value, if nobody has taken it.
pub(super) struct Row<T>(Rows<T>, String);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Table<T> {
    /// Only the same caller finds it again.
    pub(super) fn put(&self, caller: &str, key: &str, value: T) -> Row<T> {
        let key = format!("{caller}\n{key}");
        self.0.lock().insert(key.clone(), value);
        Row(Arc::clone(&self.0), key)
    }

    pub(super) fn take(&self, caller: &str, key: &str) -> Option<T> {
        self.0.lock().remove(&format!("{caller}\n{key}"))
    }
}

impl<T> Drop for Row<T> {
    fn drop(&mut self) {
        // The value is dropped after the lock is released.
        let _value = self.0.lock().remove(&self.1);
    }
}
