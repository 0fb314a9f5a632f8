//! A server's tools, prompts and resources as `/mcp` lists them, worked out once for all callers.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use attache_protocol::{AgentCard, AgentSkill, Json};
use serde_json::Value;

use super::{Listing, item_repairs};
use crate::mcp::{HeaderArgument, List, listed_name, listed_uri, take_header_arguments, to_json};
use crate::settings::{AgentSpec, fits};

pub(crate) struct Item {
    /// The server's own name for it, by which rights and disclosure go.
    pub(crate) name: String,
    /// The server's own name, URI or URI template.
    pub(crate) id: String,
    /// As callers get it, and a hash of that.
    pub(crate) listed: Json,
    pub(crate) hash: u64,
    pub(crate) header_arguments: Vec<HeaderArgument>,
    pub(super) is_extended: bool,
    /// Where the listing has it.
    place: usize,
}

pub(crate) struct Offers {
    pub(super) listing: Listing,
    /// The same claims in a card's terms, for search and manifests. Its skills are the tools, in their order.
    pub(super) card: Arc<AgentCard>,
    pub(super) warnings: Vec<String>,
    lists: [Vec<Item>; 4],
    /// The place in its list of each tool and prompt that is not listed as `SERVER__NAME`.
    renamed: HashMap<(List, String), usize>,
}

impl Offers {
    pub(super) fn new(server: &str, spec: &AgentSpec, listing: Listing) -> Self {
        let (mut warnings, mut renamed, mut skills) =
            (listing.faults.clone(), HashMap::new(), Vec::new());
        let lists = List::ALL.map(|list| {
            let mut items = Vec::new();
            for (place, defined) in listing.get(list).iter().enumerate() {
                let id = defined[list.id_key()].as_str().unwrap_or_default();
                if list == List::Tools && !spec.tools.is_empty() && !spec.tools.iter().any(|it| fits(it, id)) {
                    continue;
                }
                let mut warn = |text: String| warnings.push(format!("the {} {:?} {text}", list.noun(), format!("{id:.100}")));
                let Some((shown, header_arguments)) = as_listed(server, list, defined, &mut warn) else { continue };
                let text = |key: &str| shown[key].as_str();
                let name = defined["name"].as_str().unwrap_or(id);
                if let (List::Tools | List::Prompts, Some(listed)) = (list, text("name"))
                    && listed != format!("{server}__{id}")
                {
                    warn(format!("is listed as {listed}, since models take only 64 letters, digits, `-` and `_`"));
                    renamed.insert((list, listed.to_owned()), items.len());
                }
                if list == List::Tools {
                    let skill = AgentSkill::default().with_id(id).with_name(text("title").unwrap_or(id));
                    skills.push(skill.with_description(text("description").unwrap_or_default()));
                }
                let listed = to_json(&shown);
                items.push(Item {
                    hash: BuildHasherDefault::<DefaultHasher>::default().hash_one(listed.as_str()),
                    is_extended: spec.extended_skills.iter().any(|it| it == name || it == id),
                    name: name.into(),
                    id: id.into(),
                    listed,
                    header_arguments,
                    place,
                });
            }
            items
        });
        let description = Some(listing.about("description"))
            .filter(|it| !it.is_empty())
            .or(listing.instructions.as_deref());
        let card = AgentCard::default()
            .with_name(listing.about("name"))
            .with_version(listing.about("version"))
            .with_description(description.unwrap_or_default())
            .with_skills(skills);
        Self { listing, card: Arc::new(card), warnings, lists, renamed }
    }

    /// In the order of their ids.
    pub(crate) fn list(&self, list: List) -> &[Item] {
        &self.lists[list as usize]
    }

    pub(crate) fn get(&self, list: List, id: &str) -> Option<&Item> {
        let items = self.list(list);
        items.binary_search_by(|item| item.id.as_str().cmp(id)).ok().map(|place| &items[place])
    }

    pub(crate) fn by_new_name(&self, list: List, listed: &str) -> Option<&Item> {
        self.renamed.get(&(list, listed.into())).map(|place| &self.list(list)[*place])
    }

    /// What a request for this id may mean. A URI that is not listed itself means each resource of which it may be
    /// another spelling, and each template that it fits.
    pub(crate) fn meant_by(&self, list: List, id: &str) -> Vec<&Item> {
        match self.get(list, id) {
            None if list == List::Resources => {
                let spellings = [id, id.split(['?', '#']).next().unwrap_or(id)].map(plain_spelling);
                let resources =
                    self.list(list).iter().filter(|it| spellings.contains(&plain_spelling(&it.id)));
                let templates = self.list(List::Templates).iter().filter(|template| {
                    let pattern = as_pattern(&template.id);
                    fits(&pattern, id) || fits(&plain_spelling(&pattern), &spellings[0])
                });
                resources.chain(templates).collect()
            }
            found => Vec::from_iter(found),
        }
    }

    /// The item as its server defines it.
    pub(super) fn defined(&self, list: List, item: &Item) -> Value {
        self.listing.get(list)[item.place].clone()
    }
}

/// `None` if it must be left out.
fn as_listed(
    server: &str,
    list: List,
    defined: &Value,
    warn: &mut impl FnMut(String),
) -> Option<(Value, Vec<HeaderArgument>)> {
    let (mut fields, id) = (defined.as_object()?.clone(), defined[list.id_key()].as_str()?);
    item_repairs::drop_nulls(&mut fields);
    let repaired = item_repairs::repair(list, &mut fields).and_then(|corrected| {
        let marked = fields.get_mut("inputSchema").map_or(Some(Vec::new()), take_header_arguments);
        Ok((corrected, marked.ok_or("x-mcp-header")?))
    });
    let (corrected, marked) = repaired
        .map_err(|key| warn(format!("is left out, since its `{key}` is not valid")))
        .ok()?;
    if !corrected.is_empty() {
        warn(format!("is repaired, since clients would refuse its `{}`", corrected.join("`, `")));
    }
    let listed =
        if list.id_key() == "name" { listed_name(server, id) } else { listed_uri(server, id) };
    fields.insert(list.id_key().into(), listed.into());
    fields.get_mut("_meta").into_iter().for_each(|meta| relink(server, meta));
    Some((fields.into(), marked))
}

/// A tool's `_meta` may name a resource that is its user interface.
fn relink(server: &str, meta: &mut Value) {
    match meta {
        Value::String(uri) if uri.starts_with("ui://") => *uri = listed_uri(server, uri),
        Value::Object(fields) => fields.values_mut().for_each(|inner| relink(server, inner)),
        _ => {}
    }
}

/// A URI without the differences that some server ignores: escapes, case, and empty or dot segments.
fn plain_spelling(uri: &str) -> String {
    let decoded = percent_encoding::percent_decode_str(uri).decode_utf8_lossy().to_lowercase();
    let mut segments = Vec::new();
    for segment in decoded.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop_if(|last: &mut &str| !last.ends_with(':'))),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}

/// A URI template with `*` for each of its expressions.
fn as_pattern(template: &str) -> String {
    let literals = template.split('{').enumerate().map(|(index, piece)| match index {
        0 => piece,
        _ => piece.split_once('}').map_or("", |(_, literal)| literal),
    });
    Vec::from_iter(literals).join("*")
}

#[cfg(test)]
mod tests {
    #[test]
    fn spellings_of_one_file_are_the_same() {
        let plain = super::plain_spelling("file:///docs/pay.txt");
        for uri in ["docs/pay%2Etxt", "docs/./PAY.txt", "docs//a/../pay.txt/", "../docs\\pay.txt"] {
            assert_eq!(super::plain_spelling(&format!("file:///{uri}")), plain, "{uri}");
        }
        assert_ne!(super::plain_spelling("file:///docs/pay.txt.bak"), plain);
    }

    #[test]
    fn a_template_fits_what_it_expands_to() {
        let pattern = super::as_pattern("repo://{owner}/files{/path*}.md{?ref}");
        let fit =
            ["repo://ada/files/a/b.md?ref=main", "repo://ada/files/a.txt", "other://ada/files.md"]
                .map(|uri| super::fits(&pattern, uri));
        assert_eq!(fit, [true, false, false]);
    }
}
