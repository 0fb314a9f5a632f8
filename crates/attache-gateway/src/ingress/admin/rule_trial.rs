//! The route that tries rules on a sample call, as `attache rules test` does with a file.

use std::sync::Arc;

use attache_protocol::{Json, JsonObject, Part};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::input::Object;
use super::{Answer, Api, Input, Shared};
use crate::problem::{Problem, internal};
use crate::rules::{RuleSet, Sample, Trial, try_set};
use crate::settings::{RuleBody, Side};

pub(super) fn routes(api: Api) -> Api {
    api.route(
        "POST /rules/test",
        "Show what rules would do to a call; guards are really asked",
        test,
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SampleCall {
    /// Those in force, if unset. Nothing is stored.
    rules: Option<Vec<Object<RuleBody>>>,
    /// Its tier and its team are the registry's, if it is there.
    agent: String,
    /// `anonymous` unless given.
    caller: Option<String>,
    caller_team: Option<String>,
    on_behalf_of: Option<String>,
    /// Of the JWT of whoever the call is for.
    claims: Option<Map<String, Value>>,
    /// Whether `text` and `data` are what is asked or what is answered.
    #[serde(default)]
    on: Side,
    text: Option<String>,
    /// One data part.
    #[schemars(with = "Option<Value>")]
    data: Option<Json>,
    tool: Option<String>,
    #[serde(default)]
    #[schemars(with = "Map<String, Value>")]
    arguments: JsonObject,
}

async fn test(services: Shared, Input(call): Input<SampleCall>) -> Answer<Trial> {
    let set = match call.rules {
        None => services.rules.current(),
        Some(rules) => {
            let bodies = Vec::from_iter(rules.into_iter().map(|it| it.0));
            let egress = services.rules.egress.clone();
            let set = tokio::task::spawn_blocking(move || RuleSet::compile(&bodies, None, &egress));
            Arc::new(set.await.map_err(internal)?.map_err(Problem::invalid)?)
        }
    };
    let entry = services.registry.get(&call.agent);
    let sample = Sample {
        agent: call.agent,
        agent_team: entry.as_ref().and_then(|entry| entry.spec.team.clone()),
        tier: entry.and_then(|entry| entry.tier()).unwrap_or_default(),
        caller: call.caller.unwrap_or_else(|| "anonymous".into()),
        caller_team: call.caller_team,
        on_behalf_of: call.on_behalf_of,
        claims: call.claims,
        depth: 0,
        operation: None,
        tool: call.tool,
        arguments: call.arguments,
        side: call.on,
        parts: call.text.map(Part::text).into_iter().chain(call.data.map(Part::data)).collect(),
    };
    Ok(axum::Json(try_set(set, sample).await))
}
