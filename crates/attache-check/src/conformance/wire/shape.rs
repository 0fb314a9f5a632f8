//! Holds JSON against the protocol's descriptors, forgiving nothing that the specification fixes.

use attache_protocol::{Binding, Dialect, Operation, Timestamp, Version};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::Value;

use super::view;
use crate::conformance::catalogue::Id;
use crate::protobuf::{POOL, method};

const RPC_03: &str = "attache.jsonrpc03";
const STATES_03: [&str; 9] = [
    "submitted",
    "working",
    "input-required",
    "completed",
    "canceled",
    "failed",
    "rejected",
    "auth-required",
    "unknown",
];

/// What was looked at, by check, with the first flaw of each.
#[derive(Default)]
pub(crate) struct Inspection(pub(crate) Vec<(Id, Option<String>)>);

/// Inspects a result, or one event. Cards are left to the linter.
pub(crate) fn inspect(
    dialect: Dialect,
    operation: Operation,
    result: &Value,
    found: &mut Inspection,
) {
    use Operation::*;
    let is_old_rpc = dialect == Dialect::new(Binding::JsonRpc, Version::V0_3);
    let is_wrapped = view::payload(result).1 != result;
    found.judge(Id::VersionShapes, !(is_old_rpc && is_wrapped), "", || {
        "is wrapped as in 1.0".into()
    });
    let old = |name: &str| POOL.get_message_by_name(&format!("{RPC_03}.{name}"));
    let kind = match operation {
        GetExtendedAgentCard | DeleteTaskPushNotificationConfig => None,
        _ if !is_old_rpc => method(dialect.version, operation).map(|method| method.output()),
        ListTaskPushNotificationConfigs => {
            let configs = result.as_array().into_iter().flatten();
            let one = |config| inspect(dialect, GetTaskPushNotificationConfig, config, found);
            return configs.for_each(one);
        }
        CreateTaskPushNotificationConfig | GetTaskPushNotificationConfig => old("TaskPushConfig"),
        _ => old(match view::payload(result).0 {
            view::Kind::Message => "Message",
            view::Kind::Status => "StatusUpdate",
            view::Kind::Artifact => "ArtifactUpdate",
            _ => "Task",
        }),
    };
    kind.iter().for_each(|kind| found.message(kind, result, ""));
}

impl Inspection {
    fn judge(&mut self, id: Id, holds: bool, at: &str, problem: impl FnOnce() -> String) {
        let place = if at.is_empty() { "the result" } else { at };
        let flaw = || (!holds).then(|| format!("{place} {}", problem()));
        match self.0.iter_mut().find(|(known, _)| *known == id) {
            Some((_, first @ None)) => *first = flaw(),
            Some(_) => {}
            None => self.0.push((id, flaw())),
        }
    }

    fn message(&mut self, kind: &MessageDescriptor, value: &Value, at: &str) {
        self.judge(Id::Shape, value.is_object(), at, || format!("is not a {} object", kind.name()));
        let Some(members) = value.as_object() else { return };
        let foreign = foreign_member(kind, value);
        self.judge(Id::VersionShapes, foreign.is_none(), at, || {
            format!("has `{}` as another version writes it", foreign.unwrap_or_default())
        });
        for field in kind.fields() {
            let (name, at) = (field.json_name(), &format!("{at}/{}", field.json_name()));
            let misnamed = members.get(field.name()).filter(|_| field.name() != name);
            self.judge(Id::FieldNames, misnamed.is_none(), at, || {
                format!("is written {}", field.name())
            });
            let given = members.get(name).or(misnamed).filter(|given| !given.is_null());
            // 0.3 takes an empty list or string for a required one.
            let is_empty =
                |given: &Value| *given == "" || given.as_array().is_some_and(Vec::is_empty);
            let is_set =
                given.is_some_and(|given| kind.package_name() == RPC_03 || !is_empty(given));
            self.judge(Id::Shape, is_set || !is_required(&field), at, || {
                "is missing or empty".into()
            });
            match given {
                Some(Value::Array(items)) if field.is_list() => {
                    for (index, item) in items.iter().enumerate() {
                        self.value(&field, item, &format!("{at}/{index}"));
                    }
                }
                Some(_) if field.is_list() => {
                    self.judge(Id::Shape, false, at, || "is not a list".into())
                }
                Some(given) => self.value(&field, given, at),
                None => {}
            }
        }
        for choice in kind.oneofs().filter(|choice| choice.fields().len() > 1) {
            let is_given = |field: &FieldDescriptor| {
                let given = members.get(field.json_name()).or(members.get(field.name()));
                given.is_some_and(|given| !given.is_null() || field.name() == "data")
            };
            self.judge(Id::Shape, choice.fields().filter(is_given).count() == 1, at, || {
                let names: Vec<_> =
                    choice.fields().map(|field| field.json_name().to_owned()).collect();
                format!("must have exactly one of {}", names.join(", "))
            });
        }
    }

    fn value(&mut self, field: &FieldDescriptor, value: &Value, at: &str) {
        let (kind, text) = (field.kind(), value.as_str());
        let misspelt = || format!("is {value}, which this dialect does not define");
        let fits = match &kind {
            Kind::Message(kind) => match kind.full_name() {
                "google.protobuf.Value" => true,
                "google.protobuf.Struct" => value.is_object(),
                "google.protobuf.Timestamp" => {
                    let is_utc = |text: &str| text.ends_with('Z') && text.contains('T');
                    let holds = text.is_some_and(|t| is_utc(t) && t.parse::<Timestamp>().is_ok());
                    return self.judge(Id::Timestamps, holds, at, || format!("is {value}"));
                }
                _ => return self.message(kind, value, at),
            },
            Kind::Enum(kind) => {
                let holds = text.is_some_and(|name| kind.get_value_by_name(name).is_some());
                return self.judge(Id::Enums, holds, at, misspelt);
            }
            Kind::String if field.name() == "state" || field.name() == "role" => {
                let known =
                    if field.name() == "role" { &["user", "agent"][..] } else { &STATES_03 };
                return self.judge(
                    Id::Enums,
                    text.is_some_and(|t| known.contains(&t)),
                    at,
                    misspelt,
                );
            }
            Kind::String | Kind::Bytes => text.is_some(),
            Kind::Bool => value.is_boolean(),
            _ => value.is_number() || text.is_some_and(|digits| digits.parse::<i64>().is_ok()),
        };
        self.judge(Id::Shape, fits, at, || "has the wrong type".into());
    }
}

/// The member by which `object` shows that it was written for another version or data model.
fn foreign_member(kind: &MessageDescriptor, object: &Value) -> Option<&'static str> {
    let is_old_rpc = kind.package_name() == RPC_03;
    let defines = |name| kind.get_field_by_json_name(name).is_some();
    let is_stray = |name: &&'static str| !object[*name].is_null() && !defines(name);
    let stray: &[_] = match kind.name() {
        "Part" | "Message" | "Task" => &["kind", "file", "raw", "parts"],
        "TaskStatusUpdateEvent" => &["kind", "final"],
        "TaskArtifactUpdateEvent" | "SendMessageResponse" | "StreamResponse" => &["kind"],
        _ => &[],
    };
    let is_misspelt = |name: &&'static str| {
        let value = view::text(object, name);
        let is_old = STATES_03.contains(&value) || ["user", "agent"].contains(&value);
        let is_new = value.starts_with("TASK_STATE_") || value.starts_with("ROLE_");
        defines(name) && if is_old_rpc { is_new } else { is_old }
    };
    let is_untagged = is_old_rpc && kind.name() == "Part" && object["kind"].is_null();
    let untagged =
        ["text", "data", "url"].into_iter().find(|it| is_untagged && !object[*it].is_null());
    let misspelt = ["state", "role"].into_iter().find(is_misspelt);
    stray.iter().copied().find(is_stray).or(misspelt).or(untagged)
}

fn is_required(field: &FieldDescriptor) -> bool {
    let parent = field.parent_message();
    match (parent.package_name(), field.name()) {
        // An empty page is rightly empty, and its token has a check of its own.
        _ if parent.name() == "ListTasksResponse" => false,
        // That file marks what is always written, which is not quite what must be there.
        (RPC_03, "append" | "last_chunk") => false,
        (RPC_03, "kind" | "status" | "state" | "role" | "artifact") => true,
        _ => {
            let mark = POOL.get_extension_by_name("google.api.field_behavior");
            mark.is_some_and(|mark| field.options().has_extension(&mark))
        }
    }
}
