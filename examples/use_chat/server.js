// Your app's back end. It holds callsheet's keys, and says who the user is. The browser does neither.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";

import { buildSync } from "esbuild";

const { CUSTOMER_KEY, MANAGER_KEY, CALLSHEET_URL = "http://127.0.0.1:8000", PORT = 3000 } = process.env;
if (!CUSTOMER_KEY || !MANAGER_KEY) throw new Error("Set CUSTOMER_KEY and MANAGER_KEY. See docs/front-ends.md.");
const BODY_BYTES = 4_000_000;

const here = import.meta.dirname;
const page = readFileSync(`${here}/index.html`);
const bundling = { entryPoints: [`${here}/page.jsx`], jsx: "automatic", bundle: true, minify: true };
const script = buildSync({ ...bundling, write: false }).outputFiles[0].contents;

// Put your own sign-in here. In this demo each browser is a new user, and every user is a manager.
function signedIn(request, response) {
  const id = request.headers.cookie?.match(/\bsession=([\w-]{36})/)?.[1] ?? randomUUID();
  response.setHeader("set-cookie", `session=${id}; Path=/; HttpOnly; SameSite=Strict`);
  return { id, isManager: true };
}

// Only the chat is passed on. The page may not choose the user, the instructions or the tools.
async function chatOf(request, user) {
  if (request.headers["content-type"] !== "application/json") throw new Error("Send JSON.");
  if (!(request.headers["content-length"] < BODY_BYTES)) throw new Error("The chat is too long.");
  const { id, messages, trigger, messageId } = JSON.parse(Buffer.concat(await request.toArray()));
  const said = messages.filter((message) => message.role !== "system");
  return JSON.stringify({ id, messages: said, trigger, messageId, user: user.id, background: true });
}

async function forward(request, response, user, path, body) {
  const hangUp = new AbortController();
  response.on("close", () => hangUp.abort());
  const reply = await fetch(CALLSHEET_URL + path, {
    method: request.method,
    headers: { authorization: `Bearer ${user.isManager ? MANAGER_KEY : CUSTOMER_KEY}` },
    body,
    signal: hangUp.signal,
  });
  if (!reply.ok) return response.writeHead(reply.status).end((await reply.json()).error.message);
  response.writeHead(reply.status, { "content-type": "text/event-stream", "cache-control": "no-store" });
  await pipeline(Readable.from(reply.body ?? []), response);
}

async function route(request, response) {
  const user = signedIn(request, response);
  const asked = `${request.method} ${request.url}`;
  const chat = asked.match(/^(?:GET|DELETE) \/api\/chat\/([\w-]+)\/stream$/)?.[1];
  if (chat) return forward(request, response, user, `/api/ai-sdk/${chat}/stream?user=${user.id}`);
  switch (asked) {
    case "POST /api/chat":
      return forward(request, response, user, "/api/ai-sdk", await chatOf(request, user));
    case "GET /":
      return response.writeHead(200, { "content-type": "text/html; charset=utf-8" }).end(page);
    case "GET /page.js":
      return response.writeHead(200, { "content-type": "text/javascript" }).end(script);
    default:
      return response.writeHead(404).end();
  }
}

const server = createServer((request, response) =>
  route(request, response).catch((error) => {
    if (response.headersSent) return response.destroy();
    response.writeHead(502).end(`The message could not be sent: ${error.message}`);
  }),
);
server.listen(PORT, "127.0.0.1", () => console.log(`Open http://127.0.0.1:${server.address().port}/`));
