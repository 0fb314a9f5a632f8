//! The arguments of the fixed tools, checked against the schemas that callers are shown.

use attache_protocol::Error;
use rmcp::model::{JsonObject, Tool};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::problem::invalid;
use crate::settings::DataSchema;

/// The error names the field.
pub(super) fn read<T: DeserializeOwned>(
    tool: &Tool,
    schema: &DataSchema,
    mut given: JsonObject,
) -> Result<T, Error> {
    // Models fill in the fields that they mean to leave out.
    given.retain(|_, value| !value.is_null());
    for file in given.get_mut("files").and_then(Value::as_array_mut).into_iter().flatten() {
        file.as_object_mut().into_iter().for_each(|file| file.retain(|_, value| !value.is_null()));
    }
    // To JSON Schema 5.0 is an integer, and to serde it is not.
    for value in given.values_mut().filter(|value| value.is_f64()) {
        if let Some(whole) = value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0)
        {
            *value = (whole as u64).into();
        }
    }
    let given = Value::Object(given);
    let Some(faults) = schema.faults(&given) else {
        return serde_json::from_value(given).map_err(|error| invalid(error.to_string()));
    };
    let faults = faults.lines().skip(1).take(5).map(|line| {
        let line = line.trim_start_matches([' ', '-']).trim_start_matches("at '': ");
        format!("{:.300}", line.replacen("at '/", "'", 1))
    });
    let known = tool.input_schema.get("properties").and_then(Value::as_object);
    let known: Vec<_> = known.into_iter().flat_map(|fields| fields.keys().cloned()).collect();
    Err(invalid(format!(
        "{}; {} takes {}",
        faults.collect::<Vec<_>>().join("; "),
        tool.name,
        known.join(", ")
    )))
}
