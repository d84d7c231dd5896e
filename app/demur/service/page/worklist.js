// Cases that wait, are open and are done, oldest first.

import { Refusal, address, ask, casePageOf } from "./api.js";
import { $, classed, drawingChanges, element, link, row } from "./dom.js";
import { chosenModel, offerModels, refreshMenu } from "./menu.js";
import { act, refreshNow, startPage } from "./shell.js";
import { outcomeOf, when } from "./words.js";

const PAGE = 25;

const lists = [...$("lists").children].map((section) => {
  section.append($("list").content.cloneNode(true));
  const draw = drawingChanges((cases) => drawList(section, cases));
  const list = { section, state: section.dataset.state, pages: 1, draw };
  section.querySelector("button").onclick = () => {
    list.pages++;
    refreshNow();
  };
  return list;
});

async function refresh() {
  await refreshMenu();
  await Promise.all(lists.map(fill));
  $("filtered").hidden = !chosenModel();
  $("lists").hidden = false;
}

async function fill(list) {
  const wanted = {
    state: list.state,
    model: chosenModel(),
    newest_first: list.state === "done" && $("newest-first").checked,
  };
  const cases = [];
  let after = 0;
  for (let page = 0; page < list.pages && after !== null; page++) {
    const found = await ask(address(["cases"], { ...wanted, limit: PAGE, after }));
    cases.push(...found.cases);
    after = found.next;
  }
  list.section.querySelector("button").hidden = after === null;
  list.draw(cases);
}

function drawList(section, cases) {
  section.querySelector("tbody").replaceChildren(...cases.map(line));
  section.querySelector("table").hidden = !cases.length;
  section.querySelector(".empty").hidden = cases.length > 0;
}

function line(summary) {
  const { case: id, model, time, state, call, reasons, overdue } = summary;
  const isUncovered = reasons.some((reason) => ![state, "no_certified_call"].includes(reason));
  const warning = isUncovered && (call || state !== "done") ? ", no guarantee" : "";
  const words = overdue ? "Left open too long" : outcomeOf(summary) + warning;
  const attention = overdue || isUncovered ? "attention" : "";
  const result = classed(call === "positive" ? "positive" : attention, element("span", words));
  return row(link(id, casePageOf(summary)), model, when(time), result);
}

async function find() {
  const id = $("wanted").value.trim();
  try {
    const report = await ask(address(["cases", id], { model: chosenModel() }));
    location.assign(casePageOf(report));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    $("not-found").textContent = error.message.replace("with ?model=", "in the menu above");
  }
}

$("search").onsubmit = (event) => {
  event.preventDefault();
  act(find);
};
$("wanted").oninput = () => ($("not-found").textContent = "");
$("newest-first").onchange = refreshNow;
offerModels({ asFilter: true, onChange: refreshNow });
startPage({ needs: "read_cases", refresh });
