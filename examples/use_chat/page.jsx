// A chat that shows the agent's calls, and asks for approvals. It talks only to server.js.
import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";

const saved = JSON.parse(sessionStorage.getItem("chat")) ?? { id: crypto.randomUUID(), messages: [] };
const transport = new DefaultChatTransport({ api: "/api/ai-sdk", body: { background: true } });
const { mayApprove } = await (await fetch("/me")).json();

function Chat() {
  const [text, setText] = useState(saved.messages.length ? "" : "For order 2, refund 8900 cents.");
  const { messages, status, error, sendMessage, regenerate, stop, resumeStream, addToolApprovalResponse } = useChat({
    ...saved,
    transport,
    resume: true, // After a reload, pick up the reply that is being written.
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  useEffect(() => sessionStorage.setItem("chat", JSON.stringify({ id: saved.id, messages })), [messages]);
  useEffect(() => void scrollTo(0, document.body.scrollHeight), [messages, error]);
  const isBusy = status === "submitted" || status === "streaming";

  // Someone else may end a wait, so keep asking whether the last message has gone on.
  const last = messages.at(-1)?.metadata;
  useEffect(() => {
    if (isBusy || last?.status !== "waiting") return;
    const timer = setInterval(() => resumeStream({ headers: { "last-event-id": last.cursor } }), 2000);
    return () => clearInterval(timer);
  }, [isBusy, last?.status, last?.cursor]);

  function send(event) {
    event.preventDefault();
    if (isBusy || !text.trim()) return;
    sendMessage({ text });
    setText("");
  }

  // The run outlives a hang-up, so Stop has to say that it is meant.
  function cancel() {
    stop();
    fetch(`/api/ai-sdk/${saved.id}/stream`, { method: "DELETE" });
  }

  return (
    <>
      <h1>Order support</h1>
      {messages.map(({ id, role, parts }) => (
        <article key={id} className={role}>
          {parts.map((part, n) => <Part key={n} part={part} decide={addToolApprovalResponse} />)}
        </article>
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form onSubmit={send}>
        <input aria-label="Message" value={text} onChange={(event) => setText(event.target.value)} autoFocus />
        <button className="main" disabled={isBusy}>Send</button>
        {isBusy
          ? <button type="button" onClick={cancel}>Stop</button>
          : <button type="button" onClick={() => regenerate()} disabled={!messages.length}>Regenerate</button>}
      </form>
    </>
  );
}

function Part({ part, decide }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type !== "dynamic-tool") return null;
  const { toolName, input, state, approval, output, errorText } = part;
  return (
    <section className={state}>
      <code>{toolName}({JSON.stringify(input)})</code>
      {state === "approval-requested" ? (
        <div>
          <span>{approval.requestReason}</span>
          {mayApprove ? (
            <>
              <button className="main" onClick={() => decide({ id: approval.id, approved: true })}>Approve</button>
              <button onClick={() => decide({ id: approval.id, approved: false })}>Deny</button>
            </>
          ) : (
            <small>This waits for a manager.</small>
          )}
        </div>
      ) : (
        <small>{state === "output-denied" ? "Denied." : (errorText ?? shown(output))}</small>
      )}
    </section>
  );
}

function shown(output = "…") {
  return typeof output === "string" ? output : JSON.stringify(output);
}

createRoot(document.querySelector("main")).render(<Chat />);
