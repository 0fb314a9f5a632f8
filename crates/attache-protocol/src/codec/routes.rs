//! Maps requests to the verbs, paths and queries of HTTP+JSON, and back (§11.3, §11.5).

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Map, Value};
use url::form_urlencoded;

use super::{Reader, Source, set_ids};
use crate::{Error, ErrorKind, Operation, Request, Version};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// The fields that travel in a query. No other parameter is part of the request.
const QUERY_FIELDS: [&str; 8] = [
    "tenant",
    "historyLength",
    "contextId",
    "status",
    "pageSize",
    "pageToken",
    "statusTimestampAfter",
    "includeArtifacts",
];

/// What the verb and path of an HTTP+JSON call say.
#[derive(Debug)]
pub struct Route<'a> {
    pub operation: Operation,
    pub version: Version,
    tenant: Cow<'a, str>,
    task: Cow<'a, str>,
    config: Cow<'a, str>,
}

/// `/v1` marks 0.3, and any other first segment that begins no route is a tenant.
pub fn match_route<'a>(verb: &str, path: &'a str) -> Option<Route<'a>> {
    let segments: Vec<_> = path.trim_matches('/').splitn(7, '/').collect();
    let (first, rest) = segments.split_first()?;
    if *first == "v1" {
        return match_segments(verb, rest, Version::V0_3);
    }
    match_segments(verb, &segments, Version::V1_0).or_else(|| {
        Some(Route { tenant: decode(first), ..match_segments(verb, rest, Version::V1_0)? })
    })
}

fn match_segments<'a>(verb: &str, segments: &[&'a str], version: Version) -> Option<Route<'a>> {
    use Operation as Op;
    const CONFIGS: &str = "pushNotificationConfigs";
    let (operation, task, config) = match (verb, segments) {
        ("POST", [last]) if decode(last) == "message:send" => (Op::SendMessage, "", ""),
        ("POST", [last]) if decode(last) == "message:stream" => (Op::SendStreamingMessage, "", ""),
        ("GET", ["tasks"]) => (Op::ListTasks, "", ""),
        ("GET", ["extendedAgentCard"]) => (Op::GetExtendedAgentCard, "", ""),
        ("GET", ["card"]) if version == Version::V0_3 => (Op::GetExtendedAgentCard, "", ""),
        (_, ["tasks", last]) => match (verb, last.rsplit_once(':')) {
            ("POST", Some((task, "cancel"))) => (Op::CancelTask, task, ""),
            // The specification's text says POST and its proto says GET.
            ("GET" | "POST", Some((task, "subscribe"))) => (Op::SubscribeToTask, task, ""),
            ("GET", _) => (Op::GetTask, *last, ""),
            _ => return None,
        },
        ("POST", ["tasks", task, CONFIGS]) => (Op::CreateTaskPushNotificationConfig, *task, ""),
        ("GET", ["tasks", task, CONFIGS]) => (Op::ListTaskPushNotificationConfigs, *task, ""),
        ("GET", ["tasks", task, CONFIGS, id]) => (Op::GetTaskPushNotificationConfig, *task, *id),
        ("DELETE", ["tasks", task, CONFIGS, id]) => {
            (Op::DeleteTaskPushNotificationConfig, *task, *id)
        }
        _ => return None,
    };
    Some(Route {
        operation,
        version,
        tenant: "".into(),
        task: decode(task),
        config: decode(config),
    })
}

fn decode(segment: &str) -> Cow<'_, str> {
    percent_decode_str(segment).decode_utf8_lossy()
}

/// Puts a request together from its route, query and body. Ids in the path override the others.
pub fn read_rest_request(
    reader: &mut Reader<'_>,
    route: &Route<'_>,
    query: &str,
    body: &str,
) -> Result<Request, Error> {
    let mut request = if route.operation.row().verb == "POST" {
        reader.request(route.operation, body.trim_ascii().as_bytes())?
    } else {
        let fields = query_fields(route.operation, query)?.to_string();
        Request::read(route.operation, &mut Source::new(reader, fields.as_bytes()))?
    };
    set_ids(&mut request, &route.task, &route.config);
    if !route.tenant.is_empty() {
        request.set_tenant(&route.tenant);
    }
    Ok(request)
}

fn query_fields(operation: Operation, query: &str) -> Result<Value, Error> {
    let mut fields = Map::new();
    let applies = |field: &str| match operation {
        Operation::ListTasks => true,
        Operation::GetTask => matches!(field, "tenant" | "historyLength"),
        Operation::ListTaskPushNotificationConfigs => {
            field == "tenant" || field.starts_with("page")
        }
        _ => field == "tenant",
    };
    for (key, text) in form_urlencoded::parse(query.as_bytes()) {
        let key = key.replace('_', "");
        let field = QUERY_FIELDS.into_iter().find(|field| field.eq_ignore_ascii_case(&key));
        let Some(field) = field.filter(|field| applies(field) && !text.is_empty()) else {
            continue;
        };
        let value = match text.to_ascii_lowercase().parse::<bool>() {
            Ok(flag) if field == "includeArtifacts" => flag.into(),
            _ => Value::from(text),
        };
        if fields.insert(field.into(), value).is_some() {
            let message = format!("{field} is in the query twice; send it once");
            return Err(Error::new(ErrorKind::InvalidParams, message));
        }
    }
    Ok(fields.into())
}

/// The verb, and the path with its query, that carry a request. Only a POST has a body.
pub fn rest_route(version: Version, request: &Request) -> (&'static str, String) {
    let (operation, encode) = (request.operation(), |text| utf8_percent_encode(text, ESCAPED));
    let (verb, template) = match (version, operation) {
        (Version::V0_3, Operation::SubscribeToTask) => ("GET", operation.row().path),
        (Version::V0_3, Operation::GetExtendedAgentCard) => ("GET", "/card"),
        _ => (operation.row().verb, operation.row().path),
    };
    let mut path = match (version, request.tenant()) {
        (Version::V0_3, _) => format!("/v1{template}"),
        (_, "") => template.to_owned(),
        (_, tenant) => format!("/{}{template}", encode(tenant)),
    };
    if let Some(task) = request.task_id().filter(|_| request.send().is_none()) {
        let id = match request {
            // The SDKs give a config that has no id of its own that of its task.
            Request::GetTaskPushNotificationConfig(get) if !get.id.is_empty() => &get.id,
            Request::DeleteTaskPushNotificationConfig(delete) => &delete.id,
            _ => task,
        };
        path = path.replace("{taskId}", &encode(task).to_string());
        path = path.replace("{id}", &encode(id).to_string());
    }
    if verb == "GET" {
        let fields = serde_json::to_value(request).unwrap_or_default();
        for (index, (field, value)) in
            QUERY_FIELDS[1..].iter().filter_map(|key| Some((key, fields.get(key)?))).enumerate()
        {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let separator = if index == 0 { '?' } else { '&' };
            path += &format!("{separator}{field}={}", utf8_percent_encode(&text, ESCAPED));
        }
    }
    (verb, path)
}
