// A shop's support agent. POST /chat takes {input, session_id} and answers {reply}.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import OpenAI from "openai";

const LOGISTICS_URL = process.env.LOGISTICS_URL ?? "https://logistics.example.com";
const MAX_STEPS = 8;
const PROMPT = "You are a shop's support agent. Look an order up before you say where it is.";
const TOOLS = [
  {
    type: "function",
    function: {
      name: "query_logistics",
      description: "Where an order's parcel is.",
      parameters: { type: "object", properties: { order_id: { type: "string" } }, required: ["order_id"] },
    },
  },
];

const client = new OpenAI();
const sessions = new Map();

async function queryLogistics(call) {
  try {
    const { order_id } = JSON.parse(call.function.arguments);
    const response = await fetch(`${LOGISTICS_URL}/orders/${encodeURIComponent(order_id)}`, {
      signal: AbortSignal.timeout(5000),
    });
    return response.ok ? await response.text() : `error: HTTP ${response.status}`;
  } catch (error) {
    return `error: ${error.message}`;
  }
}

async function answer(input, sessionId) {
  const messages = sessions.get(sessionId) ?? [{ role: "system", content: PROMPT }];
  sessions.set(sessionId, messages);
  messages.push({ role: "user", content: input });
  for (let step = 0; step < MAX_STEPS; step++) {
    const completion = await client.chat.completions.create({ model: "gpt-4o-mini", messages, tools: TOOLS });
    const message = completion.choices[0].message;
    messages.push(message);
    if (!message.tool_calls?.length) return message.content;
    for (const call of message.tool_calls) {
      messages.push({ role: "tool", tool_call_id: call.id, content: await queryLogistics(call) });
    }
  }
  throw new Error(`no answer after ${MAX_STEPS} steps`);
}

createServer(async (request, response) => {
  const send = (status, body) => response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  if (request.url === "/health") return send(200, {});
  try {
    const { input, session_id } = await json(request);
    send(200, { reply: await answer(input, session_id) });
  } catch (error) {
    send(500, { error: error.message });
  }
}).listen(process.env.PORT ?? 3000, "127.0.0.1");
