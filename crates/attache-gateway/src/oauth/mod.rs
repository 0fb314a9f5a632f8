//! An OAuth client, for the gateway's calls to agents and for the command line.
//!
//! `server` finds the endpoints, `client` speaks to the token endpoint, and `login` has the two
//! flows that need a person. `protected` finds how to log in to an MCP server.

mod client;
mod login;
mod metadata;
mod protected;
mod server;

use std::str::FromStr;

use attache_protocol::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use client::{OAuthClient, Tokens};
pub use login::log_in;
pub(crate) use login::{Polled, authorization_page, begin_on_device, poll_device, redeem_code};
pub(crate) use metadata::{Metadata, NEEDS_TENANTS, fetch_keys, is_issuer_of_tenant, typed_url};
pub use protected::{ProtectedResource, register_client};
pub(crate) use server::Offer;

use crate::problem::invalid;

/// The name under which the gateway's cards declare its own issuer.
pub const GATEWAY_SCHEME: &str = "attacheOidc";

const IMPLICIT: &str = "the implicit flow is refused, since it hands the token over in a URL";
const PASSWORD: &str = "the password flow is refused, since it hands a person's password over";

/// A way to get the first token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", try_from = "String")]
#[schemars(!try_from)]
pub enum Grant {
    ClientCredentials,
    DeviceCode,
    AuthorizationCode,
    TokenExchange,
    OnBehalfOf,
}

impl Grant {
    /// Whether it trades a caller's token: by RFC 8693, or by Microsoft Entra's own grant.
    pub(crate) fn trades(self) -> bool {
        matches!(self, Self::TokenExchange | Self::OnBehalfOf)
    }

    pub(crate) fn needs_person(self) -> bool {
        matches!(self, Self::DeviceCode | Self::AuthorizationCode)
    }
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let problem = match name {
            "client-credentials" => return Ok(Self::ClientCredentials),
            "device-code" => return Ok(Self::DeviceCode),
            "authorization-code" => return Ok(Self::AuthorizationCode),
            "token-exchange" => return Ok(Self::TokenExchange),
            "on-behalf-of" => return Ok(Self::OnBehalfOf),
            "implicit" => IMPLICIT,
            "password" => PASSWORD,
            _ => "there is no such flow",
        };
        Err(format!(
            "{problem}; use client-credentials, device-code, authorization-code, token-exchange or on-behalf-of"
        ))
    }
}

impl TryFrom<String> for Grant {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

/// What a person says of an OAuth client. The agent's card supplies the rest.
#[derive(Clone, Default)]
pub struct Registration {
    pub client_id: String,
    pub client_secret: Option<String>,
    pub flow: Option<Grant>,
    pub scopes: Vec<String>,
    pub audience: Option<String>,
    pub resource: Option<String>,
    pub issuer: Option<String>,
    pub token_url: Option<String>,
}

impl Registration {
    /// Finds the mistakes that need no connection.
    pub fn check(&self) -> Result<(), Error> {
        if self.client_id.is_empty() {
            return Err(invalid("OAuth needs a --client-id"));
        }
        if self.flow == Some(Grant::ClientCredentials) && self.client_secret.is_none() {
            return Err(invalid("the client-credentials flow needs --client-secret"));
        }
        // An agent writes its own card, and must not choose where callers' tokens are sent.
        if self.flow.is_some_and(Grant::trades) && self.issuer.is_none() && self.token_url.is_none()
        {
            return Err(invalid(
                "a flow that trades callers' tokens needs --issuer or --token-url",
            ));
        }
        if self.flow == Some(Grant::OnBehalfOf)
            && (self.client_secret.is_none() || self.scopes.is_empty())
        {
            return Err(invalid(
                "the on-behalf-of flow needs --client-secret, and a --scope such as api://AGENT/.default",
            ));
        }
        let urls = [("--issuer", &self.issuer), ("--token-url", &self.token_url)];
        urls.into_iter()
            .filter_map(|(flag, url)| Some(typed_url(flag, url.as_ref()?)))
            .try_for_each(|url| url.map(drop))
    }
}
