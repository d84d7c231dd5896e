// A reader's sitting, on the review page or a case's: one image after another, with corrections and undo.
// An image leaves the desk only by the reader's own hand, so an answer can never meet another image than it was meant for.

import { may } from "./access.js";
import { address, ask } from "./api.js";
import * as desk from "./desk.js";
import { $, classed, drawingChanges, element, link } from "./dom.js";
import { onKeys } from "./keyboard.js";
import { GLANCE_MS, notify } from "./notice.js";
import { pictureOf, thumbnail } from "./pictures.js";
import { give, takeBack, wasGivenHere } from "./readings.js";
import { act } from "./shell.js";
import { describeReading } from "./words.js";

export const HELD = 3; // the one on the desk, and those that are preloaded
const RECENT = 20;
const BOTH_ARE_KEPT = "If you answer, both readings are kept.";

let page = null;
let shown = null; // { image, isFromTheQueue, isACorrection }
let recent = { readings: [], next: null };
let recentWanted = RECENT;
let unsent = 0;
let isUndoing = false;

export const casePageOf = ({ case: id, model }) => address(["case"], { id, model });
export const isDeskInUse = () => Boolean(shown);
export const recentReadings = () => recent;
export const askForMoreReadings = () => act(async () => (recentWanted += RECENT));

// `page.addressFor(image)` is that of the page on which an image belongs, or null if that is this one.
// `page.prepare(image)` may return other { labels, callLabel } to ask with.
export function startSitting(options) {
  page = { prepare: () => ({}), ...options };
}

// `held` are the images that the server holds for this tab, in order.
export async function refreshSitting(held) {
  for (const image of held) pictureOf(image.decision_id);
  await Promise.all([refreshTheDesk(held), refreshRecent()]);
}

// Put an image on the desk in the place of the next that waits.
export function open(image, { isACorrection, earlier }) {
  act(async () => {
    $("last").textContent = "";
    await show({ image, isACorrection }, earlier);
    desk.bringIntoSight();
  });
}

export const leave = () => act(async () => takeOffTheDesk());

async function refreshTheDesk(held) {
  if (sessionStorage.takenBack) await showWhatWasTakenBack();
  if (shown) await explainTheSituation(held);
  if (shown) return;
  if (held.length) await show({ image: held[0], isFromTheQueue: true, isACorrection: false });
  else desk.hide();
}

async function show(subject, earlier) {
  takeOffTheDesk();
  const { callLabel, labels = subject.image.labels } = page.prepare(subject.image);
  await desk.show({ ...subject.image, labels }, (reading) => send(subject, reading), { earlier, callLabel });
  shown = subject;
}

function takeOffTheDesk() {
  shown = null;
  desk.clear();
  $("leave").hidden = true;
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
  if (waiting) return `This image is no longer held for you, so a colleague may be reading it too. ${BOTH_ARE_KEPT}`;
  return "This image no longer needs a reading. You may still give one.";
}

function send({ image, isACorrection }, reading) {
  unsent++;
  $("last").textContent = `Sending your reading: ${describeReading(reading)}…`;
  act(async () => {
    try {
      const outcome = await give(image.decision_id, reading, { isACorrection });
      const toItsCase = image.case ? [" ", link("See its case", casePageOf(image))] : [];
      $("last").replaceChildren(classed("outcome", element("span", outcome)), ...toItsCase);
      drawUndo(null); // until the refresh, it would name the reading before
      takeOffTheDesk();
    } catch (error) {
      $("last").textContent = `The server did not take your reading: ${describeReading(reading)}.`;
      desk.reopen();
      throw error;
    } finally {
      unsent--;
    }
  });
}

async function refreshRecent() {
  if (!may("review")) return;
  const found = { readings: [], next: 0 };
  while (found.next !== null && found.readings.length < recentWanted) {
    const some = await ask(address(["readings"], { limit: RECENT, after: found.next }));
    found.readings.push(...some.readings);
    found.next = some.next;
  }
  recent = found;
  drawUndo(recent.readings.find(wasGivenHere) ?? null);
}

const drawUndo = drawingChanges((own) => {
  $("undo").hidden = !own;
  if (!own) return;
  const [what, where] = [`Undo: ${describeReading(own.reading)}`, own.case ? `Case ${own.case}` : ""];
  const picture = own.has_image ? [thumbnail(own.decision_id, "")] : [];
  $("undo").replaceChildren(
    element("kbd", "U"),
    ...picture,
    element("span", element("b", what), " ", element("small", where)),
  );
  $("undo").title = `${what}\n${where}`.trim();
});

// A double press takes back one reading, not two.
async function undo() {
  if (isUndoing) return;
  isUndoing = true;
  await act(takeBackTheLatest);
  setTimeout(() => (isUndoing = false), GLANCE_MS);
}

async function takeBackTheLatest() {
  await refreshRecent();
  const own = recent.readings.find(wasGivenHere);
  if (!own) return;
  if (!own.has_image)
    throw new Error("Your last reading stays, since its image is deleted and could not be read again.");
  const { verdict } = await takeBack(own);

  // It goes through the tab's storage, since it may belong on another page. No case id or comment goes there.
  const image = { ...own, case: null, reading: { ...own.reading, comment: null } };
  sessionStorage.takenBack = JSON.stringify({ image, isACorrection: Boolean(verdict) && !own.reading.late });
  const elsewhere = page.addressFor(own);
  if (!elsewhere) return;
  location.assign(elsewhere);
  await new Promise(() => {}); // this page does no more
}

async function showWhatWasTakenBack() {
  const { image, isACorrection } = JSON.parse(sessionStorage.takenBack);
  $("last").textContent = `Taken back: ${describeReading(image.reading)}. This is its image.`;
  isUndoing = true;
  try {
    await show({ image, isACorrection }, image.reading);
  } finally {
    setTimeout(() => (isUndoing = false), GLANCE_MS);
  }
  sessionStorage.removeItem("takenBack");
  desk.bringIntoSight();
}

$("undo").onclick = undo;
$("leave").onclick = leave;
onKeys((key) => {
  if (key === "u") return undo;
  return key === "escape" && !$("leave").hidden ? leave : null;
});
window.addEventListener("beforeunload", (event) => unsent && event.preventDefault());
// A page that the Back button restores would go on from what it knew then.
window.addEventListener("pageshow", (event) => event.persisted && location.reload());
