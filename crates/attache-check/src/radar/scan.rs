//! All that one file shows by itself.

use std::ops::Range;
use std::path::Path;

use super::document::Document;
use super::evidence::{self, Sign};
use super::intent::{self, Framing};
use super::kind::Description;
use super::pattern::Pattern;
use super::rules::{Era, RULES, Weight};
use super::sdk;
use super::usage::{self, Use};

/// The protocol's name, but not inside a hash, or a spelling that nothing else has.
static ABOUT_A2A: Pattern = Pattern::new(concat!(
    r"(?:^|[^0-9A-Za-z+#])(?:(?:a2a|A2A)(?:[^0-9A-Za-z+]|$)|A2[Aa][A-Z][a-z]{2}|a2a(?:project|sdk|srv|client))",
    r"|[aA]gent[ _-]?[cC]ard|Agent2Agent|well-known/agent\.json|default_?[iI]nput_?[mM]odes",
    r"|tasks/(?:sendSubscribe|resubscribe|pushNotification)|method≔«(?:message/s(?:end|tream)|tasks/send)«",
    r"|«(?:SendStreamingMessage|SubscribeToTask|protocolBinding|preferredTransport)«|/message:s(?:end|tream)",
    r"|TASK_STATE_(?:INPUT|AUTH)_REQUIRED|TaskPushNotificationConfig|a2a(?:Sdk)?Version",
    r"|\.(?:Map|MapHttp|Add|get)A2A|\b(?:Remote|New)A2[Aa]|\.a2aBuilder\(",
));
/// A payload names no protocol, but has a field from each of these.
static PAYLOAD: [Pattern; 2] = [
    Pattern::new(r"«(?:parts|jsonrpc|skills|artifacts)«\s*:"),
    Pattern::new(
        r"«(?:contextId|artifactId|pushNotifications|supportedInterfaces|ROLE_USER|ROLE_AGENT|TASK_STATE_[A-Z]+|message/send)«|«kind«\s*:\s*«text«|«messageId«[^\[\]]*«parts«|«capabilities«\s*:\s*\{\s*«streaming«",
    ),
];
static MCP: Pattern = Pattern::new(r"(?i)\bmcp\b|modelcontextprotocol|tools/call|tasks/result");
static CARD_PATH: Pattern = Pattern::new(r"agent-card\.json");
/// A card's own `url`, which comes before any object nested in the card or right after one.
static CARD_URL: Pattern = Pattern::new(concat!(
    r"(?:AgentCard(?:\.[bB]uilder\(\)|\(\))?(?: = )?\s*[({.]|\{\s*«?(?:name|protocolVersion)«?\s*:)",
    r"(?:[^{}\[\]]|\{[^{}]*\})*?(?:^|[\s,{(.])(«?(?:url|Url|URL)«?)\s*[:=(]",
));
static CARD_BODY: Pattern = Pattern::new(
    r"[dD]efault_?[iI]nput_?[mM]odes|\b[cC]apabilities«?\s*[:=(][^;]*\b[sS]kills«?\s*[:=(]",
);
/// These rules match a version number, which a sentence may only be claiming.
const NUMBER_RULES: [&str; 3] = ["card-version", "version-header", "sdk"];
static INSTALLS: Pattern = Pattern::new(r"(?i)\b(?:install|add|get|i)\s[^\n.]{0,40}a2a");
static CARD_VERSION: Pattern = Pattern::new(r"protocolVersion");

#[derive(Default)]
pub(super) struct Scan {
    pub(super) path: String,
    /// The path within the project, in lower case and with `/`.
    pub(super) name: String,
    pub(super) is_prose: bool,
    pub(super) is_data: bool,
    /// Of the README at the top.
    pub(super) description: Option<Description>,
    /// It has the card's path since 0.3, which rules out 0.2 but does not tell 0.3 from 1.0.
    pub(super) has_card_path: bool,
    pub(super) has_langgraph_endpoint: bool,
    pub(super) hits: Vec<Hit>,
    pub(super) signs: Vec<Sign>,
    pub(super) uses: Vec<Use>,
    pub(super) framing: Framing,
}

pub(super) struct Hit {
    pub(super) rule: &'static str,
    pub(super) era: Era,
    pub(super) weight: Weight,
    offset: usize,
    /// Neither in a sentence nor in a comment.
    pub(super) is_code: bool,
    /// In `Document::lines`.
    pub(super) index: usize,
    pub(super) line: usize,
    pub(super) text: String,
    pub(super) replacement: &'static str,
}

impl Scan {
    pub(super) fn new(path: &Path, name: &Path, text: String) -> Self {
        let path = path.display().to_string();
        let name = name.to_string_lossy().to_lowercase().replace('\\', "/");
        let is_readme = matches!(&*name, "readme.md" | "readme.rst" | "readme.txt" | "readme");
        let description = is_readme.then(|| Description::of_readme(&text));
        let graphs = usage::langgraph(&name, &text);
        if !ABOUT_A2A.is_in(&text) && !PAYLOAD.iter().all(|fields| fields.is_in(&text)) {
            return Self {
                path,
                description,
                uses: graphs.into_iter().collect(),
                ..Self::default()
            };
        }
        let document = Document::new(&name, text);
        let dependencies = sdk::dependencies(&document.text);
        let hits = hits(&document, &name, &dependencies);
        Self {
            is_prose: document.is_prose,
            is_data: document.is_data,
            description,
            uses: usage::uses(&document).into_iter().chain(graphs).collect(),
            has_langgraph_endpoint: usage::LANGGRAPH_ENDPOINT.is_in(&document.text),
            has_card_path: CARD_PATH.is_in(&document.text),
            signs: evidence::signs(&document, &name, &dependencies),
            framing: intent::framing(&document, &hits),
            path,
            name,
            hits,
        }
    }

    pub(super) fn uses_current(&self) -> bool {
        self.hits.iter().any(|hit| !hit.is_old())
    }
}

impl Hit {
    fn new(document: &Document, span: Range<usize>, rule: &'static str, era: Era) -> Self {
        let index = document.line_at(span.start);
        let (offset, line, text) =
            (span.start, document.lines[index].number, document.excerpt(span));
        let (weight, is_code) = (Weight::Firm, document.is_code(offset));
        Self { rule, era, weight, offset, is_code, index, line, text, replacement: "" }
    }

    pub(super) fn is_old(&self) -> bool {
        self.era != Era::Current
    }
}

fn hits(document: &Document, name: &str, dependencies: &[sdk::Dependency]) -> Vec<Hit> {
    let mut hits = Vec::new();
    for rule in &RULES {
        hits.extend(rule.pattern.spans(&document.text).map(|span| Hit {
            weight: rule.weight,
            replacement: rule.replacement,
            ..Hit::new(document, span, rule.name, rule.era)
        }));
    }
    hits.extend(dependencies.iter().filter_map(|dependency| {
        let hit = Hit::new(document, dependency.name.clone(), "sdk", dependency.era?);
        let text = dependency.describe(document);
        Some(Hit { text, replacement: dependency.replacement, ..hit })
    }));
    if !hits.iter().any(|hit| hit.rule == "card-interfaces" && !hit.is_old()) {
        hits.extend(card_url(document, name));
    }
    let speaks_of_mcp = std::cell::LazyCell::new(|| MCP.is_in(&document.text));
    let is_echo =
        |hit: &Hit| hit.weight == Weight::Echo || (hit.weight == Weight::AlsoMcp && *speaks_of_mcp);
    let has_successor = |hit: &Hit| !hit.is_old() && hit.rule.starts_with("method-");
    if !hits.iter().any(|hit| hit.is_old() && !is_echo(hit)) {
        let keeps_methods = hits.iter().any(has_successor) && !*speaks_of_mcp;
        hits.retain(|hit| !is_echo(hit) || (keeps_methods && hit.rule == "role"));
    }
    drop_claims(document, &mut hits);
    hits.sort_by_key(|hit| hit.offset);
    hits.dedup_by_key(|hit| hit.offset);
    let mut seen = std::collections::HashSet::new();
    hits.retain(|hit| seen.insert((hit.line, hit.text.clone())));
    hits
}

/// A version number in a sentence or a comment counts only in an install command, or if the file
/// also has a spelling of that generation.
fn drop_claims(document: &Document, hits: &mut Vec<Hit>) {
    let is_claim = |hit: &Hit| {
        NUMBER_RULES.contains(&hit.rule)
            && !hit.is_code
            && !(hit.rule == "sdk" && INSTALLS.is_in(document.line_text(hit.index)))
    };
    let shows = |is_old| hits.iter().any(|hit| hit.is_old() == is_old && !is_claim(hit));
    let (shows_old, shows_current) = (shows(true), shows(false));
    hits.retain(|hit| !is_claim(hit) || if hit.is_old() { shows_old } else { shows_current });
}

fn card_url(document: &Document, name: &str) -> Option<Hit> {
    let text = &document.text;
    let span = CARD_BODY.is_in(text).then(|| CARD_URL.spans(text).next())??;
    // A whole card has had to give its version since 0.2.5. In code, the SDK fills it in.
    let lacks_version = name.ends_with(".json") && !CARD_VERSION.is_in(text);
    let era = if lacks_version { Era::Only02 } else { Era::Before1 };
    let hit = Hit::new(document, span, "card-interfaces", era);
    Some(Hit { replacement: "supportedInterfaces", ..hit })
}
