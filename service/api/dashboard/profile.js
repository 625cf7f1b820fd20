// The dialog of one cluster: its name, fields, history and example events.

import { fetchFromModel, requestRefresh } from "./client.js";
import { createBadge, createHtml, getClusterColor, getElement, renderDescription, setText } from "./dom.js";
import { formatCount, formatInteger, formatPercent, formatReportTime, formatTimestamp } from "./format.js";

const MAX_NAME_LENGTH = 100;

const dialog = getElement("profile");
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());

const formatTitle = ({ id, name }) => name ?? `Cluster ${id}`;

const createSection = (title, children) => (children.length ? [createHtml("h3", {}, title), ...children] : []);

const createFieldRow = ({ name, summary, distinction }) =>
  createHtml(
    "tr",
    {},
    createHtml("td", {}, name),
    createHtml("td", {}, summary),
    createHtml(
      "td",
      {},
      createHtml("div", { class: "meter", "--value": `${distinction * 100}%`, title: formatPercent(distinction) }),
    ),
  );

function createFieldTable(fields) {
  const headings = ["Field", "In this cluster", "Sets it apart"].map((name) => createHtml("th", {}, name));
  return createHtml(
    "table",
    {},
    createHtml("thead", {}, createHtml("tr", {}, headings)),
    createHtml("tbody", {}, fields.map(createFieldRow)),
  );
}

function createNameForm(modelName, cluster) {
  const input = createHtml("input", {
    "aria-label": "Name",
    placeholder: "Name this cluster",
    autocomplete: "off",
    maxlength: MAX_NAME_LENGTH,
    value: cluster.name ?? "",
  });
  const result = createHtml("output");
  async function saveName(event) {
    event.preventDefault();
    try {
      const options = { method: "PATCH", body: { name: input.value } };
      const renamed = await fetchFromModel(modelName, `clusters/${cluster.id}`, options);
      setText(getElement("profile-title"), formatTitle(renamed));
      Object.assign(result, { className: "", value: renamed.name === null ? "Name removed" : "Saved" });
      requestRefresh();
    } catch (error) {
      Object.assign(result, { className: "error", value: error.message });
    }
  }
  return createHtml("form", { onsubmit: saveName }, input, createHtml("button", {}, "Save name"), result);
}

function describeStatus({ status, description, share, trend, count, born, parents, time }) {
  if (born === undefined) return description ? "It has vanished. This is its last description." : "It has vanished.";
  const period = description.includes("% of all events") ? "all" : "recent";
  const shareText = status === "live" ? `of ${period} events and ${trend}` : "of all events, but none lately";
  const origin = parents.length ? `Split from cluster ${parents.join(" and ")}` : "Appeared";
  return (
    `${formatPercent(share)} ${shareText}, with ${formatCount(count, "event")} in all, ` +
    `as of ${formatTimestamp(time)}. ${origin} at event ${formatInteger(born)}.`
  );
}

/** Returns the cluster `id` as the change `report` describes it, if it does. */
function createPastProfile(id, report) {
  const profile = report?.profiles?.find((candidate) => candidate.id === id);
  if (!profile) return null;
  return createHtml(
    "aside",
    {},
    createHtml("h3", {}, `${formatTitle(profile)} as of ${formatReportTime(report)}`),
    createHtml("p", {}, renderDescription(profile.description)),
    createHtml("p", { class: "muted" }, `${formatPercent(profile.share)} of events then. ${report.message}`),
  );
}

const createHistoryLine = (report) =>
  createHtml("p", {}, createHtml("span", { class: "muted" }, formatReportTime(report)), ` ${report.message}`);

const createDetails = (modelName, cluster) => [
  createNameForm(modelName, cluster),
  createHtml("p", { class: "lead" }, renderDescription(cluster.description ?? "")),
  createHtml("p", { class: "muted" }, describeStatus(cluster)),
  ...createSection("Fields", cluster.fields?.length ? [createFieldTable(cluster.fields)] : []),
  ...createSection("History", cluster.changes.map(createHistoryLine)),
  ...createSection(
    "Example events",
    (cluster.examples ?? []).map((event) => createHtml("pre", {}, JSON.stringify(event, null, 2))),
  ),
];

const createHeader = (cluster) =>
  createHtml(
    "header",
    {},
    createBadge(cluster.id, "span"),
    createHtml("h2", { id: "profile-title" }, formatTitle(cluster)),
    createHtml("button", { onclick: () => dialog.close() }, "Close"),
  );

/** The dialog is not refreshed, so that it can be read and copied. `report` is the change that it was opened from. */
export async function openProfile(modelName, id, report) {
  const cluster = await fetchFromModel(modelName, `clusters/${id}`).catch((error) => ({ id, error }));
  dialog.replaceChildren(
    createHtml(
      "article",
      { "--cluster-color": getClusterColor(cluster.id) },
      createHeader(cluster),
      cluster.id !== id && createHtml("p", {}, `Cluster ${id} has merged into this cluster.`),
      createPastProfile(id, report),
      cluster.error ? createHtml("p", { class: "error" }, cluster.error.message) : createDetails(modelName, cluster),
    ),
  );
  if (!dialog.open) dialog.showModal();
}
