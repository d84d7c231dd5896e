// How a reader answers for the tasks that are more than one label: ticking findings, or judging an outline.
// Each form fills #labels, and returns its question and what its keys do.

import { Refusal, address, send } from "./api.js";
import { LABEL_KEYS, keyedButton } from "./desk.js";
import { $, element } from "./dom.js";
import { outlined, swatch } from "./outline.js";

const DESK_SIDE = 1200;
const GLANCE_MS = 600;
const STATES = [
  { present: false, words: "Absent" },
  { present: true, words: "Present" },
  { present: null, words: "Cannot tell" },
];

let withOutline = null; // the object URL of the last picture that had one drawn on it

// Call it once the picture is on the desk. It returns null for a class, which each page asks in its own way.
export async function formFor({ task, labels, decision }, give) {
  if (task === "findings") return findingsForm(labels, give);
  return task === "mask" ? outlineForm(decision, give) : null;
}

function findingsForm(labels, give) {
  const states = labels.map(() => 0);
  const verdict = () => Object.fromEntries(labels.map((label, place) => [label, STATES[states[place]].present]));
  // A second press of Enter must not call the next image normal, unseen.
  const shownAt = performance.now();
  const wasSeen = () => states.some(Boolean) || performance.now() - shownAt > GLANCE_MS;
  const done = keyedButton("enter", element("span"), () => wasSeen() && give(verdict()));
  done.className = "primary";
  const buttons = labels.map((label, place) => {
    const button = keyedButton(LABEL_KEYS[place], element("span", label, element("b")), () => {
      states[place] = (states[place] + 1) % STATES.length;
      draw();
    });
    button.onmousedown = (event) => event.preventDefault(); // it takes no focus, so Enter still means "done"
    return Object.assign(button, { className: "finding" });
  });

  function draw() {
    buttons.forEach((button, place) => {
      button.dataset.state = button.querySelector("b").textContent = STATES[states[place]].words;
    });
    const present = states.filter((state) => STATES[state].present).length;
    done.lastChild.textContent = states.some(Boolean) ? `Done: ${present} present` : "Done: no finding";
  }

  draw();
  $("labels").replaceChildren(...buttons, done);
  const keys = new Map(buttons.map((button, place) => [LABEL_KEYS[place], button.onclick]));
  return { question: "Which findings are present?", keys: keys.set("enter", done.onclick) };
}

async function outlineForm(decision, give) {
  $("labels").replaceChildren();
  const [picture, plain] = [$("picture"), $("picture").getAttribute("src")];
  const drawn = plain && (await drawnOver(decision));
  if (!drawn) return { question: "The outline cannot be shown", keys: new Map() };

  URL.revokeObjectURL(withOutline);
  picture.src = withOutline = drawn.url;
  await picture.decode();
  const toggle = () => (picture.src = picture.src === drawn.url ? plain : drawn.url);
  // No one accepts what they cannot see.
  const accept = () => (picture.src === drawn.url ? give("accept") : toggle());
  const choices = [
    ["a", "Accept it as it is", accept],
    ["r", "Reject: it needs redrawing", () => give("reject")],
    ["o", "Hide or show the outline", toggle],
  ];
  const legend = drawn.isEmpty ? ["The model outlined nothing. Accept that only if there is nothing."] : drawn.legend.map(({ colour, label }) => swatch(colour, label));
  $("labels").replaceChildren(element("p", ...legend), ...choices.map((choice) => keyedButton(...choice)));
  return { question: "Will this outline do?", keys: new Map(choices.map(([key, , act]) => [key, act])) };
}

async function drawnOver(decision) {
  try {
    const mask = await (await send(address(["decisions", decision, "mask"]))).blob();
    return await outlined($("picture"), mask, { side: DESK_SIDE });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return null;
  }
}
