// Asks each line of its input as Vercel's AI SDK does, and prints a line for what came of it.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [modules, baseURL, apiKey, seconds] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const { generateText } = require("ai");
const { createOpenAICompatible } = require("@ai-sdk/openai-compatible");

// The SDK has no timeout of its own for an attempt, so one is reported as a broken connection.
async function fetchInTime(url, options) {
  try {
    return await fetch(url, { ...options, signal: AbortSignal.timeout(seconds * 1000) });
  } catch (cause) {
    throw new TypeError("fetch failed", { cause });
  }
}

const provider = createOpenAICompatible({ name: "callsheet", baseURL, apiKey, fetch: fetchInTime });
for await (const prompt of createInterface({ input: process.stdin })) {
  try {
    const { response } = await generateText({ model: provider("desk"), prompt, maxRetries: 5 });
    console.log(JSON.stringify({ id: response.id.replace("chatcmpl-", "") }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
