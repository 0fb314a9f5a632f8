//! Text that arrives in pieces, shown as one running text.

use attache_protocol::answer;

/// Whose text is being shown.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Writer {
    Artifact(String),
    /// The messages of a working task's updates.
    Status,
}

#[derive(Default)]
pub(super) struct RunningText {
    /// `None` when the last block has been closed.
    pub(super) writer: Option<Writer>,
    /// The text of the latest block, unless that is too long to keep.
    shown: Option<String>,
    /// The agent sends its whole text so far in each update.
    is_cumulative: bool,
    ends_line: bool,
}

const MAX_KEPT_BYTES: usize = 1 << 20;

impl RunningText {
    pub(super) fn open(&mut self, writer: Writer) {
        *self = Self { writer: Some(writer), shown: Some(String::new()), ..Self::default() };
    }

    /// What to print to end the block.
    pub(super) fn close(&mut self) -> &'static str {
        match self.writer.take() {
            None => "",
            Some(_) if self.ends_line => "\n",
            Some(_) => "\n\n",
        }
    }

    /// Whether `text` is what the latest block showed. Agents often end with the whole of it again.
    pub(super) fn has_shown(&self, text: &str) -> bool {
        self.shown
            .as_ref()
            .is_some_and(|shown| !text.trim().is_empty() && shown.trim() == text.trim())
    }

    /// What to print for the next piece.
    pub(super) fn add(&mut self, piece: &str) -> String {
        let shown = self.shown.as_deref().unwrap_or_default();
        let new = match piece.strip_prefix(shown) {
            _ if self.writer != Some(Writer::Status) || shown.is_empty() => piece.to_owned(),
            // Some agents follow the pieces with the whole.
            Some("") if piece.trim().contains(char::is_whitespace) => String::new(),
            // Digits that are alike may well be the next piece of a number.
            Some(rest)
                if self.is_cumulative
                    || !rest.is_empty() && piece.contains(char::is_alphabetic) =>
            {
                self.is_cumulative = true;
                rest.to_owned()
            }
            _ if answer::is_new_note(shown, piece) => format!("\n{piece}"),
            _ => piece.to_owned(),
        };
        self.shown =
            self.shown.take().map(|shown| shown + &new).filter(|it| it.len() <= MAX_KEPT_BYTES);
        self.ends_line = if new.is_empty() { self.ends_line } else { new.ends_with('\n') };
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_text_run_together_and_notes_do_not() {
        for (writer, pieces, expected) in [
            (Writer::Artifact("a".into()), &["a", "ab", "C"][..], "aabC"),
            (Writer::Status, &["Good", " mor", "ning, ", "Ada"], "Good morning, Ada"),
            (Writer::Status, &["Go", "Good", "Good day", "Good day"], "Good day"),
            (Writer::Status, &["Searching", "Reading it"], "Searching\nReading it"),
            (Writer::Status, &["Good", " day", "Good day"], "Good day"),
            (Writer::Status, &["Open", "AI"], "OpenAI"),
            (Writer::Status, &["1", "10", "0"], "1100"),
        ] {
            let mut running = RunningText::default();
            running.open(writer);
            assert_eq!(pieces.iter().map(|piece| running.add(piece)).collect::<String>(), expected);
            assert!(running.has_shown(&format!("{expected}\n")));
        }
    }
}
