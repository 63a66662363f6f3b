// 27 calls: two embeddings, and for each of five models two in parallel, a stream and a streamed tool loop.
import { readFileSync } from "node:fs";
import { embed, generateText, stepCountIs, streamText, tool } from "ai";
import { anthropic } from "@ai-sdk/anthropic";
import { google } from "@ai-sdk/google";
import { openai } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { z } from "zod";

const prompt = readFileSync(0, "utf8");
const [texts, toolArguments, vectors] = [[], [], []];
const save = tool({
  inputSchema: z.object({ questions: z.array(z.string()) }),
  execute: async (input) => toolArguments.push(input) && "ok",
});
// This URL and Google's are fixed.
const baseURL = "https://openrouter.ai/api/v1";
const openrouter = createOpenAICompatible({ name: "openrouter", baseURL, apiKey: process.env.OPENROUTER_API_KEY });

for (const model of [openai.embedding("text-embedding-3-small"), google.embedding("gemini-embedding-001")]) {
  vectors.push((await embed({ model, value: prompt })).embedding);
}
for (const model of [
  openai("gpt-4.1-mini"),
  openai.chat("gpt-4.1-mini"),
  anthropic("claude-haiku-4-5"),
  google("gemini-2.5-flash"),
  openrouter("openai/gpt-4.1-mini"),
]) {
  const results = await Promise.all([generateText({ model, prompt }), generateText({ model, prompt })]);
  texts.push(...results.map((result) => result.text), await streamText({ model, prompt }).text);
  texts.push(await streamText({ model, prompt, tools: { save }, stopWhen: stepCountIs(5) }).text);
}
console.log(JSON.stringify({ texts, arguments: toolArguments, vectors }));
