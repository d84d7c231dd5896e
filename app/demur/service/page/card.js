// Draw one result. Labels and file names only ever enter the page as text.

import { address, send } from "./api.js";
import { element, row, shape } from "./dom.js";
import { CAUSES, describeGuarantee, percent } from "./words.js";

const CLASSES_SHOWN = 3;
const NEEDS_REVIEW = "▲ Needs review";
const WHY = {
  uncertain: "The model is unsure.",
  unfamiliar: "Unfamiliar: the image is unlike those that the model knows, so it puts no label forward.",
  drifted: "Images from this source have changed since the model was certified.",
  suspended: "The model is suspended, because an audit found too many wrong answers.",
};
const FOR_OPERATORS = /(^|\s)--\w|DEMUR_|pip install|\?frame/;

const short = (value) => (value !== 0 && value < 1e-4 ? value.toExponential(1) : String(Number(value.toPrecision(3))));
const breakable = (text) => element("span", ...text.split(/(?<=[_/.])/).flatMap((part) => [part, element("wbr")]));
const classed = (className, made) => Object.assign(made, { className });

export function newCard(file, name) {
  const card = document.querySelector("#result").content.firstElementChild.cloneNode(true);
  Object.assign(card.querySelector("img"), { alt: `The image ${name}`, src: URL.createObjectURL(file) });
  card.querySelector("figcaption").append(breakable(name));
  return card;
}

export function drawCard(each, chooseFrame) {
  const { card, state, prediction, error } = each;
  const [headline, why, ...rest] = prediction ? opinion(prediction) : trouble(state, error, chooseFrame);
  if (card.contains(document.activeElement)) card.focus({ preventScroll: true });
  card.className = `result ${state}`;
  card.querySelector(".outcome").replaceChildren(element("h2", headline), classed("why", element("p", why)), ...rest);

  const picture = card.querySelector("img");
  picture.onerror = () => {
    picture.hidden = true;
    if (prediction) showAsTheModelSawIt(each);
  };
  if (picture.hidden || each.frame !== undefined) picture.onerror();
}

// For what a browser cannot show, such as DICOM, TIFF and one frame of many.
async function showAsTheModelSawIt({ card, file, model, frame }) {
  const picture = card.querySelector("img");
  picture.onerror = null;
  try {
    const response = await send(address(["models", model, "preview"], { frame }), { method: "POST", body: file });
    Object.assign(picture, { src: URL.createObjectURL(await response.blob()), hidden: false });
  } catch {
    // The card does without a picture.
  }
}

function trouble(state, error, chooseFrame) {
  if (state === "waiting") return ["Waiting…", ""];
  if (state === "failed") return ["Failed", `${forPeople(error)} Send it again with the button above.`];
  const frames = Number(error.match(/^The file holds (\d+) frames\. Pick/)?.[1]);
  if (!frames) return [NEEDS_REVIEW, `There is no answer. ${forPeople(error)}`];

  const number = Object.assign(element("input"), { type: "number", min: 1, max: frames, value: 1, required: true });
  const form = classed("row", element("form", element("label", "Frame ", number), element("button", "Use this frame")));
  form.onsubmit = (event) => {
    event.preventDefault();
    chooseFrame(number.valueAsNumber - 1);
  };
  return [NEEDS_REVIEW, `The file holds ${frames} frames. Choose one.`, form];
}

// The server's advice may name settings that no one can change from this page.
function forPeople(message) {
  const sentences = message.replace(/, or raise DEMUR_\w+/, "").split(/(?<=\.) /);
  const plain = sentences.filter((sentence) => !FOR_OPERATORS.test(sentence));
  if (plain.length < sentences.length) plain.push("Export it as an 8-bit PNG, or ask whoever runs this server.");
  return plain.join(" ");
}

function opinion(prediction) {
  const { abstain, label, reasons, probability, familiarity, model, watch, guarantee } = prediction;
  const details = element("details", element("summary", "The figures"));
  const isUnfamiliar = reasons.includes("unfamiliar");
  details.addEventListener("toggle", () => details.append(...figures(prediction, isUnfamiliar)), { once: true });
  const classes = isUnfamiliar ? [] : [classTable(prediction, 0, CLASSES_SHOWN)];
  const footnote = (words) => classed("guarantee", element("p", `${model.name} ${model.version}. ${words}`));
  const explain = (reason) => (reason === "drifted" && CAUSES[watch?.cause]) || WHY[reason];

  if (abstain) {
    const why = reasons.filter((reason) => !(isUnfamiliar && reason === "uncertain")).map(explain);
    return [NEEDS_REVIEW, why.join(" "), ...classes, details, footnote("The guarantee covers only answers.")];
  }
  const why = `The model is sure enough (${percent(probability)})${familiarity ? ", and the image is like those that it knows" : ""}.`;
  const withdrawn = explain(watch?.status);
  return [`✓ Answered: ${label}`, why, ...classes, details, footnote(withdrawn ? `Guarantee withdrawn. ${withdrawn}` : describeGuarantee(guarantee))];
}

function classTable({ classes, draws }, start, end) {
  const rows = classes.slice(start, end).map(({ label, probability }, place) => {
    const samples = draws.map((draw) => draw[start + place]);
    return row(breakable(label), dots(probability, samples), percent(probability));
  });
  const caption = start ? [] : [element("caption", "Each dot is one sample, from 0 to 100%. The bar is their mean.")];
  return classed("classes", element("table", ...caption, element("tbody", ...rows)));
}

function figures(prediction, isUnfamiliar) {
  const { uncertainty, familiarity } = prediction;
  const measures = [measure("Doubt", uncertainty.value, "at most", uncertainty.threshold)];
  if (familiarity) {
    measures.push(
      measure("Strangeness", familiarity.distance, "at most", familiarity.max_distance),
      measure("Sharpness", familiarity.sharpness, "at least", familiarity.min_sharpness),
    );
  }
  const table = classed("measures", element("table", element("tbody", ...measures)));
  return isUnfamiliar ? [table] : [classTable(prediction, CLASSES_SHOWN), table];
}

function measure(name, value, bound, limit) {
  const past = bound === "at most" ? value > limit : value < limit;
  const line = row(name, `${short(value)}, ${past ? "past" : "within"} its limit of ${bound} ${short(limit)}`);
  line.classList.toggle("over", past);
  return line;
}

function dots(mean, samples) {
  const range = `Samples from ${percent(Math.min(...samples))} to ${percent(Math.max(...samples))}`;
  const strip = shape("svg", { role: "img", "aria-label": range });
  // The golden ratio spreads the dots evenly from top to bottom.
  samples.forEach((sample, t) => strip.append(shape("circle", { cx: percent(sample), cy: 3 + 14 * ((t * 0.618) % 1), r: 2.5 })));
  strip.append(shape("line", { x1: percent(mean), x2: percent(mean), y1: 0, y2: 20 }));
  return strip;
}
