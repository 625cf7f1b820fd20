// All elements are built here, from nodes and text, so that event data is never parsed as markup.

import { formatPercent, stripShare } from "./format.js";

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const createHtml = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const getElement = (id) => document.getElementById(id);

/** Does not replace unchanged text, so that a selection survives a refresh. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const renderedData = new WeakMap();

/** Rebuilds an element's children only when `data` differs from the previous call. */
export function renderIfChanged(element, data, build) {
  const key = JSON.stringify(data);
  if (renderedData.get(element) === key) return;
  renderedData.set(element, key);
  element.replaceChildren(...build(data));
}

export function showOptions(select, options, value) {
  renderIfChanged(select, options, () => options.map(([value, text]) => createHtml("option", { value }, text)));
  if (select.value !== value) select.value = value;
}

// White text has a contrast of at least 4.5:1 on each of these, and on the generated colors.
const PALETTE = [
  "#2670db",
  "#c65209",
  "#058562",
  "#d02f7b",
  "#8253e0",
  "#947000",
  "#057f9c",
  "#b01f2e",
  "#4f8214",
  "#9c6543",
  "#5560c4",
  "#b240bf",
];

/** A cluster's color depends only on its id. Beyond the palette, hues advance by the golden angle. */
export function getClusterColor(id) {
  if (id === null || id < 0) return "var(--unassigned-color)";
  return PALETTE[id] ?? `oklch(${[0.48, 0.51, 0.535][id % 3]} 0.13 ${((id * 137.508) % 360).toFixed(1)})`;
}

/** A click opens the cluster's profile if an ancestor has `data-cluster`. The button makes that focusable. */
export const createBadge = (id, tag = "button") =>
  createHtml(
    tag,
    { class: "badge", "--cluster-color": getClusterColor(id), "aria-label": `Cluster ${id}` },
    String(id),
  );

/** Returns a description without its leading share, with typical values in bold, and ranges and wildcards muted. */
export const renderDescription = (description) =>
  stripShare(description)
    .split(/(?<=about )(\S+ )(\([^()]+ to [^()]+\))|(<\*>)/)
    .flatMap((text, index) => {
      if (!text || index % 4 === 0) return text ?? [];
      return index % 4 === 1 ? createHtml("strong", {}, text) : createHtml("span", { class: "range" }, text);
    });

export const renderCluster = ({ name, description }) => [
  ...(name ? [createHtml("bdi", { class: "name" }, name), " "] : []),
  ...renderDescription(description),
];

/** One line that opens the cluster `id`. Its `profile` may be unknown. */
export const createClusterLine = (id, profile) =>
  createHtml(
    "div",
    { class: "cluster-line", "data-cluster": id },
    createBadge(id),
    profile && createHtml("span", { class: "description" }, renderCluster(profile)),
    profile && createHtml("span", { class: "share" }, formatPercent(profile.share)),
  );
