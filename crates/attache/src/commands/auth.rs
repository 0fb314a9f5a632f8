//! `attache auth`: OAuth logins for the commands that call an agent.

use std::path::{Path, PathBuf};

use attache_gateway::oauth::Registration;
use attache_gateway::read_secret;
use attache_protocol::ErrorKind;
use attache_protocol::card::Card;
use attache_transport::internal::{Http, Reference, find_card, with_implied_tls};
use attache_transport::{Call, Egress, Limits, Tls};
use serde_json::json;

use crate::failure::{self, Failure};
use crate::input::read_file;
use crate::oauth::{OAuthFlags, log_in};
use crate::output::Output;
use crate::remote::logins::{Login, Slot, origins};
use crate::runtime;

/// Log in to an agent with OAuth, for `send`, `task` and `card get`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache auth login -a billing.example --client-id attache")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one in a process")]
enum Command {
    /// Get a token, which later commands send and renew
    #[command(
        after_help = "Example:\n  attache auth login -a billing.example --client-id attache --flow device-code"
    )]
    Login {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        oauth: OAuthFlags,
    },
    /// Delete the login, and revoke it where the server allows that
    #[command(after_help = "Example:\n  attache auth logout -a billing.example")]
    Logout(Target),
}

#[derive(clap::Args)]
struct Target {
    /// The same as --agent-card
    #[arg(value_name = "REF")]
    reference: Option<String>,
    /// The agent: a host, a base URL, a card's URL or a card file
    #[arg(short, long, env = "A2ACLI_AGENT_CARD", value_name = "REF")]
    agent_card: Option<String>,
    /// Trust the certificate authority in this PEM file too
    #[arg(long, env = "A2ACLI_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

struct Agent {
    reference: Reference,
    http: Http,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    runtime::block_on(async {
        match args.command {
            Command::Login { target, oauth } => Agent::new(target)?.login(oauth, out).await,
            Command::Logout(target) => Agent::new(target)?.logout(out).await,
        }
    })
}

impl Agent {
    fn new(target: Target) -> Result<Self, Failure> {
        let reference = target.reference.or(target.agent_card).ok_or_else(|| {
            Failure::usage("no agent is named").hint("give -a REF, or set A2ACLI_AGENT_CARD")
        })?;
        let tls = match &target.ca_cert {
            Some(file) => Tls::default().with_authority(&read_file(file)?)?,
            None => Tls::default(),
        };
        Ok(Self {
            reference: reference.parse()?,
            http: Http::new(Egress::default().proxy_from_env(), tls),
        })
    }

    /// `None` if the card needs a credential that `call` lacks.
    async fn card(&self, call: &Call) -> Result<Option<Card>, Failure> {
        match find_card(&self.http, &self.reference, call, &Limits::default()).await {
            Err(error) if error.kind() == ErrorKind::Unauthenticated => Ok(None),
            found => Ok(Some(found?.card)),
        }
    }

    async fn slot(&self) -> Result<Slot, Failure> {
        let slot = match &self.reference {
            Reference::Url(url) => Slot::of(Some(url), None),
            Reference::File(_) => Slot::of(None, self.card(&Call::default()).await?.as_ref()),
        };
        slot.ok_or_else(|| Failure::new(failure::CARD_INVALID, "the card has no usable interface"))
    }

    async fn login(&self, flags: OAuthFlags, out: Output) -> Result<(), Failure> {
        let secret = flags.client_secret.map(|given| read_secret(&given, Path::new("")));
        let wanted = Registration {
            client_id: flags.client_id.unwrap_or_default(),
            client_secret: secret.transpose()?,
            flow: flags.flow,
            scopes: flags.scope,
            audience: flags.audience,
            resource: flags.resource,
            issuer: flags.issuer,
            token_url: flags.token_url,
        };
        wanted.check()?;
        let (slot, mut card) = (self.slot().await?, self.card(&Call::default()).await?);
        let (client, tokens) =
            log_in(&self.http, &wanted, card.as_ref(), flags.redirect_port, out).await?;
        let mut login = Login { client, tokens, origins: vec![slot.origin.clone()] };
        if card.is_none() {
            card = self.card(&login.attach(Call::default())?).await?;
        }
        let card = card.ok_or_else(|| {
            Failure::new(failure::AUTH_FAILED, "the agent refuses the new token for its card")
                .hint("check --issuer, --scope and --audience")
        })?;
        let source = match &self.reference {
            Reference::Url(url) => Some(url),
            Reference::File(_) => None,
        };
        login.origins.extend(origins(&with_implied_tls(&card, source)));
        login.origins.sort();
        login.origins.dedup();
        slot.write(&login, &slot.lock().await?)?;
        let result =
            json!({"origin": slot.origin, "flow": login.client.grant(), "file": slot.path});
        out.result(&result, || {
            out.field("Logged in to", &slot.origin);
            out.field("Kept in", slot.path.display());
        });
        Ok(())
    }

    async fn logout(&self, out: Output) -> Result<(), Failure> {
        let slot = self.slot().await?;
        let (removed, mut revoked) = (slot.path.is_file(), false);
        if removed {
            let _lock = slot.lock().await?;
            let login = slot.read();
            std::fs::remove_file(&slot.path)?;
            if let Ok(Some(Login { client, tokens, .. })) = login {
                revoked = client.revoke(&self.http, &tokens).await.unwrap_or_else(|error| {
                    out.note(format_args!("Warning: it was not revoked: {}", error.message()));
                    false
                });
            }
        }
        out.result(&json!({"origin": slot.origin, "removed": removed, "revoked": revoked}), || {
            out.field(if removed { "Logged out of" } else { "Not logged in to" }, &slot.origin);
        });
        Ok(())
    }
}
