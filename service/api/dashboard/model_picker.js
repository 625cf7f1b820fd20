// The model menu: a search over the store's models, which are fetched a page at a time.

import { fetchJson } from "./client.js";
import { createHtml, getElement, setText } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";

const PAGE_SIZE = 50;

const [menu, input, list, hint, moreButton] = ["menu", "search", "list", "hint", "more"].map((part) =>
  getElement(`model-${part}`),
);
let nextAfter = null;
let latestRequest = 0;

export const getRunName = (name) => name.split(":")[0];

export const formatModelName = ({ name, key }) => (key === null ? name : `${getRunName(name)}: ${key}`);

export const createModelLink = (model) =>
  createHtml(
    "a",
    { href: `?${new URLSearchParams({ model: model.name })}` },
    createHtml("span", {}, formatModelName(model)),
    createHtml("small", {}, describeModel(model)),
  );

function describeModel({ by, key, events, rejected, n_clusters, warming_up }) {
  if (by && key === null) return `${formatCount(rejected, "event")} with no ${by}`;
  return `${warming_up ? "warming up" : formatCount(n_clusters, "cluster")}, ${formatCount(events, "event")}`;
}

async function loadPage(after = null) {
  const request = ++latestRequest;
  list.ariaBusy = "true";
  const page = await fetchJson("models", { query: { search: input.value.trim(), after, limit: PAGE_SIZE } }).catch(
    (error) => ({ error, models: [], next_after: null }),
  );
  if (request !== latestRequest) return;
  if (after === null) list.replaceChildren();
  list.append(...page.models.map(createModelLink));
  list.ariaBusy = "false";
  nextAfter = page.next_after;
  moreButton.hidden = nextAfter === null;
  const shownText = nextAfter === null ? "" : `${formatInteger(list.children.length)} of `;
  setText(hint, page.error ? page.error.message : shownText + formatCount(page.total, "model"));
}

menu.addEventListener("toggle", ({ newState }) => newState === "open" && loadPage());
input.addEventListener("input", () => loadPage());
moreButton.addEventListener("click", () => loadPage(nextAfter));

menu.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    const targets = [input, ...list.children];
    targets[targets.indexOf(event.target) + step]?.focus();
    event.preventDefault();
  } else if (event.key === "Enter" && event.target === input && list.ariaBusy === "false") {
    list.firstChild?.click();
  }
});
