//! The arguments of the gateway's own tools, checked against the schemas that callers are shown.

use attache_protocol::{Error, Json, JsonObject};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::mcp::to_json;
use crate::problem::invalid;
use crate::settings::DataSchema;

pub(super) struct OwnTool {
    pub(super) name: String,
    pub(super) listed: Json,
    definition: Value,
    schema: DataSchema,
}

impl OwnTool {
    pub(super) fn new(definition: Value) -> Result<Self, Error> {
        let schema = DataSchema::compile(&definition["inputSchema"].to_string())?;
        let name = definition["name"].as_str().unwrap_or_default().into();
        Ok(Self { name, listed: to_json(&definition), definition, schema })
    }

    /// The error names the field.
    pub(super) fn read<T: DeserializeOwned>(&self, written: &JsonObject) -> Result<T, Error> {
        let mut given: Map<String, Value> = written.to()?;
        drop_blanks(&mut given);
        // To JSON Schema 5.0 is an integer, and to serde it is not.
        for value in given.values_mut().filter(|value| value.is_f64()) {
            if let Some(whole) =
                value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0)
            {
                *value = (whole as u64).into();
            }
        }
        let given = Value::Object(given);
        let Some(faults) = self.schema.faults(&given) else {
            return serde_json::from_value(given).map_err(|error| invalid(error.to_string()));
        };
        let faults = faults.lines().skip(1).take(5).map(|line| {
            let line = line.trim_start_matches([' ', '-']).trim_start_matches("at '': ");
            format!("{:.300}", line.replacen("at '/", "'", 1))
        });
        let known = self.definition["inputSchema"]["properties"]
            .as_object()
            .into_iter()
            .flat_map(|it| it.keys().cloned());
        Err(invalid(format!(
            "{}; {} takes {}",
            Vec::from_iter(faults).join("; "),
            self.name,
            Vec::from_iter(known).join(", ")
        )))
    }
}

/// Models fill in the fields that they mean to leave out.
fn drop_blanks(given: &mut Map<String, Value>) {
    let is_blank = |value: &Value| value.is_null() || value == "";
    given.retain(|_, value| !is_blank(value));
    if let Some(Value::Array(extensions)) = given.get_mut("extensions") {
        extensions.retain(|uri| !is_blank(uri));
    }
    let Some(Value::Array(files)) = given.get_mut("files") else { return };
    files.retain(|file| {
        !file.as_object().is_some_and(|fields| !fields.is_empty() && fields.values().all(is_blank))
    });
    for file in files.iter_mut().filter_map(Value::as_object_mut) {
        let is_empty_file =
            ["text", "base64"].iter().any(|key| file.get(*key).is_some_and(|it| it == ""));
        file.retain(|_, value| !is_blank(value));
        if is_empty_file && !["url", "base64", "text"].iter().any(|key| file.contains_key(*key)) {
            file.insert("text".into(), "".into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_blank_is_as_if_absent_but_an_empty_file_stays() {
        let files = json!([{"url": "u", "text": "", "base64": null}, {"url": "", "text": ""}, {"filename": "empty", "url": "", "text": ""}]);
        let mut given = json!({"tier": "", "limit": null, "data": {"note": ""}, "extensions": [""], "files": files});
        super::drop_blanks(given.as_object_mut().unwrap());
        let files = json!([{"url": "u"}, {"filename": "empty", "text": ""}]);
        assert_eq!(given, json!({"data": {"note": ""}, "extensions": [], "files": files}));
    }
}
