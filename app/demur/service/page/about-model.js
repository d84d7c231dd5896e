// On the triage page: what the chosen model answers, and whether its guarantee is in force.

import { address, ask } from "./api.js";
import { $, say } from "./dom.js";
import { chosenModel, servedModel } from "./menu.js";
import { describeGuarantee } from "./words.js";

const LABELS_NAMED = 12;
const LABELS_ARE = { class: "Classes", findings: "Findings", mask: "It outlines" };
const WITHDRAWN = {
  drifted: "The guarantee is withdrawn: the images have changed since the model was certified.",
  broken_promise:
    "The guarantee is withdrawn: an audit found too many wrong answers from this source. Every image now needs review.",
  unlisted_source: "There is no guarantee here: this page names no source, and only the listed sources are covered.",
  suspended: "The guarantee is withdrawn: an audit found too many wrong answers. Every image now needs review.",
};

export async function describeModel() {
  const { name, task, labels, guarantee } = servedModel(chosenModel());
  $("examples").hidden = labels.join("") !== "0123456789"; // they are handwritten digits
  const { sources, status } = await ask(address(["models", name, "watch"]));
  if (name !== chosenModel()) return;

  // This page names no source, so another source's drift does not concern it.
  const unnamed = sources.find(({ source }) => source === "default");
  const own = status === "suspended" ? status : (unnamed?.cause ?? unnamed?.status);
  const listed = task === "mask" ? labels.slice(1) : labels;
  const named = listed.slice(0, LABELS_NAMED).join(", ") + (listed.length > LABELS_NAMED ? ", …" : "");
  say("about", `${LABELS_ARE[task]}: ${named}. ${WITHDRAWN[own] ? "" : describeGuarantee(guarantee)}`);
  $("withdrawn").hidden = !WITHDRAWN[own];
  $("withdrawn").firstElementChild.textContent = WITHDRAWN[own] ?? "";
}
