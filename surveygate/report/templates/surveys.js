// Searches, filters, sorts and paginates one comparison's surveys.
// The display is a function of one value, the view: { search, subset, fault, feature, order, includesUncounted, page }.
const PAGE_SIZE = 3;
const SIDES_BY_NAME = { head: HEAD, base: BASE };
const listFaultNames = (row) =>
  (row.invalid ? ["invalid_reply", `invalid_reply:${row.invalid.description}`] : (row.faults ?? []).map(([name]) => name));
// The sort key of an old and a new value, by order. The largest key is first.
const CHANGE_KEYS = { change: (base, head) => Math.abs(head - base), rise: (base, head) => head - base, fall: (base, head) => base - head };

// Sorts by descending `getKey`, with NaN last.
function sortDescending(items, getKey) {
  const keyedItems = items.map((item) => [getKey(item), item]).map(([key, item]) => [Number.isNaN(key) ? -Number.MAX_VALUE : key, item]);
  return keyedItems.sort((a, b) => b[0] - a[0]).map(([, item]) => item);
}

// Unpaired rows have no partner, so this aligns rows of equal percentile, and sorts those pairs by `getKey`.
// Unlike the extremes of each side, they differ only if the distributions do. The remaining rows follow.
function sortByPercentile(indexesBySide, valuesBySide, getKey) {
  const rankedSides = indexesBySide.map((indexes, side) =>
    sortDescending(indexes.filter((index) => !Number.isNaN(valuesBySide[side][index])), (index) => valuesBySide[side][index]));
  const pairCount = Math.min(...rankedSides.map((indexes) => indexes.length));
  const pairs = Array.from({ length: pairCount }, (_, rank) =>
    rankedSides.map((indexes) => indexes[Math.floor(((rank + 0.5) * indexes.length) / pairCount)]));
  const sortedPairs = sortDescending(pairs, ([base, head]) => getKey(valuesBySide[BASE][base], valuesBySide[HEAD][head]));
  return indexesBySide.map((indexes, side) => [...new Set([...sortedPairs.map((pair) => pair[side]), ...indexes])]);
}

class SurveyBrowser {
  // `onChange(view, control, addsHistoryEntry)` is called when the user operates a control.
  constructor(root, onChange) {
    this.root = root;
    this.data = JSON.parse(this.findElement("script").textContent);
    this.controls = Object.fromEntries(["search", "subset", "fault", "feature", "order"].map((name) => [name, this.findElement(`.${name}`)]));
    this.addOptions();
    for (const [name, control] of Object.entries(this.controls)) {
      control.oninput = () => onChange({ ...this.view, [name]: control.value, page: 0 }, control, name !== "search");
    }
    this.findElement(".uncounted input").oninput = ({ target }) =>
      onChange({ ...this.view, includesUncounted: target.checked, page: 0 }, target, true);
    for (const [name, step] of [["previous", -1], ["next", 1]]) {
      this.findElement(`.${name}`).onclick = ({ target }) => {
        if (target.ariaDisabled !== "true") onChange({ ...this.view, page: this.view.page + step }, target, true);
      };
    }
    this.findElement(".needs-script").remove();
    this.findElement(".controls").hidden = false;
  }

  findElement(selector) {
    return this.root.querySelector(selector);
  }

  addOptions() {
    const { features, faults, sides, subsets } = this.data;
    this.controls.subset.append(...Object.entries(subsets).map(([key, { label }]) => new Option(label, key)));
    this.controls.feature.append(...Object.entries(features).map(([name, title]) => new Option(title, name)));
    for (const [sideName, side] of Object.entries(SIDES_BY_NAME)) {
      const counts = new Map();
      for (const row of sides[side].rows) {
        for (const name of new Set(listFaultNames(row))) counts.set(name, (counts.get(name) ?? 0) + this.isCounted(row, name));
      }
      this.controls.fault.append(...sortDescending([...counts], ([, count]) => count).map(([name, count]) => {
        const label = faults[name] ?? name.replace("invalid_reply:", "invalid, ").replace("invalid_reply", "an invalid reply");
        return new Option(`${SIDE_LABELS[side]}: ${label} (${count})`, `${sideName}:${name}`);
      }));
    }
  }

  // Returns whether the report's rate of `faultName`, overall or in `subset`, counts `row`.
  isCounted(row, faultName, subset) {
    return !row.uncountedFaults?.includes(faultName) && Boolean(subset || !row.isAddedForSlice);
  }

  // Returns the normalized texts of each side's rows, one text a line. They are computed on the first search.
  get searchTexts() {
    const joinTexts = (texts) => texts.filter(Boolean).map(normalizeText).join("\n");
    this.questionTexts ??= this.data.questions.map(([text, , options]) => joinTexts([text, ...options]));
    return (this.rowTexts ??= this.data.sides.map(({ rows }) => rows.map(({ id, prompt = "", title, questions = [], invalid }) => {
      const survey = [joinTexts([title]), ...questions.map((index) => this.questionTexts[index])].join("\n");
      const otherTexts = joinTexts([id, prompt, invalid?.reason, invalid?.message, (invalid?.whole ?? invalid?.excerpt)?.join("")]);
      return { prompt: normalizeText(prompt).trim(), survey, all: `${otherTexts}\n${survey}` };
    })));
  }

  // Returns the sorted indexes of each side's matching rows, and how many rows with `fault` its rate does not count.
  // Paired sides have equal lists.
  selectRows({ subset, fault, feature, order, includesUncounted }, query) {
    const { paired, sides, subsets } = this.data;
    const [, faultSideName, faultName] = fault.match(/^(\w+):(.*)/s) ?? [];
    const valuesBySide = sides.map(({ values }) => values[feature].map((value) => value ?? NaN));
    let uncountedCount = 0;
    const selectSideRows = (side) => {
      const faultRows = sides[paired && fault ? SIDES_BY_NAME[faultSideName] : side].rows;
      const scoreRow = (index) =>
        (query.text ? query.scoreRows((paired ? [BASE, HEAD] : [side]).map((textSide) => this.searchTexts[textSide][index])) : 1);
      const candidates = (subset ? subsets[subset].rows[side] : [...faultRows.keys()])
        .filter((index) => !fault || listFaultNames(faultRows[index]).includes(faultName));
      const scores = new Map(candidates.map((index) => [index, scoreRow(index)]));
      const matches = candidates.filter((index) => scores.get(index));
      const countedMatches = matches.filter((index) => !fault || this.isCounted(faultRows[index], faultName, subset));
      uncountedCount += matches.length - countedMatches.length;
      return { indexes: includesUncounted ? matches : countedMatches, scores };
    };
    const head = selectSideRows(HEAD);
    const selections = [paired ? head : selectSideRows(BASE), head];
    const getChangeKey = CHANGE_KEYS[order];
    const sortSide = ({ indexes }, side) => sortDescending(indexes, (index) => (getChangeKey
      ? getChangeKey(valuesBySide[BASE][index], valuesBySide[HEAD][index])
      : valuesBySide[paired ? HEAD : side][index] * (order === "lowest" ? -1 : 1)));
    const sortedSides = getChangeKey && !paired
      ? sortByPercentile(selections.map(({ indexes }) => indexes), valuesBySide, getChangeKey)
      : selections.map(sortSide);
    const indexesBySide = sortedSides.map((indexes, side) => sortDescending(indexes, (index) => selections[side].scores.get(index)));
    return { indexesBySide, uncountedCount };
  }

  // A value that `requestedView` omits, or that this report has no option for, is reset to its default.
  renderView(requestedView = {}) {
    const view = (this.view = { includesUncounted: Boolean(requestedView.includesUncounted) });
    for (const [name, control] of Object.entries(this.controls)) {
      if (control.value !== requestedView[name]) control.value = requestedView[name] ?? "";
      if (control.selectedIndex < 0) control.selectedIndex = 0;
      view[name] = control.value;
    }
    const { data } = this;
    const query = new Query(view.search);
    const { indexesBySide, uncountedCount } = this.selectRows(view, query);
    this.findElement(".uncounted").hidden = !uncountedCount;
    this.findElement(".uncounted span").textContent = uncountedCount;
    this.findElement(".uncounted input").checked = view.includesUncounted;
    const [baseCount, headCount] = indexesBySide.map((indexes) => indexes.length);
    const matchCount = Math.max(baseCount, headCount);
    view.page = requestedView.page * PAGE_SIZE < matchCount ? requestedView.page : 0;
    const start = view.page * PAGE_SIZE;
    const positions = Array.from({ length: Math.min(PAGE_SIZE, matchCount - start) }, (_, offset) => start + offset);
    this.findElement(".pairs").replaceChildren(...positions.map((position) => {
      const prompt = data.paired ? renderPrompt(data.sides[HEAD].rows[indexesBySide[HEAD][position]]) : "";
      const cards = indexesBySide.map((indexes, side) => renderCard(data, side, indexes[position], view.feature));
      const article = createElement("article", "", prompt, ...cards);
      query.markMatches(article);
      return article;
    }));
    const totalLabel = data.paired ? matchCount : `${baseCount} old and ${headCount} new`;
    this.findElement("output").textContent = matchCount ? `${start + 1}–${start + positions.length} of ${totalLabel}` : "No survey matches";
    // Use `ariaDisabled`, because setting `disabled` would remove the keyboard focus from the button.
    this.findElement(".previous").ariaDisabled = start === 0;
    this.findElement(".next").ariaDisabled = start + PAGE_SIZE >= matchCount;
    const subset = data.subsets[view.subset];
    const [baseRows, headRows] = subset?.rows ?? data.sides.map((side) => side.rows);
    const embeddedCount = baseRows.length + headRows.length;
    const totalCount = subset?.total ?? data.sides[BASE].total + data.sides[HEAD].total;
    const sampleLabel = data.hasPriorityRows && !subset ? "a sample that favours what moved" : "an even sample";
    this.findElement(".limit").textContent =
      embeddedCount < totalCount ? `This page holds ${sampleLabel}: ${embeddedCount} of the ${totalCount} surveys.` : "";
  }
}
