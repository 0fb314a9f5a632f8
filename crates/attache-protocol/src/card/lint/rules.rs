//! Every rule, with its level, its section of the 1.0 specification and the usual fix.

use super::Level;

#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub(super) id: &'static str,
    pub(super) level: Level,
    pub(super) section: &'static str,
    pub(super) fix: &'static str,
}

macro_rules! rules {
    ($($name:ident $id:literal $level:ident $section:literal $fix:literal;)*) => {
        $(pub(super) const $name: Rule =
            Rule { id: $id, level: Level::$level, section: $section, fix: $fix };)*
    };
}

rules! {
    INVALID_JSON "invalid-json" Error "8.1"
        "serve the card as one JSON object in UTF-8";
    NOT_A_CARD "not-a-card" Error "4.4.1"
        "publish an Agent Card, with `name`, `supportedInterfaces`, `capabilities` and `skills`";
    DUPLICATE_KEY "duplicate-key" Error "8.4.1"
        "keep one of the two";
    MISSING_FIELD "missing-field" Error "5.7"
        "add the field";
    WRONG_TYPE "wrong-type" Error "4.4.1"
        "give the field the type that the specification does";
    SNAKE_CASE "snake-case" Error "5.5"
        "write field names in camelCase";
    NO_USABLE_INTERFACE "no-usable-interface" Error "8.3.1"
        "list an absolute URL with the binding JSONRPC, HTTP+JSON or GRPC";
    URL_NOT_ABSOLUTE "url-not-absolute" Error "4.4.6"
        "give the full address, such as https://agent.example/a2a";
    PLAIN_HTTP "plain-http" Error "7.1"
        "serve it over TLS, and write https://";
    BINDING_SPELLING "binding-spelling" Error "4.4.6"
        "use the exact name";
    VERSION_WITHOUT_INTERFACES "version-without-interfaces" Error "8.3.1"
        "add `supportedInterfaces`, or set `protocolVersion` to 0.3.0";
    SCHEME_FORM "scheme-form" Error "4.5.1"
        "write one API key, HTTP, OAuth 2, OpenID Connect or mutual TLS scheme; `attache card convert` does so";
    JAVASCRIPT_OBJECT_FORM "javascript-object-form" Error "4.5.1"
        "serve the output of `AgentCard.toJSON(card)`";
    SEVERAL_OAUTH_FLOWS "several-oauth-flows" Error "4.5.7"
        "give each flow a scheme of its own";
    API_KEY_LOCATION "api-key-location" Error "4.5.2"
        "use `header`, `query` or `cookie`";
    UNDEFINED_SCHEME "undefined-scheme" Error "4.4.1"
        "declare it in `securitySchemes`, or correct the name";
    SIGNATURE_NOT_JWS "signature-not-jws" Error "8.4.2"
        "sign the card again with `attache card sign`";
    WRAPPED_CARD "wrapped-card" Warning "8.1"
        "serve the card by itself at the agent's own address";
    LEGACY_FIELD "legacy-field" Warning "A.2"
        "move it to its new place; `attache card convert` does so";
    REMOVED_OAUTH_FLOW "removed-oauth-flow" Warning "4.5.7"
        "use `authorizationCode` with PKCE, `clientCredentials` or `deviceCode`";
    PROTOCOL_VERSION "protocol-version" Warning "3.6"
        "state the version that the agent speaks: 1.0 in each interface, or 0.3.0 in a 0.3 card";
    CUSTOM_BINDING "custom-binding" Warning "5.8"
        "use JSONRPC, HTTP+JSON or GRPC, or name a custom binding by a URI";
    LOCAL_HOST "local-host" Warning "8.3.1"
        "before publishing, give the address that callers use";
    PLACEHOLDER_HOST "placeholder-host" Warning "8.3.1"
        "give the agent's real address";
    UNLIKELY_ENDPOINT "unlikely-endpoint" Warning "8.3.1"
        "give the base URL of the A2A service";
    URL_NOT_LISTED "url-not-listed" Warning "8.3.1"
        "list it in `supportedInterfaces` too, with the version 0.3";
    MODE_NOT_MEDIA_TYPE "mode-not-media-type" Warning "4.4.1"
        "write a media type, such as text/plain";
    DUPLICATE_SKILL "duplicate-skill" Warning "4.4.5"
        "give each skill its own id";
    NULL_VALUE "null-value" Warning "5.7"
        "leave the field out";
    UNKNOWN_FIELD "unknown-field" Info "5.7"
        "remove it, or move it into the `params` of an extension";
}
