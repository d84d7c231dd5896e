// For operators: the images on which the audit and the model differ, settling one, and how far the readers agree.

import { address, ask } from "./api.js";
import * as desk from "./desk.js";
import { $, button, element, row } from "./dom.js";
import { give, keepingThePageOpen } from "./readings.js";
import { describeFailure, refreshNow } from "./shell.js";
import { counted, describeReading, percent, when } from "./words.js";

const ON_A_PAGE = 10;
const AS_A_BLIND_READING = "You are its next reader, so the other opinions stay hidden until you have given yours.";
const AS_A_CORRECTION =
  "Your reading corrects the verdict and its case. It is no evidence for the model, since you have seen its answer.";

let pages = []; // where each later page starts
let opened = null; // the image in the dialog

export const startAtTheNewest = () => (pages = []);

export async function loadReaders(model) {
  const wanted = { limit: ON_A_PAGE, after: pages.at(-1), only_waiting: $("only-waiting").checked };
  const page = await ask(address(["models", model, "disagreements"], wanted), { patience: "some" });
  return { page, agreement: await ask(address(["models", model, "readers"]), { patience: "some" }) };
}

export function showReaders({ page, agreement }) {
  const { disagreements, next } = page;
  const isPartial = next || pages.length || $("only-waiting").checked;
  $("extent").textContent = isPartial
    ? "This is only a part of the list, newest first."
    : disagreements.length
      ? ""
      : "Nowhere so far.";
  $("disagreements").hidden = !disagreements.length;
  $("disagreements").tBodies[0].replaceChildren(...disagreements.map((each) => disagreementRow(each, page)));
  $("newer").hidden = !pages.length;
  $("older").hidden = !next;
  $("newer").onclick = () => turnTo(pages.slice(0, -1));
  $("older").onclick = () => turnTo([...pages, next]);

  const lines = agreement.pairs.map((pair) => agreementRow(pair.readers.join(" and "), pair));
  if (lines.length > 1) lines.push(agreementRow("All", agreement.overall));
  $("readers").hidden = !lines.length;
  $("readers").tBodies[0].replaceChildren(...lines);
  $("readers-note").textContent =
    describeReaders(agreement) + (page.task === "findings" ? " Here each finding of an image counts by itself." : "");
}

function turnTo(others) {
  pages = others;
  refreshNow();
}

function disagreementRow(disagreement, page) {
  const { time, source, case: id, label, findings, readings, waiting } = disagreement;
  const { counted: isCounted, can_settle: canSettle, has_image: hasImage } = disagreement;
  const answer = [label ?? "Hidden", element("small", findings.length ? `They differ on: ${findings.join(", ")}` : "")];
  const unsettled = waiting ? "Waits for another reader" : "Not settled";
  const open = hasImage
    ? button(() => openImage(disagreement, page), canSettle ? "Settle" : "Open")
    : element("small", "Image deleted");
  const line = row(
    when(time),
    answer,
    canSettle ? "Hidden" : readings.map(readingLine),
    isCounted ? "Counts as an error" : unsettled,
    open,
  );
  line.firstChild.append(element("small", [source, id].filter(Boolean).join(", ")));
  return line;
}

function readingLine(reading) {
  const said = reading.withdrawn ? "took it back" : describeReading(reading);
  const remark = reading.late ? " (after it was settled)" : "";
  return element("div", `${reading.reviewer}: ${said}${remark}`, element("small", reading.comment ?? ""));
}

async function openImage({ decision_id: id, can_settle: canSettle, verdict }, { task, labels }) {
  const image = { decision_id: id, task, labels };
  const isOpen = () => $("settling").open && opened === image;
  function showFault(error) {
    $(isOpen() ? "settling-fault" : "settled").textContent = describeFailure(error);
  }
  async function send(reading) {
    $("settled").textContent = await give(image, reading, { isACorrection: !canSettle });
    if (isOpen()) $("settling").close();
    refreshNow();
  }

  opened = image;
  $("settling-fault").textContent = $("settled").textContent = "";
  $("settling").showModal();
  const earlier = verdict && { ...verdict, comment: null }; // the comment is someone else's
  const onReading = (reading) => keepingThePageOpen(() => send(reading))().catch(showFault);
  await desk.show(image, onReading, { earlier }).catch(showFault);
  if (!isOpen()) return;
  desk.hint({ situation: canSettle ? AS_A_BLIND_READING : AS_A_CORRECTION });
  desk.bringIntoSight(); // which also takes the focus from Close, so that Enter means "done"
}

function agreementRow(name, { images, agreed, share, kappa }) {
  return row(
    name,
    images.toLocaleString("en"),
    agreed.toLocaleString("en"),
    percent(share),
    kappa === null ? "n/a" : kappa.toFixed(2),
  );
}

function describeReaders({ several_readers: hasSeveral, rechecked, missed, missed_high: most }) {
  if (!hasSeveral)
    return "One reading settles an image, so each slip counts against the model. Second readings take two readers, each with a reviewer's key.";
  const method =
    "An image on which the first reader differs from the model goes to another, and so does a share of the rest. " +
    "The images read by both are thus the hard ones, which the last two columns allow for.";
  if (!rechecked) return `${method} No agreement has been read again yet.`;
  return (
    `${method} Of ${counted(rechecked, "answer")} that the first reader had passed, later readers found ${missed} wrong. ` +
    `So first readers let through at most ${percent(most)} wrong answers, with 95% confidence.`
  );
}

$("only-waiting").onchange = () => turnTo([]);
$("settling-close").onclick = () => $("settling").close();
$("settling").onclose = desk.hide;
