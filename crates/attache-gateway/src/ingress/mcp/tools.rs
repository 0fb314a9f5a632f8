//! The fixed tools, and which code answers a call.

use std::sync::{Arc, LazyLock};

use attache_protocol::ErrorKind;
use rmcp::ErrorData;
use rmcp::model::{CallToolRequestParams, CallToolResult, Tool};
use serde_json::json;

use super::arguments::read;
use super::request::McpRequest;
use super::wait::DEFAULT_WAIT_SECONDS;
use super::{delegate, find, held, report, tasks};
use crate::backend::ToolRequest;
use crate::call::{CallKind, CallResult, no_such_tool};
use crate::settings::DataSchema;

static FIXED: LazyLock<Vec<(Tool, DataSchema)>> = LazyLock::new(|| {
    let tools: Vec<Tool> =
        serde_json::from_str(include_str!("tools.json")).expect("tools.json defines tools");
    let compile = |tool: Tool| {
        let schema = DataSchema::compile(&tool.schema_as_json_value().to_string());
        (tool, schema.expect("tools.json holds valid schemas"))
    };
    tools.into_iter().map(compile).collect()
});

pub(super) fn definitions() -> Vec<Tool> {
    FIXED.iter().map(|(tool, _)| tool.clone()).collect()
}

/// Only a tool that does not exist is an error of the protocol. A model can act on the others.
pub(super) async fn call(
    mcp: &McpRequest,
    params: CallToolRequestParams,
) -> Result<CallToolResult, ErrorData> {
    let Some((tool, schema)) = FIXED.iter().find(|(tool, _)| tool.name == params.name) else {
        return relay(mcp, params).await;
    };
    let given = params.arguments.unwrap_or_default();
    let agent = given.get("agent").and_then(|name| name.as_str()).unwrap_or_default().to_owned();
    let answered = async {
        match &*tool.name {
            "search_agents" => Ok(find::search(mcp, read(tool, schema, given)?).await),
            "describe_agent" => Ok(find::describe(mcp, read(tool, schema, given)?).await),
            "delegate" => delegate::delegate(mcp, read(tool, schema, given)?).await,
            "get_task" => tasks::get(mcp, read(tool, schema, given)?).await,
            "list_tasks" => tasks::list(mcp, read(tool, schema, given)?).await,
            _ => Ok(tasks::cancel(mcp, read(tool, schema, given)?).await),
        }
    };
    Ok(match answered.await {
        Ok(result) => result,
        Err(bad_argument) => mcp.refuse(&agent, &tool.name, bad_argument).await,
    })
}

async fn relay(
    mcp: &McpRequest,
    given: CallToolRequestParams,
) -> Result<CallToolResult, ErrorData> {
    let named = given.name.split_once("__");
    let (server, tool) = named.unwrap_or(("", &given.name));
    let kind = match named {
        Some(_) => {
            let mut params = CallToolRequestParams::new(tool.to_owned());
            params.arguments = given.arguments;
            let (left, progress) = (Box::pin(mcp.left()), Arc::clone(&mcp.progress));
            CallKind::Tool(Box::new(ToolRequest { params, left, progress }))
        }
        None => CallKind::refused(Some(tool), no_such_tool(tool)),
    };
    let call = mcp.call_to(server);
    let result = match mcp.run(server, &call, kind).await {
        Ok(CallResult::HeldTool(task)) => {
            Ok(held::wait(mcp, server, task, DEFAULT_WAIT_SECONDS).await)
        }
        other => other.and_then(CallResult::of_tool),
    };
    match result {
        Err(error)
            if error.kind() == ErrorKind::MethodNotFound && error.received_as().is_none() =>
        {
            let receipt = json!({"receiptId": call.receipt()});
            Err(ErrorData::invalid_params(error.message().to_owned(), Some(receipt)))
        }
        Err(error) => {
            let mut result = report::outcome(Err(error), &call);
            // Clients hold structured output to the tool's own schema, even in an error.
            result.structured_content = None;
            Ok(result)
        }
        Ok(result) => Ok(report::outcome(Ok(report::for_revision(mcp, result)), &call)),
    }
}
