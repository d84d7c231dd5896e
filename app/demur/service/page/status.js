// Say in plain words whether a model's promise holds, and let an operator act on that.

import { askForKey, may } from "./access.js";
import { address, ask, onSilence } from "./api.js";
import { $, element, row } from "./dom.js";
import { chooseModel, chosenModel, offerModels, refreshMenu } from "./menu.js";
import { askForRuling, resumeRuling } from "./ruling.js";
import { refreshNow, startPage } from "./shell.js";
import { showAudit } from "./status-audit.js";
import { loadOutbox, showOutbox } from "./status-outbox.js";
import { loadReaders, showReaders, startAtTheNewest } from "./status-readers.js";
import { showShadow } from "./status-shadow.js";
import { loadPictures, showSources } from "./status-sources.js";
import { counted, describeCaseGuarantee, describeGuarantee, duration } from "./words.js";

const REFRESH_MS = 10_000;
const OLDEST_MS = 3 * REFRESH_MS;
const HAPPENINGS = {
  drifted: ({ source, cause }) =>
    `${source} lost its guarantee: ${cause ? "its audit found too many errors" : "its images changed"}`,
  reset: ({ source, by }) => `${by ?? "The audit"} gave ${source} its guarantee back`,
  suspended: () => "The model was suspended",
  resumed: ({ by }) => `${by} lifted the suspension`,
  reloaded: ({ by, cause }) =>
    `${by} ${{ promoted: "promoted", went_back: "went back to" }[cause] ?? "loaded"} this version`,
};
const withTimeZone = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

let askedAt = null; // for the figures that were last shown, by this machine's clock

// [tone, headline, what follows from it]
function standingOf({
  guarantee,
  status,
  sources,
  audit,
  case_audit: caseAudit,
  replaced,
  watches_drift: watchesDrift,
}) {
  if (replaced) {
    const next = "This server sends no guarantee until its folder has the new version.";
    return ["broken", "This version has been replaced on another server.", next];
  }
  if (!guarantee) return ["uncertified", "This model promises no error rate.", "Calibrate it before relying on it."];
  if (status === "suspended") {
    const next =
      "Every image goes to a person until there is a certificate on new images, or an operator lifts the suspension.";
    return ["broken", "The promise is broken, and the model is suspended.", next];
  }
  if (status === "drifted") {
    const withdrawn = sources.filter((each) => each.status === "drifted").map((each) => each.source);
    const applies = sources.some((each) => each.cause === "unlisted_source") ? "does not apply" : "no longer applies";
    return [
      "broken",
      `The guarantee ${applies} to ${withdrawn.join(", ")}.`,
      "The causes are below. Other sources keep it.",
    ];
  }
  const drift = watchesDrift ? "No source has drifted." : "This model is not watched for drift.";
  if (audit?.conclusion === "kept") {
    const isOnlyForImages = caseAudit && caseAudit.conclusion !== "kept";
    const headline = isOnlyForImages ? "The promise on single images holds." : "The promise holds.";
    const calls = isOnlyForImages ? " Too few cases have been checked to confirm the calls." : "";
    return ["kept", headline, `The audit, in which people check a random sample, shows it.${calls} ${drift}`];
  }
  const checks = audit ? "The audit so far does not confirm it yet." : "No one is checking its answers.";
  return ["inconclusive", "Nothing so far shows the promise broken.", `${drift} ${checks}`];
}

function describeBacklog({ waiting, further_readings: further, oldest }, now) {
  if (!waiting) return "No image waits for a person.";
  const ofThose = further ? `, ${further.toLocaleString("en")} of them for a further reader` : "";
  return `Waiting for a person: ${counted(waiting, "image")}${ofThose}. The oldest came ${duration(oldest, now)} ago.`;
}

function eventRow(event) {
  const details = [`Version ${event.version}`, event.reason].filter(Boolean).join(": ");
  return row(withTimeZone(event.time), [HAPPENINGS[event.kind](event), element("small", details)]);
}

function show(report, forOperators, shadow) {
  const { model, guarantee, backlog, events } = report;
  const [tone, headline, explanation] = standingOf(report);
  $("heading").textContent = `${model.name}, version ${model.version}, as of ${withTimeZone(report.time)}`;
  document.documentElement.style.setProperty("--footer", JSON.stringify($("heading").textContent));
  $("standing").className = `banner ${tone}`;
  $("standing").querySelector("h2").textContent = headline;
  $("standing").querySelector("p").textContent = explanation;
  $("resume").hidden = report.status !== "suspended";
  $("promise").textContent = [
    describeGuarantee(guarantee),
    guarantee?.case_call ? describeCaseGuarantee(guarantee) : "",
  ]
    .join(" ")
    .trim();
  $("backlog").hidden = !backlog;
  $("backlog").firstElementChild.textContent = backlog ? describeBacklog(backlog, report.time) : "";
  $("backlog").lastElementChild.hidden = !backlog?.waiting;

  showSources(report, forOperators?.pictures, (source) => rule("reset", source));
  showShadow(shadow, (subject) => rule("promote", subject));
  showAudit(report);
  $("locked").hidden = !report.audit || may("operate");
  $("for-operators").hidden = !forOperators;
  if (forOperators) showReaders(forOperators.readers);
  $("events").tBodies[0].replaceChildren(
    ...(events.length ? events.map(eventRow).reverse() : [row("Nothing so far.")]),
  );
}

async function load() {
  await refreshMenu();
  const model = chosenModel();
  const report = await ask(address(["models", model, "watch"]));
  const isForOperators = report.audit && may("operate");
  return {
    report,
    forOperators: isForOperators ? { readers: await loadReaders(model), pictures: await loadPictures(report) } : null,
    shadow: report.shadow && (await ask(address(["models", model, "shadow"]), { patience: "some" })),
    outbox: report.backlog && (await loadOutbox()), // only a database has either
  };
}

async function refresh() {
  const began = Date.now();
  try {
    const { report, forOperators, shadow, outbox } = await load();
    if (report.model.name !== chosenModel()) return;
    showOutbox(outbox);
    show(report, forOperators, shadow);
  } catch (error) {
    withholdTheFigures();
    throw error;
  }
  askedAt = began;
  $("record").hidden = false;
  $("unknown").hidden = true;
  withholdIfOld();
}

// An old "the promise holds" must not stay on the wall.
function withholdTheFigures() {
  $("record").hidden = true;
  $("unknown").hidden = false;
  $("unknown").querySelector("span").textContent = askedAt
    ? `The last figures were from ${withTimeZone(askedAt)}.`
    : "";
}

// As after the machine has slept, or the browser has held this tab still.
function withholdIfOld() {
  if (!$("record").hidden && Date.now() - askedAt > OLDEST_MS) withholdTheFigures();
}

const rule = (action, subject) => askForRuling(action, chosenModel(), subject);

$("print").onclick = () => print();
$("reload").onclick = () => rule("reload");
$("resume").onclick = () => rule("resume");
$("locked").firstElementChild.onclick = () => askForKey("Enter an operator's key.");
onSilence(withholdTheFigures);
setInterval(withholdIfOld, 1000);
document.addEventListener("visibilitychange", withholdIfOld);

offerModels({
  onChange() {
    history.replaceState(null, "", address(["status"], { model: chosenModel() }));
    $("record").hidden = true; // it is another model's
    startAtTheNewest();
    refreshNow();
  },
});
const wanted = new URLSearchParams(location.search).get("model");
if (wanted) chooseModel(wanted);
startPage({ needs: "read_status", refresh, everyMs: REFRESH_MS, afterKey: resumeRuling });
