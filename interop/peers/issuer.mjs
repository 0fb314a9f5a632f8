// An OpenID provider (oidc-provider) on loopback, with a few routes under /test/ to steer it.
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { parseArgs } from 'node:util';

import { SignJWT, exportJWK, generateKeyPair, jwtVerify } from 'jose';
import Provider, { errors } from 'oidc-provider';

const { values: args } = parseArgs({
  options: { port: { type: 'string' }, 'token-seconds': { type: 'string', default: '600' } },
});
const issuer = `http://127.0.0.1:${args.port}`;
const GATEWAY = 'https://gateway.test';
const AGENT = 'https://agent.test';
const EXCHANGE = 'urn:ietf:params:oauth:grant-type:token-exchange';
const JWT_BEARER = 'urn:ietf:params:oauth:grant-type:jwt-bearer';
/** @type {Record<string, number>} */
const counts = {};
/** @param {string} name */
const count = (name) => (counts[name] = (counts[name] ?? 0) + 1);

/** @typedef {import('oidc-provider').ClientMetadata} Client */
/** @typedef {Record<string, any>} Params */

/** @param {string} id @returns {Client} */
const program = (id) => ({
  client_id: id,
  client_secret: `${id} s3cret:+&%`,
  grant_types: ['client_credentials'],
  response_types: [],
  redirect_uris: [],
});
/** @param {string} id @returns {Client} */
const person = (id) => ({
  client_id: id,
  application_type: 'native',
  token_endpoint_auth_method: 'none',
  grant_types: ['authorization_code', 'refresh_token', 'urn:ietf:params:oauth:grant-type:device_code'],
  redirect_uris: ['http://127.0.0.1/callback'],
});

/** @type {Client} */
const operator = {
  ...person('console'),
  client_secret: 'console s3cret:+&%',
  token_endpoint_auth_method: 'client_secret_basic',
  redirect_uris: ['http://127.0.0.1/'],
};

/**
 * A person's name gives its group: `ada.finance` is in `finance`.
 * @type {import('oidc-provider').FindAccount}
 */
const findAccount = (_, sub) => ({
  accountId: sub,
  claims: () => ({ sub, email: `${sub}@example.com`, email_verified: true, groups: sub.split('.').slice(1) }),
});

/** Ways in which real providers differ, which a test turns on at /test/quirks. */
const quirks = { postOnly: false, outages: 0, adminConsentOnly: false, refreshNeedsConsent: false };

/**
 * The status and the error with which a quirk refuses a request, if one does.
 * @param {import('node:http').IncomingMessage} request
 * @returns {[number, string] | undefined}
 */
function refusal({ url = '', headers }) {
  if (url === '/token' && quirks.postOnly && headers.authorization) return [401, 'invalid_client'];
  if (url === '/token' && quirks.outages-- > 0) return [503, 'temporarily_unavailable'];
  return quirks.adminConsentOnly && url.includes('prompt=consent') ? [403, 'consent_required'] : undefined;
}

const trader = { ...program('trader'), grant_types: [EXCHANGE, JWT_BEARER] };

/**
 * oidc-provider checks the client and the request, and leaves the decision of a trade to us.
 * @param {any} provider Its published types leave out what a grant type needs.
 * @param {import('jose').CryptoKey} publicKey
 */
function addTrades(provider, publicKey) {
  /**
   * @param {(params: Params) => string} subjectOf
   * @param {new (description: string) => Error} Refusal
   * @returns {(context: any, next: () => Promise<void>) => Promise<void>}
   */
  const trade = (subjectOf, Refusal) => async (context, next) => {
    const { client, params } = context.oidc;
    const { payload } = await jwtVerify(subjectOf(params), publicKey, { audience: GATEWAY }).catch(() => {
      throw new Refusal('the token is not valid');
    });
    const token = new provider.AccessToken({ client, accountId: payload.sub, scope: params.scope });
    token.resourceServer = new provider.ResourceServer(params.audience ?? AGENT, {
      scope: 'tasks',
      accessTokenTTL: Number(args['token-seconds']),
      accessTokenFormat: 'jwt',
    });
    context.body = { access_token: await token.save(), token_type: 'Bearer', expires_in: token.expiration };
    await next();
  };
  /** @param {Params} it */
  const exchanged = (it) => it.subject_token_type === 'urn:ietf:params:oauth:token-type:access_token' && it.subject_token;
  /** @param {Params} it */
  const asserted = (it) => it.requested_token_use === 'on_behalf_of' && it.assertion;
  provider.registerGrantType(EXCHANGE, trade(exchanged, errors.InvalidRequest), ['subject_token', 'subject_token_type', 'audience', 'scope']);
  provider.registerGrantType(JWT_BEARER, trade(asserted, errors.InvalidGrant), ['assertion', 'requested_token_use', 'scope']);
}

/** @type {import('jose').JWK} */
let key;
/** @type {import('node:http').RequestListener} */
let serve;

/** Starts again with a new signing key, and without the former one. */
async function rotate() {
  const { privateKey, publicKey } = await generateKeyPair('RS256', { extractable: true });
  key = { ...(await exportJWK(privateKey)), kid: randomUUID(), alg: 'RS256' };
  const provider = new Provider(issuer, {
    jwks: { keys: [key] },
    cookies: { keys: [randomUUID()] },
    findAccount,
    claims: { openid: ['sub'], email: ['email', 'email_verified'], profile: ['groups'] },
    conformIdTokenClaims: false,
    clients: [trader, operator, program('program'), program('agent'), program('gateway-program'), person('person'), person('gateway-person')],
    rotateRefreshToken: true,
    issueRefreshToken: (_, __, code) => !quirks.refreshNeedsConsent || code.scopes.has('offline_access'),
    expiresWithSession: () => false,
    features: {
      clientCredentials: { enabled: true },
      deviceFlow: { enabled: true },
      introspection: { enabled: true, allowedPolicy: () => true },
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        defaultResource: (_, client) => (client.clientId.startsWith('gateway-') ? GATEWAY : AGENT),
        useGrantedResource: () => true,
        getResourceServerInfo: (_, audience) => ({
          audience,
          scope: 'tasks admin',
          accessTokenTTL: Number(args['token-seconds']),
          accessTokenFormat: audience === GATEWAY || audience.endsWith('/mcp') ? 'jwt' : 'opaque',
        }),
      },
    },
  });
  addTrades(provider, publicKey);
  provider.on('grant.success', (context) => count(String(context.oidc.params?.grant_type)));
  provider.on('grant.error', () => count('refused'));
  serve = provider.callback();
  return {};
}

/** @type {Record<string, (request: import('node:http').IncomingMessage) => unknown>} */
const steering = {
  '/test/counts': () => counts,
  '/test/rotate': rotate,
  '/test/quirks': async (request) => Object.assign(quirks, await json(request)),
  '/test/sign': async (request) => {
    const { claims, header } = /** @type {Params} */ (await json(request));
    return new SignJWT(claims).setProtectedHeader({ alg: 'RS256', kid: key.kid, ...header }).sign(key);
  },
};

await rotate();
createServer(async (request, response) => {
  if (request.url === '/jwks') count('jwks');
  const steer = steering[request.url ?? ''];
  const [status, error] = refusal(request) ?? [];
  if (steer) response.end(JSON.stringify(await steer(request)));
  else if (status) response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify({ error }));
  else serve(request, response);
}).listen(Number(args.port), '127.0.0.1');
