// The official TypeScript MCP client with a person and a model behind it. Its arguments and lines are
// those of mcp_person.py. It also takes the lines ["changed", {}], which waits for a new list of
// tools, and ["abandon", params], which cancels a tool call at its first note of progress.

import { createInterface } from 'node:readline';

const [mode, url, key, name, binary] = process.argv.slice(2);
const isOld = mode === 'legacy';
// The two versions are loaded by name and differ in their types, so what they give is untyped here.
/** @param {string} old @param {string} current */
const from = (old, current) => import(`@modelcontextprotocol/${isOld ? `sdk/${old}.js` : current}`);
const { Client } = await from('client/index', 'client');
const { StreamableHTTPClientTransport } = await from('client/streamableHttp', 'client');
const { StdioClientTransport } = await from('client/stdio', 'client/stdio');
const types = await from('types', 'client');

/** @type {(value: object) => void} */
let announce;
const changed = new Promise((resolve) => (announce = resolve));
const client = new Client(
  { name: 'interop', version: '1.0.0' },
  {
    capabilities: { elicitation: { form: {} }, sampling: {} },
    listChanged: { tools: { onChanged: (/** @type {unknown} */ _, /** @type {object[]} */ tools) => announce({ tools }) } },
    ...(isOld ? {} : { versionNegotiation: { mode } }),
  },
);
/** @type {string[]} */
const asked = [];
client.setRequestHandler(isOld ? types.ElicitRequestSchema : 'elicitation/create', (/** @type {any} */ { params }) => {
  asked.push(params.message);
  /** @type {string[]} */
  const fields = params.requestedSchema.required;
  return { action: 'accept', content: Object.fromEntries(fields.map((field) => [field, name])) };
});
client.setRequestHandler(isOld ? types.CreateMessageRequestSchema : 'sampling/createMessage', (/** @type {any} */ { params }) => {
  asked.push(params.messages[0].content.text);
  return { role: 'assistant', model: 'mock', content: { type: 'text', text: `the model of ${name}` } };
});
await client.connect(
  binary
    ? new StdioClientTransport({ command: binary, args: ['mcp', 'stdio', '--server', url], env: { ATTACHE_KEY: key } })
    : new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${key}` } } }),
);

/** @param {object} params @param {object} [options] */
const callTool = (params, options) => client.callTool(params, ...(isOld ? [undefined, options] : [options]));
/** @type {Record<string, (params: object) => Promise<object>>} */
const methods = {
  'tools/list': () => client.listTools(),
  'tools/call': callTool,
  'prompts/list': () => client.listPrompts(),
  'prompts/get': (params) => client.getPrompt(params),
  'resources/list': () => client.listResources(),
  'resources/templates/list': () => client.listResourceTemplates(),
  'resources/read': (params) => client.readResource(params),
  'completion/complete': (params) => client.complete(params),
  changed: () => changed,
  abandon: (params) => {
    const stop = new AbortController();
    return callTool(params, { signal: stop.signal, onprogress: () => stop.abort() });
  },
};
console.log('{}');
for await (const line of createInterface({ input: process.stdin })) {
  const [method, params] = JSON.parse(line);
  const result = await methods[method](params).catch((error) => ({ error: error.message }));
  console.log(JSON.stringify({ ...result, asked: asked.splice(0) }));
}
await client.close();
