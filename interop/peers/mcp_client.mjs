// The official TypeScript MCP client, version 2 for `auto` and version 1 for `legacy`.
// Its arguments and lines are those of mcp_client.py.

import { createInterface } from 'node:readline';

const [mode, url, key, binary] = process.argv.slice(2);
const isOld = mode === 'legacy';
/** @param {string} old @param {string} current */
const from = (old, current) => import(`@modelcontextprotocol/${isOld ? `sdk/client/${old}.js` : current}`);
const { Client } = await from('index', 'client');
const { StreamableHTTPClientTransport } = await from('streamableHttp', 'client');
const { StdioClientTransport } = await from('stdio', 'client/stdio');

const client = new Client({ name: 'interop', version: '1.0.0' }, isOld ? {} : { versionNegotiation: { mode } });
await client.connect(
  binary
    ? new StdioClientTransport({ command: binary, args: ['mcp', 'stdio', '--server', url], env: { ATTACHE_KEY: key } })
    : new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${key}` } } }),
);
/** @type {{ tools: { name: string }[] }} */
const { tools } = await client.listTools();
console.log(JSON.stringify(tools.map((tool) => tool.name)));
for await (const line of createInterface({ input: process.stdin })) {
  const [name, given] = JSON.parse(line);
  /** @type {string[]} */
  const progress = [];
  const options = { onprogress: (/** @type {{ message: string }} */ note) => progress.push(note.message) };
  const result = await client.callTool({ name, arguments: given }, ...(isOld ? [undefined, options] : [options]));
  console.log(JSON.stringify({ ...result, progress }));
}
await client.close();
