//! The gateway has no person at hand, so the command logs in and hands it the refresh token.

use attache_gateway::{AgentBody, AgentKind, Contract, Disclosure};
use attache_protocol::ErrorKind;
use attache_protocol::card::Card;
use attache_transport::internal::{Http, find_card};
use attache_transport::{Call, Egress, Limits};
use serde_json::{Map, Value};

use crate::admin::Admin;
use crate::failure::{self, Failure};
use crate::oauth::log_in;
use crate::output::Output;

const LEVELS: [(Disclosure, &str, &str); 2] = [
    (Disclosure::Public, "refreshToken", "ordinary"),
    (Disclosure::Extended, "extendedRefreshToken", "extended"),
];

/// Adds the refresh tokens that `fields` lack. `existing` names the agent that they are to change.
pub(super) async fn complete(
    fields: &mut Map<String, Value>,
    existing: Option<(&Admin, &str)>,
    redirect_port: Option<u16>,
    out: Output,
) -> Result<(), Failure> {
    let mut spec: AgentBody =
        serde_json::from_value(fields.clone().into()).map_err(Failure::other)?;
    for (level, field, callers) in LEVELS {
        let Some(wanted) = spec.registration(level).filter(|_| spec.needs_login(level)) else {
            continue;
        };
        if let Some((admin, name)) = existing.filter(|_| spec.url.is_empty()) {
            spec.url = admin.get::<Contract>(&["agents", name], &()).await?.card_url;
        }
        let http = Http::new(Egress::default().proxy_from_env(), spec.tls()?);
        let found = async {
            find_card(&http, &spec.url.parse()?, &Call::default(), &Limits::default()).await
        };
        let card: Option<Card> = match found.await {
            _ if spec.kind == AgentKind::Mcp => None,
            // The card may be out of this machine's reach, and a typed server can do without it.
            Err(error) if spec.issuer.is_some() || error.kind() == ErrorKind::Unauthenticated => {
                None
            }
            found => Some(found?.card),
        };
        out.note(format_args!("The gateway will use this login for its {callers} callers."));
        let (_, tokens) = log_in(&http, &wanted, card.as_ref(), redirect_port, out).await?;
        let refresh = tokens.refresh.ok_or_else(|| {
            Failure::new(failure::AUTH_FAILED, "the OAuth server gave no refresh token")
                .hint("let the client use refresh tokens, or add --scope offline_access")
        })?;
        fields.insert(field.into(), refresh.into());
    }
    Ok(())
}
