//! Version 0.3, translated to and from the model. It has two data models: `rpc` is that of
//! JSON-RPC, and `proto` that of HTTP+JSON and gRPC.

pub(crate) mod last_event;
pub(crate) mod proto;
pub(crate) mod proto_calls;
pub(crate) mod rpc;
pub(crate) mod rpc_calls;
mod shared;

use std::any::Any;

use crate::losses::{At, Audit};
use crate::{Json, JsonObject, ListTasksRequest, SendMessageConfiguration};

/// The official SDKs' mark on a part whose data is not an object, and was wrapped for 0.3.
const WRAPPED: &str = "data_part_compat";

/// A data part's `data` and `metadata` as 0.3 has them, where data must be an object.
fn wrap_data(data: &Json, metadata: Option<&JsonObject>) -> (JsonObject, Option<JsonObject>) {
    if let Ok(object) = JsonObject::try_from(data.clone()) {
        return (object, metadata.cloned());
    }
    let mut members = metadata.map(JsonObject::members).unwrap_or_default();
    members.retain(|(key, _)| key != WRAPPED);
    members.push((WRAPPED.into(), Json::new(&true).unwrap_or_default()));
    let wrapper = JsonObject::from_members(&[("value".into(), data.clone())]);
    (wrapper, Some(JsonObject::from_members(&members)))
}

fn unwrap_data(data: Json, metadata: Option<JsonObject>) -> (Json, Option<JsonObject>) {
    let marked = metadata.as_ref().filter(|metadata| metadata.as_str().contains(WRAPPED));
    let mut members = marked.map(JsonObject::members).unwrap_or_default();
    let mark = members.iter().position(|(key, value)| key == WRAPPED && value.as_str() == "true");
    let Some(mark) = mark else { return (data, metadata) };
    match JsonObject::try_from(data.clone()).map(|wrapper| wrapper.members()).as_deref() {
        Ok([(key, value)]) if key == "value" => {
            members.remove(mark);
            (value.clone(), (!members.is_empty()).then(|| JsonObject::from_members(&members)))
        }
        _ => (data, metadata),
    }
}

/// 0.3 is always told to block, which in 1.0 needs no configuration.
fn unless_default(configuration: SendMessageConfiguration) -> Option<SendMessageConfiguration> {
    (configuration != SendMessageConfiguration::default()).then_some(configuration)
}

/// Task lists have the 1.0 request, without the unknown fields that 0.3 agents may refuse.
fn known_filters(list: &ListTasksRequest) -> ListTasksRequest {
    ListTasksRequest { unknown: Default::default(), ..list.clone() }
}

fn each<A, B: From<A>>(items: impl IntoIterator<Item = A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}

/// Records as losses the 0.3 fields that the model has no place for.
pub(crate) fn inspect_incoming(record: &dyn Any, at: &At<'_>, audit: &mut Audit<'_>) {
    let rpc_schemes = record.downcast_ref::<rpc::Authentication>().map(|info| &info.schemes);
    let proto_schemes =
        record.downcast_ref::<proto::AuthenticationInfo>().map(|info| &info.schemes);
    for index in 1..rpc_schemes.or(proto_schemes).map_or(0, Vec::len) {
        audit.lose(&at.key("schemes").index(index));
    }
    if let Some(part) = record.downcast_ref::<rpc::Part>() {
        let data = part.data.as_ref().is_some_and(|data| data.as_str() != "null");
        let given = [("text", part.text.is_some()), ("file", part.file.is_some()), ("data", data)];
        let kind = part.content_kind();
        given.iter().for_each(|(key, set)| audit.lose_if(*set && *key != kind, &at.key(key)));
    }
}
