// Requests to the API.

const TIMEOUT_MILLISECONDS = 8000;

/** `status` is undefined if no response arrived. */
export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** In `query`, an array repeats its parameter, and null omits it. */
export async function fetchJson(path, { query = {}, method = "GET", body } = {}) {
  const token = sessionStorage.getItem("token");
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((item) => [name, item]));
  let response, content;
  try {
    response = await fetch(`v1/${path}?${new URLSearchParams(pairs)}`, {
      method,
      body: JSON.stringify(body),
      headers: {
        ...(token && { Authorization: `Bearer ${token}` }),
        ...(body && { "Content-Type": "application/json" }),
      },
      signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS),
    });
    content = await response.json();
  } catch {
    throw new RequestError("Drumlin does not answer.");
  }
  if (!response.ok) throw new RequestError(content.error, response.status);
  return content;
}

export const fetchFromModel = (name, route, options) =>
  fetchJson(`models/${encodeURIComponent(name)}/${route}`, options);

/** One panel's route. It is fetched again only when the query, the model's commit or a cluster's name changes. */
export class PanelResource {
  #route;
  #key = null;

  constructor(route) {
    this.#route = route;
  }

  /** Returns null if nothing has changed, or if a later call has superseded this one. */
  async fetchIfChanged(name, view, query = {}) {
    const key = JSON.stringify([view.time, view.names, query]);
    if (key === this.#key) return null;
    this.#key = key;
    let response = null;
    try {
      response = await fetchFromModel(name, this.#route, { query });
      return key === this.#key ? response : null;
    } finally {
      // The server may respond from an earlier commit while it computes the latest.
      if (key === this.#key && !(response?.time >= view.time)) this.#key = null;
    }
  }
}

/** Makes the page refresh every panel now. */
export const requestRefresh = () => document.dispatchEvent(new Event("stale"));
