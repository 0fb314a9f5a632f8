//! The headers of Streamable HTTP, and the arguments that a tool's schema wants repeated in headers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderName, HeaderValue};
use serde_json::Value;

pub(crate) const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
pub(crate) const REVISION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const METHOD_HEADER: HeaderName = HeaderName::from_static("mcp-method");
pub(crate) const NAME_HEADER: HeaderName = HeaderName::from_static("mcp-name");
const MARK: &str = "x-mcp-header";

pub(crate) fn encode_header(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !text.starts_with("=?base64?");
    let value =
        if is_plain { text.into() } else { format!("=?base64?{}?=", STANDARD.encode(text)) };
    value.parse().unwrap_or(HeaderValue::from_static(""))
}

pub(crate) fn decode_header(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match text.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.into()),
    }
}

/// An argument, by its JSON pointer, and the header that repeats it.
pub(crate) struct HeaderArgument(String, HeaderName);

/// Takes the marks out of an input schema, since the gateway sets these headers and its callers need not.
/// `None` if a mark breaks the specification's rules.
pub(crate) fn take_header_arguments(schema: &mut Value) -> Option<Vec<HeaderArgument>> {
    let mut found = Vec::new();
    take_marks(schema, "", &mut found)?;
    (!has_mark(schema)).then_some(found)
}

fn take_marks(schema: &mut Value, pointer: &str, found: &mut Vec<HeaderArgument>) -> Option<()> {
    for (key, property) in
        schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
    {
        let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        if let Some(mark) = property.as_object_mut().and_then(|fields| fields.shift_remove(MARK)) {
            let name: HeaderName =
                format!("mcp-param-{}", mark.as_str().filter(|it| !it.is_empty())?).parse().ok()?;
            let is_primitive =
                !matches!(property["type"].as_str(), Some("number" | "array" | "object"));
            (is_primitive && found.iter().all(|earlier| earlier.1 != name)).then_some(())?;
            found.push(HeaderArgument(pointer.clone(), name));
        }
        take_marks(property, &pointer, found)?;
    }
    Some(())
}

fn has_mark(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => {
            fields.get(MARK).is_some_and(Value::is_string) || fields.values().any(has_mark)
        }
        Value::Array(items) => items.iter().any(has_mark),
        _ => false,
    }
}

pub(crate) fn argument_headers(
    marked: &[HeaderArgument],
    arguments: &Value,
) -> Vec<(HeaderName, HeaderValue)> {
    let header = |HeaderArgument(pointer, name): &HeaderArgument| {
        let text = match arguments.pointer(pointer)? {
            Value::String(text) => text.clone(),
            simple @ (Value::Bool(_) | Value::Number(_)) => simple.to_string(),
            _ => return None,
        };
        Some((name.clone(), encode_header(&text)))
    };
    marked.iter().filter_map(header).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_survives_a_header() {
        for text in ["us-west1", "two words", "世界", " padded ", "a\nb", "=?base64?literal?="] {
            assert_eq!(decode_header(&encode_header(text)).as_deref(), Some(text));
        }
        assert_eq!(encode_header(" padded "), "=?base64?IHBhZGRlZCA=?=");
    }

    #[test]
    fn only_a_plain_property_may_be_marked() {
        let marked = |name: &str, kind: &str| json!({"type": kind, MARK: name});
        let mut schema = json!({"properties": {"a": {"properties": {"b": marked("Deep", "integer")}}, "c": marked("C", "string")}});
        let found = take_header_arguments(&mut schema).unwrap();
        assert!(!schema.to_string().contains(MARK));
        let headers = argument_headers(&found, &json!({"a": {"b": 7}, "c": null}));
        assert_eq!(headers, [("mcp-param-deep".parse().unwrap(), HeaderValue::from(7))]);
        for properties in [
            json!({"a": marked("two words", "string")}),
            json!({"a": marked("A", "number")}),
            json!({"a": marked("A", "string"), "b": marked("a", "string")}),
            json!({"a": {"items": marked("A", "string")}}),
        ] {
            assert!(
                take_header_arguments(&mut json!({"properties": properties})).is_none(),
                "{properties}"
            );
        }
    }
}
