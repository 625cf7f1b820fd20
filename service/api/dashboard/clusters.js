// The list of clusters, with a filter and paging once it is long.

import { createBadge, createHtml, getElement, renderCluster, renderIfChanged, setText } from "./dom.js";
import { formatInteger, formatPercent, stripShare } from "./format.js";

const TRENDS = { growing: "▲ growing", shrinking: "▼ shrinking", dormant: "of all, dormant" };
const MAX_SHORT_LIST_ROWS = 12; // A longer list is in order of share, and has a filter.
const PAGE_SIZE = 50;

const [body, filterInput, moreButton] = ["clusters", "cluster-filter", "more-clusters"].map(getElement);
let latestView = null;
let rowLimit = PAGE_SIZE;

const createClusterRow = (id) =>
  createHtml(
    "tr",
    { "data-cluster": id },
    createHtml("td", {}, createBadge(id)),
    createHtml("td", {}, createHtml("div", { class: "description" })),
    createHtml("td", {}, createHtml("b"), createHtml("small")),
  );

/** Rows are updated in place and keep their order while hovered, so that none moves from under the pointer. */
export function showClusters(view) {
  latestView = view;
  const rows = new Map([...body.rows].map((row) => [Number(row.dataset.cluster), row]));
  const isLong = view.clusters.length + view.earlier_clusters.length > MAX_SHORT_LIST_ROWS;
  const isHovered = body.matches(":hover") && document.activeElement !== filterInput;
  const getRank = ({ id, share }) =>
    !isLong ? id : isHovered && rows.has(id) ? rows.get(id).sectionRowIndex - rows.size - 1 : -share;
  const text = isLong ? filterInput.value.trim().toLowerCase() : "";
  const matches = [view.clusters, view.earlier_clusters]
    .flatMap((group) => group.toSorted((a, b) => getRank(a) - getRank(b) || a.id - b.id))
    .filter(({ id, name, description }) => String(id) === text || matchesText(name, description, text));
  const shown = matches.slice(0, rowLimit);

  for (const [id, row] of rows) if (!shown.some((cluster) => cluster.id === id)) row.remove();
  shown.forEach(({ id, name, description, share, trend }, index) => {
    const row = rows.get(id) ?? createClusterRow(id);
    if (row !== body.rows[index]) body.insertBefore(row, body.rows[index] ?? null);
    row.classList.toggle("dormant", trend === "dormant");
    renderIfChanged(row.querySelector(".description"), { name, description }, renderCluster);
    setText(row.querySelector("td > b"), formatPercent(share));
    setText(row.querySelector("small"), TRENDS[trend] ?? "");
  });
  body.classList.toggle("dense", isLong);
  filterInput.hidden = !isLong;
  moreButton.hidden = shown.length === matches.length;
  setText(moreButton, `Show more (${formatInteger(matches.length - shown.length)} remain)`);
  setText(getElement("no-clusters"), text ? "No cluster matches" : "No clusters yet");
  getElement("no-clusters").hidden = shown.length > 0;
}

const matchesText = (name, description, text) =>
  `${name ?? ""}\n${stripShare(description)}`.toLowerCase().includes(text);

filterInput.addEventListener("input", () => {
  rowLimit = PAGE_SIZE;
  showClusters(latestView);
});

moreButton.addEventListener("click", () => {
  rowLimit += PAGE_SIZE;
  showClusters(latestView);
});
