// A case's result in words, as it is read on the screen and printed.

import { address } from "./api.js";
import { $, element, row } from "./dom.js";
import {
  CAUSES,
  counted,
  describeCaseGuarantee,
  describeGuarantee,
  forPeople,
  outcomeOf,
  percent,
  when,
} from "./words.js";

const LABELS_SHOWN = 20;
const UNREADABLE_SHOWN = 5;
const WHY = {
  drifted: "The images from its source have changed since the model was certified.",
  suspended: "The model is suspended, because an audit found too many wrong answers.",
  uncertified: "Some or all of its images were answered with no guarantee.",
  mixed_versions: "Its images went to more than one version of the model.",
  too_few_images: "It has far fewer images than the cases that certified the model, so it cannot be called negative.",
  too_many_images: "It has far more images than the cases that certified the model.",
  unreadable:
    "Too many of its files could not be read, so it cannot be called negative. Send sound files under a new case id.",
  incomplete: "Some of its files got no decision, so it cannot be called negative. Send the case again.",
  unfamiliar: "Too many of its images are unlike those that the model knows.",
  cannot_tell:
    "The reader could not tell what an image shows. Have another judge it below, or read the specimen by hand.",
  images_gone: "Images that a person must see are no longer stored. Send the case again.",
  several_patients:
    "Its images name different patients, so no result is about any one of them. Send each patient's as a case of its own.",
  no_certified_call: "This model makes no call on cases. It gives their shares.",
};
const DISPUTED = "A reader of the audit has since contradicted this. It will be amended if the next reader agrees.";
const CHANGES = {
  opened: "Opened",
  closed: "Closed",
  settled: "Settled",
  amended: "Amended",
  reopened: "Reopened by a late image",
};

export function drawSheet(report) {
  $("name").textContent = $("signed").textContent = `Case ${report.case}`;
  const isPlain = report.call ? !report.abstain : !report.call_label && report.guarantee;
  $("result").className = `banner ${report.call === "positive" ? "broken" : isPlain ? "kept" : "inconclusive"}`;
  const sentences = [
    grounds(report),
    report.disputed ? DISPUTED : "",
    ...report.reasons.map((reason) => why(reason, report)),
  ].filter(Boolean);
  $("result").replaceChildren(element("h2", headline(report)), ...sentences.map((sentence) => element("p", sentence)));
  $("facts").tBodies[0].replaceChildren(...facts(report));
  drawUnread(report);
  drawShares(report);
  const changes = report.history.map((entry) =>
    row(
      when(entry.time),
      (CHANGES[entry.change] ?? entry.change) + (entry.by ? ` by ${entry.by}` : ""),
      outcomeOf({ ...entry, reasons: report.reasons }),
    ),
  );
  $("history").tBodies[0].replaceChildren(...changes);
}

function headline(report) {
  const { call, call_label: label, state, history } = report;
  const firstResult = history.findIndex((entry) => entry.state === "done");
  const isAmended = state === "done" && firstResult >= 0 && firstResult < history.length - 1;
  return outcomeOf(report) + (call ? ` for ${label}` : "") + (isAmended ? " (amended)" : "");
}

function grounds({ state, call, call_label: label, looks, looks_waiting: waiting, readers, abstain }) {
  if (state === "open") return "More images may come. Close the case once all are in.";
  if (state === "waiting")
    return label
      ? `It is positive once one image is confirmed. At most ${counted(waiting, "look")} to go.`
      : `${counted(waiting, "image")} to go.`;
  if (call === "positive") {
    if (readers.length) return "A reader confirmed it.";
    return `It was clear enough to need no reader.${looks ? ` A reader has since seen ${counted(looks, "image")} and confirmed none.` : ""}`;
  }
  if (call !== "negative") return "";
  if (!looks) return "No image was suspicious enough to need a reader.";
  return abstain ? "A reader denied every image." : `A reader denied its ${counted(looks, "most suspicious image")}.`;
}

function why(reason, { watch }) {
  if (reason === "drifted" && watch?.cause === "odd_case")
    return `Its images are unlike those that certified the model: ${watch.sign}.`;
  if (reason === "drifted" && CAUSES[watch?.cause]) return CAUSES[watch.cause];
  return reason === "open" || reason === "waiting" ? "" : (WHY[reason] ?? reason);
}

function facts(report) {
  const { images, unreadable, unreadable_images: refused, readers, call, sources, model, versions } = report;
  const causes = [...new Set(refused.map(({ reason }) => reason))].slice(0, UNREADABLE_SHOWN);
  const unsettled = call === "negative" ? report.waiting + report.cannot_tell + report.expired : 0;
  const warning = (...cells) => Object.assign(row(...cells), { className: "warning" });
  return [
    readers.length && row(call === "positive" ? "Confirmed by" : "Read by", readers.join(", ")),
    row("Images", images.toLocaleString("en")),
    unsettled && warning("Unlabelled", `${counted(unsettled, "image")}, not suspicious enough to hold up the call`),
    unreadable &&
      warning("Unreadable", [
        `${counted(unreadable, "file")}, which the result does not cover`,
        ...causes.map((cause) => element("small", forPeople(cause))),
      ]),
    row("Source", sources.join(", ")),
    row("Model", `${model}, version ${versions.join(" and ") || "unknown"}`),
    row("Guarantee", guaranteeOf(report)),
  ].filter(Boolean);
}

function guaranteeOf({ guarantee, call_label: label, state, call }) {
  if (!guarantee) return label ? "None. The result rests on its readers alone." : "None.";
  if (!label) return describeGuarantee(guarantee);
  return state === "done" && !call ? "None, since there is no result." : describeCaseGuarantee(guarantee);
}

// The result can be final before the counts are.
function drawUnread({ case: id, model, waiting }) {
  $("unread").hidden = !waiting;
  $("unread").firstElementChild.textContent =
    `These counts are not final. Still to be read, random checks included: ${counted(waiting, "image")}.`;
  $("unread").lastElementChild.href = address(["review"], { case: id, model });
}

function drawShares({ task, shares, counts, images, answered, reviewed, unreadable, guarantee }) {
  const labelled =
    task === "findings" ? answered + reviewed : Object.values(counts).reduce((sum, count) => sum + count, 0);
  const commonest = Object.entries(shares).sort(([, a], [, b]) => b.share - a.share);
  const rows = commonest
    .filter(([, { share }], place) => share || place < LABELS_SHOWN)
    .map(([label, { share, low, high }]) =>
      row(
        label,
        String(Object.hasOwn(counts, label) ? counts[label] : 0),
        labelled || share ? percent(share) : "–",
        `${percent(low)} to ${percent(high)}`,
      ),
    );
  $("shares").tBodies[0].replaceChildren(...rows);
  const unknown = images + unreadable - labelled;
  $("shares-note").textContent =
    "An image counts as its reader's verdict, or else as the model's answer, which can be wrong even in a negative case. " +
    `The range is a 95% interval. It allows for the chance of which images were taken${guarantee ? ", and for the model's certified error rate" : ""}.` +
    (unknown ? ` It is wider for ${counted(unknown, "image")} with no label here.` : "");
}
