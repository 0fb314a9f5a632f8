//! An index of words: which documents have each term, and how well a query matches each.
//!
//! Scores are BM25, in which a word counts for more in a name than in a description, and for more if it is rare.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use super::words::{is_filler, stem, words};

/// A document cannot take more memory, or match more queries, by being longer.
const MAX_WORDS: usize = 4000;
const MAX_QUERY_WORDS: usize = 32;
const MAX_NEAR_TERMS: usize = 64;
/// How soon more mentions of a word stop counting, and how much a long document is held against.
const SATURATION: f32 = 5.0;
const LENGTH_EFFECT: f32 = 0.5;
const USUAL_LENGTH: f32 = 150.0;
/// What a term counts for that only begins like the word, or differs from it by a typo.
const PREFIX: f32 = 0.6;
const TYPO: f32 = 0.7;

/// A piece of a document.
pub(super) struct Field<'a> {
    pub(super) text: &'a str,
    pub(super) weight: u8,
    pub(super) is_public: bool,
}

/// A term's weight in a document, for public and for extended callers.
struct Posting {
    document: u32,
    weights: [u8; 2],
}

#[derive(Default)]
pub(super) struct Index {
    /// Each list is in the order of the documents.
    postings: BTreeMap<Arc<str>, Vec<Posting>>,
    /// The terms of each document, and its length at each level.
    documents: Vec<(Vec<Arc<str>>, [f32; 2])>,
}

impl Index {
    /// Replaces the document of this number. Without fields, it is removed.
    pub(super) fn set(&mut self, number: usize, fields: &[Field<'_>]) {
        self.documents.resize_with(self.documents.len().max(number + 1), Default::default);
        let document = number as u32;
        for term in std::mem::take(&mut self.documents[number]).0 {
            let Some(postings) = self.postings.get_mut(&term) else { continue };
            postings.remove(postings.partition_point(|it| it.document < document));
            if postings.is_empty() {
                self.postings.remove(&term);
            }
        }
        let (mut weights, mut lengths) = (HashMap::<String, [u8; 2]>::new(), [0.0; 2]);
        let all = fields.iter().flat_map(|field| {
            words(field.text, 8 * MAX_WORDS).into_iter().map(move |word| (word, field))
        });
        for (word, field) in all.take(MAX_WORDS) {
            let weights = weights.entry(stem(&word)).or_default();
            for level in usize::from(!field.is_public)..2 {
                (weights[level], lengths[level]) =
                    (weights[level].saturating_add(field.weight), lengths[level] + 1.0);
            }
        }
        let mut terms = Vec::with_capacity(weights.len());
        for (term, weights) in weights {
            let term = self
                .postings
                .get_key_value(&*term)
                .map_or_else(|| term.into(), |(known, _)| Arc::clone(known));
            let postings = self.postings.entry(Arc::clone(&term)).or_default();
            postings.insert(
                postings.partition_point(|it| it.document < document),
                Posting { document, weights },
            );
            terms.push(term);
        }
        self.documents[number] = (terms, lengths);
    }

    /// The score of each document. Those that are not `visible` get none, and change no other's.
    pub(super) fn scores(&self, query: &str, visible: &[bool], level: usize) -> Vec<f32> {
        let mut wanted = words(query, 2000);
        if !wanted.iter().all(|word| is_filler(word)) {
            wanted.retain(|word| !is_filler(word));
        }
        wanted.truncate(MAX_QUERY_WORDS);
        wanted.sort_by_cached_key(|word| stem(word));
        wanted.dedup_by_key(|word| stem(word));
        let count = visible.iter().filter(|it| **it).count() as f32;
        let (mut scores, mut matched) = (vec![0.0_f32; visible.len()], vec![0; visible.len()]);
        for word in &wanted {
            let strengths = self.strengths(word, visible, level);
            let holders = strengths.iter().filter(|it| **it > 0.0).count() as f32;
            let rarity = (1.0 + (count - holders + 0.5) / (holders + 0.5)).ln();
            for (number, strength) in strengths.into_iter().enumerate().filter(|(_, it)| *it > 0.0)
            {
                (scores[number], matched[number]) =
                    (scores[number] + strength * rarity, matched[number] + 1);
            }
        }
        // Whatever has all the words comes before all that lacks one.
        let partial = scores.iter().zip(&matched).filter(|(_, count)| **count < wanted.len());
        let best_partial = partial.fold(0.0_f32, |best, (score, _)| best.max(*score));
        for (score, _) in scores.iter_mut().zip(matched).filter(|(_, count)| *count == wanted.len())
        {
            *score += best_partial;
        }
        scores
    }

    /// How well each document has one word, from 0 to 1.
    fn strengths(&self, word: &str, visible: &[bool], level: usize) -> Vec<f32> {
        let (term, mut strengths) = (stem(word), vec![0.0_f32; visible.len()]);
        let mut add = |postings: &[Posting], factor: f32| {
            let mut is_found = false;
            for posting in
                postings.iter().filter(|it| visible[it.document as usize] && it.weights[level] > 0)
            {
                let (number, weight) =
                    (posting.document as usize, f32::from(posting.weights[level]));
                let length = 1.0 - LENGTH_EFFECT
                    + LENGTH_EFFECT * self.documents[number].1[level] / USUAL_LENGTH;
                strengths[number] =
                    strengths[number].max(factor * weight / (weight + SATURATION * length));
                is_found = true;
            }
            is_found
        };
        let is_known = self.postings.get(&*term).is_some_and(|postings| add(postings, 1.0));
        let letters = term.chars().count();
        // Most short words begin many others by chance, so they are prefixes only where they are no words.
        if letters >= if is_known { 5 } else { 3 } {
            for (_, postings) in self.starting_with(&term).take(MAX_NEAR_TERMS) {
                add(postings, PREFIX);
            }
        }
        if !is_known && word.chars().count() >= 5 {
            let most = if letters >= 8 { 2 } else { 1 };
            for (other, postings) in self.starting_with(&term[..term.ceil_char_boundary(1)]) {
                // A typo in its ending keeps the stemmer from taking that off.
                let start = &word[..word.floor_char_boundary(other.len())];
                let is_near = |text: &str| {
                    text.len().abs_diff(other.len()) <= most
                        && strsim::osa_distance(text, other) <= most
                };
                if is_near(&term)
                    || other.len() >= 6
                        && word.len() <= other.len() + 5
                        && strsim::osa_distance(start, other) <= 1
                {
                    add(postings, TYPO);
                }
            }
        }
        strengths
    }

    fn starting_with<'a>(
        &'a self,
        start: &'a str,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Vec<Posting>)> {
        let later = self.postings.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        later.take_while(move |(term, _)| term.starts_with(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXTS: [(&str, u8); 4] = [
        ("Deploys Kubernetes services", 3),
        ("Refund refunds refunded", 8),
        (
            "Reads paid invoices, and issues a refund for each of them if the customer has asked for that",
            1,
        ),
        ("Translation of invoices", 3),
    ];

    fn ranked(index: &Index, query: &str, visible: [bool; 4]) -> Vec<usize> {
        let scores = index.scores(query, &visible, 0);
        let mut found = Vec::from_iter((0..4).filter(|number| scores[*number] > 0.0));
        found.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
        found
    }

    #[test]
    fn endings_prefixes_and_typos_match_and_all_words_beat_one() {
        let mut index = Index::default();
        for (number, (text, weight)) in TEXTS.into_iter().enumerate() {
            index.set(number, &[Field { text, weight, is_public: true }]);
        }
        for (query, expected) in [
            ("kube", &[0][..]),
            ("kuberentes", &[0]),
            ("deployment", &[0]),
            ("translating", &[3]),
            ("refund", &[1, 2]),
            ("refund the invoice", &[2, 1, 3]),
            ("plumbing for them", &[]),
        ] {
            assert_eq!(ranked(&index, query, [true; 4]), expected, "{query}");
        }
        assert_eq!(ranked(&index, "refund", [true, false, true, true]), [2]);
        index.set(2, &[Field { text: "refund", weight: 8, is_public: false }]);
        index.set(0, &[]);
        assert_eq!(ranked(&index, "kube refund invoices", [true; 4]), [1, 3]);
    }
}
