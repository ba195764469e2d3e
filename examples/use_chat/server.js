// Your app's back end. It holds callsheet's keys, and says who the user is. The browser does neither.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { pipeline } from "node:stream/promises";

import { buildSync } from "esbuild";

const { CUSTOMER_KEY, MANAGER_KEY, CALLSHEET_URL = "http://127.0.0.1:8000", PORT = 3000 } = process.env;
if (!CUSTOMER_KEY || !MANAGER_KEY) throw new Error("Set CUSTOMER_KEY and MANAGER_KEY. See docs/front-ends.md.");

const here = import.meta.dirname;
const page = readFileSync(`${here}/index.html`);
const bundling = { entryPoints: [`${here}/page.jsx`], jsx: "automatic", format: "esm", bundle: true, minify: true };
const script = buildSync({ ...bundling, write: false }).outputFiles[0].contents;

// Put your own sign-in here. In this demo each browser is a new user, and `/?customer` is no manager.
function signedIn(request, response) {
  const id = request.headers.cookie?.match(/\bsession=([\w-]{36})/)?.[1] ?? randomUUID();
  response.setHeader("set-cookie", `session=${id}; Path=/; HttpOnly; SameSite=Strict`);
  return { id, isManager: !request.headers.referer?.endsWith("?customer") };
}

// This function and its path in `route` are all that callsheet needs of a back end.
async function forward(request, response, user, path) {
  const reply = await fetch(CALLSHEET_URL + path, {
    method: request.method,
    headers: {
      authorization: `Bearer ${user.isManager ? MANAGER_KEY : CUSTOMER_KEY}`,
      "x-callsheet-user": encodeURIComponent(user.id),
      "content-type": request.headers["content-type"] ?? "",
      "last-event-id": request.headers["last-event-id"] ?? "",
    },
    ...(request.method === "POST" && { body: request, duplex: "half" }),
  });
  await pipeline(reply.body ?? [], response.writeHead(reply.status, Object.fromEntries(reply.headers)));
}

async function route(request, response) {
  const user = signedIn(request, response);
  const path = new URL(request.url, "http://app").pathname;
  if (/^\/api\/ai-sdk(\/[\w-]+\/stream)?$/.test(path)) return forward(request, response, user, path);
  switch (path) {
    case "/":
      return response.writeHead(200, { "content-type": "text/html; charset=utf-8" }).end(page);
    case "/page.js":
      return response.writeHead(200, { "content-type": "text/javascript" }).end(script);
    case "/me":
      return response.writeHead(200).end(JSON.stringify({ mayApprove: user.isManager }));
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
