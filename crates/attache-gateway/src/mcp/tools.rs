//! The fixed tools, and which code answers a call.

use std::sync::LazyLock;

use attache_protocol::ErrorKind;
use rmcp::ErrorData;
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, Tool};
use serde_json::json;

use super::arguments::read;
use super::handler::Visit;
use super::{delegate, find, report, tasks};
use crate::pipeline::{DataSchema, no_such_tool};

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
    visit: &Visit,
    params: CallToolRequestParams,
) -> Result<CallToolResult, ErrorData> {
    let Some((tool, schema)) = FIXED.iter().find(|(tool, _)| tool.name == params.name) else {
        return relay(visit, params).await;
    };
    let given = params.arguments.unwrap_or_default();
    let agent = given.get("agent").and_then(|name| name.as_str()).unwrap_or_default().to_owned();
    let answered = async {
        match &*tool.name {
            "search_agents" => Ok(find::search(visit, read(tool, schema, given)?).await),
            "describe_agent" => Ok(find::describe(visit, read(tool, schema, given)?).await),
            "delegate" => delegate::delegate(visit, read(tool, schema, given)?).await,
            "get_task" => tasks::get(visit, read(tool, schema, given)?).await,
            "list_tasks" => tasks::list(visit, read(tool, schema, given)?).await,
            _ => Ok(tasks::cancel(visit, read(tool, schema, given)?).await),
        }
    };
    Ok(match answered.await {
        Ok(result) => result,
        Err(bad_argument) => visit.refuse(&agent, &tool.name, bad_argument).await,
    })
}

async fn relay(visit: &Visit, given: CallToolRequestParams) -> Result<CallToolResult, ErrorData> {
    let named = given.name.split_once("__");
    let (server, tool) = named.unwrap_or(("", &given.name));
    let (mut relayed, call) = visit.begin(server, tool);
    let outcome = match named {
        Some(_) => {
            let mut params = CallToolRequestParams::new(tool.to_owned());
            params.arguments = given.arguments;
            relayed.relay(params, visit.left(), &visit.progress).await
        }
        None => relayed.admit().and(Err(no_such_tool(tool))),
    };
    match relayed.close(outcome).await {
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
        Ok(mut result) => {
            for block in result.content.iter_mut().filter(|_| !visit.takes_links()) {
                if let ContentBlock::ResourceLink(link) = block {
                    *block = ContentBlock::text(link.uri.clone());
                }
            }
            Ok(report::outcome(Ok(result), &call))
        }
    }
}
