// The reference "everything" server on loopback, which its own launcher does not offer: `mcp_everything.mjs PORT`.
// It speaks Streamable HTTP at /mcp, and the older HTTP+SSE at /sse.

import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';

import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
// @ts-expect-error It ships no types.
import { createServer as everything } from '@modelcontextprotocol/server-everything/dist/server/index.js';

const sessions = new Map();

/** @param {SSEServerTransport | StreamableHTTPServerTransport} transport */
async function connected(transport) {
  await everything().server.connect(transport);
  return transport;
}

function openSession() {
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => void sessions.set(id, transport),
  });
  return connected(transport);
}

createServer(async (request, response) => {
  const { pathname, searchParams } = new URL(request.url ?? '', 'http://127.0.0.1');
  if (pathname === '/mcp') {
    const transport = sessions.get(request.headers['mcp-session-id']) ?? (await openSession());
    await transport.handleRequest(request, response);
  } else if (pathname === '/sse' && request.method === 'GET') {
    const transport = new SSEServerTransport('/message', response);
    sessions.set(transport.sessionId, transport);
    await connected(transport);
  } else if (pathname === '/message') {
    await sessions.get(searchParams.get('sessionId')).handlePostMessage(request, response);
  } else {
    response.writeHead(pathname === '/ready' ? 200 : 404).end();
  }
}).listen(Number(process.argv[2]), '127.0.0.1');
