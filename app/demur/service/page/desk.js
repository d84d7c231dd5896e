// What the pages on which people give verdicts share: pictures, keys and taking turns.

import { Refusal, address, ask, send, showTrouble } from "./api.js";
import { $, element, notify } from "./dom.js";

export const LABEL_KEYS = "1234567890abcdefghijklmnopqrstvwyz"; // u is undo, and x "cannot tell"
const POLL_MS = 3000;

// It outlives a reload, and so do the holds on images.
sessionStorage.holder ??= [...crypto.getRandomValues(new Uint32Array(2))].join("-");

const pictures = new Map(); // decision id -> the promise of an object URL
let busy = false; // with something that the reviewer asked for
let work = Promise.resolve();

// One step at a time, so that a poll never crosses a verdict.
export function inTurn(step) {
  work = work.then(step).then(() => notify(null), showTrouble);
  return work;
}

export function asked(step) {
  if (busy) return;
  busy = true;
  inTurn(step).then(() => (busy = false));
}

// Polling renews the hold. A tab that is out of sight lets it lapse, and its images return to the queue.
export async function poll(step) {
  if (!document.hidden && $("key-form").hidden) await inTurn(step);
  setTimeout(poll, POLL_MS, step);
}

export const claim = (wanted) => ask(address(["reviews", "claim"], { ...wanted, holder: sessionStorage.holder }), { method: "POST" });

// Unless the reader means to correct it, a verdict that a colleague has just given stands.
export const giveVerdict = (id, said, { replace = false, comment = "" } = {}) =>
  ask(address(["decisions", id, "verdict"], { replace }), { method: "PUT", json: { ...asVerdict(said), comment: comment.trim() || null } });

// A reader says a label, the findings, or null for "cannot tell".
export const asVerdict = (said) => (said && typeof said === "object" ? { findings: said } : { label: said });

// Returns the verdict that stands now, which is a colleague's.
export async function takeBack(id) {
  try {
    return (await ask(address(["decisions", id, "verdict"], { holder: sessionStorage.holder }), { method: "DELETE" })).verdict;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error; // a refusal means that it is taken back already
    return null;
  }
}

export const pictureOf = (id) => pictures.get(id);

// Load these pictures, and let go of all others.
export function preload(ids) {
  for (const [id, picture] of pictures) {
    if (ids.includes(id)) continue;
    pictures.delete(id);
    picture.then(URL.revokeObjectURL, () => {});
  }
  for (const id of ids.filter((id) => !pictures.has(id))) {
    const picture = send(address(["decisions", id, "image"])).then(async (reply) => URL.createObjectURL(await reply.blob()));
    pictures.set(id, picture);
    picture.catch(() => pictures.delete(id)); // to be tried again
  }
}

// Returns why there is no picture, if there is none. "Cannot tell" then clears it from the queue.
export async function putOnTheDesk(id) {
  let fault = "";
  try {
    $("picture").src = await pictureOf(id);
    await $("picture").decode();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    $("picture").removeAttribute("src");
    fault = error.message;
  }
  $("desk").dataset.decision = id;
  return fault;
}

// Labels such as grades are their own keys: pressing 1 for "0" would invite mistakes.
export function keysFor(labels) {
  return labels.every((label) => /^\d$/.test(label)) ? labels.join("") : LABEL_KEYS;
}

export function keyedButton(key, words, act) {
  const button = element("button", ...(key ? [element("kbd", key[0].toUpperCase() + key.slice(1)), " "] : []), words);
  button.onclick = act;
  return button;
}

// `commandFor` takes a key in lower case.
export function onKeys(commandFor) {
  document.onkeydown = (event) => {
    if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
    const pressesAControl = event.key === "Enter" && event.target.matches("a, button");
    if (pressesAControl) return;
    const command = commandFor(event.key.toLowerCase());
    if (!command) return;
    event.preventDefault();
    command();
  };
}
