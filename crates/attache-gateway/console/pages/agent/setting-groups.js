// An agent's settings in groups, each with its labels and its form. A new setting needs a line in each.

import { BINDINGS, VERSIONS } from "../../core/format.js";
import { hasNoTeam } from "../../core/session.js";
import { areaField, checkField, choiceField, listField, textField } from "../../ui/fields.js";
import { teamField } from "../access/team-field.js";
import {
  credentialField,
  credentialsAgain,
  extendedCredentialField,
  headersField,
  hiddenText,
  tlsFields,
} from "./credential-fields.js";

/**
 * @typedef {object} Group
 * @property {string} title
 * @property {string} ifUnset
 * @property {Record<string, string>} labels Of the settings that it shows, by their names in the admin API.
 * @property {(settings: Values, about: {isAgent: boolean, teams: string[]}) => Fields} fields
 */

/** @type {Group[]} */
export const GROUPS = [
  {
    title: "Address",
    ifUnset: "It has none.",
    labels: {
      url: "URL",
      command: "Program",
      endpoint: "Endpoint",
      host: "Also served at",
      replicasFromDns: "Replicas from DNS",
      jwks: "Pinned keys",
    },
    fields: (now, { isAgent }) => [
      textField("url", "URL", now.url, { required: true, isWide: true }),
      isAgent && textField("endpoint", "Endpoint", now.endpoint, { hint: "Called in place of the card's." }),
      isAgent &&
        hasNoTeam() &&
        textField("host", "Also served at", now.host, { hint: "A host name, for clients of gRPC 0.3." }),
      isAgent &&
        textField("jwks", "Pinned keys", now.jwks, { hint: "The URL of the keys that sign its card." }),
      isAgent && checkField("replicasFromDns", "Each address of its host is a replica", now.replicasFromDns),
      credentialsAgain(now),
    ],
  },
  {
    title: "Credentials",
    ifUnset: "The gateway calls it without any.",
    labels: {
      bearer: "Bearer token",
      apiKey: "API key",
      basic: "User and password",
      forwardAuth: "Each caller's own",
      clientId: "OAuth client",
      flow: "Flow",
      scopes: "Scopes",
      issuer: "Issuer",
      tokenUrl: "Token URL",
      audience: "Audience",
      resource: "Resource",
      extendedBearer: "Extended token",
      extendedApiKey: "Extended key",
      extendedBasic: "Extended password",
      extendedClientId: "Extended client",
      extendedScopes: "Extended scopes",
      headers: "Headers",
      env: "Variables",
      caCert: "Private authority",
      clientCert: "Client certificate",
    },
    fields: (now) => [
      credentialField(now),
      extendedCredentialField(now),
      headersField(now),
      ...tlsFields(now),
    ],
  },
  {
    title: "Calls",
    ifUnset: "All is at its default.",
    labels: {
      timeout: "Time-out",
      transports: "Preferred bindings",
      a2aVersion: "Only version",
      sessionHeader: "Session header",
      identity: "Told who asks",
      noFill: "Only what it offers",
      enforce: "Rules enforced",
      dataSchema: "Schema of its data",
      tools: "Only these tools",
      allowSampling: "May ask for sampling",
    },
    fields: (now, { isAgent }) => [
      textField("timeout", "Time-out", now.timeout, { placeholder: "15m" }),
      ...(isAgent ? agentCallFields(now) : serverCallFields(now)),
      checkField("identity", "Tell it who is asking, in a signed header", now.identity),
    ],
  },
  {
    title: "Who may use it",
    ifUnset: "It has no team, so it is open to every key that allows it.",
    labels: {
      team: "Team",
      sharedWith: "Shared with",
      publicCard: "Public card",
      extendedSkills: "Extended skills",
    },
    fields: (now, { teams }) => [
      teamField(teams, now.team),
      (teams.length > 0 || now.team) &&
        listField("sharedWith", "Shared with", now.sharedWith, { hint: "Other teams, or * for all." }),
      listField("extendedSkills", "Extended skills", now.extendedSkills, {
        hint: "Only extended callers see them.",
      }),
      checkField("publicCard", "Show its card to callers without a key", now.publicCard),
    ],
  },
];

/** @param {Values} now */
function agentCallFields(now) {
  const schema = areaField("dataSchema", "JSON Schema of its data parts", null, { class: "code" });
  return [
    choiceField("a2aVersion", "Only version", [["", "any"], ...VERSIONS], now.a2aVersion),
    listField("transports", "Preferred bindings", now.transports, {
      hint: `In order, of ${BINDINGS.join(", ")}.`,
    }),
    textField("sessionHeader", "Session header", now.sessionHeader, {
      hint: "For a platform that routes by one.",
    }),
    hiddenText("Schema of its data", schema, Boolean(now.dataSchema)),
    checkField("noFill", "Offer only what it offers: no polling, resuming or push", now.noFill),
    checkField("enforce", "Refuse an answer that breaks the protocol's rules", now.enforce),
  ];
}

/** @param {Values} now */
function serverCallFields(now) {
  return [
    listField("tools", "Only these tools", now.tools, { hint: "Names, in which * stands for any text." }),
    checkField("allowSampling", "Let it ask its caller's model (sampling)", now.allowSampling),
  ];
}
