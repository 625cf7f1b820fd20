// The top of the page: the service's state, the verdict in words and the figures.

import { getElement, setText } from "./dom.js";
import { formatTimestamp, formatCompact, formatDuration, formatInteger, formatPercent, formatCount } from "./format.js";

const NOTABLE_SHARE = 0.05;
export const STARTING_TEXT =
  "The worker is loading. The first run after an install also compiles for this machine, which takes a minute or so.";

export function showState(state, name, notice = "") {
  document.body.dataset.state = state;
  setText(getElement("status"), name);
  setText(getElement("notice"), notice);
  getElement("notice").hidden = !notice;
}

/** Returns the arguments of `showState`. Those that need a model are omitted without `view`. */
function describeState(activity, view, now) {
  if (!activity.source_ok)
    return ["source-down", "Source down", "The worker cannot reach its source. It will resume by itself."];
  if (activity.state === "starting") return ["starting", "Starting", STARTING_TEXT];
  if (activity.state === "stopped") {
    const notice = view && `No worker is running. This is the model as saved ${formatDuration(now - view.time)} ago.`;
    return ["stopped", "Stopped", notice];
  }
  if (view?.warming_up) return ["warming", "Warming up"];
  if (activity.state === "idle")
    return ["idle", "Idle", view && "No events are arriving. This is the model as the last ones left it."];
  return ["live", "Live"];
}

export const showActivity = (activity, view, now) => showState(...describeState(activity, view, now));

function describeVerdict({ warming_up, tendency, n_clusters, earlier_clusters, note }) {
  if (warming_up)
    return ["Getting to know these events", "Drumlin is reading the first events to learn what each field holds."];
  const dormant = earlier_clusters.length;
  const clusters = dormant
    ? `${formatCount(n_clusters, "live cluster")} and ${dormant} dormant`
    : formatCount(n_clusters, "cluster");
  const countText = `${clusters} so far`;
  if (!tendency) return [countText, "The first verdict on whether they are real comes with the next report."];
  const headline = {
    clustered: n_clusters + dormant > 1 ? `These events form ${clusters}` : "These events have structure",
    unclustered: "These events show no cluster structure",
  };
  // The headline replaces the opening of the message. A p-value must not break across lines.
  const evidence = tendency.message
    .replace(/^The events form clusters: (.)/, (_, first) => first.toUpperCase())
    .replace(/\(p (.) /, "(p\u00a0$1\u00a0");
  return [headline[tendency.verdict] ?? `${countText}, and no verdict yet`, [evidence, note].filter(Boolean).join(" ")];
}

export function showSummary({ view, activity, now }) {
  showActivity(activity, view, now);
  getElement("frozen").hidden = !view.frozen;
  const [headline, evidence] = describeVerdict(view);
  const dormant = view.earlier_clusters.length;
  const texts = {
    verdict: headline,
    evidence,
    validity: `${formatCount(view.events, "event")}${view.frozen ? "" : " learned"}, as of ${formatTimestamp(view.time)}`,
    "n-clusters": view.warming_up ? "–" : `${formatInteger(view.n_clusters)}${dormant ? ` + ${dormant}` : ""}`,
    rate: activity.state === "stopped" ? "–" : formatRate(activity.events_per_second),
    lag: activity.lag === null ? "–" : formatCompact(activity.lag),
    unassigned: view.warming_up ? "–" : formatPercent(view.unassigned_share),
    rejected: formatPercent(view.rejected_share),
  };
  for (const [id, text] of Object.entries(texts)) setText(getElement(id), text);
  for (const id of ["unassigned", "rejected"])
    getElement(id).classList.toggle("high", view[`${id}_share`] >= NOTABLE_SHARE);
}

const formatRate = (value) => (value >= 0.05 && value < 10 ? value.toFixed(1) : formatCompact(value));
