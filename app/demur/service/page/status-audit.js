// The audit's figures on the status page.

import { boundsChart } from "./chart.js";
import { $, element } from "./dom.js";
import { counted, day, percent, stated } from "./words.js";

const CONCLUSIONS = { kept: "Shown to hold.", broken: "Shown to be broken.", inconclusive: "Not shown either way." };
const number = (count) => count.toLocaleString("en");

export function showAudit({ audit, case_audit: caseAudit, guarantee, status, sources }) {
  const takenOut = sources.filter((each) => each.cause === "broken_promise").map((each) => each.source);
  const leftOut = takenOut.length ? ` This leaves out ${takenOut.join(", ")}.` : "";
  $("audit-note").textContent = audit ? describeAudit(audit) + leftOut : "There is none. It needs a certified model and a review database.";
  $("forecast").textContent = audit && status !== "suspended" ? forecast(audit, "show the promise kept") : "";
  const unit = guarantee?.per_group ? "Cases" : "Images";
  $("promises").replaceChildren(...(audit?.promises ?? []).map((promise) => promiseFigure(promise, audit.confidence, "image", unit)));

  $("calls").hidden = !caseAudit;
  if (!caseAudit) return;
  $("calls").querySelector("p").textContent =
    `${stated(caseAudit.rate)} of the cases with a certified call are drawn, and read in full unless a reader has confirmed them. ` +
    `Of ${counted(caseAudit.drawn, "case")} drawn so far, ${number(caseAudit.verdicts)} are settled. ` +
    forecast(caseAudit, "show the calls right", "more case");
  $("calls").querySelector("div").replaceChildren(...caseAudit.promises.map((promise) => promiseFigure(promise, caseAudit.confidence, "case")));
}

// How many more verdicts it takes to reach the `aim`, and about when.
export function forecast({ conclusion, verdicts_needed: needed, expected, unreviewed, rate }, aim, noun = "more verdict") {
  if (conclusion !== "inconclusive") return "";
  if (!needed) return `Verdicts like those so far would not ${aim}, however many came.`;
  if (needed <= unreviewed) return `It may ${aim} once those that were drawn are settled.`;
  const pace = rate && expected ? ` At the present pace, that is about ${day(expected)}.` : "";
  return `To ${aim} takes about ${counted(Number(needed.toPrecision(2)), noun)}, if they are like those so far.${pace}`;
}

function describeAudit(audit) {
  return (
    `${stated(audit.rate)} of all images go to a person at random, and doubtful answers more often than sure ones. ` +
    `Of ${counted(audit.drawn, "image")} drawn so far, ${number(audit.verdicts)} got a label, ${number(audit.cannot_tell)} got "cannot tell", ` +
    `${number(audit.unsettled)} are not settled and ${number(audit.unreviewed - audit.unsettled)} got no verdict yet.`
  );
}

function promiseFigure(promise, confidence, noun, unit) {
  const open = promise.unresolved ? ` The upper end counts ${counted(promise.unresolved, `unresolved ${noun}`)} as wrong.` : "";
  const recent = promise.conclusion === "broken" && promise.low < promise.limit ? " The errors came close together." : "";
  const figures =
    ` ${promise.errors} of ${number(promise.judged)} checked were wrong.${recent} The true rate so far is between ` +
    `${percent(promise.low)} and ${percent(promise.high)}, each with ${stated(confidence)} confidence.${open}`;
  const caption = element("figcaption", `The promise that ${promise.promise}: `, element("b", CONCLUSIONS[promise.conclusion]), figures);
  return element("figure", caption, ...(promise.course.length > 1 ? [boundsChart(promise, unit)] : []));
}
