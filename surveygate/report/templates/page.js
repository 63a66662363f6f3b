// Views are stored in the history state, so that Back and Reload restore the controls and the surveys together.
const browsers = {};
// An entry also stores the link or control that the user last used in it, which Back and Forward then focus.
const focusTargets = [...document.querySelectorAll("a[href], .browser, .browser :is(input, select, button)")];

function saveViews(focusTarget) {
  const views = Object.fromEntries(Object.entries(browsers).map(([id, browser]) => [id, browser.view]));
  history.replaceState({ views, focusIndex: focusTargets.indexOf(focusTarget) }, "");
}

function changeView(id, view, focusTarget, addsHistoryEntry) {
  if (addsHistoryEntry) history.pushState(null, "");
  browsers[id].renderView(view);
  browsers[id].root.scrollIntoView();
  saveViews(focusTarget);
}

function restoreViews() {
  for (const [id, browser] of Object.entries(browsers)) {
    browser.renderView(history.state?.views?.[id] ?? browser.view);
  }
  saveViews(focusTargets[history.state?.focusIndex]);
}

for (const root of document.querySelectorAll(".browser")) {
  browsers[root.id] = new SurveyBrowser(root, (view, control, addsHistoryEntry) => {
    saveViews(control);
    changeView(root.id, view, control, addsHistoryEntry);
  });
}
restoreViews();
addEventListener("popstate", () => {
  restoreViews();
  // Wait until the browser has restored the scroll position, so that `focus` scrolls only if it must.
  requestAnimationFrame(() => focusTargets[history.state?.focusIndex]?.focus());
});

for (const link of document.querySelectorAll("a[href]")) {
  link.onclick = (event) => {
    saveViews(link);
    if (!link.dataset.view) return;
    event.preventDefault();
    const { root } = browsers[link.hash.slice(1)];
    changeView(root.id, JSON.parse(link.dataset.view), root, true);
    root.focus({ preventScroll: true });
  };
}

for (const button of document.querySelectorAll(".copy")) {
  const expectBlock = document.getElementById("expect-block");
  button.hidden = false;
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(`\n${expectBlock.textContent}\n`);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(expectBlock);
      button.textContent = "Selected: press Ctrl+C";
    }
  };
}

// A long diff scrolls, and starts at its cause.
for (const diff of document.querySelectorAll(".diff:has(.cause)")) {
  diff.scrollTop = diff.querySelector(".cause").offsetTop - diff.clientHeight / 2;
}

// Hide the scroll hint of each table that does not overflow.
const overflowObserver = new ResizeObserver((entries) =>
  entries.forEach(({ target }) => target.parentNode.classList.toggle("no-overflow", target.scrollWidth <= target.clientWidth)));
document.querySelectorAll(".scroll").forEach((container) => overflowObserver.observe(container));
