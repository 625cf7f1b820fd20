// Fetches the scatter for the axes that the URL names, and offers the others.

import { PanelResource, requestRefresh } from "./client.js";
import { showPlaceholder, WARMUP_PLACEHOLDER } from "./chart.js";
import { getElement, setText, showOptions } from "./dom.js";
import { setUrlParameters, urlParameters } from "./location.js";
import { drawScatter } from "./scatter.js";

const [element, xSelect, ySelect] = ["scatter", "x", "y"].map(getElement);
const resource = new PanelResource("scatter");
let scatter = null;
let modelName = null;

export function redrawScatter(view) {
  // Log templates have no columns to draw, so the list of clusters takes the whole row.
  element.closest(".card").hidden = Boolean(scatter && !view.warming_up && !scatter.x && !scatter.columns.length);
  if (scatter?.points.length) drawScatter(element, scatter);
  else if (view.warming_up) showPlaceholder(element, WARMUP_PLACEHOLDER);
  else if (scatter?.x) showPlaceholder(element, "No recent event has both of these fields");
  else showPlaceholder(element, scatter ? "No recent events" : "Drawing…");
}

export async function refreshScatter(name, { view, activity }) {
  modelName = name;
  if (view.warming_up) return; // The model has no columns yet, so the server would refuse the URL's axes.
  const [x, y] = [urlParameters.get("x"), urlParameters.get("y")];
  // Dormant clusters are drawn once the run has stopped, so that a file sorted by group shows every group.
  const dormant = activity.state === "stopped" && view.earlier_clusters.length > 0;
  const response = await resource.fetchIfChanged(name, view, { x, y, dormant }).catch((error) => {
    if (error.status !== 400) throw error;
    setUrlParameters({ x: null, y: null });
  });
  if (!response) return;
  scatter = response;
  setText(getElement("scatter-title"), dormant ? "Recent and earlier events" : "Recent events");
  const columns = scatter.columns.map((column) => [column, column]);
  showOptions(xSelect, [["", "Best-separating view"], ...columns], x ?? "");
  showOptions(ySelect, columns, y ?? "");
  xSelect.hidden = !columns.length;
  ySelect.hidden = !x;
  redrawScatter(view);
}

for (const select of [xSelect, ySelect]) {
  select.addEventListener("change", () => {
    const x = xSelect.value;
    const y = ySelect.value || (scatter.columns.find((column) => column !== x) ?? x);
    setUrlParameters({ model: modelName, x, y: x && y });
    requestRefresh();
  });
}
