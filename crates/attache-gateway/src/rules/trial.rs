//! Tries rules on a sample call, with the code that a gateway uses.

use std::sync::Arc;

use attache_protocol::{Error, Event, Json, JsonObject, Message, Part, SendMessageRequest};
use attache_store::RuleMatch;
use attache_transport::Egress;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{AnswerRules, Asker, Content, Party, RuleSet, Subject, TOOL_CALL, evaluate};
use crate::mcp::{Method, Params};
use crate::problem::invalid;
use crate::settings::{Action, AgentKind, RulesFile, Side, Tier};

/// A call that is never made.
pub struct Sample {
    pub agent: String,
    pub agent_team: Option<String>,
    /// Of the caller, and of whom it acts for.
    pub caller_team: Option<String>,
    pub tier: Tier,
    pub caller: String,
    pub on_behalf_of: Option<String>,
    /// Of whoever the call is for.
    pub claims: Option<serde_json::Map<String, Value>>,
    pub depth: u32,
    pub operation: Option<String>,
    pub tool: Option<String>,
    pub arguments: JsonObject,
    /// Whether `parts` are what is asked or what is answered.
    pub side: Side,
    pub parts: Vec<Part>,
}

/// What the rules would do.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RuleTrial")]
pub struct Trial {
    /// `deny`, `approve` or `allow`.
    pub outcome: &'static str,
    pub rules: Vec<RuleMatch>,
    /// What the caller would be told.
    pub message: Option<String>,
    /// Why conditions or guards failed.
    pub failures: Vec<String>,
    /// These three are the content after redaction.
    pub text: String,
    #[schemars(with = "Vec<Value>")]
    pub data: Vec<Json>,
    #[schemars(with = "serde_json::Map<String, Value>")]
    pub arguments: JsonObject,
}

/// Fails with the first mistake, and its place in the file.
pub fn check_rules(file: &RulesFile) -> Result<(), Error> {
    compile(file).map(drop)
}

fn compile(file: &RulesFile) -> Result<RuleSet, Error> {
    let rules = file.rules.as_deref().unwrap_or_default();
    RuleSet::compile(rules, Some(file), &Egress::public_only()).map_err(invalid)
}

/// Guards are really asked.
pub async fn try_rules(file: &RulesFile, sample: Sample) -> Result<Trial, Error> {
    Ok(try_set(Arc::new(compile(file)?), sample).await)
}

pub(crate) async fn try_set(set: Arc<RuleSet>, sample: Sample) -> Trial {
    let Sample { arguments, depth, caller_team: team, .. } = sample;
    let mut params = Params { arguments: Some(arguments), ..Params::default() };
    let claims = sample.claims.map(Value::from).map(Arc::new);
    let asker = match sample.on_behalf_of {
        Some(name) => Asker {
            claims: None,
            team: team.clone(),
            on_behalf_of: Some(Party { name, team, claims }),
            depth: depth.max(1),
        },
        None => Asker { claims, team, on_behalf_of: None, depth },
    };
    let (kind, usual) = if sample.tool.is_some() {
        (AgentKind::Mcp, TOOL_CALL)
    } else {
        (AgentKind::A2a, "SendMessage")
    };
    let subject = Subject {
        caller: &sample.caller,
        asker: Some(&asker),
        agent: &sample.agent,
        team: sample.agent_team.as_deref().unwrap_or_default(),
        kind,
        tier: sample.tier,
        operation: sample.operation.as_deref().unwrap_or(usual),
        tool: sample.tool.as_deref().unwrap_or_default(),
        arguments: None,
    };
    let (matches, message) = if sample.side == Side::Response {
        let subject = Subject { arguments: params.arguments.as_ref(), ..subject };
        let (mut rules, answer) =
            (AnswerRules::new(set, &subject), Message::agent("", sample.parts));
        let shown = rules.next_event(&subject, Some(Event::Message(answer).into()), true).await;
        let shown = shown.ok().and_then(|mut events| events.pop()?.payload);
        (rules.matches, if let Some(Event::Message(shown)) = shown { Some(shown) } else { None })
    } else {
        let mut send = SendMessageRequest::from(Message::user("", sample.parts));
        let mut content = match subject.operation {
            name if Method::NAMED.map(Method::name).contains(&name) => {
                Content::McpRequest(&mut params)
            }
            "SendMessage" | "SendStreamingMessage" => Content::Send(&mut send),
            _ => Content::Nothing,
        };
        (evaluate(set.about(&content), &subject, &mut content).await, send.message)
    };
    let told = [Action::Deny, Action::Approve]
        .into_iter()
        .find_map(|it| Some((it.name(), matches.explain(it, "no message")?)));
    let (outcome, message, shown) = match (told, message.unwrap_or_default()) {
        (Some((outcome, told)), shown) => (outcome, Some(told), shown),
        (None, shown) => ("allow", None, shown),
    };
    let data = |part: Part| {
        if let Some(attache_protocol::Content::Data(data)) = part.content {
            Some(data)
        } else {
            None
        }
    };
    Trial {
        outcome,
        rules: matches.listed(),
        message,
        failures: matches.failures().map(Into::into).collect(),
        text: shown.text(),
        data: shown.parts.into_iter().filter_map(data).collect(),
        arguments: params.arguments.unwrap_or_default(),
    }
}
