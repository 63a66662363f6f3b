// Parses a search, and finds its matches. Case, spacing and the style of quotation marks are ignored.
// A word matches anywhere. A "phrase" matches whole words within one text, and survey:"phrase" skips the user prompt.
const QUERY_TERM = /(survey:)?"([^"]+)"|(?<!\S)'(.+?)'(?!\S)|[^\s"]+/g;
// Words are those of metrics/words.py, so that a phrase of the report matches the surveys in which it was counted.
const UNSPACED_LETTER = String.raw`[\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}\p{sc=Laoo}\p{sc=Khmr}\p{sc=Mymr}ー]`;
const LETTER = String.raw`[[\p{L}\p{M}\p{N}]--${UNSPACED_LETTER}]`;
const JOINER = String.raw`['\-‐\u200C\u200D]`;
const WORD = new RegExp(String.raw`(${UNSPACED_LETTER}\p{M}*)|${LETTER}+(?:${JOINER}${LETTER}+)*`, "gv");

// The round trip through upper case folds ß to ss, as Python's `casefold` does.
const normalizeText = (text) => text.normalize("NFKC").toUpperCase().toLowerCase().replaceAll("ς", "σ")
  .replace(/[‘’ʼ]/g, "'").replace(/[“”„«»]/g, '"').replace(/\s+/g, " ");
const createLiteralPattern = (text) => new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "g");

function createPhrasePattern(phrase) {
  // The lookbehind follows the word, so that the engine can skip ahead to the word's first letter.
  const words = [...phrase.matchAll(WORD)].map(([word, unspacedWord]) =>
    unspacedWord ?? `${word}(?<!${LETTER}${JOINER}?${word})(?!${JOINER}?${LETTER})`);
  return words.length ? new RegExp(words.join(String.raw`[^\p{L}\p{N}\n]*`), "gv") : createLiteralPattern(phrase);
}

class Query {
  constructor(input) {
    this.text = normalizeText(input).trim();
    this.terms = [...this.text.matchAll(QUERY_TERM)].map(([word, surveyPrefix, phrase, singleQuotedPhrase]) => ({
      pattern: phrase ?? singleQuotedPhrase ? createPhrasePattern(phrase ?? singleQuotedPhrase) : createLiteralPattern(word),
      field: surveyPrefix ? "survey" : "all",
    }));
    this.isOneTerm = this.terms.length === 1;
    this.unquotedText = this.isOneTerm ? this.text.replace(/^["']|["']$/g, "") : this.text;
  }

  // Returns 0 if `rows`, the texts of one row or of a pair, do not match. A closer match has a higher score.
  scoreRows(rows) {
    if (!this.text) return 1;
    const isPrompt = ({ prompt }) =>
      prompt === this.unquotedText || (prompt.length > 1000 && prompt.endsWith("...") && this.text.startsWith(prompt.slice(0, -3)));
    if (rows.some(isPrompt)) return 4;
    if (!this.isOneTerm && rows.some(({ prompt }) => prompt.includes(this.text))) return 3;
    if (!this.isOneTerm && rows.some(({ all }) => all.includes(this.text))) return 2;
    const hasTerm = ({ pattern, field }) => rows.some((row) => row[field].search(pattern) >= 0);
    return this.terms.length && this.terms.every(hasTerm) ? 1 : 0;
  }

  // Marks the whole query in the searchable texts of `root` if any has it, and otherwise each term.
  markMatches(root) {
    if (!this.text) return;
    const nodes = [...root.querySelectorAll(".searchable")].map((element) => element.firstChild).filter(Boolean);
    const hasWholeQuery = !this.isOneTerm && nodes.some((node) => normalizeText(node.data).includes(this.text));
    const patterns = hasWholeQuery ? [createLiteralPattern(this.text)] : this.terms.map(({ pattern }) => pattern);
    for (const node of nodes) markPatterns(node, patterns);
  }
}

function markPatterns(textNode, patterns) {
  // Normalization changes lengths, so `owners` maps each offset in the normalized text to an index in `characters`.
  const characters = textNode.data.match(/\s+|\P{M}\p{M}*|\p{M}+/gu) ?? [];
  const normalizedCharacters = characters.map(normalizeText);
  const owners = normalizedCharacters.flatMap((text, index) => Array(text.length).fill(index));
  const normalizedText = normalizedCharacters.join("");
  const isMarked = characters.map(() => false);
  for (const match of patterns.flatMap((pattern) => [...normalizedText.matchAll(pattern)])) {
    isMarked.fill(true, owners[match.index], owners[match.index + match[0].length - 1] + 1);
  }
  const starts = [...characters.keys()].filter((index) => isMarked[index] !== isMarked[index - 1]);
  textNode.replaceWith(...starts.map((start, index) => {
    const text = characters.slice(start, starts[index + 1]).join("");
    return isMarked[start] ? createElement("mark", "", text) : text;
  }));
}
