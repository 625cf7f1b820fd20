import { Chart, createMarker, showPlaceholder, WARMUP_PLACEHOLDER } from "./chart.js";
import { createBadge, createHtml, createSvg, getClusterColor, getElement, renderIfChanged } from "./dom.js";
import { formatInteger } from "./format.js";

const MAX_FULL_SIZE_MARKERS = 20; // With more peaks, full-size markers would hide the map.
const MAX_MARKERS = 40; // With more peaks, each is a dot.
const MAX_UNMAPPED_BADGES = 5;
const SHARED_UNIT_OFFSET = 12; // In pixels: peaks on one unit are drawn around it.

/** The map is of one event type, so the clusters of other types are listed below it. */
function showUnmappedClusters({ clusters, peaks }) {
  const mappedIds = new Set(peaks.map(({ cluster }) => cluster));
  const ids = clusters.map(({ id }) => id).filter((id) => !mappedIds.has(id));
  getElement("unmapped").hidden = !ids.length;
  renderIfChanged(getElement("unmapped"), ids, () => [
    "Other event types:",
    ...ids.slice(0, MAX_UNMAPPED_BADGES).map((id) => createHtml("span", { "data-cluster": id }, createBadge(id))),
    ids.length > MAX_UNMAPPED_BADGES ? `+${formatInteger(ids.length - MAX_UNMAPPED_BADGES)}` : "",
  ]);
}

export function drawMap(element, view) {
  const { responses, peaks } = view;
  element.closest(".card").hidden = !view.warming_up && !responses.length; // Events without numbers have no map.
  if (!responses.length) return showPlaceholder(element, WARMUP_PLACEHOLDER);
  showUnmappedClusters(view);
  const chart = new Chart(element, "The map's response image, with its peaks marked");
  const [rows, columns] = [responses.length, responses[0].length];
  const cellSize = Math.max(1, Math.floor(Math.min(chart.right / columns, chart.bottom / rows)));
  const [left, top] = [
    Math.round((chart.right - cellSize * columns) / 2),
    Math.round((chart.bottom - cellSize * rows) / 2),
  ];
  const maxValue = Math.max(...responses.flat()) || 1;
  responses.forEach((values, row) =>
    values.forEach((response, column) => {
      const opacity = 0.04 + (0.8 * response) / maxValue;
      const bounds = {
        x: left + column * cellSize,
        y: top + row * cellSize,
        width: cellSize - 1,
        height: cellSize - 1,
      };
      chart.append(createSvg("rect", { class: "unit", rx: 2, "fill-opacity": opacity, ...bounds }));
    }),
  );

  const scale = peaks.length > MAX_FULL_SIZE_MARKERS ? 0.7 : 0.95;
  const peaksByUnit = Map.groupBy(
    peaks.filter(({ cluster }) => cluster !== null).reverse(),
    ({ row, column }) => row * columns + column,
  );
  for (const unitPeaks of peaksByUnit.values()) {
    const { row, column, cluster } = unitPeaks.at(-1);
    const [cx, cy] = [left + (column + 0.5) * cellSize - 0.5, top + (row + 0.5) * cellSize - 0.5];
    if (peaks.length > MAX_MARKERS) {
      const attributes = { "data-cluster": cluster, "--cluster-color": getClusterColor(cluster) };
      chart.append(createSvg("circle", { class: "peak", cx, cy, r: cellSize / 4, ...attributes }));
      continue;
    }
    const offset = unitPeaks.length > 1 ? SHARED_UNIT_OFFSET * scale : 0;
    unitPeaks.forEach((peak, index) => {
      const angle = (2 * Math.PI * index) / unitPeaks.length;
      chart.append(createMarker(cx + offset * Math.cos(angle), cy + offset * Math.sin(angle), peak.cluster, scale));
    });
  }
}
