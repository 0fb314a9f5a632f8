//! Finds agents by the words on their cards, rarer words counting for more.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use attache_protocol::card::SignatureStatus;
use attache_protocol::{AgentCard, Binding, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::contract::scheme_kinds;
use super::{Entry, Registry};
use crate::settings::{AgentKind, AgentSpec, Disclosure, Tier};

/// A card cannot take more memory, or match more queries, by being longer.
const MAX_WORDS: usize = 4000;
const MAX_QUERY_WORDS: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SearchQuery {
    /// Empty matches every agent.
    pub query: String,
    pub kind: Option<AgentKind>,
    pub binding: Option<Binding>,
    pub version: Option<Version>,
    /// A kind of scheme, such as `bearer` or `oauth2`, or `none`.
    pub auth: Option<String>,
    pub extension: Option<String>,
    pub signature: Option<SignatureStatus>,
    /// This tier or a higher one.
    pub tier: Option<Tier>,
    /// Whose view of the skills is searched. The operator's, if unset.
    pub disclose: Option<Disclosure>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// 20 unless given, and at most 1,000.
    pub limit: Option<usize>,
}

/// The hashes of a card's words in order, each with its weight for public and for extended callers.
pub(super) struct Words(Box<[(u32, [u8; 2])]>);

impl Words {
    pub(super) fn of(name: &str, card: &AgentCard, spec: &AgentSpec) -> Self {
        let mut words = Vec::new();
        let mut add = |text: &str, weight: u8, is_public: bool| {
            let weights = [if is_public { weight } else { 0 }, weight];
            words.extend(terms(text).take(MAX_WORDS - words.len()).map(|hash| (hash, weights)));
        };
        add(name, 8, true);
        add(&card.name, 8, true);
        for skill in &card.skills {
            let is_public = spec.shows(skill, Disclosure::Public);
            [&skill.id, &skill.name]
                .into_iter()
                .chain(&skill.tags)
                .for_each(|text| add(text, 5, is_public));
        }
        add(&card.description, 3, true);
        for skill in &card.skills {
            let is_public = spec.shows(skill, Disclosure::Public);
            add(&skill.description, 2, is_public);
            skill.examples.iter().for_each(|text| add(text, 1, is_public));
        }
        words.sort_unstable();
        words.dedup_by(|later, kept| {
            let same = later.0 == kept.0;
            if same {
                kept.1 = [0, 1].map(|level| kept.1[level].max(later.1[level]));
            }
            same
        });
        Self(words.into())
    }

    fn weight(&self, hash: u32, level: Disclosure) -> u8 {
        let found = self.0.binary_search_by_key(&hash, |(hash, _)| *hash);
        found.map_or(0, |index| self.0[index].1[usize::from(level == Disclosure::Extended)])
    }
}

/// Scripts that put no spaces between words.
fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{0e00}'..='\u{0e7f}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{2ffff}')
}

/// The words of a text, with `camelCase` also in its pieces; of unspaced scripts, each character
/// and each pair of neighbours.
fn terms(text: &str) -> impl Iterator<Item = u32> {
    let hash = |word: &str| {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(stem(&word.to_lowercase())) as u32
    };
    let letters: Vec<char> = text.chars().take(8 * MAX_WORDS).collect();
    let mut found = Vec::new();
    let together = |a: &char, b: &char| {
        a.is_alphanumeric() && b.is_alphanumeric() && is_unspaced(*a) == is_unspaced(*b)
    };
    for run in letters.chunk_by(together).filter(|run| run[0].is_alphanumeric()) {
        let pieces: Vec<&[char]> = if is_unspaced(run[0]) {
            run.windows(2).chain(run.chunks(1)).collect()
        } else {
            let humps = run.chunk_by(|a, b| !(a.is_lowercase() && b.is_uppercase()));
            std::iter::once(run).chain(humps.filter(|hump| hump.len() < run.len())).collect()
        };
        found.extend(pieces.into_iter().map(|piece| hash(&String::from_iter(piece))));
    }
    found.into_iter()
}

/// Enough of English endings that "translates", "translating" and "translation" meet.
fn stem(word: &str) -> &str {
    let endings =
        ["ions", "ing", "ion", "ies", "ers", "ors", "ed", "er", "es", "or", "ys", "e", "s", "y"];
    let stripped =
        endings.iter().filter_map(|ending| word.strip_suffix(ending)).find(|stem| stem.len() >= 3);
    stripped.filter(|_| !word.ends_with("ss")).unwrap_or(word)
}

fn matches(entry: &Entry, query: &SearchQuery) -> bool {
    let (Ok(card), Some(seen)) = (entry.card(), &entry.record.current) else { return false };
    let speaks = match entry.routing() {
        Ok(routing) => routing.listed.iter().chain(&routing.candidates).any(|interface| {
            query.binding.is_none_or(|binding| binding == interface.binding)
                && query.version.is_none_or(|version| version == interface.version)
        }),
        Err(_) => query.binding.is_none() && query.version.is_none(),
    };
    let takes = |wanted: &String| match scheme_kinds(card) {
        kinds if kinds.is_empty() => wanted == "none",
        kinds => {
            kinds.iter().any(|kind| kind.eq_ignore_ascii_case(&wanted.replace(['-', '_'], "")))
        }
    };
    speaks
        && query.kind.is_none_or(|kind| kind == entry.spec.kind)
        && query.auth.as_ref().is_none_or(takes)
        && query
            .extension
            .as_ref()
            .is_none_or(|uri| card.extensions().iter().any(|e| e.uri == *uri))
        && query.signature.is_none_or(|status| status == seen.signature.status)
        && query.tier.is_none_or(|tier| entry.tier() >= Some(tier))
}

/// All matches among the agents that are `visible`, best first, each with its score.
pub(crate) fn search(
    registry: &Registry,
    query: &SearchQuery,
    visible: impl Fn(&Entry) -> bool,
) -> Vec<(f32, Arc<Entry>)> {
    let mut wanted: Vec<_> = terms(&query.query).take(MAX_QUERY_WORDS).collect();
    wanted.sort_unstable();
    wanted.dedup();
    let level = query.disclose.unwrap_or(Disclosure::Extended);
    let entries: Vec<_> = registry
        .all()
        .into_iter()
        .filter(|entry| visible(entry) && matches(entry, query))
        .collect();
    let mut scores = vec![0.0_f32; entries.len()];
    for hash in &wanted {
        let weight =
            |entry: &Arc<Entry>| entry.words.as_ref().map_or(0, |words| words.weight(*hash, level));
        let weights: Vec<_> = entries.iter().map(weight).collect();
        let holders = weights.iter().filter(|weight| **weight > 0).count().max(1);
        let rarity = (1.0 + entries.len() as f32 / holders as f32).ln();
        // The root makes two words anywhere count for more than one in the name.
        scores
            .iter_mut()
            .zip(weights)
            .for_each(|(score, weight)| *score += f32::from(weight).sqrt() * rarity);
    }
    let lists_all = query.query.trim().is_empty();
    let mut found: Vec<_> =
        scores.into_iter().zip(entries).filter(|(score, _)| lists_all || *score > 0.0).collect();
    found.sort_by_cached_key(|(score, entry)| std::cmp::Reverse((score.to_bits(), entry.tier())));
    found
}
