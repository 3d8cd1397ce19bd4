// Calls the admin API. A failure is thrown as an Error whose message is fit to show.

/** @param {Query} query */
export function search(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const text = new URLSearchParams(given.map(([key, value]) => [key, String(value)])).toString();
  return text && `?${text}`;
}

/**
 * Parses JSON, and keeps a 64-bit integer exact for JSON.stringify.
 * @param {string} text
 */
export function parseJson(text) {
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const exact = (_, value, context) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value)
      ? JSON.rawJSON?.(context.source)
      : value;
  return JSON.parse(text, exact);
}

/**
 * @param {string} method
 * @param {string} path After `/api/`.
 * @param {Query} query
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, query, body) {
  const url = new URL(`api/${path}${search(query)}`, location.origin + location.pathname);
  const headers = { "content-type": "application/json" };
  const request = body ? { method, headers, body: JSON.stringify(body) } : { method };
  const response = await fetch(url, request).catch(() => {
    throw new Error("The broker does not answer.");
  });
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  const answer = isJson ? parseJson(await response.text()) : null;
  if (!response.ok) throw new Error(answer?.error ?? `The broker answered ${response.status}.`);
  return answer;
}

/** @param {string} path @param {Query} query */
export const get = (path, query = {}) => call("GET", path, query);
