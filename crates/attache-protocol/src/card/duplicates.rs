//! Finds the keys that an object gives twice, of which a parsed value keeps only the last.

use std::collections::HashSet;

use crate::json::{Token, Tokens};
use crate::losses::{At, Losses};

/// Pointers to the repeated keys of a card, whose depth has been checked.
pub(super) fn find(card: &[u8]) -> Vec<String> {
    let mut tokens =
        Tokens::new(str::from_utf8(super::keys::without_bom(card)).unwrap_or_default());
    let mut found = Losses::default();
    if let Some(first) = tokens.next() {
        search(first, &mut tokens, &At::Root, &mut found);
    }
    found.as_slice().to_vec()
}

fn search(token: Token<'_>, rest: &mut Tokens<'_>, at: &At<'_>, found: &mut Losses) {
    match token {
        Token::OpenObject => {
            let mut seen = HashSet::new();
            while let Some(Token::String(quoted)) = rest.next_inside() {
                let key: String = serde_json::from_str(quoted).unwrap_or_default();
                let Some(value) = rest.next() else { break };
                search(value, rest, &at.key(&key), found);
                if let Some(key) = seen.replace(key) {
                    found.add(at.key(&key));
                }
            }
        }
        Token::OpenList => {
            for index in 0.. {
                let Some(item) = rest.next_inside() else { break };
                search(item, rest, &at.index(index), found);
            }
        }
        _ => {}
    }
}
