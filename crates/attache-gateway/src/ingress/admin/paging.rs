//! Pages of the lists that are held in memory.

use attache_store::Page;

use crate::problem::Problem;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    /// The `next` of the page before.
    pub(super) cursor: Option<String>,
    /// 100 unless given, and at most 1,000.
    pub(super) limit: Option<usize>,
}

impl Paging {
    pub(super) fn limit(&self) -> usize {
        self.limit.unwrap_or(100).clamp(1, 1000)
    }

    /// The page of `items` that follows the cursor, in the order of their names.
    pub(super) fn page<T>(&self, mut items: Vec<T>, name: impl Fn(&T) -> &str) -> Page<T> {
        items.retain(|item| self.cursor.as_deref() < Some(name(item)));
        items.sort_by(|a, b| name(a).cmp(name(b)));
        let has_more = items.len() > self.limit();
        items.truncate(self.limit());
        Page { next: items.last().filter(|_| has_more).map(|last| name(last).into()), items }
    }

    /// The page of `items` in the order that they have. The cursor is a position.
    pub(super) fn in_order<T>(&self, items: Vec<T>) -> Result<Page<T>, Problem> {
        let start: usize =
            self.cursor.as_deref().map_or(Ok(0), str::parse).map_err(|_| bad_cursor())?;
        let end = start.saturating_add(self.limit());
        let next = (end < items.len()).then(|| end.to_string());
        Ok(Page { items: items.into_iter().take(end).skip(start).collect(), next })
    }
}

pub(super) fn bad_cursor() -> Problem {
    Problem::invalid("the cursor is not valid; pass the `next` of the page before, unchanged")
}
