// The fields for an agent's secrets. The gateway never shows one again, so each is kept, replaced or removed.

import { hasNoTeam } from "../../core/session.js";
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

/** What the gateway shows in place of a secret, such as the query of an address. */
const HIDDEN = "[secret]";

const REQUIRED = { required: true };
const PEM = { class: "code", rows: 2, placeholder: "-----BEGIN …" };

/** @param {Values | null} now The agent's settings, or null for a new one. */
export function credentialField(now) {
  const none = { bearer: null, apiKey: null, basic: null, clientId: null, forwardAuth: null };
  return variantField("Credential", {
    "Keep it as it is": now !== null && {},
    None: { values: none },
    "Bearer token": { fields: [secretField("bearer", "Token", REQUIRED)] },
    "API key": { fields: [secretField("apiKey", "Key", REQUIRED)] },
    "User and password": { fields: [secretField("basic", "USER:PASSWORD", REQUIRED)] },
    "OAuth client": { fields: clientFields(now ?? {}) },
    "Each caller's own": { values: { forwardAuth: true } },
  });
}

/** They begin with the present values, so that a new secret changes nothing else. @param {Values} now */
function clientFields(now) {
  const flows = ["client-credentials", ...(hasNoTeam() ? ["token-exchange", "on-behalf-of"] : [])];
  return [
    textField("clientId", "Client id", now.clientId, REQUIRED),
    secretField("clientSecret", "Client secret", REQUIRED),
    choiceField("flow", "Flow", flows, now.flow),
    listField("scopes", "Scopes", now.scopes),
    addressField("issuer", "Issuer", now.issuer, "from the card"),
    addressField("tokenUrl", "Token URL", now.tokenUrl, "from the issuer"),
    textField("audience", "Audience", now.audience),
    addressField("resource", "Resource", now.resource),
  ];
}

/**
 * It reads as nothing until it is edited, since the address is shown without its query.
 * @param {string} name @param {string} label @param {string | undefined} shown @param {string} [placeholder]
 * @returns {Field}
 */
function addressField(name, label, shown, placeholder) {
  const { element, control, read } = textField(name, label, shown, { placeholder });
  return { element, read: () => (control.value === shown ? {} : read()) };
}

/** @param {Values} values */
export function refuseHidden(values) {
  if (Object.values(values).some((value) => String(value).includes(HIDDEN))) {
    throw new Error(`${HIDDEN} stands for a query that is not shown. Type the whole address.`);
  }
}

/** @param {Values} now */
export function extendedCredentialField(now) {
  const none = { extendedBearer: null, extendedApiKey: null, extendedBasic: null, extendedClientId: null };
  return variantField("For extended callers", {
    "Keep it as it is": {},
    "The same": { values: { ...none, extendedScopes: null } },
    "Bearer token": { fields: [secretField("extendedBearer", "Their token", REQUIRED)] },
    "API key": { fields: [secretField("extendedApiKey", "Their key", REQUIRED)] },
    "User and password": { fields: [secretField("extendedBasic", "Their USER:PASSWORD", REQUIRED)] },
    "OAuth client": {
      fields: [
        textField("extendedClientId", "Their client id", now.extendedClientId, REQUIRED),
        secretField("extendedClientSecret", "Their client secret", REQUIRED),
        listField("extendedScopes", "Their scopes", now.extendedScopes),
      ],
    },
  });
}

/**
 * A text that cannot be shown. Once it is set, an empty field cannot stand for both keeping and removing it.
 * @param {string} label @param {Field & {control: HTMLTextAreaElement}} field @param {boolean} isSet
 */
export function hiddenText(label, field, isSet) {
  if (!isSet) return field;
  field.control.required = true;
  return variantField(label, { Keep: {}, Replace: { fields: [field] }, Remove: { values: field.read() } });
}

/** @param {Values} [settings] */
export function headersField(settings = {}) {
  const hint = "One a line. They go with every request, and are kept as secrets.";
  const { element, control } = areaField("headers", "Headers", null, { hint, placeholder: "Name: value" });
  const read = () => ({ headers: control.value.match(/\S.*/g) });
  return hiddenText("Its headers", { element, control, read }, Boolean(settings.headers));
}

/** @param {Values} [settings] */
export function tlsFields(settings = {}) {
  const labels = { caCert: "Private authority", clientCert: "Client certificate", clientKey: "Client key" };
  return Object.entries(labels).map(([name, label]) =>
    hiddenText(label, areaField(name, `${label}, in PEM`, null, PEM), Boolean(settings[name])),
  );
}

/**
 * The gateway takes no secret to another origin unless it is given again.
 * @param {Values} now
 * @returns {Field}
 */
export function credentialsAgain(now) {
  const credentials = [credentialField(now), extendedCredentialField(now)];
  const texts = [headersField(), ...tlsFields()];
  const label = "A new origin needs the agent's credentials again";
  // Here an empty text leaves its setting alone.
  const read = () => ({ ...valuesOf(credentials), ...withoutNulls(valuesOf(texts)) });
  return { element: foldedFields(label, [...credentials, ...texts]).element, read };
}
