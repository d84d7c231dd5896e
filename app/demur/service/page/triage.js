// Take images in, send a few at a time, and keep the list in triage order.

import { KeyNeeded, address, call, onKey, showTrouble } from "./api.js";
import { $, notify } from "./dom.js";
import { describeGuarantee } from "./words.js";
import { newCard, showError, showPrediction } from "./card.js";
import { downloadCsv } from "./csv.js";

const AT_ONCE = 4;

let models = [];
let cases = []; // { file, card, model, prediction, error }
let waiting = [];
let inFlight = 0;
let connected = false;

const needsReview = ({ prediction, error }) => Boolean(error || prediction?.abstain);
const isAnswered = ({ prediction }) => prediction?.abstain === false;
const urgency = (each) => (needsReview(each) ? 0 : isAnswered(each) ? 2 : 1);

async function connect() {
  try {
    ({ models } = await call("models"));
  } catch (error) {
    return disconnect(error);
  }
  if (!$("model").length) $("model").append(...models.map(({ name }) => new Option(name, name)));
  notify(null);
  connected = true;
  describeModel();
  sendWaiting();
}

function disconnect(error) {
  connected = false;
  showTrouble(error);
}

function describeModel() {
  const { labels, guarantee } = models[$("model").selectedIndex];
  const named = labels.slice(0, 12).join(", ") + (labels.length > 12 ? ", …" : "");
  $("about").textContent = `Classes: ${named}. ${describeGuarantee(guarantee)}`;
}

function add(files) {
  const added = [...files].map((file) => ({ file, card: newCard(file), model: $("model").value }));
  cases.unshift(...added);
  waiting.push(...added);
  sendWaiting();
}

function sendWaiting() {
  while (connected && waiting.length && inFlight < AT_ONCE) send(waiting.shift());
  showList();
}

async function send(each) {
  inFlight++;
  each.model ||= $("model").value;
  try {
    each.prediction = await call(address(["models", each.model, "predict"], { include: "samples" }), { method: "POST", body: each.file });
    showPrediction(each.card, each.prediction);
  } catch (error) {
    if (error instanceof KeyNeeded) {
      waiting.unshift(each);
      disconnect(error);
    } else {
      each.error = error.message;
      showError(each.card, error.message);
    }
  }
  inFlight--;
  sendWaiting();
}

function showList() {
  cases.sort((a, b) => urgency(a) - urgency(b));
  // Only cards that are out of place move, so the keyboard's focus stays where it is.
  let next = $("results").firstElementChild;
  for (const { card } of cases) {
    if (card === next) next = card.nextElementSibling;
    else $("results").insertBefore(card, next);
  }
  $("download").hidden = $("clear").hidden = !cases.length;
  if (!connected) return;
  const [review, answered] = [needsReview, isAnswered].map((test) => cases.filter(test).length);
  const left = cases.length - review - answered;
  $("summary").textContent = cases.length ? `${review} for review, ${answered} answered${left ? `, ${left} waiting` : ""}` : "";
}

$("model").onchange = describeModel;
$("choose").onclick = () => $("files").click();
$("files").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};
$("download").onclick = () => downloadCsv(cases);
$("clear").onclick = () => {
  [cases, waiting] = [[], []];
  $("results").replaceChildren();
  showList();
  $("choose").focus();
};
onKey(connect);
for (const button of document.querySelectorAll("[data-example]")) {
  const name = button.dataset.example;
  button.onclick = async () => add([new File([await (await fetch(`assets/${name}`)).blob()], name)]);
}
document.onpaste = ({ clipboardData }) => add(clipboardData.files);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  add(event.dataTransfer.files);
};

connect();
