// Talk to the server. Paths are relative, so the pages work behind a proxy's prefix.

import { $, notify } from "./dom.js";

const RETRIES = 5;

export class KeyNeeded extends Error {}
export class Outage extends Error {}
export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

// The key lasts as long as the tab, so that a reload does not ask again.
const key = () => sessionStorage.getItem("key") ?? "";

export function onKey(proceed) {
  $("key-form").onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("key", $("key").value.trim());
    $("key-form").hidden = true;
    proceed();
  };
}

export function showTrouble(error) {
  notify(error.message);
  if (error instanceof KeyNeeded && $("key-form").hidden) {
    $("key-form").hidden = false;
    $("key").select();
  }
}

export function address(parts, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  return parts.map(encodeURIComponent).join("/") + (given.length ? `?${new URLSearchParams(given)}` : "");
}

export async function ask(path, request = {}) {
  return (await send(path, request)).json();
}

export async function send(path, { json, ...request } = {}) {
  // A header holds bytes, so the key goes as its UTF-8.
  const headers = key() ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key()))}` } : {};
  headers["X-Demur-Page"] = "1"; // shows that this is no page of another site, whatever a proxy does to the host
  if (json) Object.assign(headers, { "Content-Type": "application/json" });
  for (let attempt = 0; ; attempt++) {
    const response = await fetch(path, { body: json && JSON.stringify(json), ...request, headers }).catch(() => {
      throw new Outage("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status === 401) throw new KeyNeeded(key() ? "That key is wrong." : "This server needs a key.");
    if (response.status === 403) throw new KeyNeeded("That key does not open this page. Enter another.");
    if (response.status !== 503 || attempt === RETRIES) {
      const detail = (await response.json().catch(() => ({}))).detail ?? `The server sent status ${response.status}.`;
      throw [502, 503, 504].includes(response.status) ? new Outage(detail) : new Refusal(response.status, detail);
    }
    await new Promise((resume) => setTimeout(resume, 1000 * (Number(response.headers.get("Retry-After")) || 1)));
  }
}
