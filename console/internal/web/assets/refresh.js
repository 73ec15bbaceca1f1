// This keeps a page fresh. The pages work without it.
"use strict";

const live = (root) => [...root.querySelectorAll("[data-live]")];
const ids = (root) => live(root).map((element) => element.id).join();

// An element that somebody is working in stays as it is.
function inUse(element) {
  const selection = getSelection();
  return element.querySelector(":focus-visible, details[open], input[type=checkbox]:checked") !== null ||
    (!selection.isCollapsed && selection.containsNode(element, true));
}

function replace(old, fresh) {
  const scrolled = [...old.querySelectorAll(".scroll")].map((element) => element.scrollLeft);
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((element, i) => { element.scrollLeft = scrolled[i] ?? 0; });
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const main = document.getElementById("main");
  const fresh = page.getElementById("main");
  if (!fresh) throw new Error("The answer is not the console's.");
  document.title = page.title;
  if (ids(main) !== ids(fresh) || !response.ok) {
    if (response.status >= 500) fresh.dataset.refresh = "5";
    main.replaceWith(fresh);
    return;
  }
  main.dataset.refresh = fresh.dataset.refresh ?? "";
  for (const old of live(main)) {
    const element = page.getElementById(old.id);
    if (!inUse(old) && !old.isEqualNode(element)) replace(old, element);
  }
}

async function keepFresh() {
  for (let seconds; (seconds = Number(document.getElementById("main").dataset.refresh)) > 0;) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    if (document.hidden) continue;
    const answered = await refresh().then(() => true, () => false);
    document.getElementById("offline").hidden = answered;
  }
}

keepFresh();
