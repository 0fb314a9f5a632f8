//! The documents that are searched, kept in step with the registry: one for each entry, or one for each tool.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};

use super::embeddings::Vector;
use super::index::{Field, Index};
use crate::registry::{Entry, Registry};
use crate::settings::{AgentSpec, Disclosure};

/// Small models read about this much.
const MAX_EMBEDDED_LETTERS: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Entry,
    Tool,
}

/// The documents of one entry.
pub(super) struct Group {
    /// Weak, so that the index keeps no removed server running.
    pub(super) entry: Weak<Entry>,
    /// All that the words depend on.
    source: (Option<String>, Weak<AgentSpec>),
    /// Their numbers in the index. Those of tools are in the order of the tools.
    pub(super) documents: Vec<usize>,
}

pub(super) struct Corpus {
    unit: Unit,
    /// The count of the registry's changes that it has taken on.
    pub(super) changes: Option<u64>,
    /// In the order of their names, which is the order of equal matches.
    pub(super) groups: BTreeMap<String, Group>,
    pub(super) index: Index,
    /// By the number of the document.
    pub(super) vectors: Vec<Option<Vector>>,
    /// How often each number has been freed.
    reuses: Vec<u32>,
    free: Vec<usize>,
}

impl Corpus {
    pub(super) fn new(unit: Unit) -> Self {
        let (groups, index, vectors, reuses, free) = Default::default();
        Self { unit, changes: None, groups, index, vectors, reuses, free }
    }

    /// Reads the words of only those entries whose card or settings have changed.
    pub(super) fn update(&mut self, registry: &Registry) {
        self.changes = Some(*registry.changes.borrow());
        let mut old = std::mem::take(&mut self.groups);
        for entry in if self.unit == Unit::Tool { registry.servers() } else { registry.all() } {
            let is_same = |group: &Group| {
                group.source.0.as_deref() == entry.record.card_hash()
                    && group.source.1.as_ptr() == Arc::as_ptr(&entry.spec)
            };
            let (name, group) = match old.remove_entry(&entry.name) {
                Some((name, group)) if is_same(&group) => {
                    (name, Group { entry: Arc::downgrade(&entry), ..group })
                }
                outdated => {
                    outdated.into_iter().for_each(|(_, group)| self.remove(group));
                    (entry.name.clone(), self.add(&entry))
                }
            };
            self.groups.insert(name, group);
        }
        old.into_values().for_each(|group| self.remove(group));
    }

    fn remove(&mut self, group: Group) {
        for number in group.documents {
            self.index.set(number, &[]);
            self.vectors[number] = None;
            self.reuses[number] += 1;
            self.free.push(number);
        }
    }

    fn add(&mut self, entry: &Arc<Entry>) -> Group {
        let mut documents = Vec::new();
        for fields in fields(self.unit, entry) {
            let number = self.free.pop().unwrap_or(self.vectors.len());
            self.vectors.resize(self.vectors.len().max(number + 1), None);
            self.reuses.resize(self.vectors.len(), 0);
            self.index.set(number, &fields);
            documents.push(number);
        }
        let source = (entry.record.card_hash().map(Into::into), Arc::downgrade(&entry.spec));
        Group { entry: Arc::downgrade(entry), source, documents }
    }

    /// Some documents that have no vector yet, each with its text.
    pub(super) fn without_vectors(&self, most: usize) -> Vec<((usize, u32), String)> {
        let lacks = |number: &usize| self.vectors[*number].is_none();
        let groups = self.groups.values().filter(|group| group.documents.iter().any(lacks));
        let texts = groups.filter_map(|group| Some((group, group.entry.upgrade()?))).flat_map(
            |(group, entry)| {
                let documents = group
                    .documents
                    .iter()
                    .copied()
                    .zip(fields(self.unit, &entry))
                    .filter(|(number, _)| lacks(number));
                Vec::from_iter(documents.map(|(number, fields)| {
                    ((number, self.reuses[number]), text_to_embed(&fields))
                }))
            },
        );
        texts.take(most).collect()
    }

    /// Does nothing if the document has been replaced since its text was taken.
    pub(super) fn set_vector(&mut self, (number, reuses): (usize, u32), vector: Vector) {
        if self.reuses[number] == reuses {
            self.vectors[number] = Some(vector);
        }
    }
}

/// One vector serves all callers, so it leaves out what only some may see.
fn text_to_embed(fields: &[Field<'_>]) -> String {
    let mut pieces = Vec::from_iter(
        fields
            .iter()
            .filter(|it| it.is_public && !it.text.is_empty())
            .map(|it| it.text.trim_end_matches('.')),
    );
    // Cards repeat their name and description in their skills, which would outweigh the rest.
    let mut seen = HashSet::new();
    pieces.retain(|piece| seen.insert(*piece));
    format!("{:.MAX_EMBEDDED_LETTERS$}", pieces.join(". "))
}

/// The pieces of each document of an entry, with the most telling first.
fn fields(unit: Unit, entry: &Entry) -> Vec<Vec<Field<'_>>> {
    let Ok(card) = entry.card() else { return Vec::new() };
    let public = |text, weight| Field { text, weight, is_public: true };
    if unit == Unit::Tool {
        // A caller that may not see a tool does not get its document at all.
        let tools = card.skills.iter().map(|tool| {
            let title = if tool.name != tool.id { &*tool.name } else { "" };
            vec![
                public(&*tool.id, 8),
                public(title, 5),
                public(&*tool.description, 3),
                public(&*entry.name, 3),
            ]
        });
        return tools.collect();
    }
    let mut all =
        vec![public(&*card.name, 8), public(&*card.description, 3), public(&*entry.name, 8)];
    let skills =
        || card.skills.iter().map(|skill| (skill, entry.spec.shows(skill, Disclosure::Public)));
    for (skill, is_public) in skills() {
        all.extend([(&skill.name, 4), (&skill.description, 2)].map(|(text, weight)| Field {
            text,
            weight,
            is_public,
        }));
    }
    for (skill, is_public) in skills() {
        let rest = skill
            .tags
            .iter()
            .map(|it| (it, 5))
            .chain(skill.examples.iter().chain([&skill.id]).map(|it| (it, 1)));
        all.extend(rest.map(|(text, weight)| Field { text, weight, is_public }));
    }
    vec![all]
}
