// On the status page: the results that have not reached a PACS, an inbox or a webhook, and sending them again.

import { askForKey, may } from "./access.js";
import { address, ask, download } from "./api.js";
import { $, button, classed, element, row } from "./dom.js";
import { confirmed } from "./notice.js";
import { act, refreshNow } from "./shell.js";
import { counted, duration, when } from "./words.js";

const ON_A_PAGE = 10;
const DESTINATIONS = { dicom: "The DICOM peer", inbox: "The inbox", webhook: "The webhook" };
const SUBJECTS = {
  decision: "An answer",
  image: "An unreadable image",
  verdict: "A verdict",
  case: "A case's result",
  study: "A study's report",
  guarantee: "A guarantee",
  segmentation: "A Segmentation",
};
const CAUSES = {
  queued: "not yet tried",
  unreachable: "could not reach it",
  refused: "refused",
  faulty: "could not be written",
};
const NOT_CONFIGURED = "This server has no address for it. Its results wait for one that has.";

let pages = []; // where each later page starts

// The list names cases, so it takes an operator's key.
export async function loadOutbox() {
  const report = await ask("outbox");
  if (!may("operate") || !report.destinations.some(({ waiting }) => waiting)) return { report };
  const page = await ask(address(["outbox", "results"], { limit: ON_A_PAGE, after: pages.at(-1) }));
  if (page.deliveries.length || !pages.length) return { report, page };
  pages = [];
  return loadOutbox();
}

export function showOutbox(outbox) {
  $("outbox").hidden = !outbox?.report.destinations.length;
  if ($("outbox").hidden) return;
  const { report, page } = outbox;
  const isAnyWaiting = report.destinations.some(({ waiting }) => waiting);
  $("destinations").tBodies[0].replaceChildren(...report.destinations.map((each) => destinationRow(each, report.time)));
  $("inbox-files").textContent = report.inbox
    ? `In the inbox: ${counted(report.inbox.waiting, "file")} not yet taken.`
    : "";
  $("inbox-fault").textContent = report.inbox?.error ?? "";
  $("send-now").hidden = !isAnyWaiting;
  $("outbox-locked").hidden = !isAnyWaiting || Boolean(page);
  $("deliveries").hidden = !page?.deliveries.length;
  $("deliveries").tBodies[0].replaceChildren(...(page?.deliveries ?? []).map(deliveryRow));
  $("earlier-deliveries").hidden = !page || !pages.length;
  $("later-deliveries").hidden = !page?.next;
  $("later-deliveries").onclick = () => turnTo([...pages, page.next]);
}

function destinationRow({ destination, configured, waiting, oldest, causes, error }, now) {
  const backlog = waiting
    ? [waiting.toLocaleString("en"), element("small", `The oldest for ${duration(oldest, now)}`)]
    : "None";
  const trouble = error ?? (configured ? null : NOT_CONFIGURED);
  const why = trouble ? classed("withdrawn", element("span", trouble)) : waiting ? "They are being sent." : "";
  const counts = Object.entries(causes).map(([cause, count]) => `${count.toLocaleString("en")} ${CAUSES[cause]}`);
  return row(DESTINATIONS[destination], backlog, [why, element("small", counts.join(", "))]);
}

function deliveryRow({ id, time, destination, type, case: caseId, attempts, error }) {
  const what = [
    `${SUBJECTS[type.split(".")[0]]}, for ${DESTINATIONS[destination].replace("The", "the")}`,
    element("small", caseId ?? ""),
  ];
  const why = error ? [error, element("small", `Tried ${counted(attempts, "time")}`)] : "Waits its turn";
  return row(when(time), what, why, error ? button(() => giveUp(id), "Give up") : "");
}

function turnTo(others) {
  pages = others;
  refreshNow();
}

// `step` returns what to tell the operator.
function asAnOperator(step) {
  $("outbox-done").textContent = "";
  if (!may("operate")) return askForKey("Nothing was done. That takes an operator's key.");
  act(async () => ($("outbox-done").textContent = await step()));
}

async function giveUp(id) {
  const effect = "The later results of its case then go ahead. Sending the case again brings it back.";
  const question = { title: "Stop trying to send this result?", text: [effect], yes: "Stop trying", no: "Keep trying" };
  if (!(await confirmed(question))) return;
  asAnOperator(async () => {
    await download(address(["outbox", "results", id, "give-up"]), { method: "POST" });
    return "It is given up.";
  });
}

function sendAgain(onlyCase) {
  asAnOperator(async () => {
    const { results } = await ask(address(["outbox", "send"], { case: onlyCase }), { method: "POST" });
    return `Being sent: ${counted(results, "result")}.`;
  });
}

$("send-now").onclick = () => sendAgain(null);
$("earlier-deliveries").onclick = () => turnTo(pages.slice(0, -1));
$("outbox-locked").firstElementChild.onclick = () => askForKey("Enter an operator's key.");
$("send-case").onsubmit = (event) => {
  event.preventDefault();
  sendAgain($("case-to-send").value.trim());
};
