// Draw one result. Labels and file names only ever enter the page as text.

import { address, download } from "./api.js";
import { ANSWERS } from "./answers.js";
import { breakable, classed, element, row } from "./dom.js";
import { servedModel } from "./menu.js";
import { fromBase64, outlined, swatch, unsureSwatch } from "./outline.js";
import { CAUSES, describeGuarantee, forPeople } from "./words.js";

const OUTLINE_SIDE = 640;
const NEEDS_REVIEW = "▲ Needs review";
const WHY = {
  uncertain: "The model is unsure.",
  unfamiliar: "Unfamiliar: the image is unlike those that the model knows, so it puts no label forward.",
  uncertified: "Some findings have no certificate, so a person always decides those.",
  drifted: "Images from this source have changed since the model was certified.",
  suspended: "The model is suspended, because an audit found too many wrong answers.",
};
const SEVERAL_FRAMES = /^The file holds (\d+) frames\. Pick/;

const short = (value) => (value !== 0 && value < 1e-4 ? value.toExponential(1) : String(Number(value.toPrecision(3))));

export function newCard(file, name) {
  const card = document.querySelector("#result").content.firstElementChild.cloneNode(true);
  Object.assign(card.querySelector("img"), { alt: `The image ${name}`, src: URL.createObjectURL(file) });
  card.querySelector("figcaption").append(breakable(name));
  return card;
}

export function drawCard(each, chooseFrame) {
  const { card, state, prediction, error } = each;
  const framesNamed = Number(error?.match(SEVERAL_FRAMES)?.[1]);
  if (framesNamed) each.frames = framesNamed;
  const [headline, why, ...rest] = prediction ? opinion(each) : trouble(state, error);
  if (each.frames && state !== "waiting") rest.unshift(frameForm(each, chooseFrame));
  if (card.contains(document.activeElement)) card.focus({ preventScroll: true });
  card.className = `result ${state}`;
  card.querySelector(".outcome").replaceChildren(element("h2", headline), classed("why", element("p", why)), ...rest);

  const picture = card.querySelector("img");
  if (each.withOutline) {
    URL.revokeObjectURL(each.withOutline);
    [picture.src, each.withOutline] = [URL.createObjectURL(each.file), null];
  }
  if (prediction?.mask && !prediction.reasons.includes("unfamiliar")) return showOutline(each);
  picture.onerror = () => {
    picture.hidden = true;
    if (prediction || each.frames) showAsTheModelSawIt(each, each.frames && (each.frame ?? 0));
  };
  if (picture.hidden || each.frames) picture.onerror();
}

// For what a browser cannot show, such as DICOM, TIFF and one frame of many.
function preview({ file, model }, frame) {
  return download(address(["models", model, "preview"], { frame }), { method: "POST", body: file, patience: "much" });
}

async function showAsTheModelSawIt(each, frame) {
  const picture = each.card.querySelector("img");
  const request = (each.latestPreview = Symbol());
  Object.assign(picture, { onerror: null, hidden: true });
  try {
    const file = await preview(each, frame);
    if (request === each.latestPreview) Object.assign(picture, { src: URL.createObjectURL(file), hidden: false });
  } catch {
    // The card does without a picture.
  }
}

// It is drawn on the server's reading of the image, since a browser may turn or tone a file otherwise.
async function showOutline(each) {
  const { card, prediction } = each;
  const [picture, legendLine] = [card.querySelector("img"), card.querySelector(".legend")];
  card.classList.add("outlined");
  picture.onerror = each.latestPreview = null;
  try {
    const [mask, variance] = [prediction.mask.png, prediction.mask.variance_png].map(fromBase64);
    const drawn = await outlined(await preview(each, each.frame), mask, { variance, side: OUTLINE_SIDE });
    if (each.prediction !== prediction) return; // another model has answered meanwhile
    each.withOutline = URL.createObjectURL(drawn.picture);
    Object.assign(picture, { src: each.withOutline, hidden: false });
    legendLine.replaceChildren(...drawn.legend.map(({ colour, label }) => swatch(colour, label)), unsureSwatch());
  } catch {
    legendLine.textContent = "The outline could not be drawn on the picture. Add the image again to see it.";
  }
}

function trouble(state, error) {
  if (state === "waiting") return ["Waiting…", ""];
  if (state === "failed") return ["Failed", `${forPeople(error)} Send it again with the button above.`];
  if (SEVERAL_FRAMES.test(error)) return [NEEDS_REVIEW, "The file holds several frames. Choose the one to answer for."];
  return [NEEDS_REVIEW, `There is no answer. ${forPeople(error)}`];
}

// People count frames from 1, and the server from 0.
function frameForm(each, chooseFrame) {
  const limits = { type: "number", min: 1, max: each.frames, required: true };
  const number = Object.assign(element("input"), limits, { value: (each.frame ?? 0) + 1 });
  const form = element(
    "form",
    element("label", "Frame ", number, ` of ${each.frames}`),
    element("button", "Use this frame"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    chooseFrame(number.valueAsNumber - 1);
  };
  if (each.prediction) return element("div", element("p", `This is for frame ${number.value}.`), classed("row", form));

  // Beside an answer the picture stays as it is, or it would seem to be that of another frame.
  number.oninput = () => number.validity.valid && showAsTheModelSawIt(each, number.valueAsNumber - 1);
  return classed("row", form);
}

function opinion({ prediction, name: fileName, frames }) {
  const { task, abstain, reasons, familiarity, model, watch, guarantee } = prediction;
  const answer = ANSWERS[task](prediction, fileName);
  const isUnfamiliar = reasons.includes("unfamiliar");
  const details = element("details", element("summary", "The figures"));
  details.addEventListener(
    "toggle",
    () => details.append(...(isUnfamiliar ? [] : answer.rest()), measures(prediction)),
    { once: true },
  );
  const shown = isUnfamiliar ? [] : answer.shown;
  const footnote = (words) => classed("guarantee", element("p", `${model.name} ${model.version}. ${words}`));
  const explain = (reason) => (reason === "drifted" && CAUSES[watch?.cause]) || WHY[reason];
  const withdrawn = explain(watch?.status);
  let promise = describeGuarantee(guarantee);
  if (withdrawn) promise = `Guarantee withdrawn. ${withdrawn}`;
  else if (!guarantee && servedModel(model.name)?.guarantee)
    promise = `No guarantee covers this ${frames ? "frame" : "answer"}.`;
  if (abstain) {
    const why = reasons.filter((reason) => !(isUnfamiliar && reason === "uncertain")).map(explain);
    return [
      NEEDS_REVIEW,
      why.join(" "),
      ...shown,
      details,
      footnote(answer.answersSome ? promise : "The guarantee covers only answers."),
    ];
  }
  const why = `The model is sure enough${answer.howSure ? ` (${answer.howSure})` : ""}${familiarity ? ", and the image is like those that it knows" : ""}.`;
  return [`✓ Answered: ${answer.inBrief}`, why, ...shown, details, footnote(promise)];
}

function measures({ uncertainty, familiarity }) {
  const lines = [measure("Doubt", uncertainty.value, "at most", uncertainty.threshold)];
  if (familiarity) {
    lines.push(
      measure("Strangeness", familiarity.distance, "at most", familiarity.max_distance),
      measure("Sharpness", familiarity.sharpness, "at least", familiarity.min_sharpness),
    );
  }
  return classed("measures", element("table", element("tbody", ...lines)));
}

function measure(name, value, bound, limit) {
  const past = bound === "at most" ? value > limit : value < limit;
  const line = row(name, `${short(value)}, ${past ? "past" : "within"} its limit of ${bound} ${short(limit)}`);
  line.classList.toggle("over", past);
  return line;
}
