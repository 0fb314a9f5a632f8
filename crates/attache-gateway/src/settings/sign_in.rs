//! The `[sign-in]` settings: where operators sign in, and which role and team their claims give.

use std::path::PathBuf;

use attache_protocol::Error;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::oidc::has_claim;
use super::{Oidc, Role, check_name};
use crate::problem::invalid;

/// `docs/teams.md` explains each field.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct SignIn {
    pub(crate) issuer: String,
    pub(crate) client_id: String,
    pub(crate) client_secret: Option<String>,
    #[serde(default = "usual_scopes")]
    pub(crate) scopes: Vec<String>,
    #[serde(default = "email")]
    name_claim: String,
    #[serde(default)]
    tenants: Vec<String>,
    pub(super) ca_cert: Option<PathBuf>,
    rules: Vec<Rule>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    claim: String,
    value: String,
    role: Role,
    team: Option<String>,
}

fn usual_scopes() -> Vec<String> {
    ["openid", "profile", "email"].map(Into::into).into()
}

fn email() -> String {
    "email".into()
}

impl SignIn {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.rules.is_empty() || self.rules.iter().any(|rule| rule.role == Role::Metrics) {
            return Err(invalid(
                "[sign-in] needs [[sign-in.rules]], each with the role admin, approver or read-only",
            ));
        }
        if self.client_id.is_empty() || !self.scopes.iter().any(|scope| scope == "openid") {
            return Err(invalid("[sign-in] needs a `client-id`, and `openid` among its `scopes`"));
        }
        self.rules.iter().flat_map(|rule| &rule.team).try_for_each(|team| check_name(team))
    }

    /// How its ID tokens are checked.
    pub(crate) fn as_issuer(&self) -> Oidc {
        let mut oidc = Oidc::default();
        (oidc.issuer, oidc.audience) = (self.issuer.clone(), self.client_id.clone());
        (oidc.tenants, oidc.ca_cert, oidc.takes_id_tokens) =
            (self.tenants.clone(), self.ca_cert.clone(), true);
        oidc
    }

    /// By the claim that names operators. `None` if the token lacks it, or it is not verified.
    pub(crate) fn name_of(&self, claims: &Value) -> Option<String> {
        let mut oidc = self.as_issuer();
        oidc.caller_claim.clone_from(&self.name_claim);
        oidc.caller_name(claims).ok()
    }

    /// The first rule that matches decides.
    pub(crate) fn role_and_team(&self, claims: &Value) -> Option<(Role, Option<String>)> {
        let rule = self.rules.iter().find(|rule| has_claim(claims, &rule.claim, &rule.value))?;
        Some((rule.role, rule.team.clone()))
    }
}
