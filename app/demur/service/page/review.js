// Work through the queue. The server holds a few images for this tab, and a verdict is stored before the next is shown.

import { ask, onKey } from "./api.js";
import { LABEL_KEYS, asVerdict, asked, claim, giveVerdict, inTurn, keyedButton, keysFor, onKeys, poll, preload, putOnTheDesk, takeBack } from "./desk.js";
import { $ } from "./dom.js";
import { formFor } from "./judging.js";
import { counted, describeOpinion, when, youSaid } from "./words.js";
import { makeZoomable } from "./zoom.js";

const HELD = 3; // the one on show, and those that are preloaded
const COUNTED_UP_TO = 1000;
const UNDO_DEPTH = 50;

// It outlives a reload.
const sitting = JSON.parse(sessionStorage.reviewSitting ?? '{"count": 0, "given": [], "model": ""}');
const remember = () => (sessionStorage.reviewSitting = JSON.stringify(sitting));

const zoom = makeZoomable($("stage"));
let shown = null;
let form = null; // unless the task is a class
let again = null; // taken back, but out of the queue, since a colleague's verdict stands

async function listModels() {
  const { models } = await ask("models");
  $("model").replaceChildren(new Option("All", ""), ...models.map(({ name }) => new Option(name, name)));
  $("model").value = sitting.model;
}

async function refill(first = shown?.decision_id) {
  if (!$("model").length) await listModels();
  const wanted = { model: sitting.model, case: new URLSearchParams(location.search).get("case") ?? "" };
  const { reviews, waiting } = await claim({ ...wanted, limit: HELD });
  $("progress").textContent =
    `${waiting.toLocaleString("en")}${waiting < COUNTED_UP_TO ? "" : "+"} waiting, ${counted(sitting.count, "verdict")} given`;
  if (again) reviews.unshift(again);
  preload(reviews.map((review) => review.decision_id));
  await show(reviews.find((review) => review.decision_id === first) ?? reviews[0] ?? null);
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

async function showPicture({ decision_id: id, task, labels, model, source, time }) {
  const fault = await putOnTheDesk(id);
  zoom.fit();
  $("comment").value = "";
  $("origin").textContent = `${model}, from ${source}, ${when(time)}. ${fault}`.trim();
  form = await formFor({ task, labels, decision: id }, give);
  $("question").textContent = form?.question ?? "What is it?";
  if (!form) return showLabels(labels);
  $("find").hidden = true;
  $("labels").classList.remove("short");
  delete $("labels").dataset.named;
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

function labelButton(label, place, labels) {
  return Object.assign(keyedButton(keysFor(labels)[place], label, () => give(label)), { value: label });
}

function filterLabels() {
  const wanted = $("find").value.toLowerCase();
  for (const button of $("labels").children) button.hidden = !button.value.toLowerCase().includes(wanted);
}

function give(said) {
  const review = shown;
  if (!review) return;
  asked(async () => {
    const replace = review === again;
    const { prediction } = await giveVerdict(review.decision_id, said, { replace, comment: $("comment").value }).catch((error) => {
      if (error.status !== 409) throw error;
      $("last").textContent = error.message;
      return {};
    });
    if (replace) again = null;
    if (!prediction) return refill();
    const words = `${youSaid(asVerdict(said))} The model ${describeOpinion(prediction)}.`;
    sitting.given = [...sitting.given, { review: { ...review, case: null }, words }].slice(-UNDO_DEPTH);
    sitting.count++;
    showLast();
    await refill();
  });
}

function undo() {
  const last = sitting.given.at(-1);
  if (!last) return;
  asked(async () => {
    again = (await takeBack(last.review.decision_id)) ? last.review : null;
    sitting.given.pop();
    sitting.count--;
    showLast();
    await refill(last.review.decision_id);
  });
}

function showLast() {
  remember();
  $("last").textContent = sitting.given.at(-1)?.words ?? "";
  $("undo").hidden = !sitting.given.length;
}

const COMMANDS = { u: undo, x: () => give(null), "+": zoom.in, "=": zoom.in, "-": zoom.out, "/": () => $("find").focus() };

onKeys((key) => {
  if (form) return (shown && form.keys.get(key)) || COMMANDS[key];
  const label = key.length === 1 && shown?.labels[keysFor(shown.labels).indexOf(key)];
  return label ? () => give(label) : COMMANDS[key];
});
$("find").oninput = filterLabels;
$("find").onkeydown = ({ key }) => {
  const matches = [...$("labels").children].filter((button) => !button.hidden);
  if (key === "Enter" && matches.length === 1) matches[0].click();
};
$("comment").onkeydown = ({ key }) => ["Enter", "Escape"].includes(key) && $("comment").blur(); // so that the label keys work again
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

showLast();
poll(() => refill());
