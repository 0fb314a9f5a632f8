//! The gateway's own card for an agent: its claims, with the gateway's addresses, security and signature.

use std::sync::{Arc, OnceLock};

use attache_protocol::card::Interface;
use attache_protocol::*;
use attache_transport::internal::{ServedCard, interfaces_at};
use serde_json::{Value, json};
use url::Url;

use super::{Entry, Registry, Routing};
use crate::oauth::GATEWAY_SCHEME;
use crate::problem::internal;
use crate::settings::{CardView, Disclosure, Site};

/// The name under which the gateway's cards ask for its key.
pub const KEY_SCHEME: &str = "attacheKey";

/// Writes and signs the cards that the gateway serves.
pub(crate) struct Cards {
    pub(crate) registry: Arc<Registry>,
    pub(crate) site: Arc<Site>,
    pub(crate) signer: Arc<crate::signer::Signer>,
    /// The bindings to list. All of them, if empty.
    pub(crate) bindings: Vec<Binding>,
    /// The discovery URL of the issuer of callers' JWTs.
    pub(crate) issuer_url: Option<String>,
}

/// An entry's signed cards at the public URL, by `by_host` and by `without_grpc`.
#[derive(Default)]
struct Signed([[OnceLock<Arc<ServedCard>>; 2]; 2]);

impl Cards {
    pub(crate) fn public_card(
        &self,
        entry: &Entry,
        view: &CardView,
    ) -> Result<Arc<ServedCard>, Error> {
        let (routing, signed) = (entry.routing()?, entry.cache.get_or_make(Signed::default));
        let kept = &signed.0[usize::from(view.by_host)][usize::from(view.without_grpc)];
        // Any name can be asked for, so the cards at other origins are not kept.
        let kept = Some(kept).filter(|_| view.base.is_none());
        if let Some(card) = kept.and_then(|kept| kept.get()) {
            return Ok(Arc::clone(card));
        }
        let card = self.rewrite(entry, routing, &routing.card, Disclosure::Public, view);
        let served = Arc::new(ServedCard::new(&card, |json| self.sign_card(json, view))?);
        Ok(Arc::clone(kept.map_or(&served, |kept| kept.get_or_init(|| Arc::clone(&served)))))
    }

    /// `upstream` is the agent's extended card, or its public one if it has no other.
    pub(crate) fn extended_card(
        &self,
        entry: &Entry,
        upstream: &AgentCard,
        level: Disclosure,
        view: &CardView,
    ) -> Result<AgentCard, Error> {
        let mut json = json!(self.rewrite(entry, entry.routing()?, upstream, level, view));
        self.sign_card(&mut json, view)?;
        serde_json::from_value(json).map_err(internal)
    }

    fn sign_card(&self, json: &mut Value, view: &CardView) -> Result<(), Error> {
        let base = view.base.as_ref().unwrap_or(&self.site.url);
        self.signer.key().sign(json, Some(&format!("{base}.well-known/jwks.json")))
    }

    fn rewrite(
        &self,
        entry: &Entry,
        routing: &Routing,
        upstream: &AgentCard,
        level: Disclosure,
        view: &CardView,
    ) -> AgentCard {
        let forwards = entry.spec.forwards();
        let origins: Vec<_> = routing
            .listed
            .iter()
            .chain(&routing.candidates)
            .filter_map(|i| i.http_url().ok())
            .chain(entry.record.current.as_ref().and_then(|seen| seen.url.parse().ok()))
            .map(|url| url.origin())
            .collect();
        let is_elsewhere =
            |link: &String| Url::parse(link).is_ok_and(|link| !origins.contains(&link.origin()));
        let skills = upstream.skills.iter().filter(|skill| entry.spec.shows(skill, level)).cloned();
        let mut card =
            routing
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
                .with_supported_interfaces(self.interfaces(entry, view).iter().map(Into::into));
        card.documentation_url = upstream.documentation_url.clone().filter(is_elsewhere);
        card.icon_url = upstream.icon_url.clone().filter(is_elsewhere);
        card.provider =
            upstream.provider.clone().map(|provider| match is_elsewhere(&provider.url) {
                true => provider,
                false => provider.with_url(self.site.url.as_str()),
            });
        self.declare_security(&mut card, forwards.then_some(&*routing.card));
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
        if let Some(url) = self.issuer_url.as_ref().filter(|_| forwarded.is_none()) {
            let scheme = OpenIdConnectSecurityScheme::default()
                .with_open_id_connect_url(url)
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
    pub(super) fn interfaces(&self, entry: &Entry, view: &CardView) -> Vec<Interface> {
        let policy = self.registry.policy();
        let base = view.base.as_ref().unwrap_or(&self.site.url);
        let own_host = entry.spec.host.as_deref().and_then(|host| self.site.host_url(host));
        let under_gateway = self.site.agent_url(base, &entry.name);
        let interface = |dialect: &Dialect| {
            let at = |base| interfaces_at(base, &[*dialect]).pop();
            match (dialect.binding, dialect.version, &own_host) {
                (_, _, Some(host)) if view.by_host => at(host),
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
            .filter(|dialect| self.bindings.is_empty() || self.bindings.contains(&dialect.binding))
            .filter(|dialect| !view.without_grpc || dialect.binding != Binding::Grpc)
            .filter_map(interface)
            .collect()
    }
}
