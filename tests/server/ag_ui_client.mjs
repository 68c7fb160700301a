// The real AG-UI client, driven by one line of JSON for each run. It keeps its threads, as a page would.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { HttpAgent } = createRequire(`${process.env.FERRULE_TEST_AG_UI}/`)("@ag-ui/client");
const threads = new Map();
console.error = console.warn = () => {};

for await (const line of createInterface({ input: process.stdin })) {
  const { url, token, thread, say, results, ...parameters } = JSON.parse(line);
  const key = `${token} ${thread}`;
  if (!threads.has(key)) threads.set(key, new HttpAgent({ url, threadId: thread, headers: { Authorization: `Bearer ${token}` } }));
  const agent = threads.get(key);
  agent.url = url;
  for (const [toolCallId, content] of Object.entries(results ?? {})) {
    agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content });
  }
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  const events = [];
  const error = await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) }).then(() => null, String);
  console.log(JSON.stringify({ events, error, messages: agent.messages, state: agent.state }));
}
