//! The JSON Schema of the 1.0 model in its ProtoJSON form.

use protox::prost_reflect::{FieldDescriptor, FileDescriptor, Kind};
use serde_json::{Map, Value, json};

use crate::{comment, is_required};

pub(crate) fn generate(file: &FileDescriptor) -> Value {
    let mut definitions = Map::new();
    for message in file.messages() {
        let properties: Map<_, _> =
            message.fields().map(|field| (field.json_name().into(), property(&field))).collect();
        let required: Vec<_> =
            message.fields().filter(is_required).map(|f| f.json_name().to_owned()).collect();
        let mut definition = json!({
            "description": comment(file, message.path()),
            "type": "object",
            "properties": properties,
            "required": required,
        });
        if let Some(oneof) = message.oneofs().find(|oneof| !oneof.is_synthetic()) {
            definition["oneOf"] =
                oneof.fields().map(|field| json!({"required": [field.json_name()]})).collect();
        }
        definitions.insert(message.name().into(), definition);
    }
    for item in file.enums() {
        let names: Vec<_> = item.values().map(|value| value.name().to_owned()).collect();
        let definition = json!({"description": comment(file, item.path()), "enum": names});
        definitions.insert(item.name().into(), definition);
    }
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A2A 1.0",
        "$defs": definitions,
    })
}

fn property(field: &FieldDescriptor) -> Value {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let value = single(&entry.map_entry_value_field().kind());
            json!({"type": "object", "additionalProperties": value})
        }
        kind if field.is_list() => json!({"type": "array", "items": single(&kind)}),
        kind => single(&kind),
    }
}

fn single(kind: &Kind) -> Value {
    let reference = |name: &str| json!({"$ref": format!("#/$defs/{name}")});
    match kind {
        Kind::Bool => json!({"type": "boolean"}),
        Kind::String => json!({"type": "string"}),
        Kind::Bytes => json!({"type": "string", "contentEncoding": "base64"}),
        Kind::Enum(item) => reference(item.name()),
        Kind::Message(message) => match message.full_name() {
            "google.protobuf.Struct" => json!({"type": "object"}),
            "google.protobuf.Value" => json!({}),
            "google.protobuf.Timestamp" => json!({"type": "string", "format": "date-time"}),
            _ => reference(message.name()),
        },
        _ => json!({"type": "integer"}),
    }
}
