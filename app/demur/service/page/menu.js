// The menu of models, kept in step with the server.

import { address, ask } from "./api.js";
import { $ } from "./dom.js";
import { describeGuarantee } from "./words.js";

const LABELS_NAMED = 12;
const LABELS_ARE = { class: "Classes", findings: "Findings", mask: "It outlines" };
const WITHDRAWN = {
  drifted: "The guarantee is withdrawn: the images have changed since the model was certified.",
  broken_promise: "The guarantee is withdrawn: an audit found too many wrong answers from this source. Every image now needs review.",
  unlisted_source: "There is no guarantee here: this page names no source, and only the listed sources are covered.",
  suspended: "The guarantee is withdrawn: an audit found too many wrong answers. Every image now needs review.",
};

let models = [];

export const chosenModel = () => $("model").value;
export const isServed = (name) => models.some((model) => model.name === name);
export const isTheOnlyChoice = () => models.length === 1;

export async function refreshMenu() {
  ({ models } = await ask("models"));
  const names = models.map(({ name }) => name);
  if (String(names) !== String([...$("model").options].map(({ value }) => value))) {
    const wanted = sessionStorage.getItem("model");
    $("model").replaceChildren(...names.map((name) => new Option(name, name, false, name === wanted)));
  }
  await describeModel();
}

export async function describeModel() {
  const { name, task, labels, guarantee } = models[$("model").selectedIndex];
  $("examples").hidden = labels.join("") !== "0123456789"; // they are handwritten digits
  const { sources, status } = await ask(address(["models", name, "watch"]));
  if (name !== chosenModel()) return;

  // This page names no source, so another source's drift does not concern it.
  const unnamed = sources.find(({ source }) => source === "default");
  const own = status === "suspended" ? status : (unnamed?.cause ?? unnamed?.status);
  const listed = task === "mask" ? labels.slice(1) : labels;
  const named = listed.slice(0, LABELS_NAMED).join(", ") + (listed.length > LABELS_NAMED ? ", …" : "");
  $("about").textContent = `${LABELS_ARE[task]}: ${named}. ${WITHDRAWN[own] ? "" : describeGuarantee(guarantee)}`;
  $("withdrawn").hidden = !WITHDRAWN[own];
  $("withdrawn").firstElementChild.textContent = WITHDRAWN[own] ?? "";
}
