//! Which routes a team's operator may use, and on what. A route that is not listed here is closed to it.

use attache_store::Kind;
use http::Method;

use super::BASE;
use crate::call::approval;
use crate::ingress::Services;
use crate::problem::Problem;

/// What belongs to another team is refused exactly as what does not exist.
pub(super) async fn check(
    services: &Services,
    method: &Method,
    path: &str,
    team: &str,
) -> Result<(), Problem> {
    let steps = Vec::from_iter(path.strip_prefix(BASE).unwrap_or(path).split('/').skip(1));
    let own = async |kind, noun, name| match services.keys.team_of(kind, name).await? {
        Some(own) if own == team => Ok(()),
        _ => Err(Problem::not_found(noun, name)),
    };
    match (&steps[..], method.as_str()) {
        // Their handlers show and make only what is the team's.
        (["agents" | "keys" | "operators" | "lint" | "sessions" | "openapi.json"], _) => Ok(()),
        (
            ["search" | "receipts" | "approvals" | "changes" | "traffic"]
            | ["receipts" | "search", _]
            | ["receipts", _, "content"],
            "GET",
        ) => Ok(()),
        (["agents", name, rest @ ..], method) => {
            let entry =
                services.registry.get(name).filter(|entry| entry.spec.is_open_to(Some(team)));
            let is_own =
                entry.ok_or_else(|| Problem::not_found("agent", name))?.spec.team.as_deref()
                    == Some(team);
            match (rest, method) {
                _ if is_own => Ok(()),
                ([] | ["manifest"], "GET") | (["messages", ..], "POST") => Ok(()),
                _ => Err(Problem::forbidden(format!(
                    "the team {team} may call {name}, but only its own team or an operator without one manages it"
                ))),
            }
        }
        (["keys", name, ..], _) => own(Kind::Key, "key", name).await,
        (["operators", name, ..], _) => own(Kind::Operator, "operator", name).await,
        (["approvals", id, ..], _) => approval::require_team(&services.calls, id, team).await,
        _ => Err(Problem::forbidden(format!(
            "this is for the whole gateway, so it needs an operator that has no team; yours is in {team}"
        ))),
    }
}
