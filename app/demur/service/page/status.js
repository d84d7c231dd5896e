// Say in plain words whether a model's promise holds.

import { address, ask, onKey, showTrouble } from "./api.js";
import { boundsChart } from "./chart.js";
import { $, element, notify, row } from "./dom.js";
import { counted, describeGuarantee, percent, stated } from "./words.js";

const POLL_MS = 10_000;
const STANDING = { ok: "In force", drifted: "Withdrawn: its images have changed", suspended: "Withdrawn: the model is suspended" };
const CONCLUSIONS = { kept: "Shown to hold.", broken: "Shown to be broken.", inconclusive: "Too few verdicts to tell." };
const HAPPENINGS = {
  drifted: ({ source }) => `${source} lost its guarantee`,
  reset: ({ source, by }) => `${by} gave ${source} its guarantee back`,
  suspended: () => "The model was suspended",
  resumed: ({ by }) => `${by} lifted the suspension`,
  reloaded: ({ by }) => `${by} loaded this version`,
};
const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

// [tone, headline, what follows from it]
function standingOf({ guarantee, status, sources, audit, replaced, watches_drift: watchesDrift }) {
  if (replaced) {
    const next = "This server sends no guarantee until its folder has the new version.";
    return ["broken", "This version has been replaced on another server.", next];
  }
  if (!guarantee) return ["uncertified", "This model promises no error rate.", "Calibrate it before relying on it."];
  if (status === "suspended") {
    const next = "Every image goes to a person until there is a new certificate, or an operator lifts the suspension.";
    return ["broken", "The promise is broken, and the model is suspended.", next];
  }
  if (status === "drifted") {
    const drifted = sources.filter((each) => each.status === "drifted").map((each) => each.source);
    const next = "Those images no longer look like the certified ones. Mend the cause, or certify the model on them.";
    return ["broken", `The promise no longer applies to ${drifted.join(", ")}.`, `${next} Other sources keep it.`];
  }
  const drift = watchesDrift ? "No source has drifted." : "This model is not watched for drift.";
  if (audit?.conclusion === "kept") return ["kept", "The promise holds.", `People's checks on a random sample show it. ${drift}`];
  const checks = audit ? "Too few answers have been checked to confirm it." : "No one is checking its answers.";
  return ["inconclusive", "Nothing so far speaks against the promise.", `${drift} ${checks}`];
}

function sourceRow(source, expected) {
  const seen = counted(source.images, "image") + (source.cases ? `, ${counted(source.cases, "case")}` : "");
  const standing = element("b", STANDING[source.status]);
  standing.classList.toggle("withdrawn", source.status !== "ok");
  const meter = Object.assign(element("meter"), { value: source.evidence, low: 0.5, high: 0.99, optimum: 0 });
  meter.ariaLabel = "Evidence of change";
  const signs = [meter, element("small", source.evidence < 0.5 ? "None to speak of" : `The ${source.strongest_sign}`)];
  if (source.label_mix_changed) signs.push(element("small", describeMix(source.label_mix, expected)));
  const checked = source.audit_verdicts ? `${source.audit_errors} wrong of ${source.audit_verdicts.toLocaleString("en")}` : "None";
  const line = row(source.source, standing, signs, checked);
  line.firstChild.append(element("small", seen));
  return line;
}

function describeMix(mix, expected) {
  const rise = (label) => mix[label] - (expected[label] ?? 0);
  const [label] = Object.keys(mix).sort((a, b) => rise(b) - rise(a));
  return `The mix has changed: ${percent(mix[label])} ${label}, against ${percent(expected[label] ?? 0)} when certified`;
}

function describeAudit(audit) {
  if (!audit) return "There is none. It needs a certified model and a review database.";
  return (
    `${stated(audit.rate)} of all images go to a person at random. Of ${counted(audit.drawn, "image")} drawn so far, ` +
    `${audit.verdicts.toLocaleString("en")} got a label, ${audit.cannot_tell.toLocaleString("en")} got "cannot tell" and ` +
    `${audit.unreviewed.toLocaleString("en")} got no verdict yet.`
  );
}

function promiseFigure(promise, confidence, unit) {
  const open = promise.unresolved ? ` The upper end counts ${counted(promise.unresolved, "unresolved image")} as wrong.` : "";
  const recent = promise.conclusion === "broken" && promise.low <= promise.limit ? " The errors came close together." : "";
  const figures =
    ` ${promise.errors} of ${promise.judged.toLocaleString("en")} checked were wrong.${recent} With ${stated(confidence)} ` +
    `confidence, the true rate so far is between ${percent(promise.low)} and ${percent(promise.high)}.${open}`;
  const caption = element("figcaption", `The promise that ${promise.promise}: `, element("b", CONCLUSIONS[promise.conclusion]), figures);
  return element("figure", caption, ...(promise.course.length > 1 ? [boundsChart(promise, unit)] : []));
}

function eventRow(event) {
  const details = [`Version ${event.version}`, event.reason].filter(Boolean).join(": ");
  return row(when(event.time), [HAPPENINGS[event.kind](event), element("small", details)]);
}

function show(report) {
  const { model, guarantee, sources, audit, events } = report;
  const [tone, headline, explanation] = standingOf(report);
  $("heading").textContent = `${model.name}, version ${model.version}, as of ${when(report.time)}`;
  $("standing").className = `banner ${tone}`;
  $("standing").querySelector("h2").textContent = headline;
  $("standing").querySelector("p").textContent = explanation;
  $("promise").textContent = describeGuarantee(guarantee);

  $("drift-note").textContent = sources.length ? "Images are counted since this server started." : "No source is being watched yet.";
  $("sources").hidden = !sources.length;
  $("sources").tBodies[0].replaceChildren(...sources.map((source) => sourceRow(source, report.expected_label_mix)));
  $("audit-note").textContent = describeAudit(audit);
  const unit = guarantee?.per_group ? "Cases" : "Images";
  $("promises").replaceChildren(...(audit?.promises ?? []).map((promise) => promiseFigure(promise, audit.confidence, unit)));
  $("events").tBodies[0].replaceChildren(...(events.length ? events.map(eventRow).reverse() : [row("Nothing so far.")]));
  $("record").hidden = false;
}

async function refresh() {
  try {
    const names = (await ask("models")).models.map(({ name }) => name);
    const wanted = new URLSearchParams(location.search).get("model");
    if ([...$("model").options].map(({ value }) => value).join("/") !== names.join("/")) {
      $("model").replaceChildren(...names.map((name) => new Option(name, name, false, name === wanted)));
    }
    const report = await ask(address(["models", $("model").value, "watch"]));
    if (report.model.name === $("model").value) show(report);
    notify(null);
  } catch (error) {
    $("record").hidden = true; // an old "the promise holds" must not stay on the wall
    showTrouble(error);
  }
}

$("model").onchange = () => {
  history.replaceState(null, "", address(["status"], { model: $("model").value }));
  refresh();
};
$("print").onclick = () => print();
onKey(refresh);
setInterval(() => $("key-form").hidden && refresh(), POLL_MS);
refresh();
