//! Which endpoints and scopes to use: what was typed, else what the card's security schemes say.

use attache_protocol::card::Card;
use attache_protocol::{Error, Flow, Scheme};
use attache_transport::internal::Http;
use serde::{Deserialize, Serialize};
use url::Url;

use super::metadata::{Metadata, require_tls, typed_url};
use super::{GATEWAY_SCHEME, Grant, IMPLICIT, PASSWORD, Registration};
use crate::problem::invalid;

/// One way to a token that a card names.
#[derive(Clone, Default)]
pub(crate) struct Offer {
    scheme: String,
    /// `None` where only the server's own description names the flows.
    grant: Option<Grant>,
    discovery: Option<Url>,
    /// Where a person's login begins.
    start: Option<Url>,
    token: Option<Url>,
    refresh: Option<Url>,
    scopes: Vec<String>,
    is_openid: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Server {
    pub(super) grant: Grant,
    pub(super) issuer: Option<String>,
    pub(super) start: Option<Url>,
    pub(super) token: Url,
    pub(super) refresh: Url,
    pub(super) revocation: Option<Url>,
    pub(super) scopes: Vec<String>,
    /// It takes the client's secret in the form, and not as HTTP Basic.
    pub(super) secret_in_form: bool,
    /// It is the issuer of an attache gateway.
    pub(super) is_gateways: bool,
}

impl Offer {
    /// Makes no connection.
    pub(crate) fn choose(wanted: &Registration, card: Option<&Card>) -> Result<Self, Error> {
        let (offers, refusals): (Vec<_>, Vec<_>) =
            card.map(offers).unwrap_or_default().into_iter().partition(Result::is_ok);
        let rank = |offer: &Self| match (offer.grant, wanted.flow) {
            (Some(offered), Some(flow)) if offered == flow => Some(0),
            (None, _) => Some(2),
            (Some(_), Some(_)) => offer.discovery.is_some().then_some(3),
            (Some(Grant::ClientCredentials), None) if wanted.client_secret.is_none() => Some(4),
            (Some(Grant::ClientCredentials), None) => Some(0),
            (Some(_), None) => Some(1),
        };
        let offers: Vec<_> = offers.into_iter().flatten().collect();
        let ranked = offers.iter().filter_map(|offer| Some((rank(offer)?, offer)));
        let best = ranked.min_by_key(|(rank, _)| *rank).map(|(_, offer)| offer.clone());
        let typed = |flag, url: &Option<String>| url.as_ref().map(|url| typed_url(flag, url));
        let issuer = typed("--issuer", &wanted.issuer).transpose()?;
        let token = typed("--token-url", &wanted.token_url).transpose()?;
        if best.is_none() && issuer.is_none() && token.is_none() {
            let cause = match refusals.into_iter().find_map(Result::err) {
                _ if card.is_none() => "the card has not been read".into(),
                _ if !offers.is_empty() => "the card does not offer this --flow".into(),
                Some(reason) => format!("the card offers no flow that can be used: {reason}"),
                None => "the card names no OAuth server".to_owned(),
            };
            return Err(invalid(format!("{cause}; name the server with --issuer or --token-url")));
        }
        let mut offer = best.unwrap_or_default();
        // Once a server is typed, no secret goes where the card says.
        if issuer.is_some() {
            let Self { scheme, scopes, is_openid, .. } = offer;
            offer = Self { scheme, scopes, is_openid, ..Self::default() };
        } else if token.is_some() {
            (offer.token, offer.refresh, offer.discovery) = (None, None, None);
            offer.start.take_if(|start| Some(start.origin()) != token.as_ref().map(Url::origin));
        } else {
            let named = [&offer.discovery, &offer.start, &offer.token, &offer.refresh];
            named.into_iter().flatten().try_for_each(require_tls)?;
        }
        (offer.discovery, offer.token) = (issuer.or(offer.discovery), token.or(offer.token));
        if wanted.flow.is_some()
            && offer.grant.take_if(|grant| Some(*grant) != wanted.flow).is_some()
        {
            offer.start = None;
        }
        if !wanted.scopes.is_empty() {
            let listed = wanted.scopes.iter().flat_map(|list| list.split_whitespace());
            offer.scopes = listed.map(Into::into).collect();
        }
        Ok(offer)
    }

    pub(super) async fn locate(self, wanted: &Registration, http: &Http) -> Result<Server, Error> {
        let is_complete = self.token.is_some()
            && (self.start.is_some() || self.grant == Some(Grant::ClientCredentials));
        let found = match &self.discovery {
            Some(url) => Metadata::discover(http, url)
                .await
                .or_else(|error| if is_complete { Ok(Metadata::default()) } else { Err(error) })?,
            None => Metadata::default(),
        };
        let grant = wanted.flow.or(self.grant).unwrap_or(match &wanted.client_secret {
            Some(_) => Grant::ClientCredentials,
            None if found.device_authorization_endpoint.is_some() => Grant::DeviceCode,
            None => Grant::AuthorizationCode,
        });
        let token = self.token.or(found.token_endpoint).ok_or_else(|| {
            invalid("the OAuth server names no token endpoint; give it with --token-url")
        })?;
        let mut scopes = self.scopes;
        if grant.needs_person() {
            // Without `offline_access`, many servers give no refresh token.
            let is_supported = |scope| found.scopes_supported.iter().any(|known| known == scope);
            let wants_identity = self.is_openid || scopes.is_empty() && is_supported("openid");
            let usual =
                [("openid", wants_identity), ("offline_access", is_supported("offline_access"))];
            for (scope, _) in usual.into_iter().filter(|(_, applies)| *applies) {
                if !scopes.iter().any(|asked| asked == scope) {
                    scopes.push(scope.into());
                }
            }
        }
        let takes = |way| found.token_endpoint_auth_methods_supported.iter().any(|m| m == way);
        Ok(Server {
            secret_in_form: takes("client_secret_post") && !takes("client_secret_basic"),
            start: self.start.or(match grant {
                Grant::ClientCredentials | Grant::TokenExchange | Grant::OnBehalfOf => None,
                Grant::DeviceCode => found.device_authorization_endpoint,
                Grant::AuthorizationCode => found.authorization_endpoint,
            }),
            refresh: self.refresh.unwrap_or_else(|| token.clone()),
            revocation: found.revocation_endpoint,
            issuer: found.issuer.filter(|issuer| !issuer.contains("{tenantid}")),
            is_gateways: self.scheme == GATEWAY_SCHEME,
            grant,
            token,
            scopes,
        })
    }
}

/// Those of required schemes come first. An error is the reason why a flow is not used.
fn offers(card: &Card) -> Vec<Result<Offer, &'static str>> {
    let model = card.model();
    let required =
        |name: &str| model.security_requirements.iter().find_map(|one| one.schemes.get(name));
    let mut schemes: Vec<_> = model.security_schemes.iter().collect();
    schemes.sort_by_key(|(name, _)| required(name).is_none());
    let mut offers = Vec::new();
    for (name, entry) in schemes {
        let scopes = required(name).map(|scopes| scopes.list.clone()).unwrap_or_default();
        let mut base = Offer { scheme: name.clone(), scopes, ..Offer::default() };
        match &entry.scheme {
            Some(Scheme::OpenIdConnect(scheme)) => {
                (base.discovery, base.is_openid) = (scheme.open_id_connect_url.parse().ok(), true);
            }
            Some(Scheme::Oauth2(scheme)) => {
                base.discovery = scheme.oauth2_metadata_url.parse().ok();
                offers.extend(card.oauth_flows(name).iter().map(|flow| by_flow(&base, flow)));
            }
            _ => {}
        }
        offers.extend(base.discovery.is_some().then_some(Ok(base)));
    }
    offers
}

fn by_flow(base: &Offer, flow: &Flow) -> Result<Offer, &'static str> {
    let (grant, start, token, refresh) = match flow {
        Flow::ClientCredentials(flow) => {
            (Grant::ClientCredentials, "", &flow.token_url, &flow.refresh_url)
        }
        Flow::DeviceCode(flow) => {
            (Grant::DeviceCode, &*flow.device_authorization_url, &flow.token_url, &flow.refresh_url)
        }
        Flow::AuthorizationCode(flow) => {
            (Grant::AuthorizationCode, &*flow.authorization_url, &flow.token_url, &flow.refresh_url)
        }
        Flow::Implicit(_) => return Err(IMPLICIT),
        _ => return Err(PASSWORD),
    };
    Ok(Offer {
        grant: Some(grant),
        start: start.parse().ok(),
        token: Some(token.parse().map_err(|_| "its tokenUrl is not a whole URL")?),
        refresh: refresh.parse().ok(),
        ..base.clone()
    })
}
