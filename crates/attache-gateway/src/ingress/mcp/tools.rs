//! The gateway's own tools, and which code answers a call of a tool.

use std::sync::LazyLock;

use attache_protocol::{Error, Json, JsonObject};
use serde_json::Value;

use super::arguments::OwnTool;
use super::methods::Given;
use super::questions::Answered;
use super::request::McpRequest;
use super::{agent_question, delegate, find, relay, tasks};
use crate::mcp::{McpResult, Method, RpcError};

/// They stand in for the servers' tools, and are listed only where those are not.
const FOR_SEARCH: [&str; 2] = ["search_tools", "call_tool"];

static OWN: LazyLock<Vec<OwnTool>> = LazyLock::new(|| {
    let tools: Vec<Value> =
        serde_json::from_str(include_str!("tools.json")).expect("tools.json defines tools");
    tools
        .into_iter()
        .map(|tool| OwnTool::new(tool).expect("tools.json holds valid schemas"))
        .collect()
});

pub(super) fn definitions(searches_tools: bool) -> Vec<&'static Json> {
    OWN.iter()
        .filter(|tool| searches_tools || !FOR_SEARCH.contains(&&*tool.name))
        .map(|tool| &tool.listed)
        .collect()
}

/// Whether a question in this tool's result is an agent's.
pub(super) fn asks_for_agents(tool: &str) -> bool {
    matches!(tool, "delegate" | "get_task")
}

#[derive(serde::Deserialize)]
struct Inner {
    name: String,
}

pub(super) async fn call(
    mcp: &McpRequest,
    mut given: Given,
    answered: Option<Answered>,
) -> Result<McpResult, RpcError> {
    let Some(tool) = OWN.iter().find(|tool| given.name.as_ref() == Some(&tool.name)) else {
        return relay::call(mcp, Method::CallTool, given, answered).await;
    };
    let written = given.arguments.take().unwrap_or_default();
    let outcome = match &*tool.name {
        "call_tool" => match inner_call(tool, &written, given) {
            Ok(given) => {
                // This is the model's own mistake, so it must be able to read it.
                let relayed = Box::pin(relay::call(mcp, Method::CallTool, given, answered)).await;
                Ok(relayed.unwrap_or_else(|error| {
                    McpResult::tool_error(
                        error.message.replace("list the tools", "use search_tools"),
                    )
                }))
            }
            Err(error) => Err(error),
        },
        _ => Box::pin(call_own(mcp, tool, &written, answered)).await,
    };
    Ok(match outcome {
        Ok(result) => result,
        Err(bad_argument) => {
            let arguments = written.to::<Value>().unwrap_or_default();
            Box::pin(mcp.refuse(
                arguments["agent"].as_str().unwrap_or_default(),
                &tool.name,
                bad_argument,
            ))
            .await
        }
    })
}

fn inner_call(tool: &OwnTool, written: &JsonObject, given: Given) -> Result<Given, Error> {
    let (Inner { name }, mut exact): (_, crate::mcp::Fields) = (tool.read(written)?, written.to()?);
    let mut given = given;
    (given.name, given.arguments) =
        (Some(name), exact.remove("arguments").and_then(|it| it.try_into().ok()));
    Ok(given)
}

/// The error is that of a bad argument. Any other is in the result.
async fn call_own(
    mcp: &McpRequest,
    tool: &OwnTool,
    written: &JsonObject,
    answered: Option<Answered>,
) -> Result<McpResult, Error> {
    if let Some(answered) = answered.filter(|_| asks_for_agents(&tool.name)) {
        return Box::pin(agent_question::go_on(mcp, tool.read(written)?, answered)).await;
    }
    match &*tool.name {
        "delegate" => delegate::delegate(mcp, tool.read(written)?, written).await,
        "search_agents" => Ok(Box::pin(find::search(mcp, tool.read(written)?)).await),
        "search_tools" => Ok(Box::pin(find::search_tools(mcp, tool.read(written)?)).await),
        "describe_agent" => Ok(Box::pin(find::describe(mcp, tool.read(written)?)).await),
        "get_task" => Box::pin(tasks::get(mcp, tool.read(written)?)).await,
        "list_tasks" => Box::pin(tasks::list(mcp, tool.read(written)?)).await,
        _ => Ok(Box::pin(tasks::cancel(mcp, tool.read(written)?)).await),
    }
}
