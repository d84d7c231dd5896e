// Work through the queue. The server holds a few images for this tab, and a verdict is stored before the next is shown.

import { Refusal, address, ask, onKey, send, showTrouble } from "./api.js";
import { $, element, notify } from "./dom.js";
import { counted } from "./words.js";
import { makeZoomable } from "./zoom.js";

const HELD = 3; // the one on show, and those that are preloaded
const POLL_MS = 3000;
const LABEL_KEYS = "1234567890abcdefghijklmnopqrstvwyz"; // u is undo, and x "cannot tell"
const COUNTED_UP_TO = 1000;
const UNDO_DEPTH = 50;

// These outlive a reload.
sessionStorage.holder ??= [...crypto.getRandomValues(new Uint32Array(2))].join("-");
const sitting = JSON.parse(sessionStorage.sitting ?? '{"count": 0, "given": [], "model": ""}');
const remember = () => (sessionStorage.sitting = JSON.stringify(sitting));

const zoom = makeZoomable($("stage"));
const pictures = new Map(); // decision id -> the promise of an object URL
let shown = null;
let busy = false; // with something that the reviewer asked for
let work = Promise.resolve();

// One step at a time, so that a poll never crosses a verdict.
function inTurn(step) {
  work = work.then(step).then(() => notify(null), showTrouble);
  return work;
}

function asked(step) {
  if (busy) return;
  busy = true;
  inTurn(step).then(() => (busy = false));
}

async function listModels() {
  const { models } = await ask("models");
  $("model").replaceChildren(new Option("All", ""), ...models.map(({ name }) => new Option(name, name)));
  $("model").value = sitting.model;
}

async function refill(first = shown?.decision_id) {
  if (!$("model").length) await listModels();
  const wanted = { model: sitting.model, case: new URLSearchParams(location.search).get("case") ?? "" };
  const path = address(["reviews", "claim"], { ...wanted, limit: HELD, holder: sessionStorage.holder });
  const { reviews, waiting } = await ask(path, { method: "POST" });
  $("progress").textContent =
    `${waiting.toLocaleString("en")}${waiting < COUNTED_UP_TO ? "" : "+"} waiting, ${counted(sitting.count, "verdict")} given`;
  preload(reviews.map((review) => review.decision_id));
  await show(reviews.find((review) => review.decision_id === first) ?? reviews[0] ?? null);
}

function preload(ids) {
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

async function show(review) {
  if (review && review.decision_id === shown?.decision_id) return;
  shown = null; // no key counts until the new picture is on the screen
  try {
    if (review) await showPicture(review);
    shown = review;
  } finally {
    $("desk").hidden = !shown;
    $("empty").hidden = Boolean(review);
  }
}

async function showPicture({ decision_id: id, labels, model, source, time }) {
  let fault = "";
  try {
    $("picture").src = await pictures.get(id);
    await $("picture").decode();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    $("picture").removeAttribute("src"); // "cannot tell" then clears it from the queue
    fault = ` ${error.message}`;
  }
  zoom.fit();
  $("desk").dataset.decision = id;
  $("origin").textContent = `${model}, from ${source}, ${new Date(time).toLocaleString()}.${fault}`;
  showLabels(labels);
}

function showLabels(labels) {
  const named = JSON.stringify(labels);
  $("find").hidden = labels.length <= LABEL_KEYS.length;
  $("labels").classList.toggle("short", labels.every((label) => label.length < 7));
  $("find").value = "";
  if ($("labels").dataset.named !== named) {
    $("labels").dataset.named = named;
    $("labels").replaceChildren(...labels.map(labelButton));
  }
  filterLabels();
}

// Labels such as grades are their own keys: pressing 1 for "0" would invite mistakes.
function keysFor(labels) {
  return labels.every((label) => /^\d$/.test(label)) ? labels.join("") : LABEL_KEYS;
}

function labelButton(label, place, labels) {
  const key = keysFor(labels)[place];
  const button = element("button", ...(key ? [element("kbd", key.toUpperCase()), " "] : []), label);
  button.value = label;
  button.onclick = () => give(label);
  return button;
}

function filterLabels() {
  const wanted = $("find").value.toLowerCase();
  for (const button of $("labels").children) button.hidden = !button.value.toLowerCase().includes(wanted);
}

function give(label) {
  const review = shown;
  if (!review) return;
  asked(async () => {
    const path = address(["decisions", review.decision_id, "verdict"]);
    const { prediction } = await ask(path, { method: "PUT", json: { label } });
    const opinion = prediction.abstain ? `abstained, leaning to ${prediction.label}` : `answered ${prediction.label}`;
    const words = `You said ${label ?? "that you cannot tell"}. The model ${opinion}.`;
    sitting.given = [...sitting.given, { id: review.decision_id, words }].slice(-UNDO_DEPTH);
    sitting.count++;
    showLast();
    await refill();
  });
}

function undo() {
  const last = sitting.given.at(-1);
  if (!last) return;
  asked(async () => {
    const path = address(["decisions", last.id, "verdict"], { holder: sessionStorage.holder });
    await ask(path, { method: "DELETE" }).catch((error) => {
      if (!(error instanceof Refusal)) throw error; // a refusal means that it is taken back already
    });
    sitting.given.pop();
    sitting.count--;
    showLast();
    await refill(last.id);
  });
}

function showLast() {
  remember();
  $("last").textContent = sitting.given.at(-1)?.words ?? "";
  $("undo").hidden = !sitting.given.length;
}

const COMMANDS = { u: undo, x: () => give(null), "+": zoom.in, "=": zoom.in, "-": zoom.out, "/": () => $("find").focus() };

document.onkeydown = (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const key = event.key.toLowerCase();
  const label = key.length === 1 && shown?.labels[keysFor(shown.labels).indexOf(key)];
  if (!COMMANDS[key] && !label) return;
  event.preventDefault();
  if (label) give(label);
  else COMMANDS[key]();
};
$("find").oninput = filterLabels;
$("find").onkeydown = ({ key }) => {
  const matches = [...$("labels").children].filter((button) => !button.hidden);
  if (key === "Enter" && matches.length === 1) matches[0].click();
};
$("model").onchange = () => {
  sitting.model = $("model").value;
  remember();
  $("model").blur(); // or the label keys would steer the menu
  inTurn(() => refill());
};
$("cannot-tell").onclick = () => give(null);
$("undo").onclick = undo;
$("zoom-in").onclick = zoom.in;
$("zoom-out").onclick = zoom.out;
$("zoom-fit").onclick = zoom.fit;
onKey(() => inTurn(() => refill()));

// Polling renews the hold. A tab that is out of sight lets it lapse, and its images return to the queue.
async function poll() {
  if (!document.hidden && $("key-form").hidden) await inTurn(() => refill());
  setTimeout(poll, POLL_MS);
}

showLast();
poll();
