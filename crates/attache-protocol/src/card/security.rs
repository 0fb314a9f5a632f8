//! Reads a card's security schemes and requirements, in each of the spellings that are in use.

use std::collections::BTreeMap;

use super::Loose;
use crate::model::*;

pub(super) fn schemes(card: Loose<'_>) -> BTreeMap<String, SecurityScheme> {
    let wrap = |scheme| SecurityScheme { scheme: Some(scheme), ..Default::default() };
    let mut schemes: BTreeMap<_, _> = (card.get("securitySchemes").members())
        .filter_map(|(name, entry)| Some((name.clone(), wrap(scheme(entry)?))))
        .collect();
    if schemes.is_empty() {
        // 0.1 only lists names, which is enough for the two that need no settings.
        let legacy = card.get("authentication");
        for name in legacy.get("schemes").or(legacy).items() {
            let name = name.get("type").or(name).text().to_ascii_lowercase();
            if matches!(name.as_str(), "bearer" | "basic") {
                let http = HttpAuthSecurityScheme::default().with_scheme(&name);
                schemes.insert(name, wrap(Scheme::HttpAuth(http)));
            }
        }
    }
    schemes
}

/// The member `key` of a oneof, as ProtoJSON has it or as the JavaScript SDK keeps it in memory,
/// and the pointer to it from `holder`.
fn member<'a>(holder: Loose<'a>, oneof: &str, key: &str) -> Option<(Loose<'a>, String)> {
    let tagged = holder.get(oneof);
    let (found, path) = if tagged.0["$case"] == key {
        (tagged.get("value"), format!("/{oneof}/value"))
    } else {
        (holder.get(key), format!("/{}", holder.spelling(key)))
    };
    found.0.is_object().then_some((found, path))
}

const WRAPPERS: [(&str, &str); 5] = [
    ("apiKeySecurityScheme", "apikey"),
    ("httpAuthSecurityScheme", "http"),
    ("oauth2SecurityScheme", "oauth2"),
    ("openIdConnectSecurityScheme", "openidconnect"),
    ("mtlsSecurityScheme", "mutualtls"),
];

/// The object that holds a scheme's settings, and the pointer to it from `entry`.
pub(super) fn body(entry: Loose<'_>) -> (Loose<'_>, String) {
    let wrapped = WRAPPERS.iter().find_map(|(key, _)| member(entry, "scheme", key));
    wrapped.unwrap_or((entry, String::new()))
}

pub(super) fn scheme(entry: Loose<'_>) -> Option<Scheme> {
    let wrapped = WRAPPERS
        .iter()
        .find_map(|(key, kind)| Some((member(entry, "scheme", key)?.0, kind.to_string())));
    let (body, kind) = wrapped.unwrap_or_else(|| {
        let kind = entry.get("type").or(entry.get("scheme")).text();
        (entry, kind.to_ascii_lowercase().replace(['_', '-'], ""))
    });
    let text = |key| body.get(key).text();
    let description = text("description");
    Some(match kind.as_str() {
        "apikey" => Scheme::ApiKey(ApiKeySecurityScheme {
            location: body.get("location").or(body.get("in")).text(),
            name: text("name"),
            description,
            ..Default::default()
        }),
        "http" | "bearer" | "basic" => Scheme::HttpAuth(HttpAuthSecurityScheme {
            scheme: body.get("scheme").or(body.get("type")).text(),
            bearer_format: text("bearerFormat"),
            description,
            ..Default::default()
        }),
        "oauth2" => Scheme::Oauth2(OAuth2SecurityScheme {
            flows: Some(OAuthFlows { flow: all_flows(entry).next(), ..Default::default() }),
            oauth2_metadata_url: text("oauth2MetadataUrl"),
            description,
            ..Default::default()
        }),
        "openidconnect" => Scheme::OpenIdConnect(OpenIdConnectSecurityScheme {
            open_id_connect_url: text("openIdConnectUrl"),
            description,
            ..Default::default()
        }),
        "mutualtls" | "mtls" => {
            Scheme::Mtls(MutualTlsSecurityScheme { description, ..Default::default() })
        }
        _ => return None,
    })
}

/// The name, settings and pointer of each flow, the one that best suits a program first.
pub(super) fn flows(flows: Loose<'_>) -> impl Iterator<Item = (&'static str, Loose<'_>, String)> {
    let names = ["clientCredentials", "deviceCode", "authorizationCode", "implicit", "password"];
    names
        .into_iter()
        .filter_map(move |name| member(flows, "flow", name).map(|(body, path)| (name, body, path)))
}

/// Every flow of an OAuth scheme. 0.3 allows several and 1.0 one.
pub(super) fn all_flows(entry: Loose<'_>) -> impl Iterator<Item = Flow> {
    flows(body(entry).0.get("flows")).map(|(name, body, _)| flow(name, body))
}

fn flow(name: &str, body: Loose<'_>) -> Flow {
    let text = |key| body.get(key).text();
    let (token_url, refresh_url) = (text("tokenUrl"), text("refreshUrl"));
    let described =
        body.get("scopes").members().map(|(scope, about)| (scope.clone(), about.text()));
    let listed = body.get("scopes").texts().into_iter().map(|scope| (scope, String::new()));
    let scopes = described.chain(listed).collect();
    match name {
        "clientCredentials" => Flow::ClientCredentials(ClientCredentialsOAuthFlow {
            token_url,
            refresh_url,
            scopes,
            ..Default::default()
        }),
        "deviceCode" => Flow::DeviceCode(DeviceCodeOAuthFlow {
            device_authorization_url: text("deviceAuthorizationUrl"),
            token_url,
            refresh_url,
            scopes,
            ..Default::default()
        }),
        "authorizationCode" => Flow::AuthorizationCode(AuthorizationCodeOAuthFlow {
            authorization_url: text("authorizationUrl"),
            pkce_required: body.get("pkceRequired").flag().unwrap_or_default(),
            token_url,
            refresh_url,
            scopes,
            ..Default::default()
        }),
        "implicit" => Flow::Implicit(ImplicitOAuthFlow {
            authorization_url: text("authorizationUrl"),
            refresh_url,
            scopes,
            ..Default::default()
        }),
        _ => Flow::Password(PasswordOAuthFlow {
            token_url,
            refresh_url,
            scopes,
            ..Default::default()
        }),
    }
}

/// The requirements of a card or of a skill.
pub(super) fn requirements(holder: Loose<'_>) -> Vec<SecurityRequirement> {
    let current = holder.get("securityRequirements");
    let listed = if current.items().next().is_some() { current } else { holder.get("security") };
    listed.items().map(requirement).collect()
}

pub(super) fn requirement(entry: Loose<'_>) -> SecurityRequirement {
    let named = if entry.get("schemes").0.is_object() { entry.get("schemes") } else { entry };
    let scopes =
        |value: Loose<'_>| StringList::default().with_list(value.get("list").or(value).texts());
    let with_scopes = named.members().map(|(name, value)| (name.clone(), scopes(value)));
    let bare = entry.optional_text().map(|name| (name, StringList::default()));
    SecurityRequirement::default().with_schemes(with_scopes.chain(bare).collect())
}
