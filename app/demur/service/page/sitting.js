// Which image is on the desk, on the review page or a case's: the next that waits, or one that the reader has chosen.
// It leaves only by the reader's own hand, so an answer can never meet another image than it was meant for.

import { ownName } from "./access.js";
import { Refusal, address, ask, casePageOf, pause } from "./api.js";
import * as desk from "./desk.js";
import { $, classed, element, link } from "./dom.js";
import { onKeys } from "./keyboard.js";
import { notify } from "./notice.js";
import { pictureOf } from "./pictures.js";
import { give, keepingThePageOpen } from "./readings.js";
import { act } from "./shell.js";
import { describeReading } from "./words.js";

export const HELD = 3; // the one on the desk, and those that are preloaded
const LOADING_MS = 15_000;
const BOTH_ARE_KEPT = "If you answer, both readings are kept.";

let shown = null; // { image, isFromTheQueue, isACorrection }
let questionOfThePage = () => ({});

export const isDeskInUse = () => Boolean(shown);

// `question` returns the { labels, callLabel } to ask with, in the place of each image's own labels.
export const askWith = (question) => (questionOfThePage = question);

// `held` are the images that the server holds for this tab, in order.
export async function refreshTheDesk(held) {
  for (const image of held) pictureOf(image.decision_id);
  if (shown) await explainTheSituation(held);
  if (shown) return;
  if (held.length) await showTheFirstThatLoads(held);
  else desk.hide();
}

// An action that will change the image. Until it has, no answer counts: it would be meant for the new one.
export const changeTheImage = (step) => desk.lockedDuring(act(step));

export function open(image, { isACorrection, earlier }) {
  changeTheImage(async () => {
    $("last").textContent = "";
    if (isACorrection && !earlier) earlier = await verdictOf(image);
    await showChosen(image, { isACorrection, earlier });
  });
}

export function leave() {
  changeTheImage(async () => {
    $("last").textContent = "";
    takeOffTheDesk();
  });
}

// This page lives on while the next one loads, and may for good if that is stopped.
export function goTo(page) {
  desk.lockedDuring(pause(LOADING_MS));
  location.assign(page);
}

export async function showChosen(image, { isACorrection, earlier }) {
  await show({ image, isACorrection }, earlier);
  scrollTo(0, 0); // so that the answers are where they were before
  desk.bringIntoSight();
}

export function takeOffTheDesk() {
  shown = null;
  desk.clear();
  $("leave").hidden = true;
}

// Without its comment, if that is someone else's.
async function verdictOf({ decision_id: id }) {
  const { verdict } = await ask(address(["decisions", id]));
  return verdict?.reviewer === ownName() ? verdict : { ...verdict, comment: null };
}

// An image on which the server fails must not hold up the others.
async function showTheFirstThatLoads([image, ...others]) {
  try {
    await show({ image, isFromTheQueue: true, isACorrection: false });
  } catch (error) {
    if (!(error instanceof Refusal && others.length)) throw error;
    await showTheFirstThatLoads(others);
  }
}

async function show(subject, earlier) {
  takeOffTheDesk();
  const { callLabel, labels = subject.image.labels } = questionOfThePage();
  await desk.show({ ...subject.image, labels }, (reading) => send(subject, reading), { earlier, callLabel });
  shown = subject;
}

async function explainTheSituation(held) {
  const id = shown.image.decision_id;
  const isHeld = held.some((image) => image.decision_id === id);
  const record = isHeld ? null : await ask(address(["decisions", id]));
  if (record && !record.has_image) {
    notify("action", "The image that was on your screen has been deleted, and needs no reading.");
    return takeOffTheDesk();
  }
  desk.hint({ situation: record ? situationOf(record) : "" });
  $("leave").hidden = isHeld;
}

// It gives no opinion away, unless the reader has come to correct one.
function situationOf({ verdict, waiting }) {
  if (shown.isACorrection && verdict) {
    return `You are correcting this image. Its verdict is ${describeReading(verdict)} (${verdict.reviewer}).`;
  }
  if (verdict && !waiting) return `Another reading has settled this image meanwhile. ${BOTH_ARE_KEPT}`;
  if (!shown.isFromTheQueue) return "";
  if (waiting) return `This image is no longer held for you, so a colleague may have read it. ${BOTH_ARE_KEPT}`;
  return "This image no longer needs a reading. You may still give one.";
}

function send({ image, isACorrection }, reading) {
  $("last").textContent = `Sending your reading: ${describeReading(reading)}…`;
  $("undo").hidden = true; // until the refresh, it names the reading before
  async function step() {
    try {
      const outcome = await give(image, reading, { isACorrection });
      const toItsCase = image.case ? [" ", link("See its case", casePageOf(image))] : [];
      $("last").replaceChildren(classed("outcome", element("span", outcome)), ...toItsCase);
    } catch (error) {
      $("last").textContent = `The server did not take your reading: ${describeReading(reading)}.`;
      throw error;
    }
    takeOffTheDesk();
  }
  return act(keepingThePageOpen(step));
}

$("leave").onclick = leave;
onKeys((key) => key === "escape" && !$("leave").hidden && leave);
