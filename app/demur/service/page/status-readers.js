// For operators: the images on which the audit and the model differ, settling one, and how far the readers agree.

import { address, ask, send } from "./api.js";
import { giveVerdict, keyedButton } from "./desk.js";
import { $, element, row } from "./dom.js";
import { formFor } from "./judging.js";
import { counted, describeVerdict, percent, when } from "./words.js";
import { makeZoomable } from "./zoom.js";

const ON_A_PAGE = 10;
const AS_A_BLIND_READING = "You are its next reader, so the other opinions stay hidden until you have given yours.";
const AS_A_CORRECTION = "Your verdict corrects the record and its case. It is no evidence for the model, since you have seen its answer.";

const zoom = makeZoomable($("stage"));
let pages = []; // where each later page starts
let changed = () => {};

export const onSettled = (proceed) => (changed = proceed);
export const startAtTheNewest = () => (pages = []);

export async function loadReaders(model) {
  const page = await ask(address(["models", model, "disagreements"], { limit: ON_A_PAGE, after: pages.at(-1), only_waiting: $("only-waiting").checked }));
  return { page, agreement: await ask(address(["models", model, "readers"])) };
}

export function showReaders({ page, agreement }) {
  const { disagreements, next } = page;
  const isPartial = next || pages.length || $("only-waiting").checked;
  $("extent").textContent = isPartial ? "This is only a part of the list, newest first." : disagreements.length ? "" : "Nowhere so far.";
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
  $("readers-note").textContent = describeReaders(agreement) + (page.task === "findings" ? " Here each finding of an image counts by itself." : "");
}

function turnTo(others) {
  pages = others;
  changed();
}

function disagreementRow(disagreement, page) {
  const { time, source, case: id, label, readings, counted: isCounted, waiting, can_settle: canSettle, has_image: hasImage } = disagreement;
  const said = readings.map((reading) =>
    element("div", `${reading.reviewer}: ${reading.withdrawn ? "took it back" : describeVerdict(reading)}`, element("small", reading.comment ?? "")),
  );
  const unsettled = waiting ? "Waits for another reader" : "Not settled";
  const open = hasImage ? keyedButton(null, canSettle ? "Settle" : "Open", () => openImage(disagreement, page)) : element("small", "Image deleted");
  const line = row(when(time), label ?? "Hidden", canSettle ? "Hidden" : said, isCounted ? "Counts as an error" : unsettled, open);
  line.firstChild.append(element("small", [source, id].filter(Boolean).join(", ")));
  return line;
}

async function openImage({ decision_id: id, can_settle: canSettle }, { task, labels }) {
  const attempt = (step) => step().catch((error) => ($("settling-fault").textContent = error.message));
  const give = (said) =>
    attempt(async () => {
      await giveVerdict(id, said, { replace: !canSettle, comment: $("comment").value });
      $("settling").close();
      changed();
    });

  URL.revokeObjectURL($("picture").src);
  $("picture").removeAttribute("src");
  $("labels").replaceChildren(); // no label can be given until the picture is on the screen
  [$("comment").value, $("settling-fault").textContent] = ["", ""];
  $("settling-effect").textContent = canSettle ? AS_A_BLIND_READING : AS_A_CORRECTION;
  $("settling").dataset.decision = id;
  $("settling").showModal();
  await attempt(async () => {
    const picture = await (await send(address(["decisions", id, "image"]))).blob();
    if ($("settling").dataset.decision !== id) return;
    $("picture").src = URL.createObjectURL(picture);
    await $("picture").decode();
    zoom.fit();
    const form = await formFor({ task, labels, decision: id }, give);
    $("settling-title").textContent = form?.question ?? "What is it?";
    $("labels").append(...[...(form ? [] : labels), null].map((label) => keyedButton(null, label ?? "Cannot tell", () => give(label))));
  });
}

function agreementRow(name, { images, agreed, share, kappa }) {
  return row(name, images.toLocaleString("en"), agreed.toLocaleString("en"), percent(share), kappa === null ? "n/a" : kappa.toFixed(2));
}

function describeReaders({ several_readers: hasSeveral, rechecked, missed, missed_high: most }) {
  if (!hasSeveral) return "One reading settles an image, so each slip counts against the model. Second readings take two reviewers with keys of their own.";
  const method = "An image on which the first reader differs from the model goes to another, and so does a share of the rest. " +
    "The images read by both are thus the hard ones, which the last two columns allow for.";
  if (!rechecked) return `${method} No agreement has been read again yet.`;
  return (
    `${method} Of ${counted(rechecked, "answer")} that the first reader had passed, later readers found ${missed} wrong. ` +
    `So first readers let through at most ${percent(most)} wrong answers, with 95% confidence.`
  );
}

$("only-waiting").onchange = () => turnTo([]);
$("settling-close").onclick = () => $("settling").close();
$("zoom-in").onclick = zoom.in;
$("zoom-out").onclick = zoom.out;
