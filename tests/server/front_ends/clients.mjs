// Drives the real JavaScript clients. Each line of input is an action, and each line of output is
// what the user then sees, with the events that came over the wire.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(`${process.argv[2]}/`);
const ai = require("ai");
const { HttpAgent } = require("@ag-ui/client");
const { createOpenAI } = require("@ai-sdk/openai");

const WHERE = { type: "object", properties: { who: { type: "string" } } };
const TOOLS = [{ name: "where", description: "Find a person.", parameters: WHERE }];
const BASE = "http://server.invalid";
globalThis.AI_SDK_LOG_WARNINGS = false;
console.error = console.warn = (...words) => now.warnings.push(words.join(" ").slice(0, 300));
let now; // the action under way

async function wire(url, init = {}) {
  const headers = new Headers(init.headers);
  headers.set("authorization", `Bearer ${now.key}`);
  const body = now.forge ? init.body.replaceAll(...now.forge) : init.body;
  const response = await fetch(url.replace(BASE, now.url), { ...init, headers, body });
  if (!response.body) return response;
  const seen = now.bodies, place = seen.push("") - 1, decoder = new TextDecoder();
  const copy = new TransformStream({
    transform(bytes, next) {
      seen[place] += decoder.decode(bytes, { stream: true });
      next.enqueue(bytes);
    },
  });
  return new Response(response.body.pipeThrough(copy), response);
}

class UseChat extends ai.AbstractChat {
  constructor({ id, body, headers, messages = [] }) {
    const changed = () => now.stop && this.view().text && this.stop();
    const state = {
      status: "ready",
      messages,
      snapshot: structuredClone,
      pushMessage: (one) => changed((state.messages = [...state.messages, structuredClone(one)])),
      popMessage: () => (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (n, one) => changed((state.messages = state.messages.with(n, structuredClone(one)))),
    };
    const options = { api: `${BASE}/api/ai-sdk`, fetch: wire, headers, body: { tools: TOOLS, ...body } };
    super({
      id,
      state,
      transport: new ai.DefaultChatTransport(options),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat),
      onToolCall: ({ toolCall }) => {
        now.ran.push(toolCall.toolName);
        this.addToolOutput({ tool: toolCall.toolName, toolCallId: toolCall.toolCallId, output: "Paris" });
      },
    });
  }
  get parts() {
    return this.lastMessage?.role === "assistant" ? this.lastMessage.parts : [];
  }
  send = ({ text, files }) => this.sendMessage({ text, files });
  again = () => this.regenerate();
  resume = () => this.resumeStream();
  poll = () => this.resumeStream({ headers: { "last-event-id": this.lastMessage.metadata.cursor } });
  edit = ({ text }) => this.sendMessage({ text, messageId: this.messages[0].id });
  async decide({ approved }) {
    for (const { state, approval } of this.parts) {
      if (state === "approval-requested") await this.addToolApprovalResponse({ id: approval.id, approved });
    }
    // The client sends the decisions by itself, and gives nothing to wait on.
    do await new Promise((wake) => setTimeout(wake, 20));
    while (["submitted", "streaming"].includes(this.status));
  }
  view() {
    const of = (type) => this.parts.filter((part) => part.type === type);
    const calls = of("dynamic-tool");
    return {
      text: of("text").map((part) => part.text).join(""),
      reasoning: of("reasoning").map((part) => part.text).join(""),
      calls: calls.filter((call) => call.state.startsWith("output")).map((call) => call.toolName),
      approvals: calls.filter((call) => call.state === "approval-requested").map((call) => call.toolName),
      error: this.error?.message,
      messages: this.messages,
    };
  }
  check = () => ai.validateUIMessages({ messages: this.messages.filter((one) => one.parts.length) });
}

class AgUi {
  constructor({ id }) {
    this.agent = new HttpAgent({ url: `${BASE}/api/ag-ui`, threadId: id, fetch: wire });
  }
  get turn() {
    const { messages } = this.agent;
    return messages.slice(messages.findLastIndex((one) => one.role === "user") + 1);
  }
  get calls() {
    const answered = new Set(this.turn.map((one) => one.toolCallId));
    const calls = this.turn.flatMap((one) => one.toolCalls ?? []);
    return calls.map(({ id, function: { name } }) => ({ id, name, isOpen: !answered.has(id) }));
  }
  async run(resume) {
    let outcome;
    this.error = undefined;
    await this.agent.runAgent({ tools: TOOLS, resume }, {
      onRunErrorEvent: ({ event }) => void (this.error = event.message),
      onRunFinishedEvent: ({ event }) => void (outcome = event.outcome),
      onTextMessageContentEvent: () => void (now.stop && this.agent.abortRun()),
    });
    // As the specification says, each call with no result in a successful run is the client's.
    const open = outcome?.type === "success" ? this.calls.filter((call) => call.isOpen) : [];
    for (const { id, name } of open) {
      now.ran.push(name);
      this.agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId: id, content: "Paris" });
    }
    if (open.length) await this.run();
  }
  send({ text }) {
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content: text });
    return this.run();
  }
  again() {
    this.agent.setMessages(this.agent.messages.slice(0, this.agent.messages.length - this.turn.length));
    return this.run();
  }
  resolve = ({ entry }) => this.run(this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...entry })));
  decide = ({ approved }) => this.resolve({ entry: { status: "resolved", payload: { approved } } });
  view() {
    const said = (role) => this.turn.filter((one) => one.role === role).map((one) => one.content ?? "").join("");
    const asked = this.agent.pendingInterrupts.map((one) => one.toolCallId);
    return {
      text: said("assistant"),
      reasoning: said("reasoning"),
      calls: this.calls.filter((call) => !call.isOpen && call.name !== "where").map((call) => call.name),
      approvals: this.calls.filter((call) => asked.includes(call.id)).map((call) => call.name),
      error: this.error,
      messages: this.agent.messages,
      interrupts: this.agent.pendingInterrupts,
    };
  }
}

class OpenAiProvider {
  model = createOpenAI({ baseURL: `${BASE}/v1`, apiKey: "unused", fetch: wire }).responses("desk");
  messages = [];
  async run() {
    const seen = (this.seen = { text: "", reasoning: "", calls: [], approvals: [] });
    const execute = async () => (now.ran.push("where"), "Paris");
    const stop = new AbortController();
    const result = ai.streamText({
      model: this.model,
      messages: this.messages,
      tools: { where: ai.tool({ inputSchema: ai.jsonSchema(WHERE), execute }) },
      stopWhen: ai.stepCountIs(5),
      abortSignal: stop.signal,
      onError() {},
    });
    this.asked = [];
    for await (const part of result.fullStream) {
      if (part.type === "error") seen.error = part.error.message ?? JSON.stringify(part.error);
      if (part.type === "text-delta") seen.text += part.text;
      if (part.type === "text-delta" && now.stop) stop.abort();
      if (part.type === "reasoning-delta") seen.reasoning += part.text;
      if (part.type === "tool-result" && part.providerExecuted) seen.calls.push(part.toolName.slice(4));
      if (part.type === "tool-approval-request") {
        seen.approvals.push(part.toolCall.toolName.slice(4));
        this.asked.push(part.approvalId);
      }
    }
    if (!seen.error && !now.stop) this.messages.push(...(await result.responseMessages));
  }
  send({ text }) {
    this.messages.push({ role: "user", content: text });
    return this.run();
  }
  again() {
    this.messages.length = this.messages.findLastIndex((one) => one.role === "user") + 1;
    return this.run();
  }
  decide({ approved }) {
    const response = { type: "tool-approval-response", approved, providerExecuted: true };
    this.messages.push({ role: "tool", content: this.asked.map((approvalId) => ({ ...response, approvalId })) });
    return this.run();
  }
  view = () => this.seen;
}

const KINDS = { useChat: UseChat, "ag-ui": AgUi, "@ai-sdk/openai": OpenAiProvider };
let client;
for await (const line of createInterface({ input: process.stdin })) {
  now = { ...JSON.parse(line), ran: [], bodies: [], warnings: [] };
  let failure = {};
  try {
    if (now.action === "open") client = new KINDS[now.kind](now);
    else await client[now.action](now).then(() => client.check?.());
  } catch (error) {
    failure = { error: error.message };
  }
  const { ran, bodies, warnings } = now;
  console.log(JSON.stringify({ ...client.view(), ...failure, ran, bodies, warnings }));
}
