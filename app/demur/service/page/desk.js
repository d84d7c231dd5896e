// The desk shows one image and takes one reading of it. No press counts until the image has been seen.

import { Refusal } from "./api.js";
import { $, say } from "./dom.js";
import { formFor } from "./judging.js";
import { keyedButton, onKeys } from "./keyboard.js";
import { GLANCE_MS } from "./notice.js";
import { pictureOf, setPicture } from "./pictures.js";
import { VIEWER_KEYS, resetView } from "./viewer.js";
import { when } from "./words.js";

const SHARE_IN_SIGHT = 0.5;
const SHORT_LABEL = 7;
const TOO_SOON = "That press came before this image could be seen, so it did not count.";
const OUT_OF_SIGHT = "That press did not count, since the image was out of sight.";

let onTheDesk = null; // { id, isSeen }, once its picture is up
let locks = 0;
let latestRequest = null;
let isInSight = false;
let glance = null;
const hints = { press: "", picture: "", situation: "" };

const answerButtons = () => [...$("answers").querySelectorAll("button")];

// `onReading` gets { label or findings, comment }. The desk is locked until the promise that it returns settles.
// `earlier` is a reading to start from, and `callLabel` the label that makes the image's case positive.
export async function show(image, onReading, { earlier, callLabel } = {}) {
  clear();
  const request = (latestRequest = Symbol());
  const give = (said) => lockedDuring(onReading({ ...said, comment: $("comment").value.trim() || null }));
  const form = await formOrFault(image, give, { earlier, callLabel });
  if (request !== latestRequest) return;
  if (form.picture) await setPicture($("picture"), form.picture);
  if (request !== latestRequest) return;

  drawForm(form, give);
  $("comment").value = earlier?.comment ?? "";
  $("origin").textContent = image.model ? `${image.model}, from ${image.source}, ${when(image.time)}` : "";
  hint({ picture: form.fault ?? "" });
  $("desk").hidden = false;
  resetView();
  onTheDesk = { id: image.decision_id, isSeen: false };
  markReadiness();
  startTheGlance();
}

// The desk goes dark, but keeps its place.
export function clear() {
  onTheDesk = latestRequest = null;
  $("picture").removeAttribute("src");
  $("comment").blur();
  hint({ press: "", picture: "", situation: "" });
  markReadiness();
}

export function hide() {
  clear();
  $("desk").hidden = true;
}

export async function lockedDuring(work) {
  locks++;
  markReadiness();
  try {
    await work;
  } finally {
    locks--;
    markReadiness();
  }
}

export const isStillUnseen = (id) => onTheDesk?.id === id && !onTheDesk.isSeen;

export function bringIntoSight() {
  $("stage").scrollIntoView({ block: "nearest" });
  $("stage").focus({ preventScroll: true });
}

// Words above the picture. Each of the `hints` is set by itself.
export function hint(changes) {
  say("hint", Object.values(Object.assign(hints, changes)).filter(Boolean).join(" "));
}

// An image that can never be shown takes only "cannot tell". That clears it from the queue.
async function formOrFault(image, give, options) {
  try {
    return await formFor(image, await pictureOf(image.decision_id), give, options);
  } catch (error) {
    if (!(error instanceof Refusal) || error.status >= 500) throw error;
    return { question: "It cannot be shown", choices: [], fault: error.message };
  }
}

function drawForm({ question, choices, finish = [], legend = [] }, give) {
  const cannotTell = keyedButton("x", "Cannot tell", () => give({ label: null }));
  const areAllShort = choices.every(({ value }) => value && value.length < SHORT_LABEL);
  const focused = answerButtons().indexOf(document.activeElement);
  $("question").textContent = question;
  $("labels").replaceChildren(...choices);
  $("labels").classList.toggle("short", areAllShort);
  $("finish").replaceChildren(...finish, Object.assign(cannotTell, { id: "cannot-tell" }));
  $("legend").replaceChildren(...legend);
  $("find").value = "";
  $("find").hidden = choices.every((choice) => choice.dataset.key);
  answerButtons()[focused]?.focus({ preventScroll: true });
}

// It counts from the frame that paints the picture, and only while that is in sight.
function startTheGlance() {
  const subject = onTheDesk;
  clearTimeout(glance);
  requestAnimationFrame(() => {
    clearTimeout(glance);
    if (!subject || subject !== onTheDesk || !isInSight || document.hidden) return;
    glance = setTimeout(() => {
      subject.isSeen = true;
      markReadiness();
    }, GLANCE_MS);
  });
}

// `data-decision` names the image that a press would go to.
function markReadiness() {
  const isReady = Boolean(onTheDesk?.isSeen && !locks);
  for (const button of answerButtons()) button.ariaDisabled = isReady ? null : "true";
  if (isReady) $("desk").dataset.decision = onTheDesk.id;
  else delete $("desk").dataset.decision;
}

// Every answer passes here first, by key as by click.
function guardThePress(event) {
  if (!event.target.closest("button")) return;
  if (onTheDesk?.isSeen && isInSight && !locks) return hint({ press: "" });
  event.stopPropagation();
  if (!onTheDesk) return;
  if (!isInSight) {
    hint({ press: OUT_OF_SIGHT });
    bringIntoSight();
  } else if (!onTheDesk.isSeen) {
    hint({ press: TOO_SOON });
  }
}

function filterLabels() {
  const wanted = $("find").value.toLowerCase();
  for (const button of $("labels").children) button.hidden = !button.value.toLowerCase().includes(wanted);
}

function chooseTheOneFound(event) {
  const found = [...$("labels").children].filter((button) => !button.hidden);
  const exact = found.find((button) => button.value.toLowerCase() === $("find").value.toLowerCase());
  const chosen = exact ?? (found.length === 1 ? found[0] : null);
  if (event.key !== "Enter" || !chosen) return;
  chosen.click();
  $("find").value = "";
  $("find").blur();
  filterLabels();
}

const sight = new IntersectionObserver(
  (changes) => {
    isInSight = changes.at(-1).intersectionRatio >= SHARE_IN_SIGHT;
    startTheGlance();
  },
  { threshold: SHARE_IN_SIGHT },
);
sight.observe($("stage"));
document.addEventListener("visibilitychange", startTheGlance);

$("answers").addEventListener("click", guardThePress, { capture: true });
$("answers").onmousedown = (event) => {
  if (!event.target.closest("button")) return;
  event.preventDefault(); // an answer takes no focus from a click, or a later Enter would give it again
  document.activeElement.blur();
};
$("find").oninput = filterLabels;
$("find").onkeydown = chooseTheOneFound;
$("comment").onkeydown = (event) => {
  if (!["Enter", "Escape"].includes(event.key)) return;
  event.preventDefault();
  $("comment").blur(); // so that the keys answer again
};
onKeys((key) => {
  if ($("desk").hidden) return null;
  if (key === "/") return () => $("find").focus();
  const answer = answerButtons().find((button) => button.dataset.key === key);
  return answer ? () => answer.click() : VIEWER_KEYS[key];
});
