//! JSON Schemas: an agent's `--data-schema`, and those of the gateway's own MCP tools.

use attache_protocol::{Error, Json};

use crate::problem::invalid;

/// A compiled JSON Schema. It cannot refer to files or URLs.
pub(crate) struct DataSchema(boon::Schemas, boon::SchemaIndex);

impl DataSchema {
    pub(crate) fn compile(text: &str) -> Result<Self, Error> {
        const NAME: &str = "urn:attache:data-schema";
        let unusable = |cause: &dyn std::fmt::Display| {
            invalid(format!("the data schema cannot be used: {cause:#}"))
        };
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        let json = serde_json::from_str(text).map_err(|error| unusable(&error))?;
        compiler.add_resource(NAME, json).map_err(|error| unusable(&error))?;
        let index = compiler.compile(NAME, &mut schemas).map_err(|error| unusable(&error))?;
        Ok(Self(schemas, index))
    }

    /// What is wrong with `value`, a line for each place.
    pub(crate) fn faults(&self, value: &serde_json::Value) -> Option<String> {
        self.0.validate(value, self.1).err().map(|error| error.to_string())
    }

    pub(crate) fn accepts(&self, data: &Json) -> bool {
        data.to().is_ok_and(|value: serde_json::Value| self.0.validate(&value, self.1).is_ok())
    }
}
