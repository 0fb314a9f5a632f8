// An MCP server with sessions, on version 1 of the official TypeScript SDK: `mcp_server.mjs PORT`.

import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { z } from 'zod';

const sessions = new Map();

async function openSession() {
  const server = new McpServer({ name: 'calculator', version: '1.0.0' });
  const definition = {
    description: 'Adds two numbers.',
    inputSchema: { a: z.number(), b: z.number() },
    outputSchema: { result: z.number() },
  };
  server.registerTool('add', definition, async ({ a, b }, { _meta, sendNotification }) => {
    // The gateway always asks for progress.
    const { progressToken } = /** @type {{ progressToken: string | number }} */ (_meta);
    const params = { progressToken, progress: 1, total: 2, message: 'carrying' };
    await sendNotification({ method: 'notifications/progress', params });
    await sleep(200);
    return { content: [{ type: 'text', text: `${a + b}` }], structuredContent: { result: a + b } };
  });
  let count = 0;
  server.registerTool('count', { description: 'Counts calls in this session.' }, () => ({
    content: [{ type: 'text', text: `${++count}` }],
  }));
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => void sessions.set(id, transport),
  });
  await server.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  if (request.url === '/ready') return response.end();
  const transport = sessions.get(request.headers['mcp-session-id']) ?? (await openSession());
  await transport.handleRequest(request, response);
}).listen(Number(process.argv[2]), '127.0.0.1');
