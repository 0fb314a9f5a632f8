//! Finds a card inside another JSON document, which is how registries store and serve them.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{Lint, lint, rules};
use crate::card::Card;
use crate::losses::At;

/// Enough for `{"data": {"items": [{"agent": {"card": …}}]}}`.
const MAX_DEPTH: usize = 5;
/// The search stops at so many cards, which are enough to tell the user where they are.
const MAX_CARDS: usize = 4;

/// The one card in a document that is not itself a card.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wrapped {
    /// Where the card is in the document.
    pub pointer: String,
    /// The card's own JSON.
    pub card: String,
}

impl Wrapped {
    /// `None` if `document` is a card, or holds none or several.
    pub fn find(document: &[u8]) -> Option<Self> {
        let [only] = cards_in(document).try_into().ok()?;
        Some(only).filter(|found| !found.pointer.is_empty())
    }

    /// Lints the card. The pointers lead into the document.
    pub fn lint(&self) -> Lint {
        let mut lint = lint(self.card.as_bytes());
        lint.findings.iter_mut().for_each(|finding| finding.pointer.insert_str(0, &self.pointer));
        let message = "the card is inside another object, where no client looks for it";
        lint.report(rules::WRAPPED_CARD, &self.pointer, message);
        lint.findings.sort_by_key(|finding| finding.level);
        lint
    }
}

/// The first few cards in `document`.
pub(super) fn cards_in(document: &[u8]) -> Vec<Wrapped> {
    let mut found = Vec::new();
    if let Ok(text) = crate::codec::json_text(document, 127) {
        search(text.trim(), &At::Root, MAX_DEPTH, &mut found);
    }
    found
}

/// Works on the text, so that a key which the card gives twice is still there to be reported.
fn search(json: &str, at: &At<'_>, depth: usize, found: &mut Vec<Wrapped>) {
    if found.len() == MAX_CARDS {
        return;
    }
    // Some registries keep the card as a string of JSON.
    let quoted = serde_json::from_str::<String>(json).ok();
    let text = quoted.as_deref().unwrap_or(json).trim();
    if text.starts_with('{') && Card::read(text.to_owned()).is_ok() {
        return found.push(Wrapped { pointer: at.to_string(), card: text.into() });
    }
    let Some(depth) = depth.checked_sub(1) else { return };
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        members.iter().for_each(|(key, value)| search(value.get(), &at.key(key), depth, found));
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        for (index, item) in items.iter().enumerate() {
            search(item.get(), &at.index(index), depth, found);
        }
    }
}
