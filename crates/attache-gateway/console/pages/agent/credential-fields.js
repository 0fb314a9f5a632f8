// The fields for an agent's secrets. The gateway never shows one again, so each is kept, replaced or removed.

import {
  areaField,
  choiceField,
  foldedFields,
  listField,
  secretField,
  textField,
  valuesOf,
  variantField,
  withoutNulls,
} from "../../ui/fields.js";

const REQUIRED = { required: true };
const PEM = { class: "code", rows: 2, placeholder: "-----BEGIN …" };

/** @param {{canKeep: boolean}} options */
export function credentialField({ canKeep }) {
  const none = { bearer: null, apiKey: null, basic: null, clientId: null, forwardAuth: null };
  return variantField("Credential", {
    "Keep it as it is": canKeep && {},
    None: { values: none },
    "Bearer token": { fields: [secretField("bearer", "Token", REQUIRED)] },
    "API key": { fields: [secretField("apiKey", "Key", REQUIRED)] },
    "User and password": { fields: [secretField("basic", "USER:PASSWORD", REQUIRED)] },
    "OAuth client": {
      fields: [
        textField("clientId", "Client id", null, REQUIRED),
        secretField("clientSecret", "Client secret", REQUIRED),
        choiceField("flow", "Flow", ["client-credentials", "token-exchange", "on-behalf-of"]),
        listField("scopes", "Scopes"),
        textField("issuer", "Issuer", null, { placeholder: "from the card" }),
        textField("tokenUrl", "Token URL", null, { placeholder: "from the issuer" }),
        textField("audience", "Audience"),
        textField("resource", "Resource"),
      ],
    },
    "Each caller's own": { values: { forwardAuth: true } },
  });
}

export function extendedCredentialField() {
  const none = { extendedBearer: null, extendedApiKey: null, extendedBasic: null, extendedClientId: null };
  return variantField("For extended callers", {
    "Keep it as it is": {},
    "The same": { values: { ...none, extendedScopes: null } },
    "Bearer token": { fields: [secretField("extendedBearer", "Their token", REQUIRED)] },
    "API key": { fields: [secretField("extendedApiKey", "Their key", REQUIRED)] },
    "User and password": { fields: [secretField("extendedBasic", "Their USER:PASSWORD", REQUIRED)] },
    "OAuth client": {
      fields: [
        textField("extendedClientId", "Their client id", null, REQUIRED),
        secretField("extendedClientSecret", "Their client secret", REQUIRED),
        listField("extendedScopes", "Their scopes"),
      ],
    },
  });
}

/**
 * A text that cannot be shown. Once it is set, an empty field cannot stand for both keeping and removing it.
 * @param {string} label @param {Field} field @param {boolean} isSet
 */
export function hiddenText(label, field, isSet) {
  if (!isSet) return field;
  return variantField(label, { Keep: {}, Replace: { fields: [field] }, Remove: { values: field.read() } });
}

/** @param {Values} [settings] */
export function headersField(settings = {}) {
  const hint = "One a line. They go with every request, and are kept as secrets.";
  const { element, control } = areaField("headers", "Headers", null, { hint, placeholder: "Name: value" });
  const read = () => ({ headers: control.value.match(/\S.*/g) });
  return hiddenText("Its headers", { element, read }, Boolean(settings.headers));
}

/** @param {Values} [settings] */
export function tlsFields(settings = {}) {
  const labels = { caCert: "Private authority", clientCert: "Client certificate", clientKey: "Client key" };
  return Object.entries(labels).map(([name, label]) =>
    hiddenText(label, areaField(name, `${label}, in PEM`, null, PEM), Boolean(settings[name])),
  );
}

/** The gateway takes no secret to another origin unless it is given again. @returns {Field} */
export function credentialsAgain() {
  const credentials = [credentialField({ canKeep: true }), extendedCredentialField()];
  const texts = [headersField(), ...tlsFields()];
  const label = "A new origin needs the agent's credentials again";
  // Here an empty text leaves its setting alone.
  const read = () => ({ ...valuesOf(credentials), ...withoutNulls(valuesOf(texts)) });
  return { element: foldedFields(label, [...credentials, ...texts]).element, read };
}
