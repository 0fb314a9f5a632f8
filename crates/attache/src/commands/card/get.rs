//! `attache card get`: fetches an agent's card and shows it.

use attache_protocol::card::{self, Level};
use attache_protocol::{AgentCard, GetExtendedAgentCardRequest, Scheme};
use attache_transport::Agent;

use super::lint::describe;
use super::yes_or_no;
use crate::failure::{self, Failure};
use crate::output::Output;
use crate::remote::Remote;

/// Show an agent's card, in the terms of A2A 1.0
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache card get localhost:7701 --extended --bearer test-token"
)]
pub(super) struct Args {
    /// The same as --agent-card
    #[arg(value_name = "REF", conflicts_with = "agent_card")]
    reference: Option<String>,
    /// Ask for the card that authenticated callers get
    #[arg(long)]
    extended: bool,
    /// Fail if `card lint` finds an error in the public card
    #[arg(long)]
    validate: bool,
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let Args { reference, extended, validate, mut remote } = args;
    remote.agent_card = reference.or(remote.agent_card);
    if validate || !extended {
        remote.within_timeout(async {
            let card = remote.find(out).await?.card;
            if validate {
                check(card.bytes(), out)?;
            }
            if !extended {
                out.field("Generation", card.generation());
                show(card.model(), out);
            }
            Ok(())
        })?;
    }
    if !extended {
        return Ok(());
    }
    remote.talk(out, async |session| {
        let request = GetExtendedAgentCardRequest::default();
        let card = session.client.get_extended_card(&session.call, request).await?;
        session.announce();
        show(&card, out);
        Ok(())
    })
}

fn check(bytes: &[u8], out: Output) -> Result<(), Failure> {
    let lint = card::lint(bytes);
    lint.findings.iter().for_each(|finding| out.note(describe(finding)));
    match lint.findings.iter().find(|finding| finding.level == Level::Error) {
        Some(first) => {
            let problem = format!("the card is not valid: {} {}", first.pointer, first.message);
            Err(Failure::new(failure::CARD_INVALID, problem).hint(&first.fix))
        }
        None => Ok(()),
    }
}

fn show(card: &AgentCard, out: Output) {
    if out.is_json() {
        return out.json(card);
    }
    out.field("Name", &card.name);
    out.field("Description", &card.description);
    out.field("Agent version", &card.version);
    card.provider.iter().for_each(|provider| out.field("Provider", &provider.organization));
    for interface in &card.supported_interfaces {
        let (binding, version) = (&interface.protocol_binding, &interface.protocol_version);
        let tenant = if interface.tenant.is_empty() { "" } else { ", tenant " };
        out.field(
            "Interface",
            format_args!("{binding} {version} {}{tenant}{}", interface.url, interface.tenant),
        );
    }
    out.field("Streaming", yes_or_no(card.streams()));
    out.field("Push notifications", yes_or_no(card.pushes()));
    out.field("Extended card", yes_or_no(card.has_extended_card()));
    for extension in card.extensions() {
        let need = if extension.required { " (required)" } else { "" };
        out.field("Extension", format_args!("{}{need}", extension.uri));
    }
    for (name, entry) in &card.security_schemes {
        let kind = match &entry.scheme {
            Some(Scheme::ApiKey(key)) => format!("API key in the {} {}", key.location, key.name),
            Some(Scheme::HttpAuth(http)) => format!("HTTP {}", http.scheme),
            Some(Scheme::Oauth2(_)) => "OAuth 2".into(),
            Some(Scheme::OpenIdConnect(_)) => "OpenID Connect".into(),
            Some(Scheme::Mtls(_)) => "mutual TLS".into(),
            _ => "of an unknown kind".into(),
        };
        out.field("Security scheme", format_args!("{name}: {kind}"));
    }
    for skill in &card.skills {
        out.field("Skill", format_args!("{}: {}", skill.id, skill.description));
    }
    let unchecked = "present but not verified; `attache card verify` does that";
    out.field("Signature", if card.signatures.is_empty() { "absent" } else { unchecked });
}
