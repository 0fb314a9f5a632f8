//! Finds one format in text, and knows which end of a text could still grow into a match.

use std::ops::Range;

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind, Look, Repetition};

use super::rule::Fault;

const MAX_COMPILED_BYTES: usize = 32 << 20;

/// Gives the length of the real match at the start of a candidate. It also gets the text before it.
pub(super) type Confirm = fn(&[u8], &[u8]) -> Option<usize>;

pub(super) struct Matcher {
    candidate: Regex,
    /// Matches an end of the text at which `candidate` is still waiting for what comes next.
    unfinished: Regex,
    confirm: Confirm,
    /// An operator wrote it, so nothing is known of what it matches.
    pub(super) is_pattern: bool,
}

impl Matcher {
    pub(super) fn of_pattern(pattern: &str) -> Result<Self, Fault> {
        if let Some(offset) = pattern.find('\u{8}') {
            let message =
                "between double quotes `\\b` is a backspace; put the pattern between single quotes";
            return Err(Fault::at("pattern", offset, message));
        }
        Self::new(pattern, |_, found| Some(found.len())).map(|it| Self { is_pattern: true, ..it })
    }

    pub(super) fn new(pattern: &str, confirm: Confirm) -> Result<Self, Fault> {
        let parsed = regex_syntax::parse(pattern).map_err(|error| match error {
            regex_syntax::Error::Parse(it) => {
                Fault::at("pattern", it.span().start.offset, it.kind().to_string())
            }
            regex_syntax::Error::Translate(it) => {
                Fault::at("pattern", it.span().start.offset, it.kind().to_string())
            }
            other => Fault::of("pattern", other.to_string()),
        })?;
        if parsed.properties().minimum_len() == Some(0) {
            return Err(Fault::of(
                "pattern",
                "it matches empty text, and so everywhere; use `+` in place of `*`",
            ));
        }
        let build = |pattern: &str| {
            let built =
                RegexBuilder::new(pattern).nest_limit(2000).size_limit(MAX_COMPILED_BYTES).build();
            built.map_err(|_| {
                Fault::of(
                    "pattern",
                    "it is too large; use smaller counts, or [0-9] in place of \\d",
                )
            })
        };
        let unfinished = Hir::concat(vec![beginnings(&parsed), Hir::look(Look::End)]);
        let (candidate, unfinished) = (build(pattern)?, build(&unfinished.to_string())?);
        Ok(Self { candidate, unfinished, confirm, is_pattern: false })
    }

    /// The matches that begin at `from` or later. What is before that is only their context.
    pub(super) fn find(&self, text: &[u8], mut from: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            loop {
                let found = self.candidate.find_at(text, from)?;
                let length = (self.confirm)(&text[..found.start()], found.as_bytes());
                from = found.start() + length.unwrap_or(1);
                if length.is_some() {
                    return Some(found.start()..from);
                }
            }
        })
    }

    /// The first place from which the outcome depends on text that has not come yet.
    pub(super) fn undecided_from(&self, text: &[u8], from: usize) -> usize {
        self.unfinished.find_at(text, from).map_or(text.len(), |found| found.start())
    }
}

/// The texts after which `whole` wants to look at another character.
fn beginnings(whole: &Hir) -> Hir {
    match whole.kind() {
        HirKind::Empty => Hir::fail(),
        HirKind::Class(_) | HirKind::Look(_) => Hir::empty(),
        HirKind::Literal(literal) => {
            let text = String::from_utf8_lossy(&literal.0);
            let letters = text.chars().map(|letter| Hir::literal(letter.to_string().into_bytes()));
            match Vec::from_iter(letters) {
                letters if letters.len() > 1 => beginnings_of_all(&letters),
                _ => Hir::empty(),
            }
        }
        HirKind::Capture(group) => beginnings(&group.sub),
        HirKind::Alternation(choices) => Hir::alternation(choices.iter().map(beginnings).collect()),
        HirKind::Concat(sequence) => beginnings_of_all(sequence),
        HirKind::Repetition(repeated) => {
            let max = repeated.max.map(|max| max.saturating_sub(1));
            let sub = Box::new(without_groups(&repeated.sub));
            let earlier = Hir::repetition(Repetition { min: 0, max, greedy: true, sub });
            Hir::concat(vec![earlier, beginnings(&repeated.sub)])
        }
    }
}

/// By halves, so that a long sequence gives no deep expression.
fn beginnings_of_all(sequence: &[Hir]) -> Hir {
    let (first, second) = sequence.split_at(sequence.len() / 2);
    if first.is_empty() {
        return second.first().map_or_else(Hir::fail, beginnings);
    }
    let past_first = first.iter().map(without_groups).chain([beginnings_of_all(second)]);
    Hir::alternation(vec![beginnings_of_all(first), Hir::concat(past_first.collect())])
}

/// A named group may appear only once in an expression.
fn without_groups(whole: &Hir) -> Hir {
    match whole.kind() {
        HirKind::Capture(group) => without_groups(&group.sub),
        HirKind::Alternation(all) => Hir::alternation(all.iter().map(without_groups).collect()),
        HirKind::Concat(all) => Hir::concat(all.iter().map(without_groups).collect()),
        HirKind::Repetition(repeated) => {
            Hir::repetition(repeated.with(without_groups(&repeated.sub)))
        }
        _ => whole.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_end_that_could_grow_into_a_match_is_undecided() {
        for (pattern, text, held) in [
            ("Bluebird", "the Blue", "Blue"),
            ("Bluebird", "the Bluebird", ""),
            ("Bluebird", "the Blues", ""),
            (r"\bcat\b", "a cat", "cat"),
            (r"\bcat\b", "a bobcat", ""),
            (r"(?<id>EMP)-[0-9]{3}x", "EMP-12", "EMP-12"),
            ("EMP-[0-9]{3}", "EMP-123", ""),
            ("EMP-[0-9]+", "EMP-123", "EMP-123"),
            ("(?i)é(?:a+)?b", "xÉaa", "Éaa"),
        ] {
            let from = Matcher::of_pattern(pattern).unwrap().undecided_from(text.as_bytes(), 0);
            assert_eq!(&text[from..], held, "{pattern}");
        }
    }
}
