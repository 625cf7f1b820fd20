import { getClusterColor, createSvg } from "./dom.js";
import { formatNumber, truncateText } from "./format.js";
import { Chart, createMarker, computeTicks, formatPath } from "./chart.js";

const ELLIPSE_RADII = [1.177, 2.448]; // Standard deviations that hold half, and 95%, of a normal cluster.
const TITLE_PIXELS_PER_CHARACTER = 6.5;
const MIN_MARKER_DISTANCE = 16; // In pixels. A marker that is closer to another is omitted.

const ranges = {};

/** Keeps the previous range while the data fits and fills it, so that the axes do not jitter. */
function stabilizeRange(axisName, axis) {
  const previous = ranges[axisName];
  const span = axis.high - axis.low;
  const fits =
    previous?.label === axis.label && axis.low > previous.low - 0.06 * span && axis.high < previous.high + 0.06 * span;
  if (!fits || previous.high - previous.low > 1.3 * span) ranges[axisName] = axis;
  return { ...ranges[axisName], ticks: axis.ticks };
}

function createTickMarks(axis, scale) {
  if (axis.ticks.length) return axis.ticks.map(([coordinate, value]) => [scale(coordinate), formatNumber(value)]);
  return computeTicks(axis.low, axis.high, 8).map((coordinate) => [scale(coordinate), ""]);
}

function formatEllipsePath({ center, axes }, radius, x, y) {
  const points = Array.from({ length: 64 }, (_, step) => {
    const [u, v] = [Math.cos((step * Math.PI) / 32), Math.sin((step * Math.PI) / 32)];
    return [x, y].map((scale, i) => scale(center[i] + radius * (axes[i][0] * u + axes[i][1] * v)));
  });
  return `${formatPath(points)}Z`;
}

export function drawScatter(element, scatter) {
  const [xAxis, yAxis] = [stabilizeRange("x", scatter.x), stabilizeRange("y", scatter.y)];
  const maxTickLength = Math.max(0, ...yAxis.ticks.map(([, value]) => formatNumber(value).length));
  const chart = new Chart(element, "Recent events and the clusters' ellipses", {
    left: maxTickLength ? 26 + 6.5 * maxTickLength : 20,
    bottom: xAxis.ticks.length ? 36 : 20,
  });
  const [x, y] = [chart.createXScale(xAxis.low, xAxis.high), chart.createYScale(yAxis.low, yAxis.high)];
  const [width, height] = [chart.right - chart.left, chart.bottom - chart.top];
  chart.drawXAxis(createTickMarks(xAxis, x), truncateText(xAxis.label, width / TITLE_PIXELS_PER_CHARACTER), {
    grid: true,
  });
  chart.drawYAxis(createTickMarks(yAxis, y), truncateText(yAxis.label, height / TITLE_PIXELS_PER_CHARACTER));

  const dots = new Map([[-1, ""]]);
  for (const [a, b, id] of scatter.points) dots.set(id, `${dots.get(id) ?? ""}${formatPath([[x(a), y(b)]])}h0`);
  const getEllipses = (id) => scatter.ellipses.filter(({ cluster }) => cluster === id);
  const layers = [...dots].map(([id, d]) => {
    const ellipses = getEllipses(id);
    const radii = ellipses.length > 1 ? ELLIPSE_RADII.slice(-1) : ELLIPSE_RADII; // A chain of ellipses gets only the outer radius.
    return createSvg(
      "g",
      { "data-cluster": id, "--cluster-color": getClusterColor(id) },
      createSvg("path", { class: "dots", d }),
      ellipses.flatMap((ellipse) =>
        radii.map((radius) => createSvg("path", { class: "ellipse", d: formatEllipsePath(ellipse, radius, x, y) })),
      ),
    );
  });
  const markerPositions = [];
  const markers = [...dots.keys()]
    .sort((a, b) => dots.get(b).length - dots.get(a).length)
    .flatMap((id) => getEllipses(id).slice(0, 1))
    .flatMap(({ cluster, center, axes }) => {
      const topDirection = axes[1].map((component) => (ELLIPSE_RADII[1] * component) / (Math.hypot(...axes[1]) || 1));
      const [a, b] = center.map((middle, i) => middle + axes[i][0] * topDirection[0] + axes[i][1] * topDirection[1]);
      const [left, top] = [x(a), Math.max(y(b) - 12, 12)];
      if (markerPositions.some(([u, v]) => Math.hypot(u - left, v - top) < MIN_MARKER_DISTANCE)) return [];
      markerPositions.push([left, top]);
      return createMarker(left, top, cluster);
    });
  const viewBox = `${chart.left} 0 ${width} ${height}`;
  chart.append(createSvg("svg", { x: chart.left, width, height, viewBox }, layers), markers);
}
