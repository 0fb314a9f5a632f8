//! Corrects an item of a server's list. A strict client refuses a whole list for one bad item, and here the
//! list has those of all servers.

use serde_json::{Map, Value, json};

use crate::mcp::List;

/// Returns the members that were corrected, or the one for which the item must be left out.
pub(super) fn repair(
    list: List,
    item: &mut Map<String, Value>,
) -> Result<Vec<String>, &'static str> {
    let mut corrected = Vec::new();
    if list == List::Tools {
        let schema = item.entry("inputSchema").or_insert(Value::Null);
        let before = schema.clone();
        repair_schema(schema).ok_or("inputSchema")?;
        corrected.extend((*schema != before).then(|| "inputSchema".to_owned()));
    }
    item.retain(|key, value| {
        let is_valid = is_valid(key, value);
        corrected.extend((!is_valid).then(|| key.clone()));
        is_valid
    });
    if !item.contains_key("name") {
        item.insert("name".into(), item.get(list.id_key()).cloned().ok_or("name")?);
        corrected.push("name".into());
    }
    Ok(corrected)
}

fn is_valid(key: &str, value: &Value) -> bool {
    let is_text = |it: &Value| it.is_null() || it.is_string();
    let all = |is_good: &dyn Fn(&Value) -> bool| {
        value.as_array().is_some_and(|items| items.iter().all(is_good))
    };
    let members = |it: &Value, is_good: &dyn Fn(&str, &Value) -> bool| {
        it.as_object().is_some_and(|fields| fields.iter().all(|(key, it)| is_good(key, it)))
    };
    match key {
        "inputSchema" => true,
        // The revisions with a handshake allow only an object as structured output.
        "outputSchema" => {
            let mut repaired = value.clone();
            repair_schema(&mut repaired).is_some() && repaired == *value
        }
        "annotations" => members(value, &|key, it| match key {
            "title" => it.is_string(),
            _ => !key.ends_with("Hint") || it.is_boolean(),
        }),
        "arguments" => all(&|it| {
            it["name"].is_string()
                && members(it, &|key, it| match key {
                    "required" => it.is_boolean(),
                    "title" | "description" => it.is_string(),
                    _ => true,
                })
        }),
        "icons" => {
            all(&|it| it["src"].is_string() && is_text(&it["mimeType"]) && !it["sizes"].is_string())
        }
        "_meta" => value.is_object(),
        _ => value.is_string(),
    }
}

/// Makes it the schema of an object, where it can mean nothing else.
fn repair_schema(schema: &mut Value) -> Option<()> {
    if schema.is_null() || *schema == true {
        *schema = json!({});
    }
    let fields = schema.as_object_mut()?;
    let kind = fields.entry("type").or_insert("object".into());
    let kinds = kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
    *kind = kinds.iter().find(|it| *it == "object")?.clone();
    fields.retain(|key, value| match &**key {
        "properties" => !value.is_null() && *value != json!([]),
        "required" => value.as_array().is_some_and(|names| names.iter().all(Value::is_string)),
        _ => true,
    });
    for property in fields
        .get_mut("properties")
        .map_or(Some(None), |it| it.as_object_mut().map(Some))?
        .into_iter()
        .flat_map(Map::values_mut)
    {
        match property {
            Value::Bool(true) => *property = json!({}),
            Value::Bool(false) => *property = json!({"not": {}}),
            Value::Object(_) => {}
            _ => return None,
        }
    }
    Some(())
}

/// Many servers write a member that they do not have as null, which strict clients refuse.
pub(super) fn drop_nulls(item: &mut Map<String, Value>) {
    for (_, value) in item
        .iter_mut()
        .filter(|(key, _)| ["annotations", "arguments", "icons"].contains(&key.as_str()))
    {
        let objects = if let Value::Array(items) = value {
            &mut items[..]
        } else {
            std::slice::from_mut(value)
        };
        objects
            .iter_mut()
            .filter_map(Value::as_object_mut)
            .for_each(|fields| fields.retain(|_, it| !it.is_null()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_with_one_reading_is_repaired_and_another_leaves_its_tool_out() {
        let object = json!({"type": "object"});
        for (given, expected) in [
            (json!(null), Some(object.clone())),
            (
                json!({"type": ["object", "null"], "properties": [], "required": true}),
                Some(object.clone()),
            ),
            (
                json!({"properties": {"a": true}}),
                Some(json!({"properties": {"a": {}}, "type": "object"})),
            ),
            (json!({"type": "string"}), None),
            (json!({"properties": {"a": "string"}}), None),
            (json!("none"), None),
        ] {
            let mut tool = json!({"name": "t", "description": 5, "inputSchema": given, "outputSchema": {"type": "array"}});
            let outcome =
                repair(List::Tools, tool.as_object_mut().unwrap()).ok().map(|it| (it.len(), tool));
            assert_eq!(
                outcome,
                expected.map(|schema| (3, json!({"name": "t", "inputSchema": schema}))),
                "{given}"
            );
        }
    }
}
