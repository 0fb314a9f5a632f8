//! Protobuf as JSON, by reflection on the protocol's descriptors.

use std::sync::LazyLock;

use attache_protocol::{Binding, Dialect, Operation, Version, codec};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor};
use serde_json::Value;

pub(crate) const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";
const FRAME_PREFIX: usize = 5;

pub(crate) static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(codec::DESCRIPTORS).expect("the build wrote valid descriptors")
});

pub(crate) fn method(version: Version, operation: Operation) -> Option<MethodDescriptor> {
    let package = if version == Version::V0_3 { "a2a.v1" } else { "lf.a2a.v1" };
    let name = operation.method(Dialect::new(Binding::Grpc, version));
    let service = POOL.get_service_by_name(&format!("{package}.A2AService"))?;
    service.methods().find(|method| method.name() == name)
}

fn to_json(kind: Option<MessageDescriptor>, bytes: &[u8]) -> Result<Value, String> {
    let kind = kind.ok_or("the protocol has no such message")?;
    let not_one =
        |error: &dyn std::fmt::Display| format!("the message is no {}: {error}", kind.name());
    let message = DynamicMessage::decode(kind.clone(), bytes).map_err(|error| not_one(&error))?;
    serde_json::to_value(message).map_err(|error| not_one(&error))
}

pub(crate) fn read_result(
    dialect: Dialect,
    operation: Operation,
    bytes: &[u8],
) -> Result<Value, String> {
    to_json(method(dialect.version, operation).map(|method| method.output()), bytes)
}

/// The method that a gRPC request's path names.
pub(crate) fn method_at(path: &str) -> Option<MethodDescriptor> {
    let (service, name) = path.strip_prefix('/')?.split_once('/')?;
    POOL.get_service_by_name(service)?.methods().find(|method| method.name() == name)
}

/// A message as JSON, or why it cannot be read.
pub(crate) fn show(kind: MessageDescriptor, message: &[u8]) -> String {
    to_json(Some(kind), message).map_or_else(|cause| cause, |json| format!("{json} (as protobuf)"))
}

/// [`show`] for a request's body, which is one message after its length.
pub(crate) fn show_frame(kind: MessageDescriptor, frame: &[u8]) -> String {
    show(kind, frame.get(FRAME_PREFIX..).unwrap_or_default())
}

/// The `ErrorInfo`s of a `google.rpc.Status`, as JSON has them.
pub(crate) fn read_details(status: &[u8]) -> Value {
    let read = || {
        let status =
            DynamicMessage::decode(POOL.get_message_by_name("google.rpc.Status")?, status).ok()?;
        let details = status.get_field_by_name("details")?;
        let infos = details.as_list()?.iter().filter_map(|any| {
            let field = |name| any.as_message()?.get_field_by_name(name);
            field("type_url").filter(|url| url.as_str() == Some(ERROR_INFO))?;
            let kind = POOL.get_message_by_name("google.rpc.ErrorInfo");
            let mut info = to_json(kind, field("value")?.as_bytes()?).ok()?;
            info["@type"] = ERROR_INFO.into();
            Some(info)
        });
        Some(infos.collect())
    };
    read().unwrap_or_default()
}
