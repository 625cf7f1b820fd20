// The role of each field of the events.

import { createHtml, getElement, renderIfChanged } from "./dom.js";

const createFieldRow = ({ name, role, used, reason }) =>
  createHtml(
    "tr",
    { class: used ? "" : "unused" },
    createHtml("td", {}, name),
    createHtml("td", {}, createHtml("span", { class: "tag" }, role)),
    createHtml("td", {}, used ? reason : `Left out: ${reason}`),
  );

export function showFields(view) {
  renderIfChanged(getElement("fields"), view.fields, (fields) =>
    fields.length
      ? fields.toSorted((a, b) => b.used - a.used).map(createFieldRow)
      : [createHtml("tr", {}, createHtml("td", { class: "empty" }, "Known after warm-up"))],
  );
}
