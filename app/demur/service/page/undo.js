// Take back the last reading that was given in this tab, and go to its image, on whichever page that belongs.

import { address, ask } from "./api.js";
import * as desk from "./desk.js";
import { $, drawingChanges, element } from "./dom.js";
import { onKeys } from "./keyboard.js";
import { thumbnail } from "./pictures.js";
import {
  countGivenHere,
  forgetTheLastGiven,
  isAnyUnsent,
  keepingThePageOpen,
  lastGivenHere,
  loadOwnReadings,
  takeBack,
} from "./readings.js";
import { changeTheImage, goTo, showChosen, takeOffTheDesk } from "./sitting.js";
import { describeReading } from "./words.js";

const NO_LONGER =
  "Nothing was taken back. Your last reading has been changed or taken back already, or its image is deleted.";

let addressFor = null;
let listed = 0; // how many readings the button was found among
let isLeaving = false; // for the page of the image
let isUndoing = false;
let broughtBack = null; // the decision that the last undo put on the desk

// `pageOf` takes an image's { case, model }, and returns the address of its page, or null if that is this one.
export const sendUndoTo = (pageOf) => (addressFor = pageOf);

// `own` are the reader's recent readings.
export async function refreshUndo(own) {
  const latest = lastGivenHere(own);
  listed = own.length;
  drawButton(latest);
  $("undo").hidden = !latest || isAnyUnsent();
  if (sessionStorage.takenBack && !isLeaving) await showWhatWasTakenBack(JSON.parse(sessionStorage.takenBack));
}

const drawButton = drawingChanges((own) => {
  if (!own) return;
  const what = `Undo: ${describeReading(own.reading)}`;
  const where = own.case ? `Case ${own.case}` : "";
  const picture = own.has_image ? [thumbnail(own.decision_id, "")] : [];
  const words = element("span", element("b", what), " ", element("small", where));
  $("undo").replaceChildren(element("kbd", "U"), ...picture, words);
  $("undo").title = `${what}\n${where}`.trim();
});

// A double press takes back one reading, not two.
async function undo() {
  const isThereAny = countGivenHere() > 0 || isAnyUnsent();
  if (!isThereAny || isUndoing || desk.isStillUnseen(broughtBack)) return;
  isUndoing = true;
  $("last").textContent = "Taking your last reading back…";
  await changeTheImage(takeBackTheLast);
  isUndoing = false;
}

// That one or none: it must never fall to an earlier reading than the button has shown.
async function takeBackTheLast() {
  let own;
  try {
    own = lastGivenHere((await loadOwnReadings(listed + 1)).readings);
    if (!own?.has_image) {
      forgetTheLastGiven();
      throw new Error(NO_LONGER);
    }
    await keepingThePageOpen(() => takeBack(own))();
  } finally {
    $("last").textContent = "";
  }
  takeOffTheDesk();
  $("last").textContent = `Taken back: ${describeReading(own.reading)}.`;

  // This may have to reach another page. A browser can write its storage to disk, so no patient data goes there.
  const { decision_id, task, labels, reading } = own;
  sessionStorage.takenBack = JSON.stringify({ decision_id, task, labels, reading_id: reading.reading_id });
  const elsewhere = addressFor(own);
  isLeaving = Boolean(elsewhere);
  if (elsewhere) goTo(elsewhere);
}

async function showWhatWasTakenBack({ decision_id, task, labels, reading_id }) {
  const record = await ask(address(["decisions", decision_id]));
  const image = { ...record, model: record.model.name, task, labels };
  sessionStorage.removeItem("takenBack");
  if (addressFor(image)) return; // its page never opened

  const undone = record.verdicts.find((reading) => reading.reading_id === reading_id);
  const lastWord = record.verdicts.findLast((reading) => reading.reviewer === undone.reviewer);
  $("last").textContent = `Taken back: ${describeReading(undone)}.`;
  const isACorrection = Boolean(record.verdict) && !undone.late;
  await showChosen(image, { isACorrection, earlier: lastWord.withdrawn ? undone : lastWord });
  $("last").append(" This is its image.");
  broughtBack = decision_id;
}

$("undo").onclick = undo;
onKeys((key) => key === "u" && undo);
