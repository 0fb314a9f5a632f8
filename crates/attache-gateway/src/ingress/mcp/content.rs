//! A2A parts as MCP content, within what a model's context can take.

use std::borrow::Cow;

use attache_protocol::{Artifact, Content, Error, Message, Part, answer};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::mcp::text_block;
use crate::problem::invalid;

/// What one result holds of a task's artifacts.
const TEXT_BYTES: usize = 24_000;
const FILE_BYTES: usize = 3 << 20;
/// What a block costs beside its content, so that many small parts are bounded too.
const BLOCK_BYTES: usize = 64;

/// The content of one result.
pub(super) struct Page {
    pub(super) blocks: Vec<Value>,
    text_room: usize,
    file_room: usize,
    /// Whether the caller's revision has resource links.
    takes_links: bool,
}

impl Page {
    pub(super) fn new(takes_links: bool) -> Self {
        Self { blocks: Vec::new(), text_room: TEXT_BYTES, file_room: FILE_BYTES, takes_links }
    }

    /// Adds a message. It is never cut, since there would be no way to read the rest.
    /// With `shows_metadata`, the content has each part's metadata too.
    pub(super) fn whole(&mut self, message: &Message, shows_metadata: bool) -> Value {
        let mut own =
            Self { text_room: usize::MAX, file_room: usize::MAX, ..Self::new(self.takes_links) };
        let mut shown = Vec::new();
        for part in &message.parts {
            let part = &*readable(part);
            let Some((mut fields, _)) = own.add_part(part, 0) else { continue };
            if let Some(metadata) = &part.metadata {
                fields["metadata"] = metadata.to().unwrap_or_default();
                let note = || text_block(format!("[Metadata of that part: {}]", metadata.as_str()));
                own.blocks.extend(shows_metadata.then(note));
            }
            shown.push(fields);
        }
        self.blocks.append(&mut own.blocks);
        let mut fields = json!({"parts": shown});
        if let Some(metadata) = message.metadata.as_ref().filter(|_| shows_metadata) {
            fields["metadata"] = metadata.to().unwrap_or_default();
            self.blocks
                .push(text_block(format!("[Metadata of the message: {}]", metadata.as_str())));
        }
        fields
    }

    /// Adds what fits of an artifact from `offset` on. Returns it, and the offset of the rest.
    pub(super) fn artifact(
        &mut self,
        artifact: &Artifact,
        offset: usize,
    ) -> Result<(Value, Option<usize>), Error> {
        let mut parts = answer::joined(&artifact.parts, true);
        parts
            .iter_mut()
            .filter(|part| part.content.is_none())
            .for_each(|part| *part = readable(part).into_owned());
        let size: usize = parts.iter().map(|part| bytes(part).len()).sum();
        if offset > size {
            return Err(invalid(format!("'offset' is past the artifact's {size} bytes")));
        }
        let (parts, rest) = self.add(&parts, offset);
        let mut item = json!({"artifactId": artifact.artifact_id, "bytes": size, "parts": parts});
        if !artifact.name.is_empty() {
            item["name"] = format!("{:.200}", artifact.name).into();
        }
        Ok((item, rest))
    }

    fn add(&mut self, parts: &[Part], offset: usize) -> (Vec<Value>, Option<usize>) {
        let (mut shown, mut start) = (Vec::new(), 0);
        for part in parts {
            let (size, from) = (bytes(part).len(), offset.saturating_sub(start));
            if from < size || from == 0 {
                let Some((fields, end)) = self.add_part(part, from) else {
                    return (shown, Some(start + from));
                };
                shown.push(fields);
                if end < size {
                    return (shown, Some(start + end));
                }
            }
            start += size;
        }
        (shown, None)
    }

    /// Returns the part for the structured output and where it ended, or `None` if none of it fits.
    fn add_part(&mut self, part: &Part, from: usize) -> Option<(Value, usize)> {
        let is_first = self.blocks.is_empty();
        self.text_room = self.text_room.checked_sub(BLOCK_BYTES).filter(|room| *room >= 4)?;
        let (all, kind) = (bytes(part), format!("{:.200}", part.media_type));
        let filename = format!("{:.200}", part.filename);
        let name = if filename.is_empty() { "file" } else { &filename };
        let uri = format!(
            "attachment:///{}",
            url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>()
        );
        let is_file = matches!(part.content, Some(Content::Raw(_)));
        let text = str::from_utf8(all).ok().filter(|_| !is_file || is_textual(&kind));
        let (block, mut fields, end) = match (&part.content, text) {
            (Some(Content::Url(url)), _) if self.takes_links && url.len() <= self.text_room => {
                self.text_room -= url.len();
                let mut link = json!({"type": "resource_link", "uri": url, "name": name});
                if !kind.is_empty() {
                    link["mimeType"] = json!(kind);
                }
                (link, json!({"url": url}), all.len())
            }
            (_, Some(text)) => {
                let from = text.floor_char_boundary(from);
                let end = text.floor_char_boundary(from.saturating_add(self.text_room));
                let (piece, is_whole) = (&text[from..end], end - from == text.len());
                // A link or data is of use only whole, so it is cut only if no page could hold it.
                if !is_whole
                    && !is_first
                    && matches!(part.content, Some(Content::Url(_) | Content::Data(_)))
                {
                    return None;
                }
                self.text_room -= piece.len();
                let fields = match &part.content {
                    Some(Content::Data(data)) if is_whole => {
                        json!({"data": data.to::<Value>().ok()})
                    }
                    Some(Content::Url(url)) if is_whole => json!({"url": url}),
                    _ => json!({"text": piece}),
                };
                let block = match is_file {
                    true => {
                        json!({"type": "resource", "resource": {"uri": uri, "mimeType": kind, "text": piece}})
                    }
                    false => text_block(piece),
                };
                (block, fields, end)
            }
            _ => {
                let end = all.len().min(from.saturating_add(self.file_room));
                if end < all.len() && !is_first {
                    return None;
                }
                self.file_room -= end - from;
                let (encoded, is_whole) =
                    (STANDARD.encode(&all[from..end]), end - from == all.len());
                let block = match kind.split('/').next() {
                    Some(medium @ ("image" | "audio")) if is_whole => {
                        json!({"type": medium, "data": encoded, "mimeType": kind})
                    }
                    _ => {
                        let kind = if kind.is_empty() || !is_whole {
                            "application/octet-stream"
                        } else {
                            &kind
                        };
                        json!({"type": "resource", "resource": {"uri": uri, "mimeType": kind, "blob": encoded}})
                    }
                };
                (block, json!({"bytes": end - from}), end)
            }
        };
        for (key, value) in [("filename", filename), ("mediaType", kind)] {
            if !value.is_empty() {
                self.text_room = self.text_room.saturating_sub(value.len());
                fields[key] = value.into();
            }
        }
        self.blocks.push(block);
        Some((fields, end))
    }
}

/// A part of an unknown kind may hold the answer, so it is shown as its JSON.
fn readable(part: &Part) -> Cow<'_, Part> {
    match part.content {
        Some(_) => Cow::Borrowed(part),
        None => Cow::Owned(Part::text(json!(part).to_string())),
    }
}

fn bytes(part: &Part) -> &[u8] {
    match &part.content {
        Some(Content::Text(text) | Content::Url(text)) => text.as_bytes(),
        Some(Content::Raw(bytes)) => bytes,
        Some(Content::Data(data)) => data.as_str().as_bytes(),
        _ => &[],
    }
}

fn is_textual(media_type: &str) -> bool {
    let kind = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    kind.starts_with("text/") || ["json", "xml", "yaml"].iter().any(|end| kind.ends_with(end))
}
