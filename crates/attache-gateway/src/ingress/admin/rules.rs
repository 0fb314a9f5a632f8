//! The routes for rules, and for the requests that wait for approval.

use attache_store::Page;
use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::Object;
use super::{Answer, Api, By, Input, Name, Paging, Query, Shared};
use crate::call::approval::{self, Approval, Decision};
use crate::manage;
use crate::problem::Problem;
use crate::settings::{Role, RuleBody};

const MAX_REASON_CHARACTERS: usize = 2000;

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /rules", "List the rules in force", list_rules)
        .route("PUT /rules", "Replace all rules", set_rules)
        .route("GET /approvals", "List the requests that wait for approval, oldest first", list)
        .route("GET /approvals/{id}", "Show one, with its exact request", show)
        .route("POST /approvals/{id}/approve", "Send the request", approve)
        .route("POST /approvals/{id}/deny", "Reject the request", deny)
}

#[derive(Serialize, JsonSchema)]
struct RuleList {
    rules: Vec<RuleBody>,
    /// They come from the settings file, which replaces them at its next reading.
    declared: bool,
    /// The names of those that only this gateway has and no store, such as the demo's.
    temporary: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewRules {
    rules: Vec<Object<RuleBody>>,
}

async fn list_rules(services: Shared, by: By) -> Answer<RuleList> {
    let stored = services.rules.stored().await?;
    // An admin gets them whole, since a change puts back the rules that it has read.
    let show = if by.role == Role::Admin { RuleBody::clone } else { RuleBody::without_secrets };
    let rules = Vec::from_iter(services.rules.current().all().iter().map(|rule| show(&rule.body)));
    let is_stored = |name: &String| stored.rules.iter().any(|rule| rule["name"] == *name);
    let temporary = rules.iter().map(|it| it.name.clone()).filter(|it| !is_stored(it)).collect();
    Ok(Json(RuleList { rules, declared: stored.declared, temporary }))
}

async fn set_rules(services: Shared, by: By, Input(new): Input<NewRules>) -> Answer<RuleList> {
    manage::set_rules(&services.rules, &by.name, new.rules.into_iter().map(|it| it.0).collect())
        .await?;
    list_rules(services, by).await
}

async fn list(services: Shared, by: By, Query(paging): Query<Paging>) -> Answer<Page<Approval>> {
    approval::list(&services.calls, by.team.as_deref(), paging.cursor.clone(), paging.limit())
        .await
        .map(Json)
}

async fn show(services: Shared, Name(id): Name) -> Answer<Approval> {
    approval::show(&services.calls, &id).await.map(Json)
}

async fn approve(services: Shared, by: By, Name(id): Name) -> Answer<Decision> {
    approval::approve(&services.calls, &by.name, &id).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Denial {
    /// The caller is told this.
    #[schemars(length(max = MAX_REASON_CHARACTERS))]
    reason: Option<String>,
}

async fn deny(
    services: Shared,
    by: By,
    Name(id): Name,
    Input(Denial { reason }): Input<Denial>,
) -> Answer<Decision> {
    if reason.as_ref().is_some_and(|text| text.chars().count() > MAX_REASON_CHARACTERS) {
        return Err(Problem::invalid(format!(
            "the reason is over the limit of {MAX_REASON_CHARACTERS} characters"
        )));
    }
    approval::deny(&services.calls, &by.name, &id, reason).await.map(Json)
}
