//! All that the binary prints. Results go to standard output, everything else to standard error.
//!
//! Any text may come from an agent, so none of it reaches a terminal with its control sequences.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

/// What a shell reports for a process that a closed pipe has ended.
const CLOSED_PIPE: i32 = 141;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Output(Format);

impl Output {
    pub(crate) fn new(format: Format) -> Self {
        Self(format)
    }

    pub(crate) fn is_json(self) -> bool {
        self.0 == Format::Json
    }

    /// Prints `value` with `-o json`, and otherwise calls `text`.
    pub(crate) fn result(self, value: &impl Serialize, text: impl FnOnce()) {
        if self.is_json() { self.json(value) } else { text() }
    }

    /// One indented document.
    pub(crate) fn json(self, value: &impl Serialize) {
        write_json(serde_json::to_string_pretty(value));
    }

    /// One line of JSON Lines.
    pub(crate) fn json_line(self, value: &impl Serialize) {
        write_json(serde_json::to_string(value));
    }

    /// JSON Lines whose exact bytes matter. Only a terminal gets them without their controls.
    pub(crate) fn verbatim(self, lines: &str) {
        if io::stdout().is_terminal() { write(&printable(lines)) } else { write(lines) }
    }

    /// Text, which may have several lines.
    pub(crate) fn line(self, text: impl Display) {
        write(&format!("{}\n", printable(&text.to_string())));
    }

    /// Text that does not end its line.
    pub(crate) fn text(self, text: &str) {
        write(&printable(text));
    }

    /// `Label: value` on one line. With `-o json` it goes to standard error.
    pub(crate) fn field(self, label: &str, value: impl Display) {
        let line = one_line(&format!("{label}: {value}"));
        if self.is_json() { self.note(line) } else { self.line(line) }
    }

    /// A label's line, then text of any length, then a blank line.
    pub(crate) fn block(self, label: &str, text: &str) {
        self.line(format_args!("{label}:\n{}\n", text.trim_end_matches('\n')));
    }

    /// Columns under their headings, or `when_empty` on standard error if there are no rows.
    pub(crate) fn table<const N: usize>(
        self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
        when_empty: &str,
    ) {
        let rows = rows.into_iter().map(|row| row.map(|cell| one_line(&cell)));
        let rows: Vec<_> = std::iter::once(headings.map(String::from)).chain(rows).collect();
        if rows.len() == 1 {
            return self.note(when_empty);
        }
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for row in &rows {
            let cells: Vec<_> = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$.width$}", width = width.min(200)))
                .collect();
            self.line(cells.join("  ").trim_end());
        }
    }

    /// Progress or advice, on standard error.
    pub(crate) fn note(self, text: impl Display) {
        // There is nowhere left to report a failure of this.
        let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
    }
}

/// JSON escapes only the lowest controls by itself, and terminals act on others too.
fn write_json(json: serde_json::Result<String>) {
    let json = json.unwrap_or_else(|error| give_up(&error.into()));
    let mut escaped = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        if character > '~' && steers_terminal(character) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped.push('\n');
    write(&escaped);
}

fn write(text: &str) {
    let mut stdout = io::stdout().lock();
    if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        give_up(&error);
    }
}

fn give_up(error: &io::Error) -> ! {
    if error.kind() == io::ErrorKind::BrokenPipe {
        std::process::exit(CLOSED_PIPE);
    }
    let _ = writeln!(io::stderr(), "Error: the output cannot be written: {error}");
    std::process::exit(1)
}

/// Controls, and the marks that reorder the text around them.
fn steers_terminal(character: char) -> bool {
    let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || (character.is_control() && !matches!(character, '\n' | '\t'))
}

fn printable(text: &str) -> String {
    let pieces = text.split_inclusive('\n').flat_map(anstream::adapter::strip_str);
    pieces.flat_map(str::chars).filter(|character| !steers_terminal(*character)).collect()
}

/// `text` with its controls written as escapes, for a log that must show what was there.
pub(crate) fn escaped(text: &str) -> String {
    let show = |character: char| match steers_terminal(character) {
        true => character.escape_default().to_string(),
        false => character.into(),
    };
    text.chars().map(show).collect()
}

/// `text` without control sequences or line breaks, for a field or a cell of a table.
pub(crate) fn one_line(text: &str) -> String {
    printable(text).replace(['\n', '\t', '\u{2028}', '\u{2029}'], " ")
}

/// The word by which an enum goes in JSON, or a dash for nothing.
pub(crate) fn word(value: &impl Serialize) -> String {
    match serde_json::to_value(value).unwrap_or_default() {
        serde_json::Value::String(text) => text,
        serde_json::Value::Null => "-".into(),
        other => other.to_string(),
    }
}

/// A task's state as people write it, such as `input-required`.
pub(crate) fn state_word(state: &str) -> String {
    state.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-")
}
