// Draw one result. Labels and file names only ever enter the page as text.

import { element, row, shape } from "./dom.js";
import { describeGuarantee, percent } from "./words.js";

const CLASSES_SHOWN = 3;
const WHY = {
  uncertain: "The model is unsure.",
  unfamiliar: "The image is unlike those the model knows.",
  drifted: "Images from this source have changed since the model was certified.",
  suspended: "The model is suspended, because an audit found too many wrong answers.",
};

const short = (value) => (value !== 0 && value < 1e-4 ? value.toExponential(1) : String(Number(value.toPrecision(3))));

export function newCard(file) {
  const card = document.querySelector("#result").content.firstElementChild.cloneNode(true);
  const picture = card.querySelector("img");
  picture.alt = `The image ${file.name}`;
  picture.onload = () => URL.revokeObjectURL(picture.src);
  picture.onerror = () => {
    URL.revokeObjectURL(picture.src);
    picture.replaceWith(element("p", "No preview"));
  };
  picture.src = URL.createObjectURL(file);
  card.querySelector("figcaption").textContent = file.name;
  card.querySelector("h2").textContent = "Waiting…";
  card.querySelector(".classes").hidden = true;
  return card;
}

export function showError(card, message) {
  showVerdict(card, "review", "▲ Needs review", `There is no answer. ${message}`);
}

export function showPrediction(card, prediction) {
  const { abstain, label, reasons, uncertainty, familiarity, model } = prediction;
  if (abstain) showVerdict(card, "review", "▲ Needs review", reasons.map((reason) => WHY[reason]).join(" "));
  else showVerdict(card, "answered", `✓ Answered: ${label}`, "");

  const rows = prediction.classes.map((entry, column) =>
    row(entry.label, dots(entry.probability, prediction.draws.map((draw) => draw[column])), percent(entry.probability)),
  );
  const table = card.querySelector(".classes");
  table.hidden = false;
  table.tBodies[0].append(...rows.slice(0, CLASSES_SHOWN));
  if (rows.length > CLASSES_SHOWN) {
    const rest = element("table", element("tbody", ...rows.slice(CLASSES_SHOWN)));
    rest.className = "classes";
    table.after(element("details", element("summary", `${rows.length - CLASSES_SHOWN} more classes`), rest));
  }

  const measures = [measure(uncertainty.score.replace("_", " "), uncertainty.value, "at most", uncertainty.threshold)];
  if (familiarity) {
    measures.push(
      measure("distance", familiarity.distance, "at most", familiarity.max_distance),
      measure("sharpness", familiarity.sharpness, "at least", familiarity.min_sharpness),
    );
  }
  card.querySelector(".measures tbody").append(...measures);
  const withdrawn = WHY[prediction.watch?.status];
  const promise = withdrawn ? `Guarantee withdrawn. ${withdrawn}` : describeGuarantee(prediction.guarantee);
  card.querySelector(".guarantee").textContent = `${model.name} ${model.version}. ${promise}`;
}

function showVerdict(card, kind, headline, why) {
  card.classList.add(kind);
  card.querySelector("h2").textContent = headline;
  card.querySelector(".why").textContent = why;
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
