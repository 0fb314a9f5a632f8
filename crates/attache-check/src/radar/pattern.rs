//! The regular expressions of the radar's tables.

use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

/// An expression that is compiled when first used.
///
/// Classes and `\b` are ASCII, so a name is a word of its own inside Chinese prose. Two signs are
/// short for longer forms: `«` is a quote, plain or escaped, and `≔` is what stands between a key
/// and its value in JSON, YAML and most languages.
pub(super) struct Pattern {
    source: &'static str,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    pub(super) const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    pub(super) fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            let source = self
                .source
                .replace('≔', r"(?:«?\]?[ \t]*(?::=?|={1,3}|!==?|=>|[(,])\s*)")
                .replace('«', r#"(?:\\*["'`]|&quot;)"#);
            RegexBuilder::new(&source)
                .unicode(false)
                .build()
                .expect("the tests compile every pattern")
        })
    }

    pub(super) fn is_in(&self, text: &str) -> bool {
        self.regex().is_match(text.as_bytes())
    }

    /// Each match, narrowed to the first of its groups that took part, if there is one.
    pub(super) fn spans<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.regex()
            .captures_iter(text.as_bytes())
            .map(|found| found.iter().skip(1).flatten().next().unwrap_or(found.get_match()).range())
    }
}
