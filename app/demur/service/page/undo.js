// Take back the last reading that was given in this tab, and go to its image, on whichever page that belongs.

import { address, ask } from "./api.js";
import * as desk from "./desk.js";
import { $, drawingChanges, element } from "./dom.js";
import { onKeys } from "./keyboard.js";
import { thumbnail } from "./pictures.js";
import { loadOwnReadings, takeBack, wasGivenHere } from "./readings.js";
import { changeTheImage, showChosen, takeOffTheDesk } from "./sitting.js";
import { describeReading } from "./words.js";

let addressFor = null;
let isUndoing = false;
let broughtBack = null; // the decision that the last undo put on the desk

// `pageOf` takes an image's { case, model }, and returns the address of its page, or null if that is this one.
export const sendUndoTo = (pageOf) => (addressFor = pageOf);

// `own` are the reader's recent readings.
export async function refreshUndo(own) {
  const latest = own.find(wasGivenHere) ?? null;
  drawButton(latest);
  $("undo").hidden = !latest;
  if (sessionStorage.takenBack) await showWhatWasTakenBack(JSON.parse(sessionStorage.takenBack));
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
  if (isUndoing || desk.isStillUnseen(broughtBack)) return;
  isUndoing = true;
  await changeTheImage(takeBackTheLatest);
  isUndoing = false;
}

async function takeBackTheLatest() {
  const own = (await loadOwnReadings()).readings.find(wasGivenHere);
  if (!own) return;
  if (!own.has_image) throw new Error("Your last reading stays, since its image is deleted and cannot be read again.");
  await takeBack(own);
  takeOffTheDesk();

  // This may have to reach another page. A browser can write its storage to disk, so no patient data goes there.
  const { decision_id, task, labels, reading } = own;
  sessionStorage.takenBack = JSON.stringify({ decision_id, task, labels, reading_id: reading.reading_id });
  const elsewhere = addressFor(own);
  if (elsewhere) location.assign(elsewhere);
}

async function showWhatWasTakenBack({ decision_id, task, labels, reading_id }) {
  const record = await ask(address(["decisions", decision_id]));
  const image = { ...record, model: record.model.name, task, labels };
  if (addressFor(image)) return; // it is for the page that is about to open

  const undone = record.verdicts.find((reading) => reading.reading_id === reading_id);
  const lastWord = record.verdicts.findLast((reading) => reading.reviewer === undone.reviewer);
  $("last").textContent = `Taken back: ${describeReading(undone)}. This is its image.`;
  const isACorrection = Boolean(record.verdict) && !undone.late;
  await showChosen(image, { isACorrection, earlier: lastWord.withdrawn ? undone : lastWord });
  sessionStorage.removeItem("takenBack");
  broughtBack = decision_id;
}

$("undo").onclick = undo;
onKeys((key) => key === "u" && undo);
