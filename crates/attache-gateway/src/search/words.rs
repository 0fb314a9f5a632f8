//! Splits text into the terms that the index holds.

use rust_stemmers::{Algorithm, Stemmer};

/// A longer one is an id or encoded data, which nobody types.
const MAX_LETTERS: usize = 40;
/// They say nothing of what is wanted, and must not count when all words of a query are to match.
const FILLERS: &str = "a about am an and any are as at be by can could do does for from has have how i if in into is it its \
    me my need of on or our please s should so some someone something that the their them there these they this those to \
    us want was we what when where which who will with would you your";

/// Scripts that put no spaces between words.
fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{0e00}'..='\u{0e7f}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{2ffff}')
}

/// The words of a text in lower case, with `camelCase` also in its pieces. Of unspaced scripts, each
/// character and each pair of neighbours.
pub(super) fn words(text: &str, most_letters: usize) -> Vec<String> {
    let letters: Vec<char> = text.chars().take(most_letters).collect();
    let together = |a: &char, b: &char| {
        a.is_alphanumeric() && b.is_alphanumeric() && is_unspaced(*a) == is_unspaced(*b)
    };
    let mut found = Vec::new();
    for run in letters.chunk_by(together).filter(|run| run[0].is_alphanumeric()) {
        let pieces: Vec<&[char]> = if is_unspaced(run[0]) {
            run.windows(2).chain(run.chunks(1)).collect()
        } else {
            let humps = run.chunk_by(|a, b| !(a.is_lowercase() && b.is_uppercase()));
            std::iter::once(run).chain(humps.filter(|hump| hump.len() < run.len())).collect()
        };
        let short = pieces.into_iter().filter(|piece| piece.len() <= MAX_LETTERS);
        found.extend(short.map(|piece| String::from_iter(piece).to_lowercase()));
    }
    found
}

pub(super) fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(word).into_owned()
}

pub(super) fn is_filler(word: &str) -> bool {
    FILLERS.split_ascii_whitespace().any(|filler| filler == word)
}
