//! Which roles may use which routes.

use http::Method;

use super::{BASE, METRICS, SESSIONS};
use crate::problem::Problem;
use crate::settings::Role;

/// Beside admins, who may do everything.
fn allowed(method: &Method, path: &str) -> &'static [Role] {
    let reads = matches!(*method, Method::GET | Method::HEAD);
    match path.strip_prefix(BASE).unwrap_or(path) {
        _ if path == SESSIONS => &[Role::ReadOnly, Role::Approver],
        METRICS if reads => &[Role::Metrics, Role::ReadOnly],
        "/approvals" if reads => &[Role::Approver, Role::ReadOnly],
        // These show a request's content, which reading alone gives no right to.
        route if route.starts_with("/approvals/") => &[Role::Approver],
        route if route.starts_with("/receipts/") && route.ends_with("/content") => &[],
        _ if reads => &[Role::ReadOnly],
        _ => &[],
    }
}

pub(super) fn check(method: &Method, path: &str, name: &str, held: Role) -> Result<(), Problem> {
    let allowed = allowed(method, path);
    if held == Role::Admin || allowed.contains(&held) {
        return Ok(());
    }
    let [held, needed] =
        [held, allowed.first().copied().unwrap_or(Role::Admin)].map(|role| serde_json::json!(role));
    let message = format!(
        "the token {name:?} has the role {held}, and this needs {needed}; an admin can make such a token with `attache operator create`"
    );
    Err(Problem::forbidden(message))
}
