//! The gateway's own card for an agent: its claims, with the gateway's addresses, security and signature.

use std::sync::Arc;

use attache_protocol::card::Interface;
use attache_protocol::*;
use attache_transport::internal::{ServedCard, interfaces_at};
use serde_json::{Value, json};
use url::Url;

use super::{AgentSpec, Entry, Terms};
use crate::oauth::GATEWAY_SCHEME;
use crate::problem::internal;
use crate::web::Entrance;
use crate::{Disclosure, Gateway};

const KEY_SCHEME: &str = "attacheKey";

/// What the gateway lets callers ask of the agent.
pub(super) fn offer(card: &AgentCard, spec: &AgentSpec) -> AgentCard {
    let capabilities = AgentCapabilities::default()
        .with_streaming(card.streams() || !spec.no_fill)
        .with_push_notifications(card.pushes() || !spec.no_fill)
        .with_extended_agent_card(card.has_extended_card() || !spec.extended_skills.is_empty())
        .with_extensions(card.extensions().to_vec());
    AgentCard::default().with_capabilities(capabilities)
}

impl AgentSpec {
    pub(crate) fn shows(&self, skill: &AgentSkill, level: Disclosure) -> bool {
        level == Disclosure::Extended || !self.extended_skills.contains(&skill.id)
    }
}

impl Gateway {
    pub(crate) fn served_card(
        &self,
        entry: &Entry,
        entrance: &Entrance,
    ) -> Result<Arc<ServedCard>, Error> {
        let terms = entry.terms()?;
        let kept =
            Some(&terms.served[usize::from(entrance.by_host)]).filter(|_| entrance.base.is_none());
        if let Some(card) = kept.and_then(|kept| kept.get()) {
            return Ok(Arc::clone(card));
        }
        let card = self.rewrite(entry, terms, &terms.card, Disclosure::Public, entrance);
        let served = Arc::new(ServedCard::new(&card, |json| self.sign_card(json, entrance))?);
        Ok(Arc::clone(kept.map_or(&served, |kept| kept.get_or_init(|| Arc::clone(&served)))))
    }

    /// `upstream` is the agent's extended card, or its public one if it has no other.
    pub(crate) fn extended_card(
        &self,
        entry: &Entry,
        upstream: &AgentCard,
        level: Disclosure,
        entrance: &Entrance,
    ) -> Result<AgentCard, Error> {
        let mut json = json!(self.rewrite(entry, entry.terms()?, upstream, level, entrance));
        self.sign_card(&mut json, entrance)?;
        serde_json::from_value(json).map_err(internal)
    }

    fn sign_card(&self, json: &mut Value, entrance: &Entrance) -> Result<(), Error> {
        let base = entrance.base.as_ref().unwrap_or(&self.site.url);
        self.signer.sign(json, Some(&format!("{base}.well-known/jwks.json")))
    }

    fn rewrite(
        &self,
        entry: &Entry,
        terms: &Terms,
        upstream: &AgentCard,
        level: Disclosure,
        entrance: &Entrance,
    ) -> AgentCard {
        let forwards = entry.spec.forward_auth;
        let origins: Vec<_> = terms
            .listed
            .iter()
            .chain(&terms.candidates)
            .filter_map(|i| i.http_url().ok())
            .chain(entry.record.current.as_ref().and_then(|seen| seen.url.parse().ok()))
            .map(|url| url.origin())
            .collect();
        let is_elsewhere =
            |link: &String| Url::parse(link).is_ok_and(|link| !origins.contains(&link.origin()));
        let skills = upstream.skills.iter().filter(|skill| entry.spec.shows(skill, level)).cloned();
        let mut card =
            terms
                .offer
                .clone()
                .with_name(&upstream.name)
                .with_description(&upstream.description)
                .with_version(&upstream.version)
                .with_default_input_modes(upstream.default_input_modes.clone())
                .with_default_output_modes(upstream.default_output_modes.clone())
                .with_skills(skills.map(|skill| {
                    if forwards { skill } else { skill.with_security_requirements([]) }
                }))
                .with_supported_interfaces(
                    self.gateway_interfaces(entry, entrance).iter().map(Into::into),
                );
        card.documentation_url = upstream.documentation_url.clone().filter(is_elsewhere);
        card.icon_url = upstream.icon_url.clone().filter(is_elsewhere);
        card.provider =
            upstream.provider.clone().map(|provider| match is_elsewhere(&provider.url) {
                true => provider,
                false => provider.with_url(self.site.url.as_str()),
            });
        self.declare_security(&mut card, forwards.then_some(&*terms.card));
        card
    }

    /// Where the caller's own credential is forwarded, the card asks for it beside the gateway's key.
    fn declare_security(&self, card: &mut AgentCard, forwarded: Option<&AgentCard>) {
        let bearer = |description| {
            let scheme = HttpAuthSecurityScheme::default()
                .with_scheme("Bearer")
                .with_description(description);
            SecurityScheme::default().with_http_auth_security_scheme(scheme)
        };
        let description = "A key of the attache gateway";
        let key = match forwarded {
            None => bearer(description),
            Some(agent) => {
                card.security_schemes.clone_from(&agent.security_schemes);
                card.security_requirements.clone_from(&agent.security_requirements);
                if card.security_schemes.is_empty() {
                    card.security_schemes.insert("bearer".into(), bearer("Passed on to the agent"));
                }
                let scheme = ApiKeySecurityScheme::default()
                    .with_location("header")
                    .with_name("Attache-Key");
                SecurityScheme::default()
                    .with_api_key_security_scheme(scheme.with_description(description))
            }
        };
        card.security_schemes.insert(KEY_SCHEME.into(), key);
        if !self.site.allows_anonymous {
            if card.security_requirements.is_empty() {
                card.security_requirements.push(SecurityRequirement::default());
            }
            for requirement in &mut card.security_requirements {
                requirement.schemes.insert(KEY_SCHEME.into(), StringList::default());
            }
        }
        // This scheme means `Authorization`, which under `--forward-auth` is the agent's.
        if let Some(issuer) = self.issuer.as_ref().filter(|_| forwarded.is_none()) {
            let scheme = OpenIdConnectSecurityScheme::default()
                .with_open_id_connect_url(issuer.discovery_url())
                .with_description("A token from the attache gateway's issuer");
            let scheme = SecurityScheme::default().with_open_id_connect_security_scheme(scheme);
            card.security_schemes.insert(GATEWAY_SCHEME.into(), scheme);
            if !self.site.allows_anonymous {
                let alone = [(GATEWAY_SCHEME.into(), StringList::default())].into();
                card.security_requirements.push(SecurityRequirement::default().with_schemes(alone));
            }
        }
    }

    /// Only those that an unmodified client can use, 1.0 first.
    pub(super) fn gateway_interfaces(&self, entry: &Entry, entrance: &Entrance) -> Vec<Interface> {
        let policy = self.access.policy();
        let base = entrance.base.as_ref().unwrap_or(&self.site.url);
        let own_host = entry.spec.host.as_deref().and_then(|host| self.site.host_url(host));
        let under_gateway = self.site.agent_url(base, &entry.name);
        let interface = |dialect: &Dialect| {
            let at = |base| interfaces_at(base, &[*dialect]).pop();
            match (dialect.binding, dialect.version, &own_host) {
                (_, _, Some(host)) if entrance.by_host => at(host),
                // 0.3 has no tenant, so only the authority can say which agent is meant.
                (Binding::Grpc, Version::V0_3, host) => at(host.as_ref()?),
                // gRPC has no place for a path prefix.
                (Binding::Grpc, ..) if base.path() != "/" => None,
                (Binding::Grpc, ..) => at(base).map(|mut interface| {
                    interface.tenant = Some(entry.name.clone());
                    interface
                }),
                _ => at(&under_gateway),
            }
        };
        Dialect::ALL
            .iter()
            .filter(|dialect| policy.allows(**dialect))
            .filter_map(interface)
            .collect()
    }
}
