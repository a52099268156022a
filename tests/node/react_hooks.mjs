// Drives one of LangGraph's React hooks through a scenario, and prints what it showed as JSON.
// Usage: node react_hooks.mjs URL SCENARIO
import * as current from "@langchain/react";
import { Client } from "@langchain/langgraph-sdk";
import * as older from "@langchain/langgraph-sdk/react";
import { createElement } from "react";
import { create } from "react-test-renderer";

const [apiUrl, scenario] = process.argv.slice(2);
const client = new Client({ apiUrl, apiKey: null });
const says = (content) => ({ messages: [{ type: "human", content }] });
const textOf = (message) => message.text ?? message.content;
const texts = (messages) => messages.map(textOf);

/** Renders a component that calls `useHook`. `now` is what that last returned. */
async function mount(useHook) {
  const page = {
    async until(condition) {
      for (let waited = 0; !(page.now && condition(page.now)); waited += 10) {
        if (waited > 60_000) {
          const { messages = [], isLoading, error } = page.now ?? {};
          throw new Error(`Never ${condition}: ${JSON.stringify([texts(messages), isLoading, String(error)])}`);
        }
        await new Promise((resolve) => setTimeout(resolve, 10));
      }
      return page.now;
    },
    shows: (text) => page.until((stream) => stream.messages.some((message) => textOf(message) === text)),
    endsWith: (text) => page.until((stream) => !stream.isLoading && texts(stream.messages).at(-1) === text),
  };
  function Page() {
    page.now = useHook();
    return null;
  }
  const root = create(createElement(Page));
  page.close = () => root.unmount();
  await page.until(() => true);
  return page;
}

const open = (assistantId, more) => mount(() => current.useStream({ apiUrl, assistantId, ...more }));
const openOlder = (assistantId, more) =>
  mount(() => {
    const stream = older.useStream({ apiUrl, assistantId, ...more });
    void stream.messages; // It asks for the stream modes of what a component reads.
    return stream;
  });

const scenarios = {
  async quickStart() {
    const page = await open("echo");
    await page.now.submit(says("One."));
    await page.endsWith("You said: One.");
    await page.now.submit(says("Two."));
    const { messages, threadId } = await page.endsWith("You said: Two.");
    const again = await open("echo", { threadId });
    await again.endsWith("You said: Two.");
    await again.now.submit(says("Three."));
    return { shown: texts(messages), reopened: texts((await again.endsWith("You said: Three.")).messages) };
  },

  async toolsAndSubagents() {
    const page = await open("agent");
    await page.now.submit(says("Go."));
    const stream = await page.endsWith("Done.");
    const [subagent] = stream.subagents.values();
    const card = await mount(() => ({
      messages: current.useMessages(page.now, subagent),
      calls: current.useToolCalls(page.now, subagent),
    }));
    await card.shows("Seen.");
    await card.until(({ calls }) => calls[0]?.status === "finished");
    return {
      types: stream.messages.map((message) => message.type),
      calls: stream.toolCalls.map((call) => [call.name, call.status]),
      subagent: [subagent.name, subagent.status, subagent.taskInput],
      inner: card.now.messages.map((message) => message.type),
      innerCalls: card.now.calls.map((call) => call.name),
    };
  },

  async approvals() {
    const page = await open("agent");
    await page.now.submit(says("Tidy."));
    const { interrupt, threadId } = await page.until((stream) => stream.interrupt && !stream.isLoading);
    const editedAction = { name: "delete", args: { file_path: "/keys.env" } };
    await page.now.respond({ decisions: [{ type: "edit", editedAction }] });
    await page.until((stream) => stream.interrupt && stream.interrupt.id !== interrupt.id && !stream.isLoading);
    page.close();
    const again = await open("agent", { threadId });
    await again.until((stream) => stream.getThread()?.interrupted && stream.interrupt && !stream.isLoading);
    await again.now.respond({ decisions: [{ type: "reject", message: "No." }] });
    const { interrupts } = await again.endsWith("Done.");
    const files = await (await fetch(`${apiUrl}/threads/${threadId}/files`)).json();
    return { asked: interrupt.value.action_requests[0].args, left: interrupts.length, files };
  },

  async reloadAndStop() {
    const page = await open("agent");
    void page.now.submit(says("Wait."));
    const { threadId } = await page.shows("partly");
    const again = await open("agent", { threadId });
    await again.shows("partly");
    const reloaded = texts((await again.until((stream) => stream.isLoading)).messages);
    await page.now.stop();
    await again.until((stream) => !stream.isLoading);
    await page.now.submit(says("Again."));
    await again.endsWith("Back.");
    const runs = await client.runs.list(threadId);
    return {
      reloaded,
      shown: texts((await page.endsWith("Back.")).messages),
      runs: runs.map((run) => run.status),
    };
  },

  async edit() {
    const page = await open("echo");
    await page.now.submit(says("One."));
    await page.endsWith("You said: One.");
    await page.now.submit(says("Two."));
    const { messages } = await page.endsWith("You said: Two.");
    const { now } = await mount(() => current.useMessageMetadata(page.now, messages[2].id));
    await page.now.submit(says("2."), { forkFrom: now.parentCheckpointId });
    return texts((await page.endsWith("You said: 2.")).messages);
  },

  async failure() {
    const page = await open("agent");
    await page.now.submit(says("Go."));
    return (await page.until((stream) => stream.error && !stream.isLoading)).error.message;
  },

  async olderTools() {
    const page = await openOlder("agent");
    const states = new Set();
    const watching = page.until((stream) => {
      for (const call of stream.toolProgress) states.add(`${call.name} ${call.state}`);
      return stream.interrupt && !stream.isLoading;
    });
    await page.now.submit(says("Tidy."));
    await watching;
    await page.now.submit(null, { command: { resume: { decisions: [{ type: "approve" }] } } });
    const { messages } = await page.endsWith("Done.");
    return { types: messages.map((message) => message.type), listed: states.has("ls completed") };
  },

  async olderSubagents() {
    const page = await openOlder("agent", { filterSubagentMessages: true });
    await page.until((stream) => stream.subagents);
    await page.now.submit(says("Go."), { streamSubgraphs: true });
    const stream = await page.endsWith("Done.");
    const [subagent] = stream.subagents.values();
    return { count: stream.messages.length, status: subagent.status, last: texts(subagent.messages).at(-1) };
  },

  async olderBranches() {
    const page = await openOlder("echo", { fetchStateHistory: true });
    await page.now.submit(says("One."));
    await page.endsWith("You said: One.");
    await page.now.submit(says("Two."));
    const about = (stream) => stream.getMessagesMetadata(stream.messages[2]);
    const before = await page.endsWith("You said: Two.");
    await page.now.submit(says("2."), { checkpoint: about(before).firstSeenState.parent_checkpoint });
    const edited = await page.endsWith("You said: 2.");
    const shown = texts(edited.messages);
    const { branch, branchOptions } = about(edited);
    edited.setBranch(branchOptions.find((other) => other !== branch));
    return { shown, switched: texts((await page.endsWith("You said: Two.")).messages) };
  },
};

console.log(JSON.stringify(await scenarios[scenario]()));
process.exit();
