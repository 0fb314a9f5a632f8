//! Every kind of result in one form, so that links, rules and receipts are written once for all.

use attache_protocol::{Error, ErrorKind, Json};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use super::{Fields, Method, PROTOCOL_META, not_mcp, to_json};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Shape {
    #[default]
    Tool,
    Prompt,
    Resource,
    Completion,
    /// The call can go on only once the client has answered.
    Questions,
    /// Any other, such as a list.
    Plain,
}

impl Shape {
    /// The members that hold its blocks and its data. Empty where it has none.
    fn keys(self) -> (&'static str, &'static str) {
        match self {
            Self::Tool => ("content", "structuredContent"),
            Self::Prompt => ("messages", ""),
            Self::Resource => ("contents", ""),
            Self::Completion => ("", "completion"),
            Self::Questions => ("", "inputRequests"),
            Self::Plain => ("", ""),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct McpResult {
    pub(crate) shape: Shape,
    /// A tool's content, a prompt's messages or a resource's contents.
    pub(crate) blocks: Vec<Value>,
    /// A tool's structured output, a completion, or the questions by their keys.
    pub(crate) data: Option<Json>,
    pub(crate) is_error: Option<bool>,
    /// What must come back with the answers to its questions.
    pub(crate) state: Option<String>,
    pub(crate) meta: Fields,
    pub(crate) other_fields: Fields,
}

pub(crate) fn text_block(text: impl Into<String>) -> Value {
    json!({"type": "text", "text": text.into()})
}

impl McpResult {
    /// A tool's result that is data, with the same as text.
    pub(crate) fn structured(data: Value) -> Self {
        let data = to_json(&data);
        let blocks = vec![text_block(data.as_str())];
        Self { blocks, data: Some(data), is_error: Some(false), ..Self::default() }
    }

    pub(crate) fn tool_error(text: impl Into<String>) -> Self {
        Self { blocks: vec![text_block(text)], is_error: Some(true), ..Self::default() }
    }

    /// A result that asks one question.
    pub(crate) fn asking(key: &str, method: &str, params: Json) -> Self {
        let question =
            Fields::from([("method".into(), to_json(&method)), ("params".into(), params)]);
        let data = Some(to_json(&Fields::from([(key.into(), to_json(&question))])));
        Self { shape: Shape::Questions, data, ..Self::default() }
    }

    /// Reads a server's result, and leaves out what speaks only of the connection to that server.
    pub(crate) fn read(method: Method, result: &Json) -> Result<Self, Error> {
        let mut fields: Fields = result.to().map_err(|error| not_mcp(error.message()))?;
        let shape = match (take::<String>(&mut fields, "resultType")?.as_deref(), method) {
            (Some("input_required"), _) => Shape::Questions,
            (Some(other), _) if other != "complete" => {
                let message = format!(
                    "the server's result is of the type {other:.40}, which the gateway does not relay"
                );
                return Err(Error::new(ErrorKind::UnsupportedOperation, message));
            }
            (_, Method::CallTool) => Shape::Tool,
            (_, Method::GetPrompt) => Shape::Prompt,
            (_, Method::ReadResource) => Shape::Resource,
            _ => Shape::Completion,
        };
        let (blocks_key, data_key) = shape.keys();
        let (blocks, data) =
            (take::<Vec<Value>>(&mut fields, blocks_key)?, fields.remove(data_key));
        let (is_error, state) = (take(&mut fields, "isError")?, take(&mut fields, "requestState")?);
        if blocks.is_none() && data.is_none() && is_error.is_none() && state.is_none() {
            return Err(not_mcp(format_args!("it is no result of {}", method.name())));
        }
        let mut meta: Fields = take(&mut fields, "_meta")?.unwrap_or_default();
        meta.retain(|key, _| !key.starts_with(PROTOCOL_META));
        let blocks = blocks.unwrap_or_default();
        Ok(Self { shape, blocks, data, is_error, state, meta, other_fields: fields })
    }

    /// The content blocks, also those inside a prompt's messages.
    pub(crate) fn content_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let is_prompt = self.shape == Shape::Prompt;
        self.blocks
            .iter_mut()
            .filter_map(move |it| if is_prompt { it.get_mut("content") } else { Some(it) })
    }

    /// Each question by its key. It is a request without an id.
    pub(crate) fn questions(&self) -> Result<Vec<(String, super::Message)>, Error> {
        let all = self.data.as_ref().map(Json::to::<std::collections::BTreeMap<_, _>>).transpose();
        Ok(all.map_err(|error| not_mcp(error.message()))?.into_iter().flatten().collect())
    }
}

fn take<T: serde::de::DeserializeOwned>(
    fields: &mut Fields,
    key: &str,
) -> Result<Option<T>, Error> {
    let read = fields.remove(key).map_or(Ok(None), |json| json.to());
    read.map_err(|_| not_mcp(format_args!("its `{key}` is of the wrong type")))
}

impl Serialize for McpResult {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (mut map, (blocks_key, data_key)) = (to.serialize_map(None)?, self.shape.keys());
        if !blocks_key.is_empty() {
            map.serialize_entry(blocks_key, &self.blocks)?;
        }
        self.data.iter().try_for_each(|data| map.serialize_entry(data_key, data))?;
        self.is_error.iter().try_for_each(|flag| map.serialize_entry("isError", flag))?;
        self.state.iter().try_for_each(|state| map.serialize_entry("requestState", state))?;
        if !self.meta.is_empty() {
            map.serialize_entry("_meta", &self.meta)?;
        }
        self.other_fields.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_keeps_its_numbers_and_unknown_fields() {
        let text = r#"{"content":[],"structuredContent":{"n":123456789012345678901234567890,"p":1.10},"_meta":{"k":1e400},"new":[0.10]}"#;
        assert_eq!(
            to_json(&McpResult::read(Method::CallTool, &text.parse().unwrap()).unwrap()).as_str(),
            text
        );
    }

    #[test]
    fn what_is_no_result_is_an_error() {
        for text in [
            "{}",
            "[]",
            r#"{"content":"hi"}"#,
            r#"{"resultType":"task","content":[]}"#,
            r#"{"messages":[]}"#,
        ] {
            assert!(McpResult::read(Method::CallTool, &text.parse().unwrap()).is_err(), "{text}");
        }
    }
}
