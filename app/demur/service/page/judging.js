// How a reader answers for each task: choosing a class, marking findings, or judging an outline.
// A form has a `question`, the `picture` to show and its `choices`, and perhaps buttons that `finish` it and a `legend`.

import { address, download } from "./api.js";
import { $, breakable, classed, element } from "./dom.js";
import { keyedButton } from "./keyboard.js";
import { outlined, swatch } from "./outline.js";
import { setPicture } from "./pictures.js";

const LABEL_KEYS = "1234567890abcdefghijklmnopqrstvwyz"; // u is undo, and x "cannot tell"
const DESK_SIDE = 1200;
const NOTHING_OUTLINED = "The model outlined nothing. Accept that only if there is nothing.";
const STATES = [
  { present: false, words: "Absent" },
  { present: true, words: "Present" },
  { present: null, words: "Cannot tell" },
];

export async function formFor({ task, labels, decision_id: id }, picture, give, { earlier, callLabel }) {
  if (task === "mask") return outlineForm(id, picture, give);
  if (task === "findings") return { picture, ...findingsForm(labels, earlier?.findings, give) };
  return { picture, ...(callLabel ? confirmationForm(labels, callLabel, give) : classForm(labels, give)) };
}

// Labels such as grades are their own keys: pressing 1 for "0" would invite mistakes.
const keysFor = (labels) => (labels.every((label) => /^\d$/.test(label)) ? labels.join("") : LABEL_KEYS);

function labelButton(key, label, give, words = label) {
  return Object.assign(
    keyedButton(key, breakable(words), () => give({ label })),
    { value: label },
  );
}

function classForm(labels, give) {
  const keys = keysFor(labels);
  return { question: "What is it?", choices: labels.map((label, place) => labelButton(keys[place], label, give)) };
}

// A denial is a reading like any other, so among several other labels the reader names one.
function confirmationForm(labels, wanted, give) {
  const others = labels.filter((label) => label !== wanted);
  const keys = others.length === 1 ? "n" : keysFor(others).replace("y", "");
  const denials = others.map((label, place) => labelButton(keys[place], label, give, `No: ${label}`));
  return { question: `Is it ${wanted}?`, choices: [labelButton("y", wanted, give, `Yes: ${wanted}`), ...denials] };
}

function findingsForm(labels, earlier, give) {
  const stateOf = (present) => STATES.find((state) => state.present === present) ?? STATES[0];
  const states = labels.map((label) => stateOf(earlier?.[label]));
  const findings = () => Object.fromEntries(labels.map((label, place) => [label, states[place].present]));

  const done = classed(
    "primary",
    keyedButton("enter", element("span"), () => give({ findings: findings() })),
  );
  const choices = labels.map((label, place) => {
    const turn = () => {
      states[place] = STATES[(STATES.indexOf(states[place]) + 1) % STATES.length];
      draw();
    };
    const choice = keyedButton(LABEL_KEYS[place], element("span", breakable(label), element("b")), turn);
    return Object.assign(choice, { className: "finding", value: label });
  });

  function draw() {
    choices.forEach((choice, place) => {
      choice.dataset.state = choice.querySelector("b").textContent = states[place].words;
    });
    const present = states.filter((state) => state.present).length;
    const isAnyMarked = states.some((state) => state.present !== false);
    done.lastChild.textContent = isAnyMarked ? `Done: ${present} present` : "Done: no finding";
  }

  draw();
  return { question: "Which findings are present?", choices, finish: [done] };
}

async function outlineForm(id, plain, give) {
  const mask = await download(address(["decisions", id, "mask"]));
  const { picture, isEmpty, legend } = await outlined(plain, mask, { side: DESK_SIDE });

  let showsTheOutline = true;
  const toggle = () => {
    showsTheOutline = !showsTheOutline;
    setPicture($("picture"), showsTheOutline ? picture : plain).catch(() => {}); // a quicker toggle may overtake it
  };
  // No one judges what they cannot see.
  const judge = (label) => (showsTheOutline ? give({ label }) : toggle());
  return {
    question: "Will this outline do?",
    picture,
    choices: [
      keyedButton("a", "Accept it as it is", () => judge("accept")),
      keyedButton("r", "Reject: it needs redrawing", () => judge("reject")),
      keyedButton("o", "Hide or show the outline", toggle),
    ],
    legend: isEmpty ? [NOTHING_OUTLINED] : legend.map(({ colour, label }) => swatch(colour, label)),
  };
}
