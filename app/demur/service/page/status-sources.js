// Each source on the status page: where it stands and, if it has lost its guarantee, why.

import { Refusal, address, ask } from "./api.js";
import { $, button, classed, element, row } from "./dom.js";
import { thumbnail } from "./pictures.js";
import { forecast } from "./status-audit.js";
import { counted, percent, stated, when } from "./words.js";

const STANDING = {
  ok: "In force",
  drifted: "Withdrawn: its images have changed",
  suspended: "Withdrawn: the model is suspended",
};
const CAUSES = {
  broken_promise: "Withdrawn: too many wrong answers",
  unlisted_source: "None: it is not a listed source",
};

// By source. One that has just got its guarantee back has none.
export async function loadPictures({ model, sources }) {
  const pictures = new Map();
  for (const { source } of sources.filter(
    (each) => each.withdrawal && (each.withdrawal.since || !each.withdrawal.cause),
  )) {
    try {
      pictures.set(source, await ask(address(["models", model.name, "pictures"], { source })));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    }
  }
  return pictures;
}

export function showSources({ sources, expected_label_mix: expectedMix }, pictures, reset) {
  $("drift-note").hidden = Boolean(sources.length);
  $("sources").hidden = !sources.length;
  $("sources").tBodies[0].replaceChildren(...sources.map((source) => sourceRow(source, expectedMix)));
  const panelOf = (source) =>
    source.cause === "unlisted_source"
      ? unlistedPanel(source)
      : withdrawalPanel(source, pictures?.get(source.source), reset);
  $("withdrawals").replaceChildren(...sources.filter((source) => source.withdrawal || source.cause).map(panelOf));
}

function sourceRow(source, expectedMix) {
  const seen =
    counted(source.images, "image") +
    (source.cases ? `, ${counted(source.cases, "case")}` : "") +
    (source.cause === "unlisted_source" ? " lately" : " watched");
  const standing = element("b", CAUSES[source.cause] ?? STANDING[source.status]);
  standing.classList.toggle("withdrawn", source.status !== "ok");
  const line = row(
    source.source,
    standing,
    source.cause === "unlisted_source" ? "Not watched" : signsOf(source, expectedMix),
    checksOf(source),
  );
  line.firstChild.append(element("small", seen));
  return line;
}

function signsOf(source, expectedMix) {
  const meter = Object.assign(element("meter"), { value: source.evidence, low: 0.5, high: 0.99, optimum: 0 });
  meter.ariaLabel = "Evidence of change";
  const signs = [meter, element("small", source.evidence < 0.5 ? "None to speak of" : `The ${source.strongest_sign}`)];
  if (source.label_mix_changed) signs.push(element("small", describeMix(source.label_mix, expectedMix)));
  return signs;
}

function describeMix(mix, expected) {
  const rise = (label) => mix[label] - (expected[label] ?? 0);
  const [label] = Object.keys(mix).sort((a, b) => rise(b) - rise(a));
  return `The mix has changed: ${percent(mix[label])} ${label}, against ${percent(expected[label] ?? 0)} when certified`;
}

function checksOf({ audit, status, audit_verdicts: verdicts, audit_errors: errors }) {
  if (!audit?.drawn) return "None";
  const notes = [
    status === "ok" && audit.conclusion === "kept" && "Shown to hold",
    audit.cannot_tell && `${audit.cannot_tell.toLocaleString("en")} got "cannot tell"`,
    `${stated(Number(audit.rate.toPrecision(2)))} are drawn`,
  ];
  return [
    verdicts ? `${errors} wrong of ${verdicts.toLocaleString("en")}` : "None yet",
    element("small", notes.filter(Boolean).join(". ")),
  ];
}

function unlistedPanel({ source }) {
  const advice =
    "The server was not told that the guarantee covers this source. If its name is misspelt, mend the sender. " +
    "If it is a new device, certify the model on it and add it to --sources. This note goes once it has stopped sending.";
  return classed("banner broken", element("section", element("h3", source), element("p", advice)));
}

function withdrawalPanel({ source, withdrawal, probation }, pictures, reset) {
  const lost = `It lost its guarantee on ${when(withdrawal.time)}`;
  const paragraphs = withdrawal.cause
    ? [`${lost}. ${withdrawal.reason}`, "All its images go to a person. Mend the cause, or certify the model on them."]
    : [
        `${lost}: the ${withdrawal.reason}.${withdrawal.since ? ` That began about ${when(withdrawal.since)}.` : ""}`,
        describeProbation(probation),
      ];
  const panel = element("section", element("h3", source), ...paragraphs.map((words) => element("p", words)));
  if (pictures) panel.append(strip("Before", pictures.before, source), strip("After", pictures.after, source));
  panel.append(button(() => reset(source), "Give its guarantee back"));
  panel.className = "banner broken";
  return panel;
}

function describeProbation(probation) {
  if (!probation) return "Mend the cause, or certify the model on its images.";
  const [{ judged, errors, unresolved }] = probation.promises;
  const checked = `To tell whether that does harm, ${stated(Number(probation.rate.toPrecision(2)))} of its images are now checked.`;
  const found =
    judged + unresolved
      ? ` Answers since the alarm: ${judged - errors} right, ${errors} wrong, ${unresolved} unread, unsettled or "cannot tell".`
      : "";
  const next =
    probation.conclusion === "kept"
      ? "It is cleared once enough of its images are known."
      : forecast(probation, "clear it");
  return `${checked}${found} ${next}`;
}

function strip(title, pictures, source) {
  if (!pictures.length) return element("figure", element("figcaption", `${title}: no image is stored.`));
  const others = [...new Set(pictures.map((picture) => picture.source))].filter((name) => name !== source);
  const caption = others.length
    ? `It has no earlier images. These are from ${others.join(", ")}.`
    : `${title}, up to ${when(pictures[0].time)}`;
  const images = pictures.map(({ decision_id: id, source, time }) => thumbnail(id, `From ${source}, ${when(time)}`));
  return element("figure", element("figcaption", caption), classed("pictures", element("div", ...images)));
}
