// What the charts share: a plotting area, linear scales and axes.

import { getClusterColor, createHtml, createSvg } from "./dom.js";

export const WARMUP_PLACEHOLDER = "Appears after warm-up";

export const createLinearScale = (from, to, start, end) => (value) =>
  start + ((value - from) / (to - from || 1)) * (end - start);

export const formatPath = (points) => `M${points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join("L")}`;

/** Returns about `count` round values from `low` to `high`. */
export function computeTicks(low, high, count, steps) {
  const minStep = (high - low) / count;
  const unit = 10 ** Math.floor(Math.log10(minStep));
  const step = [...(steps ?? []), unit, 2 * unit, 5 * unit, 10 * unit].find((size) => size >= minStep);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

export function showPlaceholder(element, message) {
  element.replaceChildren(createHtml("p", { class: "empty" }, message));
}

export const createLabel = (x, y, text, anchor = "middle", attributes = {}) =>
  createSvg("text", { x, y, dy: "0.35em", "text-anchor": anchor, ...attributes }, text);

/** A circle in the cluster's color, labeled with its id. */
export const createMarker = (x, y, id, scale = 1) =>
  createSvg(
    "g",
    {
      class: "marker",
      "data-cluster": id,
      "--cluster-color": getClusterColor(id),
      transform: `translate(${x} ${y}) scale(${scale})`,
    },
    createSvg("circle", { r: 11 + 1.5 * Math.max(0, String(id).length - 2) }),
    createLabel(0, 0, String(id)),
  );

export class Chart {
  constructor(element, description, { left = 0, right = 0, top = 0, bottom = 0 } = {}) {
    const { clientWidth: width, clientHeight: height } = element;
    // A chart in a hidden panel has no size.
    Object.assign(this, { left, top, right: Math.max(width - right, left), bottom: Math.max(height - bottom, top), height });
    this.root = createSvg("svg", { width, height, role: "img", "aria-label": description });
    element.replaceChildren(this.root);
  }

  append(...children) {
    this.root.append(...children.flat());
  }

  createXScale(low, high) {
    return createLinearScale(low, high, this.left, this.right);
  }

  createYScale(low, high) {
    return createLinearScale(low, high, this.bottom, this.top);
  }

  /** `tickMarks` are pairs of a pixel position and its text. */
  drawXAxis(tickMarks, title, { grid = false } = {}) {
    for (const [x, text] of tickMarks) {
      const y1 = grid ? this.top : this.bottom;
      this.append(createSvg("line", { class: "grid", x1: x, x2: x, y1, y2: this.bottom + (text ? 4 : 0) }));
      this.append(createLabel(x, this.bottom + 13, text));
    }
    if (title)
      this.append(createLabel((this.left + this.right) / 2, this.height - 6, title, "middle", { class: "title" }));
  }

  drawYAxis(tickMarks, title) {
    for (const [y, text] of tickMarks) {
      this.append(createSvg("line", { class: "grid", x1: this.left, x2: this.right, y1: y, y2: y }));
      this.append(createLabel(this.left - 6, y, text, "end"));
    }
    const transform = `translate(6 ${(this.top + this.bottom) / 2}) rotate(-90)`;
    if (title) this.append(createLabel(0, 0, title, "middle", { class: "title", transform }));
  }
}
