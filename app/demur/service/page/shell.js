// What keeps every page current: it refreshes, takes the user's actions in turn, and says what goes wrong.

import { askForKey, may, onKeyEntered, refreshAccess } from "./access.js";
import { KeyNeeded, Outage, onSilence, pause, withAdvice } from "./api.js";
import { $ } from "./dom.js";
import { notify } from "./notice.js";

const HEARTBEAT_MS = 2000;
const REFRESH_MS = 3000;

let page = null;
let work = Promise.resolve();
let nextRefresh = null; // one that waits for its turn
let isCurrent = false; // or it is refreshed as soon as the server answers, and the key opens it

// `needs` is the ability that opens the page, and `refresh` draws it.
// The others are optional: `everyMs`, `afterKey`, `restsOutOfSight` and `showsWithoutKey`.
export function startPage(options) {
  page = { everyMs: REFRESH_MS, afterKey() {}, ...options };
  onKeyEntered(async () => {
    await heartbeat();
    refreshNow().then(page.afterKey);
  });
  // A page that the Back button restores would go on from what it knew then.
  window.addEventListener("pageshow", (event) => event.persisted && location.reload());
  onSilence(() => (isCurrent = false));
  document.addEventListener("visibilitychange", () => document.hidden || refreshNow());
  repeat(heartbeat, HEARTBEAT_MS);
  pause(page.everyMs).then(() => repeat(refreshNow, page.everyMs));
}

export function refreshNow() {
  nextRefresh ??= inTurn(async () => {
    nextRefresh = null;
    if (!may(page.needs) || (page.restsOutOfSight && document.hidden)) return;
    await reporting("refresh", page.refresh);
  });
  return nextRefresh;
}

// Carry out what the user has asked for, and then refresh. A failure stays on show until their next action.
export async function act(step) {
  notify("action", null);
  await inTurn(() =>
    step().catch((error) => {
      if (error instanceof KeyNeeded) askForKey(`Nothing was done. ${error.message}`);
      else notify("action", describeFailure(error));
    }),
  );
  await refreshNow();
}

export function describeFailure(error) {
  return error instanceof Outage ? `That may or may not have been done. The reason: ${error.message}` : error.message;
}

// One step at a time, so that a refresh never crosses an action.
function inTurn(step) {
  work = work.then(step);
  return work;
}

// Apart from the refresh, which may be seldom or stuck, so that a server that hangs is noticed within seconds.
async function heartbeat() {
  const hasAnswered = await reporting("heartbeat", () => refreshAccess(page.needs));
  if (!hasAnswered) return;
  const isOpen = may(page.needs);
  $("content").hidden = !(isOpen || page.showsWithoutKey);
  if (isOpen && !isCurrent) refreshNow();
  isCurrent = isOpen;
}

// Returns whether the step went well. Its notice lasts until it next does.
async function reporting(subject, step) {
  try {
    await step();
    notify(subject, null);
    return true;
  } catch (error) {
    if (error instanceof KeyNeeded) askForKey(error.message);
    else notify(subject, error instanceof Outage ? withAdvice(error.message) : error.message);
    return false;
  }
}

async function repeat(step, everyMs) {
  for (;;) {
    await step();
    await pause(everyMs);
  }
}
