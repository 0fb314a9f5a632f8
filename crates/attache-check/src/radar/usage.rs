//! Where code serves or calls A2A: through a framework, through an SDK, or by itself.

use std::ops::Range;

use super::document::Document;
use super::pattern::Pattern;

/// The side of the protocol that code takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Serves,
    Calls,
}

/// Through what the code speaks A2A.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Via {
    /// One that is built on an official SDK, and so has JSON-RPC and tasks.
    Framework(&'static str),
    /// One that implements A2A itself, with JSON-RPC and tasks.
    IndependentFramework(&'static str),
    /// An SDK, or a class of the project's own with a name such as `A2AClient`.
    Library,
    /// An HTTP route or request, which is A2A only in a project that also names a method.
    Http,
}

/// One place where a file serves or calls.
pub(super) struct Use {
    pub(super) side: Side,
    pub(super) via: Via,
    pub(super) line: usize,
    pub(super) text: String,
}

struct Library {
    via: Via,
    /// Frameworks share names such as `A2AAgent` and `AgentExecutor`, so the file must have this too.
    import: Pattern,
    serves: Pattern,
    calls: Pattern,
}

const fn library(via: Via, [import, serves, calls]: [&'static str; 3]) -> Library {
    Library {
        via,
        import: Pattern::new(import),
        serves: Pattern::new(serves),
        calls: Pattern::new(calls),
    }
}

const NOTHING: &str = r"\b\B";
const ANY_FILE: &str = "";

#[rustfmt::skip]
static LIBRARIES: [Library; 20] = [
    library(Via::Framework("Google ADK"), [
        r"\bgoogle\.adk\b|google\.golang\.org/adk|@google/adk|\badk (?:api_server|web|deploy)\b",
        r"\b(?:to_a2a|toA2a|A2aAgentExecutor|adka2a\.NewExecutor)\(|\ba2a=True|\badk (?:api_server|web|deploy)\b[^\n]* --a2a\b",
        r"\b(?:RemoteA2[aA]Agent(?:\.builder)?|remoteagent\.NewA2A)\(",
    ]),
    library(Via::Framework("Strands"), [
        r"\bfrom strands(?:_tools)?\.[\w.]*a2a|@strands-agents/",
        r"\b(?:A2A(?:Express)?Server|StrandsA2AExecutor)\(",
        r"\b(?:A2AAgent|A2AClientToolProvider)\(",
    ]),
    library(Via::Framework("Microsoft Agent Framework"), [
        r"\bagent_framework(?:\.|_)a2a\b|\bMicrosoft\.Agents\.AI\b",
        r"\bA2AExecutor[()]|\.(?:MapA2A\w*|AddA2AServer)\(",
        r"\bA2AAgent\(|\.GetAIAgentAsync\(",
    ]),
    library(Via::Framework("Bedrock AgentCore"), [r"\bbedrock_agentcore\b", r"\bserve_a2a\(", NOTHING]),
    library(Via::Framework("CrewAI"), [r"\bcrewai\.a2a\b", r"\bA2AServerConfig\(", r"\bA2A(?:Client)?Config\("]),
    library(Via::Framework("AG2"), [r"\b(?:autogen|ag2)\.a2a\b", r"\bA2aAgentServer\(", r"\bA2aRemoteAgent\("]),
    library(Via::Framework("BeeAI"), [r"\bbeeai[_-]framework[./]adapters[./]a2a\b", r"\bA2AServer\(", r"\bA2AAgent\("]),
    library(Via::Framework("Agno"), [r"\bagno\.(?:os|client)\b", r"\ba2a_interface=True|\bA2A\(", r"\bA2AClient\("]),
    library(Via::Framework("LangChain4j"), [r"\bdev\.langchain4j\.agentic\b", NOTHING, r"@A2AClientAgent\(|\.a2aBuilder\("]),
    library(Via::Framework("AgentScope"), [r"\bio\.agentscope\b", r"\bAgentScopeA2aServer\.builder\(", r"\bA2aAgent\.builder\("]),
    library(Via::IndependentFramework("Pydantic AI"), [r"\b(?:pydantic_ai|fasta2a)\b", r"\.to_a2a\(|\b(?:FastA2A|agent_to_a2a)\(", NOTHING]),
    library(Via::IndependentFramework("Mastra"), [r"@mastra/", NOTHING, r"\.getA2A\("]),
    library(Via::IndependentFramework("python-a2a"), [r"\bpython_a2a\b", r"\brun_server\(|\(A2AServer\)", r"\b(?:A2AClient|AgentNetwork)\("]),

    library(Via::Library, [
        r"\ba2a\.server\b|@a2a-js/sdk/server|\ba2asrv\b|\b(?:io\.a2a|org\.a2aproject\.sdk)\.server\b|\ba2a_server\b",
        r"\bDefault\w*RequestHandler\w*(?:\(|::new|\.create\()|\bA2A(?:Starlette|FastAPI|RESTFastAPI)Application\(|\bcreate_(?:jsonrpc|rest)_routes\(|\ba2asrv\.New\w*Handler\(|\bclass \w+\(AgentExecutor\)|\bimplements AgentExecutor\b|\bnew AgentExecutor\(\)|\bimpl AgentExecutor for\b",
        NOTHING,
    ]),
    library(Via::Library, [
        r"\ba2a\.client\b|@a2a-js/sdk/client|\ba2aclient\b|\b(?:io\.a2a|org\.a2aproject\.sdk)\.client\b|\ba2a_client::",
        NOTHING,
        r"\b(?:ClientFactory(?:\.connect)?|create_client|a2aclient\.New\w*|Client\s*\.builder)\(|\.(?:send_message(?:_streaming)?|[sS]end(?:Streaming)?Message(?:Stream)?)\(",
    ]),
    library(Via::Library, [
        r"\b(?:SendMessageRequest|MessageSendParams)\b",
        NOTHING,
        r"(?:\.|->)(?:send_message|[sS]end(?:Streaming)?Message(?:Async)?)\(",
    ]),
    library(Via::Library, [ANY_FILE, r"\.(?:Map(?:Http)?A2A\w*|AddA2AAgent)[(<]", NOTHING]),
    library(Via::Library, [
        ANY_FILE,
        r"\b(?:[nN]ew)?A2[aA]\w*Server(?:Builder)?(?:\(|::new\(|(?:\.|::)builder\()",
        r"\b(?:[nN]ew)?A2[aA]\w*Client(?:Builder)?(?:\(|::new\(|(?:\.|::)builder\(|\.from\w+\()",
    ]),
    library(Via::Http, [
        ANY_FILE,
        r"@\w+\.(?:post|route|api_route)\(|\b(?:app|router|server|fastify|r|e|mux)\.(?:post|POST|Post|route)\(|\.(?:HandleFunc|MapPost|add_route|add_api_route)\(|\bcreateServer\(|\b(?:Bun|Deno)\.serve\(|@(?:PostMapping|POST|Post)\b|\[HttpPost\b|\bRouter::new\(|\bdef do_POST\b|\bfunction POST\(|\bRoute\(«",
        NOTHING,
    ]),
    library(Via::Http, [
        ANY_FILE,
        NOTHING,
        r"\bfetch\(|\b(?:requests|httpx|axios|\w*[cC]lient|_?http|session)\.(?:post|stream|Post\w*|SendAsync)[(<]|\bhttp\.NewRequest\w*\(|\breqwest::|\burlopen\(|\bURLRequest\(|\bHttpRequest\.newBuilder\(|(?m:^)[ \t]+\.post\(|->post\(|\bcurl_(?:exec|easy_perform)\(",
    ]),
];

/// What stands before a name where it is defined and not used.
static DEFINES: Pattern = Pattern::new(
    r"\b(?:class|def|fn|fun|func(?: \([^)]*\))?|function|public|private|protected|internal|explicit)\s+$|::~?$|~$",
);

/// The first use of each library on each side.
pub(super) fn uses(document: &Document) -> Vec<Use> {
    let is_use = |span: &Range<usize>| {
        let before = &document.text.as_bytes()[span.start.saturating_sub(80)..span.start];
        document.runs(span.start) && !DEFINES.regex().is_match(before)
    };
    let imported = LIBRARIES.iter().filter(|library| library.import.is_in(&document.text));
    let sides = imported.flat_map(|library| {
        [(Side::Serves, &library.serves), (Side::Calls, &library.calls)].map(|(side, pattern)| {
            let span = pattern.spans(&document.text).find(is_use)?;
            let line = document.lines[document.line_at(span.start)].number;
            Some(Use { side, via: library.via, line, text: document.excerpt(span) })
        })
    });
    sides.flatten().collect()
}

/// LangGraph's server offers every graph over A2A, and the code shows nothing of it. So its settings
/// count as a use, but only in a project that also names that endpoint.
pub(super) const LANGGRAPH: Via = Via::IndependentFramework("LangGraph");
pub(super) static LANGGRAPH_ENDPOINT: Pattern =
    Pattern::new(r"(?i)/a2a/(?:[{<$:]*\w*assistant|[0-9a-f]{8}-)|agent-card\.json\?assistant_id");

/// The use in a `langgraph.json`.
pub(super) fn langgraph(name: &str, text: &str) -> Option<Use> {
    name.strip_suffix("langgraph.json")?;
    let settings: serde_json::Value = serde_json::from_str(text).ok()?;
    let line = text.lines().position(|line| line.contains("\"graphs\""))? + 1;
    let found = Use { side: Side::Serves, via: LANGGRAPH, line, text: "graphs".into() };
    (settings["http"]["disable_a2a"] != true).then_some(found)
}

impl Use {
    pub(super) fn framework(&self) -> Option<&'static str> {
        match self.via {
            Via::Framework(name) | Via::IndependentFramework(name) => Some(name),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles_and_finds_nothing_in_plain_words() {
        for Library { import, serves, calls, .. } in &LIBRARIES {
            import.regex();
            assert!(!serves.is_in("an A2A server") && !calls.is_in("an A2A client"));
        }
    }
}
