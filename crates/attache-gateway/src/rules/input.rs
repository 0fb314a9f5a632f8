//! What a condition or a guard is told of a call. A value is made only when it is asked for.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use attache_protocol::{Json, JsonObject, Operation, Part};
use cel::Deadline;
use cel::common::types::{CelInt, CelString};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Content;
use super::values::CelValue;
use crate::mcp::Method;
use crate::registry::Entry;
use crate::settings::{AgentKind, Tier};

pub(crate) const TOOL_CALL: &str = Method::CallTool.name();
const PARTY: &[&str] = &["name", "team", "claims"];
/// Each variable, and the fields that it has.
pub(super) const VARIABLES: [(&str, &[&str]); 10] = [
    ("caller", PARTY),
    ("onBehalfOf", PARTY),
    ("agent", &["name", "kind", "tier", "team"]),
    ("depth", &[]),
    ("operation", &[]),
    ("tool", &[]),
    ("arguments", &[]),
    ("text", &[]),
    ("data", &[]),
    ("files", &[]),
];
pub(super) const CONTENT_VARIABLES: [&str; 3] = ["text", "data", "files"];
/// As values, JSON takes many times its size in memory.
const MAX_JSON_BYTES: usize = 4 << 20;
/// For all conditions of one call together. It is far above their steps, so that load cannot reach it.
const TIME_LIMIT: Duration = Duration::from_secs(1);

/// Says why a variable, or its field, can never be `text`.
pub(super) fn why_never_equal(variable: &str, field: &str, text: &str) -> Option<String> {
    let (what, values) = match (variable, field) {
        ("agent" | "caller" | "onBehalfOf", "") => {
            return Some(format!("`{variable}` is no text; compare `{variable}.name`"));
        }
        ("agent", "kind") => ("agent.kind", vec!["a2a", "mcp"]),
        ("agent", "tier") => ("agent.tier", vec!["listed", "probed", "verified", "trusted"]),
        ("operation", "") => (
            "operation",
            Operation::all().map(Operation::name).chain(Method::NAMED.map(Method::name)).collect(),
        ),
        _ => return None,
    };
    let known = values.join(", ");
    (!values.contains(&text)).then(|| format!("`{what}` is never {text:?}; it is one of {known}"))
}

/// What rules know of a caller beyond its name. Most calls have none of it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Asker {
    pub(crate) claims: Option<Arc<Value>>,
    pub(crate) team: Option<String>,
    pub(crate) on_behalf_of: Option<Party>,
    pub(crate) depth: u32,
}

impl Asker {
    /// The claims of whoever the call is made by or for, which its own children inherit.
    pub(crate) fn principals_claims(&self) -> Option<&Arc<Value>> {
        self.on_behalf_of.as_ref().map_or(self.claims.as_ref(), |party| party.claims.as_ref())
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Party {
    pub(crate) name: String,
    pub(crate) team: Option<String>,
    pub(crate) claims: Option<Arc<Value>>,
}

/// A call, without its content.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) caller: &'a str,
    pub(crate) asker: Option<&'a Asker>,
    pub(crate) agent: &'a str,
    pub(crate) team: &'a str,
    pub(crate) kind: AgentKind,
    pub(crate) tier: Tier,
    pub(crate) operation: &'a str,
    pub(crate) tool: &'a str,
    /// Of the call whose result is looked at. Those of a request are its content.
    pub(crate) arguments: Option<&'a JsonObject>,
}

impl<'a> Subject<'a> {
    pub(crate) fn new(
        entry: &'a Entry,
        caller: &'a str,
        asker: Option<&'a Asker>,
        operation: &'a str,
    ) -> Self {
        let (agent, kind, tier) = (&entry.name, entry.spec.kind, entry.tier().unwrap_or_default());
        Self {
            caller,
            asker,
            agent,
            team: entry.spec.team.as_deref().unwrap_or_default(),
            kind,
            tier,
            operation,
            tool: "",
            arguments: None,
        }
    }

    #[cfg(test)]
    pub(super) fn for_tests() -> Self {
        let (caller, agent, operation) = ("ada", "billing", "SendMessage");
        let (kind, tier) = (AgentKind::A2a, Tier::Listed);
        Self {
            caller,
            asker: None,
            agent,
            team: "",
            kind,
            tier,
            operation,
            tool: "",
            arguments: None,
        }
    }

    fn caller(&self) -> Value {
        let known = self.asker.map(|asker| (asker.team.as_deref(), asker.claims.as_deref()));
        party(self.caller, known.unwrap_or_default())
    }

    fn on_behalf_of(&self) -> Value {
        let other = self.asker.and_then(|asker| asker.on_behalf_of.as_ref());
        other.map_or_else(
            || self.caller(),
            |it| party(&it.name, (it.team.as_deref(), it.claims.as_deref())),
        )
    }

    fn depth(&self) -> u32 {
        self.asker.map_or(0, |asker| asker.depth)
    }
}

fn party(name: &str, (team, claims): (Option<&str>, Option<&Value>)) -> Value {
    json!({"name": name, "team": team.unwrap_or_default(), "claims": claims.unwrap_or(&json!({}))})
}

pub(super) struct Input<'a> {
    subject: &'a Subject<'a>,
    content: &'a Content<'a>,
    pub(super) deadline: Deadline,
    text: OnceLock<String>,
    /// By their place in `VARIABLES`.
    values: [OnceLock<Result<Box<dyn Val>, String>>; VARIABLES.len()],
}

impl<'a> Input<'a> {
    pub(super) fn new(subject: &'a Subject<'a>, content: &'a Content<'a>) -> Self {
        let (text, values) = Default::default();
        Self { subject, content, deadline: Deadline::after(TIME_LIMIT), text, values }
    }

    fn text(&self) -> &str {
        self.text.get_or_init(|| self.content.text())
    }

    /// One variable as JSON. Data stays as it was written.
    fn json(&self, variable: &str) -> String {
        let subject = self.subject;
        let file = |part: &Part| {
            let (size, url) = match &part.content {
                Some(attache_protocol::Content::Raw(bytes)) => (bytes.len(), ""),
                Some(attache_protocol::Content::Url(url)) => (0, url.as_str()),
                _ => return None,
            };
            Some(
                json!({"name": part.filename, "mediaType": part.media_type, "size": size, "url": url}),
            )
        };
        let value = match variable {
            "caller" => subject.caller(),
            "onBehalfOf" => subject.on_behalf_of(),
            "agent" => {
                json!({"name": subject.agent, "kind": subject.kind, "tier": subject.tier, "team": subject.team})
            }
            "depth" => json!(subject.depth()),
            "operation" => json!(subject.operation),
            "tool" => json!(subject.tool),
            "text" => json!(self.text()),
            "files" => {
                self.content.part_lists().iter().flat_map(|it| it.iter()).filter_map(file).collect()
            }
            "arguments" => {
                let arguments = self.content.arguments().or(subject.arguments);
                return arguments.map_or("{}", |it| it.as_str()).into();
            }
            _ => {
                let lists = self.content.part_lists();
                let data = lists.iter().flat_map(|it| it.iter()).filter_map(data_of);
                return format!("[{}]", Vec::from_iter(data.map(Json::as_str)).join(","));
            }
        };
        value.to_string()
    }

    /// The body of a request to a guard.
    pub(super) fn for_guard(&self) -> String {
        let fields = VARIABLES.map(|(name, _)| format!("\"{name}\":{}", self.json(name)));
        format!("{{\"input\":{{{}}}}}", fields.join(","))
    }

    fn value(&self, variable: &str) -> Option<&Result<Box<dyn Val>, String>> {
        let index = VARIABLES.iter().position(|(name, _)| *name == variable)?;
        Some(self.values[index].get_or_init(|| {
            let json = self.json(variable);
            if json.len() > MAX_JSON_BYTES {
                return Err(format!("it is over the limit of {MAX_JSON_BYTES} bytes"));
            }
            serde_json::from_str(&json).map(|CelValue(value)| value).map_err(|it| it.to_string())
        }))
    }

    pub(super) fn why_missing(&self, name: &str) -> String {
        match self.value(name) {
            Some(Err(cause)) => format!("`{name}` cannot be read: {cause}"),
            _ => format!("`{name}` is not defined for these values"),
        }
    }
}

fn data_of(part: &Part) -> Option<&Json> {
    if let Some(attache_protocol::Content::Data(data)) = &part.content { Some(data) } else { None }
}

impl VariableResolver for Input<'_> {
    /// The library asks for the longest dotted name first, so the commonest need no map.
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let subject = self.subject;
        let text: &'b str = match variable {
            "caller.name" => subject.caller,
            "onBehalfOf.name" => (subject.asker.and_then(|asker| asker.on_behalf_of.as_ref()))
                .map_or(subject.caller, |other| &other.name),
            "agent.name" => subject.agent,
            "operation" => subject.operation,
            "tool" => subject.tool,
            "text" => self.text(),
            "depth" => return Some(CowVal::owned(CelInt::from(i64::from(subject.depth())))),
            _ => return Some(CowVal::Borrowed(self.value(variable)?.as_deref().ok()?)),
        };
        Some(CowVal::owned(CelString::from(text)))
    }
}
