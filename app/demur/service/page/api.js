// Talk to the server. Paths are relative, so the pages work behind a proxy's prefix.

import { notify } from "./notice.js";

const RETRIES = 5;
const UNREACHABLE = "The server cannot be reached.";
const SILENT = "The server is not answering.";
const TAKING_LONG = "The server is taking long over a request. This page goes on waiting.";
// A request's `patience`. After `warnMs` with no reply the user is told, and after `giveUpMs` the request fails.
const PATIENCE = {
  usual: { warnMs: 4000, giveUpMs: 15_000 },
  some: { warnMs: 10_000, giveUpMs: 30_000 }, // for a picture, or a long calculation
  much: { warnMs: 10_000, giveUpMs: 600_000 }, // for an upload, or loading a model
};

export class KeyNeeded extends Error {}
// No reply came, or none that tells whether the request was carried out.
export class Outage extends Error {}
export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

const silenceListeners = [];

// It is called whenever a request that should be quick is overdue, or any has had no reply.
export const onSilence = (react) => silenceListeners.push(react);
const whenSilent = () => silenceListeners.forEach((react) => react());
export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
export const withAdvice = (outage) => `${outage} This page may be out of date. It keeps trying.`;

// The key lasts as long as the tab, so that a reload does not ask again.
export const key = () => sessionStorage.getItem("key") ?? "";

export function address(parts, query = {}) {
  const given = Object.entries(query).filter(([, value]) => ![undefined, null, ""].includes(value));
  return parts.map(encodeURIComponent).join("/") + (given.length ? `?${new URLSearchParams(given)}` : "");
}

export const casePageOf = ({ case: id, model }) => address(["case"], { id, model });

export async function ask(path, request = {}) {
  return JSON.parse(await (await download(path, request)).text());
}

// Returns the reply's body.
// A busy server is asked again only with a file: everything else is asked again by its page.
export async function download(path, request = {}) {
  for (let attempt = 0; ; attempt++) {
    const { response, body } = await exchange(path, request);
    if (response.ok) return body;
    if (response.status !== 503 || !request.body || attempt === RETRIES) throw await errorIn(response, body);
    await pause(1000 * (Number(response.headers.get("Retry-After")) || 1));
  }
}

async function exchange(path, { json, patience = "usual", ...request }) {
  const { warnMs, giveUpMs } = PATIENCE[patience];
  const signal = AbortSignal.timeout(giveUpMs);
  const warning = setTimeout(() => {
    notify(signal, patience === "usual" ? withAdvice(SILENT) : TAKING_LONG);
    if (patience === "usual") whenSilent();
  }, warnMs);

  try {
    const response = await fetch(path, {
      body: json && JSON.stringify(json),
      ...request,
      headers: headersFor(json),
      signal,
    });
    return { response, body: await response.blob() };
  } catch {
    whenSilent();
    throw new Outage(signal.aborted ? SILENT : UNREACHABLE);
  } finally {
    clearTimeout(warning);
    notify(signal, null);
  }
}

function headersFor(json) {
  const headers = { "X-Demur-Page": "1" }; // shows that this is no page of another site, whatever a proxy does to the host
  if (json) headers["Content-Type"] = "application/json";
  // A header holds bytes, so the key goes as its UTF-8.
  if (key()) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key()))}`;
  return headers;
}

async function errorIn({ status }, body) {
  if (status === 401) return new KeyNeeded(key() ? "That key is wrong." : "This needs a key.");
  if (status === 403) return new KeyNeeded("That key does not allow this. Enter another.");
  const problem = await new Response(body).json().catch(() => ({}));
  const detail = problem.detail ?? `The server sent status ${status}.`;
  return [502, 503, 504].includes(status) ? new Outage(detail) : new Refusal(status, detail);
}
