// Recent events that fit no cluster, each with the fields that kept it out of the nearest one.

import { PanelResource } from "./client.js";
import { createBadge, createHtml, getElement, renderIfChanged } from "./dom.js";
import { formatTimestamp, formatValue } from "./format.js";

const MAX_EXPLAINED_FIELDS = 3;

const list = getElement("unassigned-events");
const resource = new PanelResource("unassigned");

const createReason = ({ field, value, typical }) =>
  createHtml(
    "li",
    {},
    `${field} `,
    createHtml("strong", {}, formatValue(value)),
    createHtml("span", { class: "muted" }, ` (typically ${formatValue(typical)})`),
  );

function createEventRow({ event_time, event, nearest, name, explanation }) {
  return createHtml(
    "li",
    {},
    createHtml("ul", {}, explanation.slice(0, MAX_EXPLAINED_FIELDS).map(createReason)),
    nearest != null &&
      createHtml("span", { class: "nearest", "data-cluster": nearest }, "nearest", createBadge(nearest), name),
    createHtml(
      "details",
      {},
      createHtml("summary", {}, event_time == null ? "The event" : `The event of ${formatTimestamp(event_time)}`),
      createHtml("pre", {}, JSON.stringify(event, null, 2)),
    ),
  );
}

export async function refreshUnassigned(name, { view }) {
  if (list.querySelector("details[open]")) return; // The user is reading an event.
  const response = await resource.fetchIfChanged(name, view);
  if (!response) return;
  const placeholder = view.examples ? "No recent event is unassigned" : "No events are kept under --no-examples";
  renderIfChanged(list, response.unassigned, (events) =>
    events.length ? events.map(createEventRow) : [createHtml("li", { class: "empty" }, placeholder)],
  );
}
