//! The plainest MCP client: one JSON-RPC request at a time.

use attache_transport::internal::Fetched;
use serde_json::{Value, json};

use crate::harness::{Gateway, http};

pub(crate) struct Mcp {
    url: String,
    pub(crate) revision: &'static str,
    headers: Vec<(String, String)>,
}

impl Mcp {
    pub(crate) fn anonymous(gateway: &Gateway) -> Self {
        Self { url: format!("{}/mcp", gateway.url), revision: "2025-11-25", headers: Vec::new() }
    }

    /// A new caller, with these flags of `key create`.
    pub(crate) fn caller(gateway: &Gateway, name: &str, flags: &[&str]) -> Self {
        let key = gateway.key(name, flags);
        Self::anonymous(gateway).with("authorization", &format!("Bearer {key}"))
    }

    pub(crate) fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub(crate) fn query(self, query: &str) -> Self {
        Self { url: format!("{}?{query}", self.url), ..self }
    }

    pub(crate) async fn send(&self, method: &str, body: impl ToString) -> Fetched {
        let mut headers =
            vec![("content-type", "application/json"), ("mcp-protocol-version", self.revision)];
        headers.extend(self.headers.iter().map(|(name, value)| (&**name, &**value)));
        http(method, &self.url, &headers, body.to_string()).await
    }

    /// Every message of the answer, with the response last.
    pub(crate) async fn messages(&self, method: &str, params: Value) -> Vec<Value> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let body = self.send("POST", request).await.body;
        let lines = str::from_utf8(&body).unwrap().lines();
        let json = lines.map(|line| line.trim_start_matches("data: "));
        json.filter(|line| line.starts_with('{')).map(|line| line.parse().unwrap()).collect()
    }

    pub(crate) async fn respond(&self, tool: &str, arguments: Value) -> Value {
        let params = json!({"name": tool, "arguments": arguments});
        self.messages("tools/call", params).await.pop().unwrap()
    }

    /// The structured output of a call that must succeed.
    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> Value {
        let response = self.respond(tool, arguments).await;
        assert_eq!(response["result"]["isError"], false, "{response}");
        response["result"]["structuredContent"].clone()
    }

    /// The text of a call that must end in a tool error.
    pub(crate) async fn fail(&self, tool: &str, arguments: Value) -> String {
        let response = self.respond(tool, arguments).await;
        assert_eq!(response["result"]["isError"], true, "{response}");
        words(&response)
    }

    /// The tools beside the fixed ones.
    pub(crate) async fn relayed_tools(&self) -> Vec<Value> {
        let listed = self.messages("tools/list", json!({})).await.pop().unwrap();
        let tools = listed["result"]["tools"].as_array().unwrap().iter();
        tools.filter(|tool| tool["name"].as_str().unwrap().contains("__")).cloned().collect()
    }
}

/// The text blocks of a response.
pub(crate) fn words(response: &Value) -> String {
    let blocks = response["result"]["content"].as_array().unwrap_or_else(|| panic!("{response}"));
    blocks.iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
}

/// The text that each of `items` has under `key`.
pub(crate) fn each<'a>(items: impl IntoIterator<Item = &'a Value>, key: &str) -> Vec<String> {
    items.into_iter().map(|item| item[key].as_str().unwrap_or("-").into()).collect()
}

pub(crate) fn receipt(gateway: &Gateway, response: &Value) -> Value {
    let id = response["result"]["_meta"]["attache/receipt"].as_str();
    gateway.run(&["receipts", "show", id.unwrap_or_else(|| panic!("no receipt: {response}"))])
}
