const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const formatInteger = (value) => Math.round(value).toLocaleString("en");

export const formatCompact = (value) => (value < 10_000 ? formatInteger(value) : compactFormat.format(value));

export const formatNumber = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });

export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatTime = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");

/** The day and month, with the year unless that is the current one. */
export function formatDate(seconds) {
  const date = new Date(seconds * 1000);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleDateString("en-GB", { day: "numeric", month: "short", year });
}

/** The time of day, with the date unless that is today. */
export const formatTimestamp = (seconds) =>
  (formatDate(seconds) === formatDate(Date.now() / 1000) ? "" : `${formatDate(seconds)} `) + formatTime(seconds);

export const formatReportTime = ({ event_time, time }) => formatTimestamp(event_time ?? time);

/** A field's value in an explanation. Numbers have four significant digits, or all those before the point. */
export function formatValue(value) {
  if (value === null) return "missing";
  if (typeof value !== "number") return truncateText(typeof value === "string" ? value : JSON.stringify(value), 120);
  return Math.abs(value) >= 1000 ? formatInteger(value) : value.toLocaleString("en", { maximumSignificantDigits: 4 });
}

/** Removes the leading "12% of recent events: " of a description. */
export const stripShare = (description) => description.replace(/^[^:]*% of [^:]*: /, "");

export const truncateText = (text, limit) => (text.length > limit ? `${text.slice(0, limit - 1)}…` : text);

export function formatPercent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${(share * 100).toFixed(share > 0 && share < 0.0995 ? 1 : 0)}%`;
}

export function formatDuration(seconds) {
  for (const [unit, unitSeconds] of [
    ["day", 86400],
    ["hour", 3600],
    ["minute", 60],
  ]) {
    if (seconds >= 2 * unitSeconds) return formatCount(Math.floor(seconds / unitSeconds), unit);
  }
  return formatCount(Math.max(0, Math.round(seconds)), "second");
}
