// Draw one result. Labels and file names only ever enter the page as text.

import { address, send } from "./api.js";
import { ANSWERS } from "./answers.js";
import { breakable, classed, element, row } from "./dom.js";
import { fromBase64, outlined, swatch, unsureSwatch } from "./outline.js";
import { CAUSES, describeGuarantee } from "./words.js";

const OUTLINE_SIDE = 640;
const NEEDS_REVIEW = "▲ Needs review";
const WHY = {
  uncertain: "The model is unsure.",
  unfamiliar: "Unfamiliar: the image is unlike those that the model knows, so it puts no label forward.",
  uncertified: "Some findings have no certificate, so a person always decides those.",
  drifted: "Images from this source have changed since the model was certified.",
  suspended: "The model is suspended, because an audit found too many wrong answers.",
};
const FOR_OPERATORS = /(^|\s)--\w|DEMUR_|pip install|\?frame/;

const short = (value) => (value !== 0 && value < 1e-4 ? value.toExponential(1) : String(Number(value.toPrecision(3))));

export function newCard(file, name) {
  const card = document.querySelector("#result").content.firstElementChild.cloneNode(true);
  Object.assign(card.querySelector("img"), { alt: `The image ${name}`, src: URL.createObjectURL(file) });
  card.querySelector("figcaption").append(breakable(name));
  return card;
}

export function drawCard(each, chooseFrame) {
  const { card, state, prediction, error } = each;
  const [headline, why, ...rest] = prediction ? opinion(prediction, each.name) : trouble(state, error, chooseFrame);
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
    if (prediction) showAsTheModelSawIt(each);
  };
  if (picture.hidden || each.frame !== undefined) picture.onerror();
}

// For what a browser cannot show, such as DICOM, TIFF and one frame of many.
async function preview({ file, model, frame }) {
  return (await send(address(["models", model, "preview"], { frame }), { method: "POST", body: file })).blob();
}

async function showAsTheModelSawIt(each) {
  const picture = each.card.querySelector("img");
  picture.onerror = null;
  try {
    Object.assign(picture, { src: URL.createObjectURL(await preview(each)), hidden: false });
  } catch {
    // The card does without a picture.
  }
}

// It is drawn on the server's reading of the image, since a browser may turn or tone a file otherwise.
async function showOutline(each) {
  const { card, prediction } = each;
  const [picture, legendLine] = [card.querySelector("img"), card.querySelector(".legend")];
  card.classList.add("outlined");
  picture.onerror = null;
  try {
    const [mask, variance] = [prediction.mask.png, prediction.mask.variance_png].map(fromBase64);
    const { url, legend } = await outlined(await preview(each), mask, { variance, side: OUTLINE_SIDE });
    if (each.prediction !== prediction) return URL.revokeObjectURL(url); // another model has answered meanwhile
    Object.assign(picture, { src: (each.withOutline = url), hidden: false });
    legendLine.replaceChildren(...legend.map(({ colour, label }) => swatch(colour, label)), unsureSwatch());
  } catch {
    legendLine.textContent = "The outline could not be drawn on the picture. Add the image again to see it.";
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

function opinion(prediction, fileName) {
  const { task, abstain, reasons, familiarity, model, watch, guarantee } = prediction;
  const answer = ANSWERS[task](prediction, fileName);
  const isUnfamiliar = reasons.includes("unfamiliar");
  const details = element("details", element("summary", "The figures"));
  details.addEventListener("toggle", () => details.append(...(isUnfamiliar ? [] : answer.rest()), measures(prediction)), { once: true });
  const shown = isUnfamiliar ? [] : answer.shown;
  const footnote = (words) => classed("guarantee", element("p", `${model.name} ${model.version}. ${words}`));
  const explain = (reason) => (reason === "drifted" && CAUSES[watch?.cause]) || WHY[reason];
  const withdrawn = explain(watch?.status);
  const promise = withdrawn ? `Guarantee withdrawn. ${withdrawn}` : describeGuarantee(guarantee);
  if (abstain) {
    const why = reasons.filter((reason) => !(isUnfamiliar && reason === "uncertain")).map(explain);
    return [NEEDS_REVIEW, why.join(" "), ...shown, details, footnote(answer.answersSome ? promise : "The guarantee covers only answers.")];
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
