// Take images in, send a few at a time, and keep the list in triage order.

import { describeModel } from "./about-model.js";
import { askForKey } from "./access.js";
import { KeyNeeded, Refusal, address, ask, download } from "./api.js";
import { drawCard, newCard } from "./card.js";
import { downloadCsv } from "./csv.js";
import { $, say } from "./dom.js";
import { dropped, haveSameBytes, named } from "./files.js";
import { chosenModel, isChoiceClear, offerModels, refreshMenu, servedModel } from "./menu.js";
import { notify } from "./notice.js";
import { offerToSendCases } from "./send-case.js";
import { refreshNow, startPage } from "./shell.js";
import { counted } from "./words.js";

const AT_ONCE = 4;
const PAUSE_PER_WAITING_MS = 5;
const LONGEST_PAUSE_MS = 1000;
const PLACE = { review: 0, failed: 1, waiting: 2, answered: 3 };

let images = []; // { file, name, number, card, model, frames, frame, state, prediction, error }, the newest first
let cleared = [];
let added = 0;
let isConnected = false;
let isSaved = true;
let nextDraw = null;
let toReveal = null;
const inFlight = new Set();
const changed = new Set(); // since the list was last drawn

const those = (state) => images.filter((each) => each.state === state);
const forOtherModels = () =>
  chosenModel() ? images.filter((each) => each.model !== chosenModel() && !inFlight.has(each)) : [];

async function refresh() {
  try {
    await refreshMenu();
    await describeModel();
  } catch (error) {
    isConnected = false;
    throw error;
  }
  isConnected = true;
  // Images that came before the menu did go on only if there is no doubt about the model.
  if (isChoiceClear()) {
    for (const each of images) each.model ||= chosenModel();
  }
  sendWaiting();
}

async function add(files) {
  const model = chosenModel();
  const fresh = [];
  for (const { file, name } of files) {
    const earlier = images.find((each) => each.name === name && each.file.size === file.size);
    fresh.push(
      earlier && (await haveSameBytes(earlier.file, file)) ? earlier : { file, name, card: newCard(file, name) },
    );
  }
  for (const each of fresh.toReversed()) each.number ??= added++;
  images = [...new Set([...fresh, ...images])];
  toReveal = fresh.length === 1 ? fresh[0] : null;
  if (fresh.length > 1) requestAnimationFrame(() => requestAnimationFrame(() => $("toolbar").scrollIntoView()));
  run(
    fresh.filter((each) => !each.prediction || each.model !== model),
    model,
  );
}

function run(chosen, model) {
  for (const each of chosen) {
    if (!inFlight.has(each)) settle(each, { state: "waiting", model: model ?? each.model });
  }
  sendWaiting();
  drawList();
}

function settle(each, outcome) {
  Object.assign(each, { prediction: undefined, error: undefined }, outcome);
  isSaved = false;
  changed.add(each);
}

function chooseFrame(each, frame) {
  each.frame = frame;
  run([each]);
}

function sendWaiting() {
  const waiting = those("waiting");
  for (const each of waiting) {
    if (isConnected && inFlight.size < AT_ONCE && !inFlight.has(each) && servedModel(each.model)) classify(each);
  }
  // To draw a long list costs more than to classify a few images, so while many wait it is drawn seldom.
  nextDraw ??= setTimeout(drawList, Math.min(waiting.length * PAUSE_PER_WAITING_MS, LONGEST_PAUSE_MS));
}

async function classify(each) {
  inFlight.add(each);
  try {
    const path = address(["models", each.model, "predict"], { include: "samples", frame: each.frame });
    const prediction = await ask(path, { method: "POST", body: each.file, patience: "much" });
    settle(each, { state: prediction.abstain ? "review" : "answered", prediction });
  } catch (error) {
    const isTheImagesFault = error instanceof Refusal && error.status !== 404;
    if (!isTheImagesFault) isConnected = false;
    if (error instanceof KeyNeeded) askForKey(error.message);
    else settle(each, { state: isTheImagesFault ? "review" : "failed", error: error.message });
  }
  inFlight.delete(each);
  sendWaiting();
}

function drawList() {
  clearTimeout(nextDraw);
  nextDraw = null;
  for (const each of changed) drawCard(each, (frame) => chooseFrame(each, frame));
  changed.clear();
  const focused = document.activeElement;
  images.sort((a, b) => PLACE[a.state] - PLACE[b.state] || b.number - a.number);
  placeCards();

  const counts = { "for review": "review", answered: "answered", failed: "failed", waiting: "waiting" };
  const parts = Object.entries(counts).map(([words, state]) => [those(state).length, words]);
  const summary = parts
    .filter(([count], place) => count || place < 2)
    .map(([count, words]) => `${count.toLocaleString("en")} ${words}`);
  say("summary", images.length ? summary.join(", ") : "");
  offer("retry", those("failed").length, (some) => `Send ${some} again`);
  offer("rerun", forOtherModels().length, (some) => `Run ${some} with ${chosenModel()}`);
  offer("undo", cleared.length, (some) => `Bring back ${some}`);
  $("download").hidden = $("clear").hidden = !images.length;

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
  for (const each of images.toReversed()) {
    if (each.placedAs !== each.state || !each.card.isConnected) $("results").insertBefore(each.card, following);
    [each.placedAs, following] = [each.state, each.card];
  }
}

function offer(id, count, words) {
  $(id).hidden = !count;
  say(id, words(counted(count, "image")));
}

async function addExample(name) {
  try {
    add(named([new File([await download(`assets/${name}`)], name)]));
  } catch {
    refreshNow(); // which says what is wrong
  }
}

$("choose").onclick = () => $("files").click();
$("files").onchange = ({ target }) => {
  add(named(target.files));
  target.value = "";
};
$("retry").onclick = () => {
  run(those("failed"));
  refreshNow();
};
$("rerun").onclick = () => run(forOtherModels(), chosenModel());
$("download").onclick = () => {
  downloadCsv(images);
  isSaved = true;
};
$("clear").onclick = () => {
  [cleared, images] = [images, []];
  $("results").replaceChildren();
  drawList();
  $("undo").focus();
};
$("undo").onclick = () => {
  [images, cleared] = [[...images, ...cleared], []];
  sendWaiting();
  drawList();
};
for (const button of document.querySelectorAll("[data-example]"))
  button.onclick = () => addExample(button.dataset.example);
document.onpaste = ({ clipboardData }) => add(named(clipboardData.files));
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  dropped(event.dataTransfer).then(add, () => notify("action", "The folder cannot be read. Choose its files instead."));
};
// Results are patient data, so the browser keeps none over a reload.
window.onbeforeunload = (event) => {
  if (images.length && !isSaved) event.preventDefault();
};

offerToSendCases();
offerModels({ onChange: refreshNow });
startPage({ needs: "predict", refresh, showsWithoutKey: true });
