import { createSvg } from "./dom.js";
import { formatCompact } from "./format.js";
import { Chart, showPlaceholder, createLabel, formatPath, WARMUP_PLACEHOLDER } from "./chart.js";

export function drawCurve(element, { tendency, warming_up }) {
  const curve = tendency?.details.curve;
  if (!curve)
    return showPlaceholder(
      element,
      warming_up ? WARMUP_PLACEHOLDER : tendency ? "Too few events to draw" : "Comes with the first verdict",
    );
  const chart = new Chart(element, "Categories against vigilance, for these events and for chance", {
    left: 48,
    right: 6,
    top: 6,
    bottom: 36,
  });
  // Logarithmic: the curves diverge at low vigilance, where there are few categories.
  const toLogScale = (categories) => Math.log10(Math.max(categories, 1));
  const maxValue = toLogScale(Math.max(10, ...curve.categories, ...curve.null_high));
  const [x, y] = [chart.createXScale(0, 1), chart.createYScale(0, maxValue)];
  const powers = Array.from({ length: Math.floor(maxValue) + 1 }, (_, power) => power);
  chart.drawXAxis(
    [0, 0.5, 1].map((vigilance) => [x(vigilance), String(vigilance)]),
    "vigilance ρ",
  );
  chart.drawYAxis(
    powers.map((power) => [y(power), formatCompact(10 ** power)]),
    "categories M(ρ)",
  );

  const toPoints = (values) => values.map((value, index) => [x(curve.vigilance[index]), y(toLogScale(value))]);
  const [legendX, legendY] = [chart.right - 100, chart.bottom - 28]; // The curves rise, and leave this corner empty.
  chart.append(
    createSvg("path", {
      class: "band",
      d: `${formatPath([...toPoints(curve.null_high), ...toPoints(curve.null_low).reverse()])}Z`,
    }),
    createSvg("path", { class: "null-mean", d: formatPath(toPoints(curve.null_mean)) }),
    createSvg("path", { class: "observed", d: formatPath(toPoints(curve.categories)) }),
    createSvg("path", { class: "observed", d: `M${legendX},${legendY}h16` }),
    createLabel(legendX + 22, legendY, "these events", "start"),
    createSvg("rect", { class: "band", x: legendX, y: legendY + 12, width: 16, height: 8 }),
    createSvg("path", { class: "null-mean", d: `M${legendX},${legendY + 16}h16` }),
    createLabel(legendX + 22, legendY + 16, "chance", "start"),
  );
}
