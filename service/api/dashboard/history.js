// Changes and alerts, a page at a time. A change shows each of its clusters as it was at that moment.

import { PanelResource, requestRefresh } from "./client.js";
import { createClusterLine, createHtml, getElement, renderIfChanged, setText } from "./dom.js";
import { formatInteger, formatReportTime } from "./format.js";

const PAGE_SIZE = 50;
const MAX_CLUSTERS_PER_ROW = 8;
export const IDLE_ALERTS = ["idle", "resumed"];
const EXCLUDED_KINDS = { notable: IDLE_ALERTS, changes: ["alert"], alerts: ["change", ...IDLE_ALERTS], all: [] };

const [list, filter, newerButton, olderButton] = ["history", "history-filter", "newer", "older"].map(getElement);
const resource = new PanelResource("history");
let cursors = []; // The `before` of each page after the first, up to the one that is shown.
let nextBefore = null;

function createHistoryRow(report) {
  const lines = (report.clusters ?? []).slice(0, MAX_CLUSTERS_PER_ROW).map((id) => {
    const profile = report.profiles?.find((candidate) => candidate.id === id);
    return Object.assign(createClusterLine(id, profile), { report });
  });
  return createHtml(
    "li",
    {},
    createHtml("time", {}, formatReportTime(report)),
    createHtml("span", { class: report.alert ? "tag alert" : "tag" }, report.change ?? "alert"),
    createHtml("div", { class: "message" }, report.message, lines),
  );
}

export async function refreshHistory(name, { view }) {
  const query = { before: cursors.at(-1), exclude: EXCLUDED_KINDS[filter.value], limit: PAGE_SIZE };
  const page = await resource.fetchIfChanged(name, view, query);
  if (!page) return;
  renderIfChanged(list, page.reports, (reports) =>
    reports.length ? reports.map(createHistoryRow) : [createHtml("li", { class: "empty" }, "Nothing to show yet")],
  );
  nextBefore = page.next_before;
  newerButton.disabled = !cursors.length;
  olderButton.disabled = nextBefore === null;
  getElement("history-pager").hidden = newerButton.disabled && olderButton.disabled;
  const pageCount = Math.max(Math.ceil(page.total / PAGE_SIZE), cursors.length + 1);
  setText(getElement("history-position"), `Page ${cursors.length + 1} of ${formatInteger(pageCount)}`);
}

function showPage(newCursors) {
  cursors = newCursors;
  newerButton.disabled = olderButton.disabled = true; // Until the page arrives, `nextBefore` is outdated.
  list.parentElement.scrollTop = 0;
  requestRefresh();
}

filter.addEventListener("change", () => showPage([]));
newerButton.addEventListener("click", () => showPage(cursors.slice(0, -1)));
olderButton.addEventListener("click", () => showPage([...cursors, nextBefore]));
