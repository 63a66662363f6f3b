// Builds the DOM for one survey. Survey text is inserted only as text nodes, never as HTML.
const BASE = 0;
const HEAD = 1;
const SIDE_LABELS = ["Old", "New"];

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

// Creates an element whose text direction follows its content, for right-to-left languages.
function createAutoDirectionElement(tag, className, ...children) {
  return Object.assign(createElement(tag, className, ...children), { dir: "auto" });
}

// Creates the element for a text in which a search marks its matches.
const renderText = (text) => createElement("span", "searchable", text);

// `texts` holds the reply's text, split in two if the error has a position.
function renderReplyText(texts) {
  const [beforeError, afterError] = texts.map(renderText);
  const errorMarker = createElement("b", "error-marker", "▶");
  return createElement("pre", "", beforeError, ...(afterError ? [errorMarker, afterError] : []));
}

function renderInvalidReply({ reason, message, excerpt, whole, isWholeOmitted }) {
  return [
    createElement("h4", "fault-message", `Invalid: ${reason}`),
    message ? createElement("p", "", message) : "",
    excerpt.join("") ? renderReplyText(excerpt) : "",
    whole ? createElement("details", "whole-reply", createElement("summary", "", "The whole reply"), renderReplyText(whole)) : "",
    isWholeOmitted ? createElement("p", "muted", "The whole reply is left out, because this page reached its size limit.") : "",
  ];
}

function renderOptions(options, correctIndexes = []) {
  const items = options.map((option, index) => correctIndexes.includes(index)
    ? createElement("b", "correct", renderText(option), " ✓ correct")
    : renderText(option));
  return createAutoDirectionElement("div", "muted", ...items.flatMap((item) => [" · ", item]).slice(1));
}

function renderSurvey(data, { title = "No title", questions, omittedCount, faults = [] }) {
  // A `position` of null selects the faults of the whole survey.
  const renderFaults = (position) => faults.filter((fault) => fault[1] === position).map(([name, , excerpt]) => {
    const message = createElement("p", "fault-message", `Has ${data.faults[name]}: `, createElement("bdi", "", excerpt));
    return Object.assign(message, { dir: "ltr" });
  });
  const items = questions.map((questionIndex, position) => {
    const [text, kind, options, correctIndexes] = data.questions[questionIndex];
    const labels = [createElement("bdi", "kind", kind), renderOptions(options, correctIndexes)];
    return createAutoDirectionElement("li", "", renderText(text), " ", ...labels, ...renderFaults(position));
  });
  return [
    createAutoDirectionElement("h4", "", renderText(title)),
    ...renderFaults(null),
    createElement("ol", "", ...items),
    omittedCount ? createElement("p", "muted", `… and ${omittedCount} more questions`) : "",
  ];
}

function renderPrompt({ id, prompt }) {
  if (!prompt && !id) return "";
  const idLabel = id ? createElement("bdi", "muted", prompt ? " · " : "", renderText(id)) : "";
  return createAutoDirectionElement("blockquote", "", renderText(prompt ?? ""), idLabel);
}

// `rowIndex` is undefined past the end of the shorter side, which gets an empty cell.
function renderCard(data, side, rowIndex, feature) {
  if (rowIndex === undefined) return createElement("div", "");
  const { rows, values } = data.sides[side];
  const row = rows[rowIndex];
  const heading = `${SIDE_LABELS[side]} · ${data.features[feature]}: ${values[feature][rowIndex] ?? "none"}`;
  const body = row.invalid ? renderInvalidReply(row.invalid) : renderSurvey(data, row);
  return createElement("div", "survey", createElement("p", "side", heading), data.paired ? "" : renderPrompt(row), ...body);
}
