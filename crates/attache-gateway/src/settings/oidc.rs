//! The `[oidc]` settings: whose tokens are accepted, and which caller and rights their claims make.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use attache_protocol::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Disclosure, Rights, Span, Tier};

/// No key's name has a colon, so a token cannot name a key's caller, or `anonymous`.
const CALLER_PREFIX: &str = "oidc:";
const CLOCK_SKEW_SECONDS: f64 = 30.0;

/// `docs/authentication.md` explains each field.
#[derive(Clone, serde::Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Oidc {
    pub issuer: String,
    pub audience: String,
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
            return Err("it is from another issuer");
        }
        if !values(&claims["aud"]).iter().any(|audience| *audience == self.audience) {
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
        self.issued(claims) && matches!(values(&claims["aud"]), [only] if *only == self.audience)
    }

    fn issued(&self, claims: &Value) -> bool {
        let issuer = self.issuer.trim_end_matches('/');
        claims["iss"].as_str().is_some_and(|named| named.trim_end_matches('/') == issuer)
    }

    pub(crate) fn caller_name(&self, claims: &Value) -> Result<String, &'static str> {
        let is_unverified = |flag: &Value| *flag == false || *flag == "false";
        if self.caller_claim == "email" && is_unverified(&claims["email_verified"]) {
            return Err("its email address is not verified");
        }
        let is_plain =
            |name: &&str| (1..=255).contains(&name.len()) && !name.contains(char::is_control);
        let name = claim(claims, &self.caller_claim).as_str().filter(is_plain);
        let name = name.ok_or("the claim that names the caller is not 1 to 255 bytes of text")?;
        Ok(format!("{CALLER_PREFIX}{name}"))
    }

    /// The first rule that matches decides.
    pub(crate) fn rights_of(&self, claims: &Value) -> Rights {
        let usual = &self.rights;
        let mut rights = match self.rules.iter().find(|rule| rule.matches(claims)) {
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

impl Rule {
    fn matches(&self, claims: &Value) -> bool {
        let is_list = matches!(self.claim.as_str(), "scope" | "scp");
        values(claim(claims, &self.claim)).iter().any(|value| match value {
            Value::String(words) if is_list => words.split(' ').any(|word| word == self.value),
            Value::String(text) => *text == self.value,
            Value::Bool(flag) => self.value.parse() == Ok(*flag),
            _ => false,
        })
    }
}

/// By its whole name, which may be a URL, or else by a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |outer, step| &outer[step]))
}

fn values(claim: &Value) -> &[Value] {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice)
}
