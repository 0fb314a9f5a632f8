//! Schemas for the gateway's admin API, of the types whose JSON is written by hand.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{AgentSkill, Binding, Timestamp, Version};

macro_rules! schemas {
    ($($name:ident => $schema:tt)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    Binding => {"type": "string", "enum": ["JSONRPC", "HTTP+JSON", "GRPC"]}
    Version => {"type": "string", "enum": ["1.0", "0.3"]}
    Timestamp => {"type": "string", "format": "date-time"}
    AgentSkill => {"type": "object", "description": "An `AgentSkill` of A2A 1.0"}
}
