// The official TypeScript MCP client, which knows only the gateway's URL and logs in: `mcp_login.mjs URL`.
// It prints the result of one tool call.

import { once } from 'node:events';
import { createServer } from 'node:http';

import { Client, StreamableHTTPClientTransport, UnauthorizedError } from '@modelcontextprotocol/client';

const callback = createServer((_, response) => response.end()).listen(0, '127.0.0.1');
await once(callback, 'listening');
const { port } = /** @type {import('node:net').AddressInfo} */ (callback.address());
const redirectUrl = `http://127.0.0.1:${port}/callback`;
/** @type {Record<string, unknown>} */
const kept = {};
/** The loop below adds the rest of its methods. @type {any} */
const authProvider = {
  redirectUrl,
  clientMetadata: {
    client_name: 'interop',
    redirect_uris: [redirectUrl],
    grant_types: ['authorization_code', 'refresh_token'],
    response_types: ['code'],
    token_endpoint_auth_method: 'none',
  },
  redirectToAuthorization: (/** @type {URL} */ url) => console.error(`To log in, open ${url}`),
};
for (const name of ['ClientInformation', 'Tokens', 'CodeVerifier', 'DiscoveryState']) {
  authProvider[`save${name}`] = (/** @type {unknown} */ value) => void (kept[name] = value);
  authProvider[name[0].toLowerCase() + name.slice(1)] = () => kept[name];
}

const transport = () => new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });
const client = () => new Client({ name: 'interop', version: '1.0.0' });
const [first, redirected] = [transport(), once(callback, 'request')];
await client()
  .connect(first)
  .then(
    () => Promise.reject(new Error('the gateway asked for no login')),
    (error) => error instanceof UnauthorizedError || Promise.reject(error),
  );
const [request] = await redirected;
await first.finishAuth(new URL(request.url, redirectUrl).searchParams);
callback.close();

const loggedIn = client();
await loggedIn.connect(transport());
console.log(JSON.stringify(await loggedIn.callTool({ name: 'search_agents', arguments: {} })));
await loggedIn.close();
