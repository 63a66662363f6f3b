// A two-call generator on `fetch`. promptfoo passes the user prompt as an argument, surveygate on stdin.
import { readFileSync } from "node:fs";

async function callModel(promptName, userMessage) {
  const systemPrompt = readFileSync(new URL(promptName, import.meta.url), "utf8");
  const messages = [{ role: "system", content: systemPrompt }, { role: "user", content: userMessage }];
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}`, "content-type": "application/json" },
    body: JSON.stringify({ model: "gpt-6-luna", messages }),
  });
  return (await response.json()).choices[0].message.content;
}

const userPrompt = process.argv[2] ?? readFileSync(0, "utf8");
const outline = await callModel("outline.txt", userPrompt);
console.log(await callModel("questions.txt", `${userPrompt}\n\nOutline:\n${outline}`));
