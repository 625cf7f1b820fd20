// The timeline of the clusters' shares, with a mark for each change and alert.

import {
  Chart,
  computeTicks,
  createLabel,
  createMarker,
  formatPath,
  showPlaceholder,
  WARMUP_PLACEHOLDER,
} from "./chart.js";
import { createSvg, getClusterColor, getElement, showOptions } from "./dom.js";
import { formatCompact, formatDate, formatTime } from "./format.js";
import { IDLE_ALERTS } from "./history.js";

const DAY = 86400;
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600, 43200].concat(
  [1, 2, 7, 14, 28, 91, 182, 365, 730, 1826, 3652].map((days) => days * DAY),
);
const AXES = { event_time: "By event time", time: "By arrival time", events: "By event number" };
const MIN_TIME_AXIS_SECONDS = 8;
const OTHER_CLUSTERS = -2; // The id under which the server sums the small clusters.
const PIXELS_PER_CHARACTER = 6;
const PIXELS_PER_TICK = 90;
const MIN_LABELED_AREA_HEIGHT = 13;
const MIN_MARK_DISTANCE = 12;

const [axisSelect, spanSelect] = ["timeline-axis", "span"].map(getElement);
let chosenAxis = null;
axisSelect.addEventListener("change", () => (chosenAxis = axisSelect.value));

const listMoments = (timeline, axis) =>
  timeline.filter((moment) => moment[axis] != null).sort((a, b) => a[axis] - b[axis]);

/** Returns the user's axis, or else the first on which the timeline has a usable extent. */
function selectAxis({ timeline, finished }) {
  const usableAxes = Object.keys(AXES).filter((axis) => {
    if (axis === "time" && finished) return false; // For a file, it would only show the speed of reading.
    const moments = listMoments(timeline, axis);
    return axis === "events" || moments.at(-1)?.[axis] - moments[0]?.[axis] >= MIN_TIME_AXIS_SECONDS;
  });
  const axis = usableAxes.includes(chosenAxis) ? chosenAxis : usableAxes[0];
  const options = usableAxes.map((name) => [name, AXES[name]]);
  showOptions(axisSelect, options, axis);
  axisSelect.hidden = usableAxes.length < 2;
  spanSelect.hidden = axis === "events";
  return axis;
}

/** Returns pairs of a position and its text. Times are round in the local time zone, and midnight shows the date. */
function listTicks(axis, first, last, count) {
  if (axis === "events")
    return computeTicks(first, last, count, [1]).map((events) => [events, `event ${formatCompact(events)}`]);
  const getZoneOffset = (seconds) => 60 * new Date(seconds * 1000).getTimezoneOffset();
  return computeTicks(first - getZoneOffset(first), last - getZoneOffset(last), count, TIME_STEPS).map((localTime) => {
    const time = localTime + getZoneOffset(localTime);
    return [time, localTime % DAY ? formatTime(time) : formatDate(time)];
  });
}

const createAreaLabel = (id, right, y) =>
  id === OTHER_CLUSTERS
    ? createLabel(right - 5, y, "smaller clusters", "end", { class: "other-label" })
    : createMarker(right - 12, y, id, 0.8);

function drawAreas(chart, timeline, positions, y) {
  const ids = [...new Set(timeline.flatMap(({ shares }) => Object.keys(shares).map(Number)))];
  ids.sort((a, b) => (a === OTHER_CLUSTERS) - (b === OTHER_CLUSTERS) || a - b);
  const toPoints = (levels) => levels.map((level, index) => [positions[index], y(Math.min(level, 1))]);
  const labels = [];
  let lowerLevels = timeline.map(() => 0);
  for (const id of ids) {
    const upperLevels = lowerLevels.map((level, index) => level + (timeline[index].shares[id] ?? 0));
    const d = `${formatPath([...toPoints(upperLevels), ...toPoints(lowerLevels).reverse()])}Z`;
    chart.append(createSvg("path", { class: "area", d, "data-cluster": id, "--cluster-color": getClusterColor(id) }));
    const [top, bottom] = [y(upperLevels.at(-1)), y(lowerLevels.at(-1))];
    if (bottom - top > MIN_LABELED_AREA_HEIGHT) labels.push(createAreaLabel(id, chart.right, (top + bottom) / 2));
    lowerLevels = upperLevels;
  }
  chart.append(labels);
}

/** Where marks or labels would overlap, alerts take precedence over changes, and newer reports over older ones. */
function drawMarks(chart, reports, getPosition) {
  const [markPositions, labelRanges] = [[], []];
  for (const report of reports.toSorted((a, b) => Boolean(b.alert) - Boolean(a.alert) || b.number - a.number)) {
    const position = getPosition(report);
    if (markPositions.some((other) => Math.abs(other - position) < MIN_MARK_DISTANCE)) continue;
    markPositions.push(position);
    const shape = report.alert
      ? createSvg("path", { d: `M${position},15l6,10h-12z` })
      : createSvg("circle", {
          cx: position,
          cy: 21,
          r: 4.5,
          "--cluster-color": getClusterColor(report.clusters.at(-1)),
        });
    const line = createSvg("line", { x1: position, x2: position, y1: 25, y2: chart.bottom });
    chart.append(createSvg("g", { class: "mark" }, createSvg("title", {}, report.message), line, shape));
    const name = (report.alert ?? report.change).replaceAll("_", " ");
    const halfWidth = (name.length * PIXELS_PER_CHARACTER) / 2 + 4;
    const middle = Math.max(halfWidth, Math.min(position, chart.right - halfWidth));
    if (labelRanges.every(([start, end]) => middle + halfWidth < start || end < middle - halfWidth)) {
      chart.append(createLabel(middle, 6, name));
      labelRanges.push([middle - halfWidth, middle + halfWidth]);
    }
  }
}

export function drawShares(element, view) {
  const axis = selectAxis(view);
  const moments = listMoments(view.timeline, axis);
  const span = axis === "events" ? Infinity : Number(spanSelect.value);
  const start = moments.findLastIndex((moment) => moment[axis] <= moments.at(-1)[axis] - span);
  const timeline = moments.slice(Math.max(start, 0));
  if (timeline.length < 2)
    return showPlaceholder(element, view.warming_up ? WARMUP_PLACEHOLDER : "Not enough history yet");

  const chart = new Chart(element, "Each cluster's share of events over time", { left: 36, top: 30, bottom: 20 });
  const [first, last] = [timeline[0][axis], timeline.at(-1)[axis]];
  const [x, y] = [chart.createXScale(first, last), chart.createYScale(0, 1)];
  const ticks = listTicks(axis, first, last, (chart.right - chart.left) / PIXELS_PER_TICK);
  chart.drawXAxis(ticks.map(([value, text]) => [x(value), text]).filter(([position]) => position < chart.right - 20));
  chart.drawYAxis([0, 0.5, 1].map((share) => [y(share), `${share * 100}%`]));
  const positions = timeline.map((moment) => x(moment[axis]));
  drawAreas(chart, timeline, positions, y);
  const reports = [...view.changes, ...view.alerts].filter(
    (report) => report[axis] >= first && !IDLE_ALERTS.includes(report.alert),
  );
  drawMarks(chart, reports, (report) => x(Math.min(report[axis], last)));
}
