//! The flags of an OAuth client, for `auth login` and for an agent of the gateway.

use attache_gateway::oauth::{Grant, OAuthClient, Registration, Tokens};
use attache_protocol::card::Card;
use attache_transport::internal::Http;

use crate::failure::Failure;
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct OAuthFlags {
    /// The client's id at the OAuth server
    #[arg(long, value_name = "ID", help_heading = "OAuth")]
    pub(crate) client_id: Option<String>,
    /// The client's secret, @FILE or env:NAME
    #[arg(long, value_name = "SECRET", help_heading = "OAuth")]
    pub(crate) client_secret: Option<String>,
    /// client-credentials, device-code or authorization-code [default: the first of these that fits];
    /// for an agent of a gateway also token-exchange or on-behalf-of, which trade each caller's token
    #[arg(long, help_heading = "OAuth")]
    pub(crate) flow: Option<Grant>,
    /// A scope to ask for (repeatable) [default: those that the card requires]
    #[arg(long, help_heading = "OAuth")]
    pub(crate) scope: Vec<String>,
    /// The `audience` to ask for, where the server wants one
    #[arg(long, help_heading = "OAuth")]
    pub(crate) audience: Option<String>,
    /// The `resource` to ask for (RFC 8707) [default: for an MCP server, the one that it names]
    #[arg(long, value_name = "URL", help_heading = "OAuth")]
    pub(crate) resource: Option<String>,
    /// The OAuth server, in place of the card's
    #[arg(long, value_name = "URL", help_heading = "OAuth")]
    pub(crate) issuer: Option<String>,
    /// The token endpoint, in place of the card's
    #[arg(long, value_name = "URL", help_heading = "OAuth")]
    pub(crate) token_url: Option<String>,
    /// The port of http://127.0.0.1:PORT/callback, for authorization-code [default: a free one]
    #[arg(long, value_name = "PORT", help_heading = "OAuth")]
    pub(crate) redirect_port: Option<u16>,
}

/// Gets the first tokens, and tells the person what that takes.
pub(crate) async fn log_in(
    http: &Http,
    wanted: &Registration,
    card: Option<&Card>,
    redirect_port: Option<u16>,
    out: Output,
) -> Result<(OAuthClient, Tokens), Failure> {
    let client = OAuthClient::find(http, wanted, card).await?;
    let tokens =
        attache_gateway::oauth::log_in(&client, http, redirect_port.unwrap_or(0), |step| {
            out.note(step)
        })
        .await?;
    Ok((client, tokens))
}
