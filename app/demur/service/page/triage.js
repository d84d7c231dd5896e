// Take images in, send a few at a time, and keep the list in triage order.

import { KeyNeeded, Refusal, address, call, onKey, showTrouble } from "./api.js";
import { drawCard, newCard } from "./card.js";
import { downloadCsv } from "./csv.js";
import { $, notify } from "./dom.js";
import { dropped, haveSameBytes, named } from "./files.js";
import { chosenModel, describeModel, isServed, isTheOnlyChoice, refreshMenu } from "./menu.js";
import { counted } from "./words.js";

const AT_ONCE = 4;
const CHECK_EVERY_MS = 3000;
const PLACE = { review: 0, failed: 1, waiting: 2, answered: 3 };

let cases = []; // { file, name, number, card, model, frame, state, prediction, error }, the newest first
let cleared = [];
let added = 0;
let isConnected = false;
let isSaved = true;
let isDrawDue = false;
let toReveal = null;
const inFlight = new Set();

const those = (state) => cases.filter((each) => each.state === state);
const forOtherModels = () => (chosenModel() ? cases.filter((each) => each.model !== chosenModel() && !inFlight.has(each)) : []);

async function connect() {
  try {
    await refreshMenu();
  } catch (error) {
    return disconnect(error);
  }
  isConnected = true;
  notify(null);
  // Images that came before the menu did go on only if there is no doubt about the model.
  if (isTheOnlyChoice() || sessionStorage.getItem("model") === chosenModel()) {
    for (const each of cases) each.model ||= chosenModel();
  }
  sendWaiting();
}

function disconnect(error) {
  isConnected = false;
  showTrouble(error);
  if (!(error instanceof KeyNeeded)) notify(`${error.message} This page keeps trying, and keeps your images.`);
}

async function keepChecking() {
  if ($("key-form").hidden) await connect();
  setTimeout(keepChecking, CHECK_EVERY_MS);
}

async function add(files) {
  const model = chosenModel();
  const fresh = [];
  for (const { file, name } of files) {
    const earlier = cases.find((each) => each.name === name && each.file.size === file.size);
    fresh.push(earlier && (await haveSameBytes(earlier.file, file)) ? earlier : { file, name, card: newCard(file, name) });
  }
  for (const each of fresh.toReversed()) each.number ??= added++;
  cases = [...new Set([...fresh, ...cases])];
  toReveal = fresh.length === 1 ? fresh[0] : null;
  if (fresh.length > 1) requestAnimationFrame(() => requestAnimationFrame(() => $("toolbar").scrollIntoView()));
  run(fresh.filter((each) => !each.prediction || each.model !== model), model);
}

function run(chosen, model) {
  for (const each of chosen) {
    if (!inFlight.has(each)) settle(each, { state: "waiting", model: model ?? each.model });
  }
  sendWaiting();
}

function settle(each, outcome) {
  Object.assign(each, { prediction: undefined, error: undefined }, outcome);
  isSaved = false;
  drawCard(each, (frame) => {
    each.frame = frame;
    run([each]);
  });
}

function sendWaiting() {
  for (const each of those("waiting")) {
    if (isConnected && inFlight.size < AT_ONCE && !inFlight.has(each) && isServed(each.model)) classify(each);
  }
  if (!isDrawDue) requestAnimationFrame(drawList);
  isDrawDue = true;
}

async function classify(each) {
  inFlight.add(each);
  try {
    const path = address(["models", each.model, "predict"], { include: "samples", frame: each.frame });
    const prediction = await call(path, { method: "POST", body: each.file });
    settle(each, { state: prediction.abstain ? "review" : "answered", prediction });
  } catch (error) {
    const isTheImagesFault = error instanceof Refusal && error.status !== 404;
    if (!isTheImagesFault) disconnect(error);
    if (!(error instanceof KeyNeeded)) settle(each, { state: isTheImagesFault ? "review" : "failed", error: error.message });
  }
  inFlight.delete(each);
  sendWaiting();
}

function drawList() {
  isDrawDue = false;
  const focused = document.activeElement;
  cases.sort((a, b) => PLACE[a.state] - PLACE[b.state] || b.number - a.number);
  placeCards();

  const counts = { "for review": "review", answered: "answered", failed: "failed", waiting: "waiting" };
  const parts = Object.entries(counts).map(([words, state]) => [those(state).length, words]);
  const summary = parts.filter(([count], place) => count || place < 2).map(([count, words]) => `${count.toLocaleString("en")} ${words}`);
  say("summary", cases.length ? summary.join(", ") : "");
  offer("retry", those("failed").length, (images) => `Send ${images} again`);
  offer("rerun", forOtherModels().length, (images) => `Run ${images} with ${chosenModel()}`);
  offer("undo", cleared.length, (images) => `Bring back ${images}`);
  $("download").hidden = $("clear").hidden = !cases.length;

  if (focused.hidden) $("summary").focus({ preventScroll: true });
  else if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  if (toReveal && toReveal.state !== "waiting") {
    toReveal.card.scrollIntoView({ block: "nearest" });
    toReveal = null;
  }
}

// Only cards whose state has changed move.
function placeCards() {
  let following = null;
  for (const each of cases.toReversed()) {
    if (each.placedAs !== each.state || !each.card.isConnected) $("results").insertBefore(each.card, following);
    [each.placedAs, following] = [each.state, each.card];
  }
}

function say(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text; // or a screen reader would repeat it
}

function offer(id, count, words) {
  $(id).hidden = !count;
  say(id, words(counted(count, "image")));
}

async function addExample(name) {
  try {
    add(named([new File([await (await fetch(`assets/${name}`)).blob()], name)]));
  } catch {
    disconnect(new Error("The server cannot be reached."));
  }
}

$("model").onchange = () => {
  sessionStorage.setItem("model", chosenModel());
  describeModel().catch(disconnect);
  sendWaiting();
};
$("choose").onclick = () => $("files").click();
$("files").onchange = ({ target }) => {
  add(named(target.files));
  target.value = "";
};
$("retry").onclick = () => {
  run(those("failed"));
  connect();
};
$("rerun").onclick = () => run(forOtherModels(), chosenModel());
$("download").onclick = () => {
  downloadCsv(cases);
  isSaved = true;
};
$("clear").onclick = () => {
  [cleared, cases] = [cases, []];
  $("results").replaceChildren();
  drawList();
  $("undo").focus();
};
$("undo").onclick = () => {
  [cases, cleared] = [[...cases, ...cleared], []];
  sendWaiting();
};
for (const button of document.querySelectorAll("[data-example]")) button.onclick = () => addExample(button.dataset.example);
document.onpaste = ({ clipboardData }) => add(named(clipboardData.files));
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  dropped(event.dataTransfer).then(add, () => notify("The folder cannot be read. Choose its files instead."));
};
// Results are patient data, so the browser keeps none over a reload.
window.onbeforeunload = (event) => {
  if (cases.length && !isSaved) event.preventDefault();
};

onKey(connect);
keepChecking();
