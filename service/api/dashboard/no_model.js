// What the page shows in place of a model: an empty store, a run that is starting, or an unknown name.

import { fetchJson } from "./client.js";
import { getElement, renderIfChanged, setText } from "./dom.js";
import { formatCount } from "./format.js";
import { createModelLink, getRunName } from "./model_picker.js";
import { showActivity, showState, STARTING_TEXT } from "./summary.js";

const MAX_SUGGESTIONS = 6;

export function showOnly(selector) {
  for (const element of document.querySelectorAll("main, #login, #message")) {
    element.hidden = !element.matches(selector);
  }
}

function showMessage(title, text, models = []) {
  setText(getElement("message-title"), title);
  setText(getElement("message-text"), text);
  setText(getElement("validity"), "");
  renderIfChanged(getElement("suggestions"), models, () => models.map(createModelLink));
  showOnly("#message");
}

function showStarting(run) {
  showState("starting", "Starting");
  showMessage(`${run.name} is starting`, STARTING_TEXT);
}

const isAwaitingCommit = (run) => !run.default_model && run.activity.state !== "stopped";

function showRunWithoutModel(run) {
  if (run.activity.state === "starting") return showStarting(run);
  showState("stopped", "Waiting");
  showMessage(`${run.name} has no events yet`, "Its worker is running. This page fills in with the first events.");
}

/** Returns the name of the latest run's default model. If there is none, shows why and returns null. */
export async function findDefaultModel() {
  const { runs } = await fetchJson("runs");
  const run = runs.find((candidate) => candidate.default_model || isAwaitingCommit(candidate));
  if (run?.default_model?.by && run.default_model.key === null) {
    await showKeylessEvents(run.name, { view: run.default_model, activity: run.activity });
  } else if (run?.default_model) {
    return run.default_model.name;
  } else if (run) {
    showRunWithoutModel(run);
  } else {
    showState("stopped", "Waiting");
    showMessage("No model yet", "The store is empty. This page fills in as soon as drumlin run commits to it.");
  }
  return null;
}

async function searchModels(search) {
  return (await fetchJson("models", { query: { search, limit: MAX_SUGGESTIONS } })).models;
}

export async function showMissingModel(name, wasOpen) {
  const { runs } = await fetchJson("runs");
  const run = runs.find((candidate) => candidate.name === getRunName(name));
  if (run && isAwaitingCommit(run)) return showRunWithoutModel(run);
  const matches = await searchModels(name);
  const suggestions = matches.length ? matches : await searchModels(run?.name);
  const text = wasOpen
    ? `“${name}” has been reset. This page opens it again when it is rerun.`
    : `The store holds no model named “${name}”.`;
  showState("stopped", "Not found");
  setText(getElement("model"), "Choose a model");
  showMessage("No such model", text, suggestions);
}

/** Under --by, the model named for the run only counts the events that have no key. */
export async function showKeylessEvents(runName, { view, activity }) {
  const keys = await searchModels(`${runName}: `);
  showActivity(activity);
  showMessage(
    `${formatCount(view.rejected, "event")} had no usable ${view.by}`,
    `Each value of ${view.by} has a model of its own. The menu at the top searches them all.`,
    keys.filter(({ key }) => key !== null),
  );
}
