// The choices that the URL holds, so that they survive a reload and can be shared as a link.

export const urlParameters = new URLSearchParams(location.search);

/** An empty or null value removes its parameter. */
export function setUrlParameters(values) {
  for (const [name, value] of Object.entries(values)) {
    if (value) urlParameters.set(name, value);
    else urlParameters.delete(name);
  }
  history.replaceState(null, "", `?${urlParameters}`);
}
