//! The `[oidc]` settings: whose tokens are accepted, and which caller and rights their claims make.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use attache_protocol::{Error, Timestamp};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Disclosure, Rights, Span, Tier, check_name};
use crate::oauth::{NEEDS_TENANTS, is_issuer_of_tenant};
use crate::problem::invalid;

/// Stands for the tenant in an issuer of a provider that has many.
const TENANT: &str = "{tenantid}";
const CLOCK_SKEW_SECONDS: f64 = 30.0;

/// `docs/authentication.md` explains each field.
#[derive(Clone, serde::Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Oidc {
    /// Keeps this issuer's callers apart from those of others. One issuer may go without.
    pub name: Option<String>,
    pub issuer: String,
    /// Other values of `iss` under which the same keys sign.
    pub other_issuers: Vec<String>,
    /// The tenants that are accepted of an issuer that serves many, or `*`.
    pub tenants: Vec<String>,
    pub audience: String,
    /// What an MCP client is told to ask for when it logs in.
    pub scopes: Vec<String>,
    /// The address of `/mcp`. An MCP client asks for a token with that audience.
    #[serde(skip)]
    pub(crate) resource: Option<String>,
    /// The team of a caller whose rule names none.
    pub team: Option<String>,
    /// Its tokens say who has signed in, and are not for calls.
    #[serde(skip)]
    pub(super) takes_id_tokens: bool,
    /// In place of the address that discovery gives.
    pub jwks: Option<String>,
    pub ca_cert: Option<PathBuf>,
    pub refresh_interval: Span,
    pub caller_claim: String,
    /// What a token that matches no rule may do.
    pub rights: Rights,
    rules: Vec<Rule>,
}

impl Default for Oidc {
    fn default() -> Self {
        Self {
            name: None,
            other_issuers: Vec::new(),
            tenants: Vec::new(),
            scopes: Vec::new(),
            resource: None,
            team: None,
            takes_id_tokens: false,
            issuer: String::new(),
            audience: String::new(),
            jwks: None,
            ca_cert: None,
            refresh_interval: Span(Duration::from_mins(5)),
            caller_claim: "sub".into(),
            rights: Rights::default(),
            rules: Vec::new(),
        }
    }
}

/// What it leaves out stays as the default rights have it.
#[derive(Clone, serde::Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Rule {
    claim: String,
    value: String,
    team: Option<String>,
    agents: Option<Vec<String>>,
    min_tier: Option<Tier>,
    disclose: Option<Disclosure>,
    rate: Option<NonZeroU32>,
    concurrency: Option<NonZeroU32>,
    for_agent: Option<String>,
    require_delegation: Option<bool>,
    tools: Option<Vec<String>>,
    quota: Option<super::Quota>,
}

impl Oidc {
    /// The error says what is wrong with the token.
    pub(crate) fn check(&self, claims: &Value) -> Result<(), &'static str> {
        let now = Timestamp::now().unix_millis() as f64 / 1000.0;
        let has_begun = |start: f64| start <= now + CLOCK_SKEW_SECONDS;
        if !self.issued(claims) {
            return Err("it is from another issuer, or from a tenant that is not accepted");
        }
        if claims["token_use"] == "id" && !self.takes_id_tokens {
            return Err("it is an ID token; send the access token");
        }
        if !audiences(claims).iter().any(|audience| self.is_own_audience(audience)) {
            return Err("it is for another audience");
        }
        if claims["exp"].as_f64().ok_or("it has no expiry")? < now - CLOCK_SKEW_SECONDS {
            return Err("it has expired");
        }
        if !claims["nbf"].is_null() && !claims["nbf"].as_f64().is_some_and(has_begun) {
            return Err("it is not valid yet");
        }
        Ok(())
    }

    /// Whether the claims are of a token that is meant for nobody but the gateway.
    pub(crate) fn is_sole_audience(&self, claims: &Value) -> bool {
        self.issued(claims) && matches!(audiences(claims), [only] if self.is_own_audience(only))
    }

    fn is_own_audience(&self, audience: &Value) -> bool {
        *audience == self.audience || self.resource.as_ref().is_some_and(|it| audience == it)
    }

    pub(crate) fn issued(&self, claims: &Value) -> bool {
        let Some(named) = claims["iss"].as_str().map(|it| it.trim_end_matches('/')) else {
            return false;
        };
        let mut known =
            self.other_issuers.iter().chain([&self.issuer]).map(|it| it.trim_end_matches('/'));
        if self.tenants.is_empty() {
            return known.any(|issuer| issuer == named && !issuer.contains(TENANT));
        }
        let tenant = claims["tid"].as_str().filter(|id| !id.is_empty() && !id.contains(['/', '{']));
        let tenant = tenant
            .filter(|id| self.tenants.iter().any(|it| it == "*" || it.eq_ignore_ascii_case(id)));
        tenant.is_some_and(|tenant| known.any(|issuer| is_issuer_of_tenant(issuer, named, tenant)))
    }

    /// Finds the mistakes in the settings of all issuers.
    pub(crate) fn check_all(all: &[Self]) -> Result<(), Error> {
        for (index, oidc) in all.iter().enumerate() {
            let teams = oidc.rules.iter().map(|rule| &rule.team).chain([&oidc.team, &oidc.name]);
            teams.flatten().try_for_each(|name| check_name(name))?;
            if all[..index].iter().any(|earlier| earlier.name == oidc.name) {
                return Err(invalid(
                    "give each [[oidc]] after the first a `name` of its own, which keeps their callers apart",
                ));
            }
            if oidc.tenants.is_empty()
                && oidc.other_issuers.iter().chain([&oidc.issuer]).any(|it| it.contains(TENANT))
            {
                return Err(invalid(NEEDS_TENANTS));
            }
        }
        Ok(())
    }

    pub(crate) fn team_of(&self, claims: &Value) -> Option<String> {
        let rule = self.rules.iter().find(|rule| has_claim(claims, &rule.claim, &rule.value));
        rule.and_then(|rule| rule.team.clone()).or_else(|| self.team.clone())
    }

    /// No key's name has a colon, so a token cannot name a key's caller, or `anonymous`.
    pub(crate) fn caller_name(&self, claims: &Value) -> Result<String, &'static str> {
        let is_unverified = |flag: &Value| *flag == false || *flag == "false";
        if self.caller_claim == "email" && is_unverified(&claims["email_verified"]) {
            return Err("its email address is not verified");
        }
        let is_plain =
            |name: &&str| (1..=255).contains(&name.len()) && !name.contains(char::is_control);
        let name = claim(claims, &self.caller_claim).as_str().filter(is_plain);
        let name = name.ok_or("the claim that names the caller is not 1 to 255 bytes of text")?;
        let issuer = self.name.as_ref().map(|name| format!(".{name}")).unwrap_or_default();
        // Each tenant's own administrators choose its users' names.
        let tenant = claims["tid"]
            .as_str()
            .filter(|_| !self.tenants.is_empty())
            .map(|id| format!("{id:.64}/"));
        Ok(format!("oidc{issuer}:{}{name}", tenant.unwrap_or_default()))
    }

    /// The first rule that matches decides.
    pub(crate) fn rights_of(&self, claims: &Value) -> Rights {
        let usual = &self.rights;
        let mut rights =
            match self.rules.iter().find(|rule| has_claim(claims, &rule.claim, &rule.value)) {
                Some(rule) => Rights {
                    agents: rule.agents.clone().or_else(|| usual.agents.clone()),
                    min_tier: rule.min_tier.unwrap_or(usual.min_tier),
                    disclose: rule.disclose.unwrap_or(usual.disclose),
                    rate: rule.rate.or(usual.rate),
                    concurrency: rule.concurrency.or(usual.concurrency),
                    for_agent: rule.for_agent.clone().or_else(|| usual.for_agent.clone()),
                    require_delegation: rule.require_delegation.unwrap_or(usual.require_delegation),
                    tools: rule.tools.clone().or_else(|| usual.tools.clone()),
                    quota: rule.quota.or(usual.quota),
                },
                None => usual.clone(),
            };
        rights.agents.take_if(|agents| agents.iter().any(|name| name == "*"));
        rights
    }
}

/// Whether the claim is `wanted`, or lists it.
pub(super) fn has_claim(claims: &Value, name: &str, wanted: &str) -> bool {
    values(claim(claims, name)).iter().any(|value| match value {
        Value::String(words) if matches!(name, "scope" | "scp") => {
            words.split(' ').any(|word| word == wanted)
        }
        Value::String(text) => text == wanted,
        Value::Bool(flag) => wanted.parse() == Ok(*flag),
        _ => false,
    })
}

/// Some providers' access tokens have no `aud`, and name only the client that got them.
fn audiences(claims: &Value) -> &[Value] {
    let names_client = claims["aud"].is_null() && claims["token_use"] == "access";
    values(&claims[if names_client { "client_id" } else { "aud" }])
}

/// Reads one table, or an array of them.
pub(super) fn one_or_more<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Oidc>, D::Error> {
    struct Tables;
    impl<'de> Visitor<'de> for Tables {
        type Value = Vec<Oidc>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("the table [oidc], or several of [[oidc]]")
        }

        fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Vec<Oidc>, A::Error> {
            Ok(vec![Oidc::deserialize(MapAccessDeserializer::new(table))?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, tables: A) -> Result<Vec<Oidc>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(tables))
        }
    }
    from.deserialize_any(Tables)
}

/// By its whole name, which may be a URL, or else by a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |outer, step| &outer[step]))
}

fn values(claim: &Value) -> &[Value] {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn caller(settings: &str, mut claims: Value) -> Result<String, &'static str> {
        let oidc: Oidc = toml::from_str(&format!("audience = 'app'\n{settings}")).unwrap();
        (claims["exp"], claims["sub"]) = (json!(u32::MAX), json!("ada"));
        oidc.check(&claims).and_then(|()| oidc.caller_name(&claims))
    }

    #[test]
    fn an_access_token_may_name_its_client_in_place_of_an_audience() {
        for (claims, is_taken) in [
            (json!({"token_use": "access", "client_id": "app"}), true),
            (json!({"token_use": "access", "client_id": "other"}), false),
            (json!({"token_use": "access", "client_id": "app", "aud": "other"}), false),
            (json!({"token_use": "id", "aud": "app"}), false),
            (json!({"client_id": "app"}), false),
        ] {
            let mut token = claims.clone();
            token["iss"] = json!("https://id.example");
            assert_eq!(
                caller("issuer = 'https://id.example'", token).is_ok(),
                is_taken,
                "{claims}"
            );
        }
    }

    #[test]
    fn a_tenant_is_accepted_only_by_choice_and_under_its_own_issuer() {
        let many = "issuer = 'https://id.example/common/v2.0'\nother-issuers = ['https://old.example/{tenantid}/']\n";
        for (tenants, iss, tid, name) in [
            ("[]", "https://id.example/a/v2.0", "a", None),
            ("[]", "https://old.example/{tenantid}/", "a", None),
            ("['a']", "https://id.example/a/v2.0", "a", Some("oidc:a/ada")),
            ("['a']", "https://old.example/a/", "a", Some("oidc:a/ada")),
            ("['a']", "https://id.example/b/v2.0", "b", None),
            ("['a']", "https://id.example/b/v2.0", "a", None),
            ("['*']", "https://id.example/b/v2.0", "b", Some("oidc:b/ada")),
            ("['*']", "https://b/common/v2.0", "b", None),
        ] {
            let found = caller(
                &format!("{many}tenants = {tenants}"),
                json!({"iss": iss, "tid": tid, "aud": "app"}),
            );
            assert_eq!(found.ok().as_deref(), name, "{tenants} {iss}");
        }
    }
}
