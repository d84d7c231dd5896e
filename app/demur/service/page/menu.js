// The menu of models in the header, kept in step with the server. The choice lasts from page to page.

import { ask } from "./api.js";
import { $ } from "./dom.js";

let models = [];
let memory = "model";

export const chosenModel = () => $("model").value;
export const servedModel = (name) => models.find((model) => model.name === name);
export const isChoiceClear = () => models.length === 1 || sessionStorage.getItem(memory) === chosenModel();

// A filter also offers all models. It is remembered apart, so that to try one model hides no work for another.
export const rememberedFilter = () => sessionStorage.getItem("modelFilter") ?? "";

export function offerModels({ asFilter = false, onChange }) {
  memory = asFilter ? "modelFilter" : "model";
  $("model").onchange = () => {
    sessionStorage.setItem(memory, chosenModel());
    onChange();
  };
}

export function chooseModel(name) {
  sessionStorage.setItem(memory, name);
  $("model").value = name;
}

export async function refreshMenu() {
  ({ models } = await ask("models"));
  const values = [...(memory === "modelFilter" ? [""] : []), ...models.map(({ name }) => name)];
  const offered = [...$("model").options].map(({ value }) => value);
  if (JSON.stringify(values) === JSON.stringify(offered)) return;

  const wanted = sessionStorage.getItem(memory);
  $("model").replaceChildren(...values.map((value) => new Option(value || "All", value, false, value === wanted)));
  $("model-choice").hidden = false;
}
