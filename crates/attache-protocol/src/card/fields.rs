//! The fields that each version defines for a card. Signing, lint and convert all walk these.

use Kind::{Flag, List, Map, Object, Record, Scheme03, Text};
use Presence::{Implicit, Optional, Required};
use serde_json::{Value, json};

use super::loose::snake_case;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    Flag,
    /// An object with any members.
    Object,
    List(&'static Kind),
    Map(&'static Kind),
    Record(&'static [Field]),
    /// A record whose fields depend on its `type`.
    Scheme03,
}

/// §5.7.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    Required,
    /// Set to its default, it differs from one that is absent.
    Optional,
    Implicit,
}

#[derive(Clone, Copy)]
pub(super) struct Field(pub(super) &'static str, pub(super) Kind, pub(super) Presence);

impl Kind {
    /// A 0.3 scheme as the record that its `type` names; any other kind as it is.
    pub(super) fn resolved(self, value: &Value) -> Self {
        let Scheme03 = self else { return self };
        let known = SCHEMES_03.iter().find(|(name, _)| value["type"] == *name);
        Record(known.map_or(&[], |(_, fields)| fields))
    }

    pub(super) fn default_value(self) -> Value {
        match self {
            Text => json!(""),
            Flag => json!(false),
            List(_) => json!([]),
            Object | Map(_) | Record(_) | Scheme03 => json!({}),
        }
    }
}

/// The field that `key` stands for, in either spelling.
pub(super) fn find(fields: &'static [Field], key: &str) -> Option<&'static Field> {
    fields.iter().find(|field| field.0 == key || (key.contains('_') && snake_case(field.0) == key))
}

const TEXTS: Kind = List(&Text);
const ABOUT: Field = Field("description", Text, Implicit);
const TYPE: Field = Field("type", Text, Required);
const AUTHORIZATION_URL: Field = Field("authorizationUrl", Text, Required);
const TOKEN_URL: Field = Field("tokenUrl", Text, Required);
const REFRESH_URL: Field = Field("refreshUrl", Text, Implicit);
const SCOPES: Field = Field("scopes", Map(&Text), Required);
const REQUIREMENTS: Field = Field(
    "securityRequirements",
    List(&Record(&[Field("schemes", Map(&SCOPE_LIST), Implicit)])),
    Implicit,
);
const SCOPE_LIST: Kind = Record(&[Field("list", TEXTS, Implicit)]);
const SECURITY_03: Field = Field("security", List(&Map(&TEXTS)), Implicit);
const PROVIDER: Kind =
    Record(&[Field("url", Text, Required), Field("organization", Text, Required)]);
const SIGNATURE: Kind = Record(&[
    Field("protected", Text, Required),
    Field("signature", Text, Required),
    Field("header", Object, Optional),
]);

/// Defines a record in both versions: the fields that they share, then those of each alone.
macro_rules! versions {
    ($new:ident, $old:ident: [$($both:expr,)*] [$($only_new:expr,)*] [$($only_old:expr,)*]) => {
        pub(super) const $new: &[Field] = &[$($both,)* $($only_new,)*];
        pub(super) const $old: &[Field] = &[$($both,)* $($only_old,)*];
    };
}

versions!(CARD, CARD_03: [
    Field("name", Text, Required),
    Field("description", Text, Required),
    Field("provider", PROVIDER, Optional),
    Field("version", Text, Required),
    Field("documentationUrl", Text, Optional),
    Field("defaultInputModes", TEXTS, Required),
    Field("defaultOutputModes", TEXTS, Required),
    Field("signatures", List(&SIGNATURE), Implicit),
    Field("iconUrl", Text, Optional),
] [
    Field("supportedInterfaces", List(&Record(INTERFACE)), Required),
    Field("capabilities", Record(CAPABILITIES), Required),
    Field("securitySchemes", Map(&Record(SCHEME)), Implicit),
    Field("skills", List(&Record(SKILL)), Required),
    REQUIREMENTS,
] [
    Field("url", Text, Required),
    Field("preferredTransport", Text, Implicit),
    Field("protocolVersion", Text, Implicit),
    Field("additionalInterfaces", List(&Record(INTERFACE_03)), Implicit),
    Field("supportsAuthenticatedExtendedCard", Flag, Optional),
    Field("capabilities", Record(CAPABILITIES_03), Required),
    Field("securitySchemes", Map(&Scheme03), Implicit),
    Field("skills", List(&Record(SKILL_03)), Required),
    SECURITY_03,
]);

versions!(INTERFACE, INTERFACE_03: [Field("url", Text, Required),] [
    Field("protocolBinding", Text, Required),
    Field("protocolVersion", Text, Required),
    Field("tenant", Text, Implicit),
] [Field("transport", Text, Required),]);

versions!(CAPABILITIES, CAPABILITIES_03: [
    Field("streaming", Flag, Optional),
    Field("pushNotifications", Flag, Optional),
] [
    Field("extensions", List(&Record(EXTENSION)), Implicit),
    Field("extendedAgentCard", Flag, Optional),
] [
    Field("extensions", List(&Record(EXTENSION_03)), Implicit),
    Field("stateTransitionHistory", Flag, Optional),
]);

versions!(EXTENSION, EXTENSION_03: [ABOUT, Field("params", Object, Optional),]
    [Field("uri", Text, Implicit), Field("required", Flag, Implicit),]
    [Field("uri", Text, Required), Field("required", Flag, Optional),]);

versions!(SKILL, SKILL_03: [
    Field("id", Text, Required),
    Field("name", Text, Required),
    Field("description", Text, Required),
    Field("tags", TEXTS, Required),
    Field("examples", TEXTS, Implicit),
    Field("inputModes", TEXTS, Implicit),
    Field("outputModes", TEXTS, Implicit),
] [REQUIREMENTS,] [SECURITY_03,]);

pub(super) const SCHEME: &[Field] = &[
    Field("apiKeySecurityScheme", Record(API_KEY), Optional),
    Field("httpAuthSecurityScheme", Record(HTTP), Optional),
    Field("oauth2SecurityScheme", Record(OAUTH), Optional),
    Field("openIdConnectSecurityScheme", Record(OIDC), Optional),
    Field("mtlsSecurityScheme", Record(&[ABOUT]), Optional),
];

const SCHEMES_03: [(&str, &[Field]); 5] = [
    ("apiKey", API_KEY_03),
    ("http", HTTP_03),
    ("oauth2", OAUTH_03),
    ("openIdConnect", OIDC_03),
    ("mutualTLS", &[ABOUT, TYPE]),
];

versions!(API_KEY, API_KEY_03: [ABOUT, Field("name", Text, Required),]
    [Field("location", Text, Required),] [TYPE, Field("in", Text, Required),]);

versions!(HTTP, HTTP_03:
    [ABOUT, Field("scheme", Text, Required), Field("bearerFormat", Text, Implicit),] [] [TYPE,]);

versions!(OIDC, OIDC_03: [ABOUT, Field("openIdConnectUrl", Text, Required),] [] [TYPE,]);

versions!(OAUTH, OAUTH_03: [ABOUT, Field("oauth2MetadataUrl", Text, Implicit),]
    [Field("flows", Record(FLOWS), Required),] [TYPE, Field("flows", Record(FLOWS_03), Required),]);

versions!(FLOWS, FLOWS_03: [
    Field("clientCredentials", Record(&[TOKEN_URL, REFRESH_URL, SCOPES]), Optional),
] [
    Field("authorizationCode", Record(CODE), Optional),
    Field("deviceCode", Record(DEVICE), Optional),
    Field("implicit", Record(IMPLICIT), Optional),
    Field("password", Record(PASSWORD), Optional),
] [
    Field("authorizationCode", Record(CODE_03), Optional),
    Field("implicit", Record(IMPLICIT_03), Optional),
    Field("password", Record(PASSWORD_03), Optional),
]);

versions!(CODE, CODE_03: [AUTHORIZATION_URL, TOKEN_URL, REFRESH_URL, SCOPES,]
    [Field("pkceRequired", Flag, Implicit),] []);

versions!(IMPLICIT, IMPLICIT_03: [REFRESH_URL,]
    [Field("authorizationUrl", Text, Implicit), Field("scopes", Map(&Text), Implicit),]
    [AUTHORIZATION_URL, SCOPES,]);

versions!(PASSWORD, PASSWORD_03: [REFRESH_URL,]
    [Field("tokenUrl", Text, Implicit), Field("scopes", Map(&Text), Implicit),]
    [TOKEN_URL, SCOPES,]);

const DEVICE: &[Field] =
    &[Field("deviceAuthorizationUrl", Text, Required), TOKEN_URL, REFRESH_URL, SCOPES];
