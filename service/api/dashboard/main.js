// Selects the model, polls the API once a second while the page is visible, and passes responses to the panels.

import { fetchFromModel, RequestError } from "./client.js";
import { showClusters } from "./clusters.js";
import { drawCurve } from "./curve.js";
import { getElement, setText } from "./dom.js";
import { showFields } from "./fields.js";
import { refreshHistory } from "./history.js";
import { setUrlParameters, urlParameters } from "./location.js";
import { drawMap } from "./map.js";
import { formatModelName } from "./model_picker.js";
import { findDefaultModel, showKeylessEvents, showMissingModel, showOnly } from "./no_model.js";
import { openProfile } from "./profile.js";
import { redrawScatter, refreshScatter } from "./scatter_panel.js";
import { drawShares } from "./shares.js";
import { showState, showSummary } from "./summary.js";
import { refreshTree } from "./tree.js";
import { refreshUnassigned } from "./unassigned.js";

const POLL_MILLISECONDS = 1000;
const SLOW_POLL_MILLISECONDS = 4000; // For the panels that are read as text, and cost the server most.

const page = {
  name: urlParameters.get("model") || null,
  uid: undefined,
  overview: null,
  hoveredCluster: undefined,
};

async function refreshOverview() {
  page.name ??= await findDefaultModel();
  if (page.name === null) return;
  const overview = await fetchFromModel(page.name, "overview", { query: { compact: true } }).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (!overview) {
    page.overview = null;
    return showMissingModel(page.name, page.uid !== undefined);
  }
  if (page.uid !== undefined && page.uid !== overview.uid) {
    // The model was reset and learned again, so no panel's state applies to it.
    setUrlParameters({ model: page.name });
    return location.reload();
  }
  const { view } = overview;
  const title = formatModelName({ name: page.name, key: view.key });
  page.uid = overview.uid;
  document.title = `${title} · Drumlin`;
  setText(getElement("model"), title);
  if (view.by && view.key === null) return showKeylessEvents(page.name, overview);
  const isNewCommit = view.time !== page.overview?.view.time; // Redrawing would close a chart's tooltip.
  page.overview = overview;
  showOnly("main");
  showSummary(overview);
  showClusters(view);
  showFields(view);
  if (isNewCommit) drawCharts();
}

function drawCharts() {
  if (!page.overview) return;
  const { view } = page.overview;
  drawMap(getElement("map"), view);
  drawShares(getElement("shares"), view);
  drawCurve(getElement("curve"), view);
  redrawScatter(view);
  highlightHovered();
}

function highlightHovered() {
  for (const element of document.querySelectorAll(".chart [data-cluster]")) {
    element.classList.toggle(
      "dimmed",
      page.hoveredCluster !== undefined && element.dataset.cluster !== page.hoveredCluster,
    );
  }
}

function showFailure(error) {
  if (!(error instanceof RequestError)) return reportError(error);
  if (error.status === 401) {
    showState("stopped", "Locked");
    getElement("token-error").hidden = !sessionStorage.getItem("token");
    showOnly("#login");
  } else {
    const staleNote = page.overview ? " This is the last known state." : "";
    const status = error.status ? "Unavailable" : "Disconnected";
    showState("disconnected", status, `${error.message}${staleNote} Trying again every second.`);
  }
}

/** A panel's request may wait for kernel compilation. Only the overview's failures mean an outage. */
async function refreshPanels(...refreshFunctions) {
  for (const refreshPanel of refreshFunctions) {
    if (page.overview) await refreshPanel(page.name, page.overview).catch(reportUnexpectedError);
  }
  highlightHovered();
}

function reportUnexpectedError(error) {
  if (!(error instanceof RequestError)) reportError(error);
}

async function startPolling(step, milliseconds) {
  while (true) {
    const interval = new Promise((resolve) => setTimeout(resolve, page.overview ? milliseconds : POLL_MILLISECONDS));
    if (!document.hidden) await step();
    await interval;
  }
}

const updateOverview = () => refreshOverview().catch(showFailure);

getElement("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", getElement("token").value.trim());
});

getElement("timeline-options").addEventListener("change", drawCharts);

// A panel dispatches this when the user has changed what it should fetch, or has renamed a cluster.
document.addEventListener("stale", async () => {
  await updateOverview();
  await refreshPanels(refreshHistory, refreshScatter, refreshUnassigned, refreshTree);
});

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-cluster]");
  if (opener?.dataset.cluster >= 0) openProfile(page.name, Number(opener.dataset.cluster), opener.report);
});

document.addEventListener("pointerover", ({ target }) => {
  page.hoveredCluster = target.closest("#clusters tr")?.dataset.cluster;
  highlightHovered();
});

const resizeObserver = new ResizeObserver(drawCharts);
for (const id of ["scatter", "shares"]) resizeObserver.observe(getElement(id));
await updateOverview();
startPolling(updateOverview, POLL_MILLISECONDS);
startPolling(() => refreshPanels(refreshHistory), POLL_MILLISECONDS);
await refreshPanels(refreshScatter); // The server computes one panel at a time, and this one is at the top.
startPolling(() => refreshPanels(refreshScatter), POLL_MILLISECONDS);
startPolling(() => refreshPanels(refreshUnassigned, refreshTree), SLOW_POLL_MILLISECONDS);
