// A model's shadow beside it on the status page, with the button that makes it live.

import { $, element, row } from "./dom.js";
import { counted, day, percent, stated } from "./words.js";

const STANDINGS = { ok: "", drifted: "A source has lost it.", suspended: "It is suspended." };
const number = (count) => count.toLocaleString("en");
const points = (difference) => `${difference < 0 ? "−" : "+"}${Math.abs(100 * difference).toFixed(1)}`;

export function showShadow(report, promote) {
  $("shadow").hidden = !report;
  if (!report) return;
  const { live, shadow, was_live: wasLive } = report;
  $("shadow-traffic").textContent = describeTraffic(report);
  $("shadow-finding").textContent = describeFinding(report);
  $("shadow-table").tBodies[0].replaceChildren(
    row("Version", live.model.version, shadow.model.version, ""),
    row("Guarantee", guaranteeOf(live), guaranteeOf(shadow), ""),
    row(
      "Answered",
      rate(live.share_answered),
      rate(shadow.share_answered),
      difference(report.share_answered_difference),
    ),
    row("Wrong, of those answered", errorOf(live), errorOf(shadow), difference(report.error_difference)),
    row(
      "Wrong, if it answered everything",
      rate(live.forced_error),
      rate(shadow.forced_error),
      difference(report.forced_error_difference),
    ),
  );
  $("shadow-fault").textContent = report.fault ? `The shadow is not running: ${report.fault}` : "";
  $("shadow-obstacle").textContent = report.obstacle ?? "";
  $("promote").textContent = wasLive ? `Go back to version ${shadow.model.version}` : "Promote the shadow";
  $("promote").disabled = Boolean(report.obstacle);
  $("promote").onclick = () => promote(report);
}

function describeTraffic({ since, images, skipped, failed, agreed, was_live: wasLive }) {
  const role = `${wasLive ? "The version that was live before" : "A second version"} sees the live images. Its answers reach no one.`;
  if (!since) return `${role} It has seen none yet.`;
  const agreement = images ? `, and gave the live model's label to ${percent(agreed / images)}` : "";
  const failures = failed ? ` It failed on ${number(failed)}, which count as sent to a person.` : "";
  return `${role} Since ${day(since)} it has seen ${counted(images, "image")}${agreement}. It skipped ${number(skipped)}, whatever they showed.${failures}`;
}

function describeFinding({
  drawn,
  verdicts,
  unsettled,
  error_difference: error,
  labels_unknown_to_readers: unknown,
  labels_it_lacks: lacking,
}) {
  const sample = `The figures come from the audit alone: ${counted(drawn, "image")}, ${number(verdicts)} of them with a verdict.`;
  let finding = "They do not yet show which of the two is wrong less often.";
  if (error.high < 0) finding = "They show that the shadow's answers are wrong less often.";
  if (error.low > 0) finding = "They show that the shadow's answers are wrong more often.";
  const caveat = unknown.length
    ? ` Readers cannot choose ${unknown.join(", ")}, so the shadow never counts as right with those.`
    : "";
  const disputes = unsettled
    ? ` The ranges allow for ${number(unsettled)} that no blind reading has settled on a label.`
    : "";
  const lacks = lacking.length ? ` The shadow never answers ${lacking.join(", ")}.` : "";
  return `${sample}${disputes} ${finding}${caveat}${lacks}`;
}

function guaranteeOf({ guarantee, status, exceeds_its_promise: exceeds }) {
  const standing = `${STANDINGS[status]} ${exceeds ? "The audit shows more wrong than that." : ""}`.trim();
  return [guarantee ? `At most ${stated(guarantee.max_error)} wrong` : "None", element("small", standing)];
}

function rate({ value, low, high }) {
  return value === null ? ["Not known"] : [percent(value), element("small", `${percent(low)} to ${percent(high)}`)];
}

function errorOf({ error, errors, judged }) {
  return [...rate(error), element("small", `${number(errors)} of ${number(judged)} checked`)];
}

function difference({ value, low, high }) {
  return value === null ? "" : [`${points(value)} points`, element("small", `${points(low)} to ${points(high)}`)];
}
