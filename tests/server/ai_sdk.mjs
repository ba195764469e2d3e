// Asks the server as Vercel's AI SDK does, with its default retries, and prints what came of it.
import { createRequire } from "node:module";

const [modules, baseURL, apiKey] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const { generateText, streamText, jsonSchema, stepCountIs, tool } = require("ai");
const { createOpenAICompatible } = require("@ai-sdk/openai-compatible");
const model = createOpenAICompatible({ name: "callsheet", baseURL, apiKey })("desk");

async function ask(stream) {
  const ran = [];
  const execute = async (input) => (ran.push(input), "Paris");
  const inputSchema = jsonSchema({ type: "object", properties: { who: { type: "string" } } });
  const tools = { where: tool({ inputSchema, execute }) };
  const options = { model, prompt: "Go.", tools, stopWhen: stepCountIs(5) };
  try {
    if (!stream) return { ran, text: (await generateText(options)).text };
    let text = "";
    for await (const part of streamText({ ...options, onError() {} }).fullStream) {
      if (part.type === "error") throw part.error;
      if (part.type === "text-delta") text += part.text;
    }
    return { ran, text };
  } catch (error) {
    return { ran, error: error.message ?? error };
  }
}

console.log(JSON.stringify([await ask(false), await ask(true)]));
