// This keeps a page fresh. The pages work without it.
"use strict";

const live = (root) => [...root.querySelectorAll("[data-live]")];
const idOf = (element) => element.getAttribute("id"); // A form's own property is hidden by its fields that are named "id".
const ids = (root) => live(root).map(idOf).join();

function edited(field) {
  if (field.options) return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
  return ["checkbox", "radio"].includes(field.type) ? field.checked !== field.defaultChecked : field.value !== field.defaultValue;
}

// An element that somebody is working in stays as it is.
function inUse(element) {
  const selection = getSelection();
  return element.querySelector(":focus-visible, details[open]") !== null ||
    [...element.querySelectorAll("input, select, textarea")].some(edited) ||
    (!selection.isCollapsed && selection.containsNode(element, true));
}

function replace(old, fresh) {
  const scrolled = [...old.querySelectorAll(".scroll")].map((element) => element.scrollLeft);
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((element, i) => { element.scrollLeft = scrolled[i] ?? 0; });
}

// This gives a page other parts, as when its first entry comes. A form that is in use is not even moved, since it would lose the cursor.
function rebuild(main, fresh) {
  const kept = new Map();
  for (const old of [...main.children]) {
    if (old.matches("form[id]") && inUse(old) && [...fresh.children].some((part) => idOf(part) === idOf(old))) kept.set(idOf(old), old);
    else old.remove();
  }
  let previous;
  for (const part of [...fresh.children]) {
    const old = kept.get(idOf(part));
    if (!old && previous) previous.after(part);
    else if (!old) main.prepend(part);
    previous = old ?? part;
  }
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const main = document.getElementById("main");
  const fresh = page.getElementById("main");
  if (!fresh) throw new Error("The answer is not the console's.");
  document.title = page.title;
  main.dataset.refresh = response.status >= 500 ? "5" : fresh.dataset.refresh ?? "";
  if (ids(main) !== ids(fresh) || !response.ok) {
    rebuild(main, fresh);
    return;
  }
  for (const old of live(main)) {
    const element = page.getElementById(idOf(old));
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
