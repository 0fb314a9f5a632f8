// An OpenID provider (oidc-provider) on loopback, with a few routes under /test/ to steer it.
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { parseArgs } from 'node:util';

import { SignJWT, exportJWK, generateKeyPair } from 'jose';
import Provider from 'oidc-provider';

const { values: args } = parseArgs({
  options: { port: { type: 'string' }, 'token-seconds': { type: 'string', default: '600' } },
});
const issuer = `http://127.0.0.1:${args.port}`;
const GATEWAY = 'https://gateway.test';
const AGENT = 'https://agent.test';
const counts = {};
const count = (name) => (counts[name] = (counts[name] ?? 0) + 1);

const program = (id) => ({
  client_id: id,
  client_secret: `${id} s3cret:+&%`,
  grant_types: ['client_credentials'],
  response_types: [],
  redirect_uris: [],
});
const person = (id) => ({
  client_id: id,
  application_type: 'native',
  token_endpoint_auth_method: 'none',
  grant_types: ['authorization_code', 'refresh_token', 'urn:ietf:params:oauth:grant-type:device_code'],
  redirect_uris: ['http://127.0.0.1/callback'],
});

let key;
let serve;

/** Starts again with a new signing key, and without the former one. */
async function rotate() {
  const { privateKey } = await generateKeyPair('RS256', { extractable: true });
  key = { ...(await exportJWK(privateKey)), kid: randomUUID(), alg: 'RS256' };
  const provider = new Provider(issuer, {
    jwks: { keys: [key] },
    cookies: { keys: [randomUUID()] },
    clients: [program('program'), program('agent'), program('gateway-program'), person('person'), person('gateway-person')],
    rotateRefreshToken: true,
    issueRefreshToken: () => true,
    expiresWithSession: () => false,
    features: {
      clientCredentials: { enabled: true },
      deviceFlow: { enabled: true },
      introspection: { enabled: true, allowedPolicy: () => true },
      revocation: { enabled: true },
      resourceIndicators: {
        defaultResource: (_, client) => (client.clientId.startsWith('gateway-') ? GATEWAY : AGENT),
        useGrantedResource: () => true,
        getResourceServerInfo: (_, audience) => ({
          audience,
          scope: 'tasks admin',
          accessTokenTTL: Number(args['token-seconds']),
          accessTokenFormat: audience === GATEWAY ? 'jwt' : 'opaque',
        }),
      },
    },
  });
  provider.on('grant.success', (context) => count(context.oidc.params.grant_type));
  provider.on('grant.error', () => count('refused'));
  serve = provider.callback();
  return {};
}

const steering = {
  '/test/counts': () => counts,
  '/test/rotate': rotate,
  '/test/sign': async (request) => {
    const { claims, header } = await json(request);
    return new SignJWT(claims).setProtectedHeader({ alg: 'RS256', kid: key.kid, ...header }).sign(key);
  },
};

await rotate();
createServer(async (request, response) => {
  if (request.url === '/jwks') count('jwks');
  const steer = steering[request.url];
  if (steer) response.end(JSON.stringify(await steer(request)));
  else serve(request, response);
}).listen(Number(args.port), '127.0.0.1');
