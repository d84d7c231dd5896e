// The user's key, and the pages that it opens.

import { ask, key } from "./api.js";
import { $, say } from "./dom.js";
import { notify } from "./notice.js";

const NEEDS_A_DATABASE = ["read_cases", "review"];
const NO_DATABASE =
  "This server keeps no images or cases, so there is nothing here. Whoever runs it can start it with a review database.";
const WHOSE_KEY = {
  predict: "To send images takes an API key or an operator's key.",
  read_status: "This page needs a key.",
  read_cases: "This page needs a key.",
  review: "This page needs a reviewer's key.",
};

let access = { may: [] }; // as the server last told it
let pageNeeds = null;

const isMissingADatabase = (ability) => NEEDS_A_DATABASE.includes(ability) && !access.has_database;
export const ownName = () => access.name ?? "anonymous";
export const may = (ability) => access.may.includes(ability) && !isMissingADatabase(ability);

// `ability` is what this page needs. Without it, the user is told why, and asked for a key if one would help.
export async function refreshAccess(ability) {
  const [sent, wasOpen] = [key(), may(ability)];
  const latest = await ask("access");
  if (sent !== key()) return; // another has been entered meanwhile
  [access, pageNeeds] = [latest, ability];
  drawHeader();

  notify("database", isMissingADatabase(ability) ? NO_DATABASE : null);
  if (sent && access.has_keys && !access.name) {
    sessionStorage.removeItem("key");
    askForKey("That key is wrong.");
  } else if (may(ability)) {
    if (!wasOpen) closeKeyForm();
  } else if (!isMissingADatabase(ability) && $("key-form").hidden) {
    askForKey(WHOSE_KEY[ability]);
  }
}

export function askForKey(reason) {
  notify("key", reason);
  $("key-cancel").hidden = !may(pageNeeds);
  if (!$("key-form").hidden) return;
  $("key-form").hidden = false;
  $("key").focus({ preventScroll: true });
}

export function onKeyEntered(proceed) {
  $("key-form").onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("key", $("key").value.trim());
    closeKeyForm();
    proceed();
  };
}

function closeKeyForm() {
  $("key").value = "";
  $("key-form").hidden = true;
  notify("key", null);
}

function drawHeader() {
  for (const link of document.querySelectorAll("nav a:not([aria-current])")) link.hidden = !may(link.dataset.needs);
  $("sign-in").hidden = !access.has_keys || Boolean(access.name);
  $("sign-out").hidden = !access.name;
  say("who", access.name ?? "");
}

$("sign-in").onclick = () => askForKey(null);
$("key-cancel").onclick = closeKeyForm;
$("sign-out").onclick = () => {
  // The holds stay this tab's, in case the same reader signs in again.
  const holder = sessionStorage.getItem("holder");
  sessionStorage.clear();
  if (holder) sessionStorage.setItem("holder", holder);
  $("content").hidden = true; // at once, since a server that hangs would never send the page again
  location.reload();
};
