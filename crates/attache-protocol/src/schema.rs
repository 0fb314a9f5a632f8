//! Descriptions of A2A 1.0 for other tools, made from the same proto as the model.

use serde_json::{Map, Value, json};

use crate::Json;
use crate::operation::{Row, TABLE};

const SCHEMA: &str = include_str!(concat!(env!("OUT_DIR"), "/schema.json"));

/// A JSON Schema (2020-12) whose `$defs` hold every message and enum.
pub fn json_schema() -> Json {
    SCHEMA.parse().unwrap_or_default()
}

/// An OpenAPI 3.1 description of the HTTP+JSON binding.
pub fn openapi() -> Json {
    let schema = SCHEMA.replace("#/$defs/", "#/components/schemas/");
    let schemas = serde_json::from_str::<Value>(&schema).unwrap_or_default()["$defs"].take();
    let mut paths = Map::new();
    for row in TABLE {
        paths.entry(row.path).or_insert(json!({}))[row.verb.to_lowercase()] =
            describe(row, &schemas);
    }
    let description = json!({
        "openapi": "3.1.0",
        "info": {"title": "A2A over HTTP+JSON", "version": "1.0"},
        "paths": paths,
        "components": {"schemas": schemas},
    });
    Json::new(&description).unwrap_or_default()
}

fn describe(row: &Row, schemas: &Value) -> Value {
    let content = |media_type: &str, name: &str| match name {
        "Empty" => json!({media_type: {"schema": {"type": "object"}}}),
        _ => json!({media_type: {"schema": {"$ref": format!("#/components/schemas/{name}")}}}),
    };
    let version = json!({"name": "A2A-Version", "in": "header", "required": true, "schema": {"const": "1.0"}});
    let mut parameters = vec![version];
    for (name, schema) in schemas[row.request]["properties"].as_object().into_iter().flatten() {
        if row.path.contains(&format!("{{{name}}}")) {
            parameters
                .push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
        } else if row.verb != "POST" {
            parameters.push(json!({"name": name, "in": "query", "schema": schema}));
        }
    }
    let answer_type =
        if row.operation.is_streaming() { "text/event-stream" } else { "application/a2a+json" };
    let mut operation = json!({
        "operationId": row.operation.name(),
        "description": schemas[row.request]["description"],
        "parameters": parameters,
        "responses": {
            "200": {"description": "The answer.", "content": content(answer_type, row.response)},
            "default": {"description": "An error, as `{\"error\": google.rpc.Status}`."},
        },
    });
    if row.verb == "POST" {
        operation["requestBody"] = json!({"content": content("application/a2a+json", row.request)});
    }
    operation
}
