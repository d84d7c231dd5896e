// The audit's figures on the status page.

import { boundsChart } from "./chart.js";
import { $, element } from "./dom.js";
import { counted, day, percent, stated } from "./words.js";

const CONCLUSIONS = { kept: "Shown to hold.", broken: "Shown to be broken.", inconclusive: "Not shown either way." };
const BY_EYE =
  " Readers accept or reject an outline by eye. That finds outlines that are plainly wrong, but measures no Dice: " +
  "only outlines that are drawn afresh can show that promise kept.";
const number = (count) => count.toLocaleString("en");

export function showAudit({ audit, case_audit: caseAudit, guarantee, status, sources }) {
  const takenOut = sources.filter((each) => each.cause === "broken_promise").map((each) => each.source);
  const leftOut = takenOut.length ? ` This leaves out ${takenOut.join(", ")}.` : "";
  $("audit-note").textContent = audit
    ? describeAudit(audit) + leftOut + (guarantee.min_dice ? BY_EYE : "")
    : "There is none. It needs a certified model and a review database.";
  $("forecast").textContent = audit && status !== "suspended" ? forecast(audit, "show the promise kept") : "";
  const unit = guarantee?.per_group ? "Cases" : "Images";
  $("promises").replaceChildren(
    ...(audit?.promises ?? []).map((promise) => promiseFigure(promise, audit.confidence, "image", unit)),
  );

  $("calls").hidden = !caseAudit;
  if (!caseAudit) return;
  $("calls").querySelector("p").textContent =
    `${stated(caseAudit.rate)} of the cases with a certified call are drawn, and read in full unless a reader has confirmed them. ` +
    `Of ${counted(caseAudit.drawn, "case")} drawn so far, ${number(caseAudit.verdicts)} are settled. ` +
    forecast(caseAudit, "show the calls right", caseAudit.promises[0].judged ? "more case" : "positive case");
  $("calls")
    .querySelector("div")
    .replaceChildren(...caseAudit.promises.map((promise) => promiseFigure(promise, caseAudit.confidence, "case")));
}

// How many more verdicts it takes to reach the `aim`, and about when.
export function forecast(
  { conclusion, verdicts_needed: needed, expected, unreviewed, cannot_tell: untold, rate },
  aim,
  noun = "more verdict",
) {
  if (conclusion !== "inconclusive") return "";
  if (!needed)
    return `So far too many are wrong${untold ? ' or got "cannot tell"' : ""} to ${aim}. Only better verdicts from here on could do that.`;
  if (needed <= unreviewed) return `The ${number(unreviewed)} that are drawn but not settled may be enough to ${aim}.`;
  const pace = rate && expected ? ` At the present pace, that is about ${day(expected)}.` : "";
  return `To ${aim} takes about ${counted(Number(needed.toPrecision(2)), noun)}, if they are like those so far.${pace}`;
}

function describeAudit({ rate, drawn, verdicts, cannot_tell: untold, unsettled, unreviewed }) {
  return (
    `${stated(rate)} of all images go to a person at random. Drawn so far: ${number(drawn)}. Labelled: ${number(verdicts)}. ` +
    `"Cannot tell": ${number(untold)}. Read, but not settled: ${number(unsettled)}. Not read yet: ${number(unreviewed - unsettled)}.`
  );
}

function promiseFigure(promise, confidence, noun, unit) {
  const open = promise.unresolved
    ? ` The upper end counts ${counted(promise.unresolved, `unresolved ${noun}`)} as wrong.`
    : "";
  const recent =
    promise.conclusion === "broken" && promise.low < promise.limit ? " The errors came close together." : "";
  const figures =
    ` ${promise.errors} of ${number(promise.judged)} checked were wrong.${recent} The true rate so far is between ` +
    `${percent(promise.low)} and ${percent(promise.high)}, each with ${stated(confidence)} confidence.${open}`;
  const caption = element(
    "figcaption",
    `The promise that ${promise.promise}: `,
    element("b", CONCLUSIONS[promise.conclusion]),
    figures,
  );
  return element("figure", caption, ...(promise.course.length > 1 ? [boundsChart(promise, unit)] : []));
}
