//! Reads all that a server lists, also from one that pages badly.

use std::collections::{BTreeMap, HashSet};

use attache_protocol::{Error, ErrorKind};
use serde_json::{Value, json};

use super::Session;
use crate::mcp::{Fields, List, not_mcp, to_json};
use crate::registry::Listing;
use crate::settings::DataSchema;

const MAX_PAGES: usize = 1000;
/// A server that gives a new cursor with every page, and nothing new on this many in a row, has no more.
const MAX_IDLE_PAGES: usize = 10;

/// The lists together stay within `limit` bytes.
pub(super) async fn read(session: &Session, limit: usize) -> Result<Listing, Error> {
    let about = &session.description;
    let mut listing = Listing::new(&session.revision, about, session.uses_sse());
    let offered = Vec::from_iter(
        List::ALL.into_iter().filter(|it| about["capabilities"][it.capability()].is_object()),
    );
    if offered.is_empty() {
        return Err(Error::new(
            ErrorKind::UnsupportedOperation,
            "the server offers no tools, prompts or resources",
        ));
    }
    let mut room = limit.saturating_sub(listing.instructions.as_ref().map_or(0, String::len));
    // Resources come last, since they can be very many and can be read without being listed.
    for list in [List::Tools, List::Prompts, List::Templates, List::Resources]
        .into_iter()
        .filter(|it| offered.contains(it))
    {
        let mut items = BTreeMap::new();
        let noun = list.noun();
        match read_pages(session, list, &mut items, &mut room, &mut listing.faults).await {
            Ok(true) => {}
            Ok(false) => {
                let message = format!(
                    "the {noun} list is over the limit of {limit} bytes; --max-card-bytes sets it"
                );
                if list == List::Tools {
                    return Err(Error::new(ErrorKind::TooLarge, message));
                }
                listing.faults.push(format!("some are left out, since {message}"));
            }
            Err(error) if list != List::Tools && error.kind() == ErrorKind::MethodNotFound => {}
            // The tools are of use without the rest.
            Err(error)
                if list != List::Tools
                    && error.received_as().is_some_and(|code| code.starts_with('-')) =>
            {
                listing.faults.push(format!("the server refuses to give its {noun} list"));
            }
            Err(error) => return Err(error),
        }
        listing.set(list, items.into_values().collect());
    }
    listing.faults.sort();
    listing.faults.dedup();
    Ok(listing)
}

/// Returns whether all of the list had room.
async fn read_pages(
    session: &Session,
    list: List,
    items: &mut BTreeMap<String, Value>,
    room: &mut usize,
    faults: &mut Vec<String>,
) -> Result<bool, Error> {
    let (mut params, mut cursors, mut idle_pages) = (Fields::new(), HashSet::new(), 0);
    for _ in 0..MAX_PAGES {
        let mut page: Value = session
            .ask(list.method(), params)
            .await?
            .to()
            .map_err(|error| not_mcp(error.message()))?;
        let page = page.as_object_mut().ok_or_else(|| not_mcp("its list is no object"))?;
        idle_pages += 1;
        for item in page.get(list.key()).and_then(Value::as_array).into_iter().flatten() {
            let Some(id) = item[list.id_key()].as_str().filter(|id| !id.is_empty()) else {
                faults.push(format!("a {} without a `{}` is left out", list.noun(), list.id_key()));
                continue;
            };
            if items.contains_key(id) {
                continue;
            }
            let mut kept = Listing::known_fields(list, item);
            drop_broken_output_schema(&mut kept, faults);
            let Some(left) = room.checked_sub(kept.to_string().len()) else { return Ok(false) };
            (*room, idle_pages) = (left, 0);
            items.insert(id.into(), kept);
        }
        let next = page
            .remove("nextCursor")
            .filter(|next| ![json!(null), json!(""), json!(false)].contains(next));
        match next.filter(|next| {
            idle_pages < MAX_IDLE_PAGES
                && cursors.insert(crate::vault::fingerprint(next.to_string()))
        }) {
            Some(next) => params = Fields::from([("cursor".into(), to_json(&next))]),
            None => return Ok(true),
        }
    }
    Err(not_mcp(format_args!("its {} list goes on past {MAX_PAGES} pages", list.noun())))
}

/// A client compiles the output schemas of all tools as it lists them, and fails at the first bad one.
fn drop_broken_output_schema(tool: &mut Value, faults: &mut Vec<String>) {
    if tool
        .get("outputSchema")
        .is_some_and(|schema| DataSchema::compile(&schema.to_string()).is_err())
    {
        faults.push(format!(
            "the tool {:.200} is offered without its `outputSchema`, which is no valid JSON Schema",
            tool["name"].to_string()
        ));
        tool.as_object_mut().map(|fields| fields.shift_remove("outputSchema"));
    }
}
