//! Runs rules' detectors over text, JSON and parts, and redacts what they find.

use std::ops::Range;
use std::sync::Arc;

use attache_protocol::{Content, Json, JsonObject, Part};

use super::Rule;
use super::detectors::{end_before_next_word, without_escapes};
use super::matcher::Matcher;
use crate::settings::Action;

const REDACTED: &[u8] = b"[redacted]";
/// No detector's match is shorter.
const SHORTEST_MATCH: usize = 6;

pub(super) struct Scanner {
    /// Each with whether it has found something.
    rules: Vec<(Arc<Rule>, bool)>,
    /// Without this, it only looks.
    redacts: bool,
    /// No stream has cut the text, as in a request, so a part's own match ends where the part does.
    pub(super) parts_are_whole: bool,
}

/// A place in a list of parts.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) part: usize,
    pub(super) offset: usize,
}

impl Scanner {
    pub(super) fn new<'a>(rules: impl IntoIterator<Item = &'a Arc<Rule>>, redacts: bool) -> Self {
        let scans = rules.into_iter().filter(|rule| !rule.matchers.is_empty());
        let rules = scans.map(|rule| (Arc::clone(rule), false)).collect();
        Self { rules, redacts, parts_are_whole: false }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub(super) fn matched(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.rules.iter().filter(|(_, has_found)| *has_found).map(|(rule, _)| rule)
    }

    /// The redacted text, if it differs.
    pub(super) fn redacted(&mut self, text: &[u8]) -> Option<Vec<u8>> {
        let whole = 0..text.len();
        let (ranges, _) = self.search(text, std::slice::from_ref(&whole), false);
        rewritten(text, whole, &ranges)
    }

    pub(super) fn string(&mut self, text: &mut String) {
        if let Some(redacted) = self.redacted(text.as_bytes()) {
            *text = as_text(&redacted);
        }
    }

    pub(super) fn json(&mut self, json: &mut Json) {
        let mut keys = 0;
        json.replace_strings(|text, is_key| {
            let redacted = as_text(&self.redacted(text.as_bytes())?);
            keys += usize::from(is_key);
            // Two keys must not become one, or a reader would lose a value.
            Some(if is_key && keys > 1 { format!("{redacted} {keys}") } else { redacted })
        });
    }

    pub(super) fn metadata(&mut self, metadata: &mut Option<JsonObject>) {
        if let Some(mut json) = metadata.take().map(Json::from) {
            self.json(&mut json);
            *metadata = json.try_into().ok();
        }
    }

    /// Scans what a part has beside its text or bytes.
    pub(super) fn part_fields(&mut self, part: &mut Part) {
        if let Some(Content::Data(data)) = &mut part.content {
            self.json(data);
        }
        self.string(&mut part.filename);
        self.metadata(&mut part.metadata);
    }

    /// Scans the text and textual files of parts, taking neighbours as pieces of one text that goes
    /// on from `before`. If more may come, it returns where the end begins that must wait for that.
    pub(super) fn run_of_parts(
        &mut self,
        parts: &mut [&mut Part],
        mut before: &[u8],
        more_may_come: bool,
    ) -> Option<Place> {
        let (count, mut done, mut undecided) = (parts.len(), 0, None);
        for run in parts.chunk_by_mut(|first, second| continues(first, second)) {
            let mut text = std::mem::take(&mut before).to_vec();
            let add = |part: &&mut Part| {
                let start = text.len();
                text.extend_from_slice(readable(part)?);
                Some(start..text.len())
            };
            let pieces = Vec::from_iter(run.iter().filter_map(add));
            let (ranges, cut) =
                self.search(&text, &pieces, more_may_come && done + run.len() == count);
            for (index, (part, piece)) in run.iter_mut().zip(pieces).enumerate() {
                let mut length = piece.len();
                if let Some(redacted) = rewritten(&text, piece.clone(), &ranges) {
                    length = redacted.len();
                    set_bytes(part, &redacted);
                }
                if piece.contains(&cut) {
                    undecided =
                        Some(Place { part: done + index, offset: length - (piece.end - cut) });
                }
            }
            done += run.len();
        }
        undecided
    }

    /// Returns the ranges to redact, in order and apart, and the offset up to which they are final.
    fn search(
        &mut self,
        text: &[u8],
        pieces: &[Range<usize>],
        more_may_come: bool,
    ) -> (Vec<Range<usize>>, usize) {
        let (mut found, mut cut) = (Vec::new(), text.len());
        let Some(from) = pieces.first().map(|it| it.start).filter(|from| *from < cut) else {
            return (Vec::new(), cut);
        };
        let plain = without_escapes(text);
        for (index, (rule, _)) in self.rules.iter().enumerate() {
            for matcher in &rule.matchers {
                let text = if matcher.is_pattern { text } else { &plain };
                let all = matches_in(matcher, text, pieces, self.parts_are_whole);
                found.extend(all.into_iter().map(|range| (range, index)));
                if more_may_come {
                    cut = cut.min(
                        matcher.undecided_from(&text[..whole_characters(text).max(from)], from),
                    );
                }
            }
        }
        found.sort_by_key(|(range, _)| range.start);
        for (range, _) in found.iter().rev() {
            if range.contains(&cut) {
                cut = range.start;
            }
        }
        let mut ranges = Vec::<Range<usize>>::new();
        for (range, index) in found.into_iter().take_while(|(range, _)| range.start < cut) {
            let (rule, has_found) = &mut self.rules[index];
            *has_found = true;
            match ranges.last_mut() {
                _ if !self.redacts || rule.body.action == Action::Flag => {}
                Some(last) if range.start < last.end => last.end = last.end.max(range.end),
                _ => ranges.push(range),
            }
        }
        (ranges, cut)
    }
}

/// The matches in the pieces as one text, and in each piece alone, since it may be a text of its own.
fn matches_in(
    matcher: &Matcher,
    text: &[u8],
    pieces: &[Range<usize>],
    are_whole: bool,
) -> Vec<Range<usize>> {
    // An operator's pattern may be short enough to match by chance in a piece of a word.
    let is_searched = |piece: &&Range<usize>| {
        piece.len() < text.len()
            && (are_whole || !matcher.is_pattern && piece.len() >= SHORTEST_MATCH)
    };
    let alone = Vec::from_iter(pieces.iter().filter(is_searched).flat_map(|piece| {
        let found = matcher.find(&text[piece.clone()], 0);
        found.map(|it| piece.start + it.start..piece.start + it.end)
    }));
    let has_own_match = |range: &Range<usize>| {
        let next = alone.get(alone.partition_point(|own| own.end <= range.start));
        next.is_some_and(|own| own.start < range.end)
    };
    let without_next_word = |range: Range<usize>| {
        let last_piece = pieces[pieces.partition_point(|piece| piece.end < range.end)].start;
        let end = (!matcher.is_pattern && last_piece > range.start)
            .then(|| end_before_next_word(matcher, &text[range.clone()], last_piece - range.start));
        end.flatten().map_or(range.clone(), |end| range.start..range.start + end)
    };
    let joined = matcher.find(text, pieces[0].start).filter(|it| !(are_whole && has_own_match(it)));
    let mut all = Vec::from_iter(joined.map(without_next_word));
    all.extend(alone);
    all
}

/// A piece of `text` without the ranges, if any is in it. The mark goes where a range begins.
fn rewritten(text: &[u8], piece: Range<usize>, ranges: &[Range<usize>]) -> Option<Vec<u8>> {
    let later = &ranges[ranges.partition_point(|range| range.end <= piece.start)..];
    let within = &later[..later.partition_point(|range| range.start < piece.end)];
    let (mut kept, mut at) = (Vec::new(), piece.start);
    for range in within {
        if range.start >= piece.start {
            kept.extend_from_slice(&text[at..range.start]);
            kept.extend_from_slice(REDACTED);
        }
        at = range.end.min(piece.end);
    }
    (!within.is_empty()).then(|| [&kept, &text[at..piece.end]].concat())
}

/// The length without a last character that a file's chunk has cut.
fn whole_characters(text: &[u8]) -> usize {
    let end = text[text.len().saturating_sub(3)..].utf8_chunks().last();
    let cut =
        end.map(|it| it.invalid()).filter(|rest| rest.first().is_some_and(|byte| *byte >= 0xc2));
    text.len() - cut.map_or(0, <[u8]>::len)
}

/// A match begins and ends between characters, so nothing is replaced here.
fn as_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// The bytes of a text part, or of a file that is text.
pub(super) fn readable(part: &Part) -> Option<&[u8]> {
    match &part.content {
        Some(Content::Text(text)) => Some(text.as_bytes()),
        Some(Content::Raw(bytes)) => is_textual(&part.media_type, bytes).then_some(bytes),
        _ => None,
    }
}

/// A file's own bytes count too, since its sender chooses the media type.
pub(super) fn is_textual(media_type: &str, bytes: &[u8]) -> bool {
    let cut_off = bytes.iter().take(3).take_while(|byte| (0x80..0xc0).contains(*byte)).count();
    let is_utf8 =
        || str::from_utf8(&bytes[cut_off..]).err().is_none_or(|it| it.error_len().is_none());
    media_type.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("text/"))
        || !bytes.contains(&0) && is_utf8()
}

/// Whether `second` may be more of the text or file of `first`.
pub(super) fn continues(first: &Part, second: &Part) -> bool {
    first.as_text().is_some() == second.as_text().is_some()
        && (first.filename == second.filename || second.filename.is_empty())
        && readable(first).and(readable(second)).is_some()
}

pub(super) fn set_bytes(part: &mut Part, bytes: &[u8]) {
    part.content = Some(match part.as_text() {
        Some(_) => Content::Text(as_text(bytes)),
        None => Content::Raw(bytes.to_vec().into()),
    });
}
