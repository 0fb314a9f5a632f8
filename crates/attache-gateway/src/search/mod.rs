//! Finds agents, servers and tools: by their words, and by meaning where an embeddings endpoint is set.
//!
//! The index is made at the first search, and each later one first takes on what the registry has changed.

mod corpus;
mod embeddings;
mod index;
mod query;
mod words;

use std::sync::Arc;
use std::time::Duration;

use attache_transport::internal::Backoff;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{RwLock, RwLockReadGuard};

use corpus::{Corpus, Unit};
pub(crate) use embeddings::Embedder;
pub use query::SearchQuery;
use query::passes_filters;

use crate::mcp::List;
use crate::registry::{Entry, Item, Registry};
use crate::settings::Disclosure;

/// The most that common servers take in one request.
const BATCH: usize = 32;
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// The share of meaning in a score. Words have the rest.
const MEANING: f32 = 0.7;
/// Everything is somewhat near in meaning, so only this many count as matches without a word in common.
const NEAREST: usize = 10;

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Ranking {
    Words,
    WordsAndMeaning,
}

pub(crate) struct Hit {
    pub(crate) score: f32,
    pub(crate) entry: Arc<Entry>,
    /// Among the entry's documents, and so among its tools.
    place: usize,
}

impl Hit {
    /// For a hit of [`Search::tools`].
    pub(crate) fn tool(&self) -> Option<&Item> {
        self.entry.items(List::Tools).get(self.place)
    }
}

pub(crate) struct Search {
    registry: Arc<Registry>,
    embedder: Option<Embedder>,
    /// By [`Unit`].
    corpora: [Arc<RwLock<Corpus>>; 2],
}

impl Search {
    pub(crate) fn new(registry: Arc<Registry>, embedder: Option<Embedder>) -> Self {
        Self {
            registry,
            embedder,
            corpora: [Unit::Entry, Unit::Tool].map(|unit| Arc::new(RwLock::new(Corpus::new(unit)))),
        }
    }

    /// All matches among the agents and servers that are `visible`, best first.
    pub(crate) async fn entries(
        &self,
        query: &SearchQuery,
        visible: impl Fn(&Entry) -> bool,
    ) -> (Vec<Hit>, Ranking) {
        self.find(Unit::Entry, query, visible, |_, _| true).await
    }

    /// The same among the tools of those servers.
    pub(crate) async fn tools(
        &self,
        query: &SearchQuery,
        visible: impl Fn(&Entry) -> bool,
        shows: impl Fn(&Entry, &Item) -> bool,
    ) -> (Vec<Hit>, Ranking) {
        self.find(Unit::Tool, query, visible, |entry, place| {
            entry.items(List::Tools).get(place).is_some_and(|it| shows(entry, it))
        })
        .await
    }

    async fn find(
        &self,
        unit: Unit,
        query: &SearchQuery,
        visible: impl Fn(&Entry) -> bool,
        shows: impl Fn(&Entry, usize) -> bool,
    ) -> (Vec<Hit>, Ranking) {
        let text = query.query.trim();
        let meaning = match self.embedder.as_ref().filter(|_| !text.is_empty()) {
            Some(embedder) => Box::pin(embedder.of_query(text)).await,
            None => None,
        };
        let corpus = self.current(unit).await;
        let (mut hits, mut numbers, mut is_shown) =
            (Vec::new(), Vec::new(), vec![false; corpus.vectors.len()]);
        for (name, group) in &corpus.groups {
            // The entry may have been replaced this very moment, by one with new evidence.
            let entry = group.entry.upgrade().or_else(|| self.registry.get(name));
            let Some(entry) = entry.filter(|entry| visible(entry) && passes_filters(entry, query))
            else {
                continue;
            };
            for (place, number) in
                group.documents.iter().enumerate().filter(|(place, _)| shows(&entry, *place))
            {
                hits.push(Hit { score: 0.0, entry: Arc::clone(&entry), place });
                numbers.push(*number);
                is_shown[*number] = true;
            }
        }
        let by_words = corpus.index.scores(
            text,
            &is_shown,
            usize::from(query.disclose != Some(Disclosure::Public)),
        );
        let mut scores = Vec::from_iter(numbers.iter().map(|number| by_words[*number]));
        let by_meaning: Option<Vec<_>> = meaning.and_then(|wanted| {
            numbers
                .iter()
                .map(|number| corpus.vectors[*number].as_ref()?.similarity(&wanted))
                .collect()
        });
        by_meaning.iter().for_each(|similarities| merge(&mut scores, similarities));
        hits.iter_mut().zip(scores).for_each(|(hit, score)| hit.score = score);
        hits.retain(|hit| text.is_empty() || hit.score > 0.0);
        hits.sort_by_cached_key(|hit| std::cmp::Reverse((hit.score.to_bits(), hit.entry.tier())));
        (hits, if by_meaning.is_some() { Ranking::WordsAndMeaning } else { Ranking::Words })
    }

    async fn current(&self, unit: Unit) -> RwLockReadGuard<'_, Corpus> {
        let (corpus, changes) =
            (&self.corpora[unit as usize], Some(*self.registry.changes.borrow()));
        if corpus.read().await.changes < changes {
            let (mut outdated, registry) =
                (Arc::clone(corpus).write_owned().await, Arc::clone(&self.registry));
            // With thousands of new cards this takes a second, which calls must not wait for.
            let _ = tokio::task::spawn_blocking(move || outdated.update(&registry)).await;
        }
        corpus.read().await
    }

    /// Gets a vector for each document that has none.
    pub(crate) async fn keep_embedding(self: Arc<Self>) {
        let (Some(embedder), mut changes, mut retries) =
            (&self.embedder, self.registry.changes.subscribe(), RETRIES)
        else {
            return;
        };
        loop {
            changes.mark_unchanged();
            match (
                self.embed_some(embedder, Unit::Entry).await,
                self.embed_some(embedder, Unit::Tool).await,
            ) {
                (Some(0), Some(0)) => drop(changes.changed().await),
                (Some(_), Some(_)) => retries.reset(),
                _ => retries.sleep().await,
            }
        }
    }

    /// Returns how many it has embedded, or `None` if the endpoint failed.
    async fn embed_some(&self, embedder: &Embedder, unit: Unit) -> Option<usize> {
        let (documents, texts): (Vec<_>, Vec<_>) =
            self.current(unit).await.without_vectors(BATCH).into_iter().unzip();
        if !texts.is_empty() {
            let vectors = embedder.of_documents(&texts).await?;
            let mut corpus = self.corpora[unit as usize].write().await;
            documents
                .into_iter()
                .zip(vectors)
                .for_each(|(document, vector)| corpus.set_vector(document, vector));
        }
        Some(texts.len())
    }
}

/// Adds meaning to scores by words. Both are first brought to the range from 0 to 1, since each model has its own scale.
fn merge(scores: &mut [f32], similarities: &[f32]) {
    let mut sorted = similarities.to_vec();
    sorted.sort_unstable_by(|a, b| b.total_cmp(a));
    let (Some(nearest), Some(farthest)) = (sorted.first(), sorted.last()) else { return };
    let (last_near, span) =
        (sorted.get(NEAREST - 1).unwrap_or(farthest), (nearest - farthest).max(f32::EPSILON));
    let best = scores.iter().fold(f32::EPSILON, |best, score| best.max(*score));
    for (score, similarity) in
        scores.iter_mut().zip(similarities).filter(|(score, it)| **score > 0.0 || *it >= last_near)
    {
        *score = (1.0 - MEANING) * *score / best + MEANING * (1.0 - (nearest - similarity) / span);
    }
}
