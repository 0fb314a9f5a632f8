use crate::project;

const ADK: &str = "from google.adk.a2a.utils.agent_to_a2a import to_a2a\napp = to_a2a(agent)";
const STRANDS: &str = "from strands.multiagent.a2a import A2AServer\nA2AServer(agent=a).serve()";
const BY_HAND: &str = r#"# An A2A agent.
@app.post("/")
def rpc(call):
    if call["method"] == "message/send":
        return reply(call)"#;
const CALLER: &str = "import { ClientFactory } from '@a2a-js/sdk/client';
const client = await new ClientFactory().createFromUrl(url);";
const TYPES: &str = r#"import { AgentExecutor, DefaultRequestHandler } from '@a2a-js/sdk/server';
export interface SendMessageRequest {
  jsonrpc: "2.0";
  method: "SendMessage";
}
export interface AgentCard {
  supportedInterfaces: { protocolBinding: "JSONRPC" | "GRPC" | "HTTP+JSON" }[];
  securitySchemes: Record<string, APIKeySecurityScheme>;
  signatures: AgentCardSignature[];
}
export type State =
  | "TASK_STATE_WORKING";
export declare function verifyAgentCard(card: AgentCard): GrpcTransport;"#;
const CURL: &str = r#"# An A2A agent
```sh
curl $URL -H 'Authorization: Bearer x' -d '{"jsonrpc": "2.0", "method": "SendMessage"}'
```"#;

#[test]
fn any_working_agent_outranks_types_and_a_card_with_a_curl_line() {
    let card = r#"{"name": "x", "supportedInterfaces": [{"protocolBinding": "GRPC"}], "defaultInputModes": []}"#;
    let idle =
        [project(&[("types.ts", TYPES)]), project(&[("card.json", card), ("README.md", CURL)])];
    for idle in idle {
        assert!((1..13).contains(&idle.score), "{:#?}", idle.evidence);
    }
    let scores = [ADK, STRANDS, BY_HAND].map(|code| project(&[("agent.py", code)]).score);
    assert_eq!(scores, [49, 49, 30]);
}

#[test]
fn types_beside_a_working_agent_add_no_binding_signing_or_authentication() {
    let both = project(&[("agent.py", BY_HAND), ("types.ts", TYPES)]);
    let kinds: Vec<_> = both.evidence.iter().map(|item| item.kind).collect();
    assert_eq!(kinds, ["operations", "version-1.0", "official-sdk", "supported-interfaces"]);
}

#[test]
#[rustfmt::skip]
fn a_framework_counts_where_it_is_imported_and_called() {
    for (name, code, framework, kind) in [
        ("a.py", ADK, "Google ADK", "agent"),
        ("a.py", "from google.adk.agents.remote_a2a_agent import RemoteA2aAgent\nRemoteA2aAgent('a', url)", "Google ADK", "client"),
        ("a.py", "from strands.agent.a2a_agent import A2AAgent\nA2AAgent(url)", "Strands", "client"),
        ("a.py", "from agent_framework.a2a import A2AAgent\nA2AAgent(url=url)", "Microsoft Agent Framework", "client"),
        ("a.cs", "using Microsoft.Agents.AI;\napp.MapA2A(agent, \"/\");", "Microsoft Agent Framework", "agent"),
        ("a.py", "from pydantic_ai import Agent\napp = Agent('m').to_a2a()", "Pydantic AI", "agent"),
        ("a.py", "from agno.os import AgentOS\nAgentOS(agents=[a], a2a_interface=True)", "Agno", "agent"),
        ("A.java", "import dev.langchain4j.agentic.declarative.A2AClientAgent;\npublic interface A {\n    @A2AClientAgent(a2aServerUrl = URL)\n    String ask();\n}", "LangChain4j", "client"),
    ] {
        let found = project(&[(name, code)]);
        assert_eq!((&found.frameworks[..], &*found.kind.to_string()), (&[framework][..], kind), "{code}");
    }
}

#[test]
fn a_name_that_is_only_imported_defined_or_someone_elses_is_no_operation() {
    for code in [
        "# A2A is planned.\nfrom langchain.agents import AgentExecutor\nAgentExecutor(agent=a).invoke(x)",
        "from a2a.types import Task\nfrom langchain.agents import AgentExecutor\nclass Mine(AgentExecutor): pass",
        "from google.adk.a2a.utils.agent_to_a2a import to_a2a\n# app = to_a2a(agent)",
        "from a2a.types import Task\nbot.send_message(chat, text)\nrequests.post(url)",
        "class A2AClient(Protocol):\n    method: Literal['message/send']",
    ] {
        let found = project(&[("a.py", code)]);
        assert!(found.evidence.iter().all(|item| item.kind != "operations"), "{code}");
        assert_eq!(found.kind.to_string(), "none");
    }
}

#[test]
fn the_code_says_which_side_a_project_takes_and_the_readme_what_it_is_for() {
    let methods = "# A2A\nMETHODS = ['message/send', 'message/stream', 'tasks/get']";
    for (kind, readme, code) in [
        ("agent", "# Weather\nA small agent that is built with the A2A SDK.", BY_HAND),
        ("agent", "# Weather\nA small weather agent that runs behind a gateway.", ADK),
        ("sdk", "# A2A for Python\nA small Python library for building agents.", BY_HAND),
        ("gateway", "# Relay\nA small serverless gateway for many agents.", BY_HAND),
        ("tutorial", "# A2A workshop", ADK),
        ("client", "# Chat", CALLER),
        ("none", "# A gateway", "print(1)"),
    ] {
        let found = project(&[("README.md", readme), ("main.py", code), ("names.py", methods)]);
        assert_eq!(found.kind.to_string(), kind, "{readme}");
    }
    assert_eq!(
        project(&[("guide.md", format!("```python\n{ADK}\n```"))]).kind.to_string(),
        "tutorial"
    );
}

#[test]
fn a_graph_is_an_agent_only_in_a_project_that_names_its_a2a_endpoint() {
    let settings = ("langgraph.json", r#"{"graphs": {"a": "./a.py:graph"}}"#);
    let readme = ("README.md", "Call it at `/a2a/{assistant_id}`.");
    let off = ("langgraph.json", r#"{"graphs": {}, "http": {"disable_a2a": true}}"#);
    assert_eq!(project(&[settings, readme]).frameworks, ["LangGraph"]);
    assert_eq!([project(&[settings]).score, project(&[off, readme]).score], [0, 0]);
}

#[test]
fn generated_stubs_are_no_use() {
    let stub = "export const a2a = new A2AServiceClient(address);";
    let generated = format!("// Code generated by protoc-gen-ts. DO NOT EDIT.\n{stub}");
    assert_eq!([stub, &generated].map(|code| project(&[("a.ts", code)]).score), [34, 0]);
}

#[test]
fn a_call_by_hand_counts_in_languages_without_an_official_sdk() {
    for (name, code) in [
        ("a.rs", "// A2A\nlet call = rpc(\"message/send\");\nhttp\n    .post(url)"),
        ("a.cpp", "lf::a2a::v1::SendMessageRequest request;\nstub->SendMessage(request);"),
    ] {
        assert_eq!(project(&[(name, code)]).kind.to_string(), "client", "{name}");
    }
}
