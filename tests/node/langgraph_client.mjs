// node langgraph_client.mjs URL SCENARIO: uses a server through LangGraph's JavaScript SDK, and prints what it saw.
import { Client } from "@langchain/langgraph-sdk";
import { getBranchContext } from "@langchain/langgraph-sdk/ui";

const [apiUrl, scenario] = process.argv.slice(2);
const client = new Client({ apiUrl, apiKey: null, callerOptions: { maxRetries: 0 } });
const { thread_id: thread } = await client.threads.create({ metadata: { scenario } });

const says = (content, id) => ({ messages: [{ type: "human", content, id }] });
const texts = (values) => values.messages.map((message) => message.content);
const replyIn = (parts) =>
  parts.flatMap(({ event, data }) => (event === "messages" && data[0].type !== "tool" ? data[0].content : [])).join("");

async function all(stream) {
  const parts = [];
  for await (const part of stream) parts.push(part);
  return parts;
}

const scenarios = {
  async stream() {
    let run;
    const options = { streamMode: ["values", "messages-tuple"], onRunCreated: (created) => (run = created.run_id) };
    const parts = await all(client.runs.stream(thread, "agent", { input: says("Hello.", "mine"), ...options }));
    const rejoined = await all(client.runs.joinStream(thread, run, { lastEventId: parts[1].id }));
    const values = await all(client.runs.joinStream(thread, run, { lastEventId: "-1", streamMode: ["values"] }));
    return {
      reply: replyIn(parts),
      firstId: (await client.threads.getState(thread)).values.messages[0].id,
      rest: parts.slice(2),
      rejoined,
      replayed: texts(values.findLast(({ event }) => event === "values").data),
    };
  },

  async approval() {
    const paused = await client.runs.wait(thread, "agent", { input: says("Tidy.") });
    const [{ id, value }] = paused.__interrupt__;
    const { status } = await client.threads.get(thread);
    const command = { resume: { [id]: { decisions: [{ type: "approve" }] } } };
    const parts = await all(client.runs.stream(thread, "agent", { command, streamMode: "messages-tuple" }));
    return { tool: value.action_requests[0].name, status, reply: replyIn(parts) };
  },

  async edit() {
    for (const text of ["One.", "Two."]) await client.runs.wait(thread, "echo", { input: says(text) });
    const [newest] = await client.threads.getHistory(thread, { limit: 1 });
    const before = { configurable: newest.parent_checkpoint };
    const [{ checkpoint }] = await client.threads.getHistory(thread, { before });
    return {
      then: texts((await client.threads.getState(thread, checkpoint)).values),
      edited: texts(await client.runs.wait(thread, "echo", { input: says("2."), checkpoint })),
    };
  },

  async branches() {
    for (const text of ["One.", "Two."]) await client.runs.wait(thread, "echo", { input: says(text) });
    const [, { parent_checkpoint: checkpoint }] = await client.threads.getHistory(thread);
    const parts = await all(client.runs.stream(thread, "echo", { input: says("2."), checkpoint }));
    // What the React hook shows, and what it offers to switch to.
    const history = await client.threads.getHistory(thread);
    const shown = getBranchContext("", history);
    const { branchOptions } = shown.branchByCheckpoint[shown.threadHead.checkpoint.checkpoint_id];
    const other = getBranchContext(branchOptions[0], history).threadHead;
    const input = says("Three.");
    return {
      undone: parts.find(({ event }) => event === "rewind").data.undone_turns,
      branches: branchOptions.length,
      shown: texts(shown.threadHead.values),
      returned: texts(await client.runs.wait(thread, "echo", { input, checkpoint: other.checkpoint })),
    };
  },

  async cancel() {
    const { run_id: run } = await client.runs.create(thread, "agent", { input: says("Go on.") });
    const second = client.runs.create(thread, "agent", { input: says("And this."), multitaskStrategy: "reject" });
    const refused = await second.catch((error) => error.status);
    await client.runs.cancel(thread, run, true);
    return { refused, runs: await client.runs.list(thread, { select: ["status"] }) };
  },

  async batch() {
    const payload = { assistantId: "echo", input: says("Hello."), onCompletion: "keep" };
    const [run] = await client.runs.createBatch([payload]);
    await client.runs.join(run.thread_id, run.run_id);
    return texts((await client.threads.get(run.thread_id)).values);
  },

  async find() {
    await client.runs.wait(thread, "echo", { input: says("Hello.") });
    await client.threads.update(thread, { metadata: { title: "A greeting" } });
    const metadata = { scenario, graph_id: "echo" };
    const [found] = await client.threads.search({ metadata, sortBy: "updated_at" });
    const [assistant] = await client.assistants.search({ graphId: "echo" });
    await client.threads.delete(thread);
    return {
      found: [found.metadata.title, ...texts(found.values)],
      assistant: (await client.assistants.get(assistant.assistant_id)).name,
      left: await client.threads.count({ metadata }),
    };
  },
};

console.log(JSON.stringify(await scenarios[scenario]()));
