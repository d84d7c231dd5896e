// Cases that wait, are open and are done, oldest first.

import { Refusal, address, ask, onKey, showTrouble } from "./api.js";
import { inTurn, poll } from "./desk.js";
import { $, element, row } from "./dom.js";
import { outcomeOf, when } from "./words.js";

const PAGE = 25;

const lists = [...$("lists").children].map((section) => {
  section.append($("list").content.cloneNode(true));
  const list = { section, state: section.dataset.state, pages: 1, drawn: "" };
  section.querySelector("button").onclick = () => {
    list.pages++;
    inTurn(refresh);
  };
  return list;
});

async function refresh() {
  if (!$("model").length) {
    const { models } = await ask("models");
    $("model").replaceChildren(new Option("All", ""), ...models.map(({ name }) => new Option(name, name, false, name === sessionStorage.worklistModel)));
  }
  await Promise.all(lists.map(fill));
  $("lists").hidden = false;
}

async function fill(list) {
  const wanted = { state: list.state, model: $("model").value, newest_first: list.state === "done" && $("newest-first").checked };
  const cases = [];
  let after = 0;
  for (let page = 0; page < list.pages && after !== null; page++) {
    const found = await ask(address(["cases"], { ...wanted, limit: PAGE, after }));
    cases.push(...found.cases);
    after = found.next;
  }
  list.section.querySelector("button").hidden = after === null;
  if (list.drawn === JSON.stringify(cases)) return; // or a link would lose the focus
  list.drawn = JSON.stringify(cases);
  list.section.querySelector("tbody").replaceChildren(...cases.map(line));
  list.section.querySelector("table").hidden = !cases.length;
  list.section.querySelector("p").hidden = cases.length > 0;
}

function line(summary) {
  const { case: id, model, time, state, call, reasons, overdue } = summary;
  const link = Object.assign(element("a", id), { href: address(["case"], { id, model }) });
  const isUncovered = reasons.some((reason) => ![state, "no_certified_call"].includes(reason));
  const words = overdue ? "Left open too long" : outcomeOf(summary) + (isUncovered && (call || state !== "done") ? ", no guarantee" : "");
  const className = call === "positive" ? "positive" : overdue || isUncovered ? "attention" : "";
  return row(link, model, when(time), Object.assign(element("span", words), { className }));
}

async function find(event) {
  event.preventDefault();
  const [id, model] = [$("wanted").value.trim(), $("model").value];
  try {
    const report = await ask(address(["cases", id], { model }));
    location.assign(address(["case"], { id, model: report.model }));
  } catch (error) {
    if (!(error instanceof Refusal)) return showTrouble(error);
    $("not-found").textContent = error.message.replace("with ?model=", "in the menu above");
  }
}

$("search").onsubmit = find;
$("wanted").oninput = () => ($("not-found").textContent = "");
$("newest-first").onchange = () => inTurn(refresh);
$("model").onchange = () => {
  sessionStorage.worklistModel = $("model").value;
  inTurn(refresh);
};
onKey(() => inTurn(refresh));
poll(refresh);
