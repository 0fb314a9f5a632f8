//! A row of a query's result, read by column name and type.
//!
//! A column that is missing, null or of another type is an error that names it, so that a mistake
//! in a query or a damaged database cannot pass for a zero.

use std::sync::Arc;

use crate::error::{Result, StoreError};

pub(crate) enum Cell {
    Int(i64),
    Bytes(Vec<u8>),
    Null,
    /// A value of a type that the store never writes, such as a float.
    Unsupported,
}

/// The names of a result's columns. All its rows share them.
pub(super) type Columns = Arc<[Box<str>]>;

pub(crate) struct Row {
    columns: Columns,
    cells: Vec<Cell>,
}

impl Row {
    pub(super) fn new(columns: &Columns, cells: Vec<Cell>) -> Self {
        Self { columns: Arc::clone(columns), cells }
    }

    /// Every column with its name, in the order of the query.
    pub(crate) fn cells(&self) -> impl Iterator<Item = (&str, &Cell)> {
        self.columns.iter().map(|name| &**name).zip(&self.cells)
    }

    pub(crate) fn int(&self, column: &str) -> Result<i64> {
        match self.cell(column)? {
            Cell::Int(value) => Ok(*value),
            other => Err(other.mismatch(column, "an integer")),
        }
    }

    /// For a column that may be null, such as the `MAX` of no rows.
    pub(crate) fn optional_int(&self, column: &str) -> Result<Option<i64>> {
        if self.is_null(column)? { Ok(None) } else { self.int(column).map(Some) }
    }

    pub(crate) fn bytes(&self, column: &str) -> Result<&[u8]> {
        match self.cell(column)? {
            Cell::Bytes(value) => Ok(value),
            other => Err(other.mismatch(column, "bytes")),
        }
    }

    /// For a column that may be null.
    pub(crate) fn optional_bytes(&self, column: &str) -> Result<Option<&[u8]>> {
        if self.is_null(column)? { Ok(None) } else { self.bytes(column).map(Some) }
    }

    /// Invalid UTF-8 becomes U+FFFD, so that one damaged value does not fail a whole list.
    pub(crate) fn text(&self, column: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes(column)?).into_owned())
    }

    fn is_null(&self, column: &str) -> Result<bool> {
        Ok(matches!(self.cell(column)?, Cell::Null))
    }

    fn cell(&self, column: &str) -> Result<&Cell> {
        let found = self.cells().find(|(name, _)| *name == column);
        found.map(|(_, cell)| cell).ok_or_else(|| {
            StoreError::new(format!(
                "a query returned no column `{column}`; this is a bug in attache, please report it"
            ))
        })
    }
}

impl Cell {
    /// The error for finding this value where `expected` belongs.
    pub(crate) fn mismatch(&self, column: &str, expected: &str) -> StoreError {
        let found = match self {
            Self::Int(_) => "an integer",
            Self::Bytes(_) => "bytes",
            Self::Null => "null",
            Self::Unsupported => "a value of an unsupported type",
        };
        StoreError::damaged(format_args!("column `{column}` holds {found}, not {expected}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::Location;

    fn rows() -> Vec<Row> {
        let mut db = Location::Sqlite(":memory:".into(), Arc::default()).db();
        let select = "SELECT 7 AS number, x'6869' AS body, NULL AS empty, 1.5 AS ratio";
        db.query(&format!("{select} UNION ALL {select}"), &[]).unwrap()
    }

    #[test]
    fn reads_columns_by_name() {
        let row = &rows()[0];
        assert_eq!(row.int("number").unwrap(), 7);
        assert_eq!(row.text("body").unwrap(), "hi");
        assert_eq!(row.optional_int("number").unwrap(), Some(7));
        assert_eq!(row.optional_bytes("body").unwrap(), Some(&b"hi"[..]));
        assert_eq!(row.optional_int("empty").unwrap(), None);
        assert_eq!(row.optional_bytes("empty").unwrap(), None);
    }

    #[test]
    fn a_missing_null_or_mistyped_column_is_an_error_that_names_it() {
        let row = &rows()[0];
        for (error, expected) in [
            (row.int("numbr").err(), "no column `numbr`"),
            (row.optional_int("numbr").err(), "no column `numbr`"),
            (row.optional_bytes("bdy").err(), "no column `bdy`"),
            (row.int("body").err(), "`body` holds bytes, not an integer"),
            (row.optional_int("body").err(), "`body` holds bytes, not an integer"),
            (row.text("number").err(), "`number` holds an integer, not bytes"),
            (row.int("empty").err(), "`empty` holds null"),
            (row.bytes("empty").err(), "`empty` holds null"),
            (row.optional_int("ratio").err(), "`ratio` holds a value of an unsupported type"),
        ] {
            let error = error.expect(expected).to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn the_rows_of_a_result_share_their_column_names() {
        let rows = rows();
        assert!(Arc::ptr_eq(&rows[0].columns, &rows[1].columns));
    }
}
