//! Turns a request for a server's tool, prompt, resource or completion into a call to that server.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind, JsonObject};
use serde_json::{Value, json};

use super::lists::offered_servers;
use super::methods::Given;
use super::questions::Answered;
use super::request::McpRequest;
use super::wait::DEFAULT_WAIT_SECONDS;
use super::{held, report};
use crate::access::sees;
use crate::backend::{META_KEYS, ServerRequest};
use crate::call::{CallKind, CallResult};
use crate::mcp::*;

/// Only a tool that does not exist is an error of the protocol, since a model can act on the others. The
/// other methods have no errors but those.
pub(super) async fn call(
    mcp: &McpRequest,
    method: Method,
    given: Given,
    answered: Option<Answered>,
) -> Result<McpResult, RpcError> {
    let (server, asked_as, mut params) = in_servers_terms(mcp, method, given)?;
    if let Some(Answered { state, answers }) = answered {
        (params.state, params.answers) = (state, Some(answers.unwrap_or_default()));
    }
    let (call, left, client) =
        (mcp.call_to(&server), Box::pin(mcp.left()), Arc::clone(&mcp.client));
    let outcome = match mcp
        .run(
            &server,
            &call,
            CallKind::Server(Box::new(ServerRequest { params, asked_as, left, client })),
        )
        .await
    {
        Ok(CallResult::HeldTool(task)) => {
            Box::pin(held::wait(mcp, &server, task, DEFAULT_WAIT_SECONDS)).await.or_else(|why| {
                match method {
                    // Anything but an error would have to fit the tool's own output schema.
                    Method::CallTool => Ok(McpResult::tool_error(why)),
                    _ => Err(Error::new(ErrorKind::PermissionDenied, why)),
                }
            })
        }
        other => other.and_then(CallResult::of_tool),
    };
    match outcome {
        Ok(result) => Ok(report::outcome(Ok(report::for_revision(mcp, result)), &call)),
        Err(error) if method == Method::CallTool && !is_absent(&error) => {
            // Clients hold structured output to the tool's own schema, even in an error.
            Ok(McpResult { data: None, ..report::outcome(Err(error), &call) })
        }
        Err(error) => Err(RpcError {
            data: Some(json!({"receiptId": call.receipt()})),
            ..rpc_error(mcp, method, &error)
        }),
    }
}

fn is_absent(error: &Error) -> bool {
    error.kind() == ErrorKind::MethodNotFound && error.received_as().is_none()
}

fn rpc_error(mcp: &McpRequest, method: Method, error: &Error) -> RpcError {
    let servers_code =
        error.received_as().and_then(|code| code.parse().ok()).filter(|code| *code < 0);
    let no_resource =
        if has_handshake(mcp.revision) { RpcError::NO_RESOURCE } else { RpcError::INVALID_PARAMS };
    let code = match servers_code {
        None if is_absent(error) && method == Method::ReadResource => no_resource,
        None if is_absent(error) => RpcError::INVALID_PARAMS,
        None => return RpcError::new(RpcError::INTERNAL, error.to_string()),
        Some(RpcError::NO_RESOURCE) => no_resource,
        // These would speak of the gateway's own methods and headers.
        Some(RpcError::NO_METHOD | -32099..=-32020) => RpcError::INTERNAL,
        Some(code) => code,
    };
    RpcError::new(code, error.message())
}

/// The server, the name or URI as it was given, and the request in the server's own names.
fn in_servers_terms(
    mcp: &McpRequest,
    method: Method,
    given: Given,
) -> Result<(String, String, Params), RpcError> {
    let Given { name, uri, mut arguments, mut meta, mut reference, argument, context, .. } = given;
    let in_reference = |key: &str| reference[key].as_str().map(String::from);
    let (method, asked_as, key) = match method {
        Method::CallTool | Method::GetPrompt => (method, name, "name"),
        Method::ReadResource => (method, uri, "uri"),
        _ if reference["type"] == "ref/prompt" => {
            (Method::CompletePrompt, in_reference("name"), "name")
        }
        _ => (Method::CompleteTemplate, in_reference("uri"), "uri"),
    };
    let asked_as = asked_as.ok_or_else(|| {
        RpcError::new(RpcError::INVALID_PARAMS, format!("{} needs a `{key}`", method.name()))
    })?;
    let list = method.list();
    let (server, id) =
        if key == "name" { by_name(mcp, list, &asked_as) } else { by_uri(mcp, list, &asked_as) };
    if method == Method::ReadResource {
        arguments = JsonObject::new(&json!({"uri": id})).ok();
    } else if method.completes() {
        reference[key] = id.as_str().into();
        let members = [("ref", reference), ("argument", argument), ("context", context)];
        arguments =
            JsonObject::new(&Value::from_iter(members.into_iter().filter(|(_, it)| !it.is_null())))
                .ok();
    }
    let name = match mcp.services.registry.get(&server).filter(|_| key == "uri") {
        Some(entry) => entry
            .offers()
            .and_then(|it| Some(it.meant_by(list, &id).first()?.name.clone()))
            .unwrap_or_default(),
        None if key == "uri" => String::new(),
        None => id,
    };
    // The gateway sets these itself, and a caller must not pass its own off as the gateway's.
    meta.retain(|key, _| {
        !key.starts_with(PROTOCOL_META)
            && !key.starts_with("attache/")
            && META_KEYS.iter().all(|it| it.1 != key)
    });
    Ok((server, asked_as, Params { method, name, arguments, meta, ..Params::default() }))
}

/// `SERVER__NAME` is taken also where the list has a safer name in its place.
fn by_name(mcp: &McpRequest, list: List, listed: &str) -> (String, String) {
    let (registry, (server, name)) =
        (&mcp.services.registry, listed.split_once("__").unwrap_or(("", listed)));
    let is_plain = registry
        .get(server)
        .is_some_and(|entry| entry.offers().is_some_and(|it| it.get(list, name).is_some()));
    let renamed = || {
        let servers = offered_servers(registry, mcp.identity());
        servers.iter().find_map(|entry| {
            Some((entry.name.clone(), entry.offers()?.by_new_name(list, listed)?.id.clone()))
        })
    };
    (!is_plain).then(renamed).flatten().unwrap_or_else(|| (server.into(), name.into()))
}

/// A tool's text may mention a server's own URI. That is taken too, if only one server lists it.
fn by_uri(mcp: &McpRequest, list: List, listed: &str) -> (String, String) {
    if let Some((server, uri)) = read_listed_uri(listed) {
        return (server.into(), uri);
    }
    let mut servers = offered_servers(&mcp.services.registry, mcp.identity());
    servers.retain(|entry| {
        entry.offers().is_some_and(|it| {
            it.meant_by(list, listed).iter().any(|item| sees(entry, item, mcp.identity()))
        })
    });
    (if let [only] = &servers[..] { only.name.clone() } else { String::new() }, listed.into())
}
