// These are the steps that a tab takes in a page. One that cannot be taken yet throws, and is tried again.
(scope) => {
  const check = (holds, otherwise) => { if (!holds) throw new Error(otherwise); };
  const plain = (text) => text.replace(/\s+/g, " ").trim();
  const within = (selector) => [...document.querySelectorAll(scope)].flatMap((root) => [...root.querySelectorAll(selector)]);
  const text = () => plain([...document.querySelectorAll(scope)].map((root) => root.innerText).join(" "));
  const nameOf = (element) => plain(element.ariaLabel ?? (element.labels?.[0] ?? element).textContent);
  const fields = "input:not([type=checkbox], [type=radio]), textarea, select";

  // find returns a control that a pointer can reach.
  function find(selector, name) {
    check(!document.querySelector("meta[http-equiv=refresh]"), "the page is about to reload"); // It is an element only without scripts.
    const all = within(selector).filter((element) => element.checkVisibility() && !element.disabled);
    const element = all.find((e) => nameOf(e) === name) ?? all.find((e) => nameOf(e).startsWith(name));
    check(element, `there is no "${name}", only: ${all.map(nameOf).join(" | ").slice(0, 1000)}`);
    element.scrollIntoView({ block: "center", inline: "center" });
    const box = element.getClientRects()[0];
    check(element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)), `"${name}" is covered`);
    return element;
  }

  function overflow() {
    const root = document.documentElement;
    return root.scrollWidth > root.clientWidth ? [`the page is ${root.scrollWidth} px wide, in a window of ${root.clientWidth}`] : [];
  }

  check(document.readyState === "complete", "the page is loading");
  return {
    query: () => location.search,
    value: (label) => find(fields, label).value,
    ticked: () => within("input:checked").map(nameOf),
    scripted: () => typeof keepFresh === "function",
    async served(wanted) {
      check((await (await fetch(`${location.href}&probe`)).text()).includes(wanted), "the server's page lacks it");
      performance.clearResourceTimings();
    },
    refreshedSinceServed: (n) => check(performance.getEntriesByName(location.href, "resource").length >= n, "there have been too few refreshes"),
    damage() {
      const page = document.documentElement.outerHTML;
      const shown = document.body.innerText;
      return [
        ...overflow(),
        ...within("#injected, script").map((element) => `markup has become ${element.outerHTML}`),
        ...(page.match(/.{0,40}[\0-\x08\x0b-\x1f\u202e]/) ?? []).map((place) => `a control character follows ${place}`),
        ...(shown.length > 200000 ? [`the page shows ${shown.length} characters`] : []),
      ];
    },

    looks: (scheme, width) => check(innerWidth === width && matchMedia(`(prefers-color-scheme: ${scheme})`).matches, "the look has not changed"),
    sees: (texts) => texts.forEach((wanted) => check(text().includes(wanted), `"${wanted}" is not in ${scope}`)),
    seesNo: (unwanted) => check(text() !== "" && !text().includes(unwanted), `"${unwanted}" is in ${scope}`),
    are(selector, wanted) {
      const found = within(selector).map((element) => plain(element.innerText));
      check(found.join() === wanted.join(), `they are ${found}`);
    },
    counts: (selector, n) => check(within(selector).length === n, `there are ${within(selector).length}`),

    click(name) {
      const element = find("a, button, summary, input[type=checkbox], input[type=radio]", name);
      element.focus({ focusVisible: false });
      element.click();
    },
    leaveBy(name) {
      const element = find("a, button", name);
      window.left = true;
      element.click();
    },
    arrived: () => check(!window.left, "the page is still the same"),
    select(label) {
      const element = find(fields, label);
      element.focus();
      element.select();
    },
    choose(label, words) {
      const list = find("select", label);
      const option = [...list.options].find((o) => plain(o.text).startsWith(words));
      check(option, `there is no option "${words}"`);
      list.focus();
      option.selected = true;
      list.dispatchEvent(new Event("input", { bubbles: true }));
    },

    // The page does not refresh while it counts as hidden. One refresh may be under way already, and then the audit is repeated.
    async audit() {
      const parts = within("main, [data-live]");
      const closed = within("details:not([open])");
      Object.defineProperty(document, "hidden", { value: true, configurable: true });
      closed.forEach((details) => { details.open = true; });
      const wide = overflow();
      const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
      closed.forEach((details) => { details.open = false; });
      check(parts.every((part) => part.isConnected), "the page has changed under the audit");
      delete document.hidden;
      return wide.concat(violations.filter((v) => ["serious", "critical"].includes(v.impact))
        .map((v) => `${v.id}: ${v.nodes.length} like ${v.nodes[0].html.slice(0, 200)}: ${v.nodes[0].failureSummary}`));
    },
  };
}
