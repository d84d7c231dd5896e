// On the status page: the results that have not reached a PACS, an inbox or a webhook, and sending them again.

import { KeyNeeded, address, ask, send, showTrouble } from "./api.js";
import { $, classed, element, row } from "./dom.js";
import { counted, duration, when } from "./words.js";

const ON_A_PAGE = 10;
const DESTINATIONS = { dicom: "The DICOM peer", inbox: "The inbox", webhook: "The webhook" };
const SUBJECTS = { decision: "An answer", image: "An unreadable image", verdict: "A verdict", case: "A case's result", study: "A study's report", guarantee: "A guarantee", segmentation: "A Segmentation" };
const CAUSES = { queued: "not yet tried", unreachable: "could not reach it", refused: "refused", faulty: "could not be written" };
const NOT_CONFIGURED = "This server has no address for it. Its results wait for one that has.";

let pages = []; // where each later page starts
let changed = () => {};

export const onOutboxChanged = (proceed) => (changed = proceed);

// The list names cases, so it takes an operator's key.
export async function loadOutbox(isLockedOut) {
  const report = await ask("outbox");
  if (isLockedOut || !report.destinations.some(({ waiting }) => waiting)) return { report };
  try {
    const page = await ask(address(["outbox", "results"], { limit: ON_A_PAGE, after: pages.at(-1) }));
    if (page.deliveries.length || !pages.length) return { report, page };
    pages = [];
    return loadOutbox(isLockedOut);
  } catch (error) {
    if (error instanceof KeyNeeded) return { report };
    throw error;
  }
}

export function showOutbox(outbox) {
  $("outbox").hidden = !outbox?.report.destinations.length;
  if ($("outbox").hidden) return;
  const { report, page } = outbox;
  const isAnyWaiting = report.destinations.some(({ waiting }) => waiting);
  $("destinations").tBodies[0].replaceChildren(...report.destinations.map((each) => destinationRow(each, report.time)));
  $("inbox-files").textContent = report.inbox ? `In the inbox: ${counted(report.inbox.waiting, "file")} not yet taken.` : "";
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
  const backlog = waiting ? [waiting.toLocaleString("en"), element("small", `The oldest for ${duration(oldest, now)}`)] : "None";
  const trouble = error ?? (configured ? null : NOT_CONFIGURED);
  const why = trouble ? classed("withdrawn", element("span", trouble)) : waiting ? "They are being sent." : "";
  const counts = Object.entries(causes).map(([cause, count]) => `${count.toLocaleString("en")} ${CAUSES[cause]}`);
  return row(DESTINATIONS[destination], backlog, [why, element("small", counts.join(", "))]);
}

function deliveryRow({ id, time, destination, type, case: caseId, attempts, error }) {
  const what = [`${SUBJECTS[type.split(".")[0]]}, for ${DESTINATIONS[destination].replace("The", "the")}`, element("small", caseId ?? "")];
  const why = error ? [error, element("small", `Tried ${counted(attempts, "time")}`)] : "Waits its turn";
  const giveUp = Object.assign(element("button", "Give up"), { type: "button" });
  giveUp.onclick = () =>
    confirm("Stop trying to send this result? The later ones of its case then go ahead. Sending the case again brings it back.") &&
    act(address(["outbox", "results", id, "give-up"]), async () => "It is given up.");
  return row(when(time), what, why, error ? giveUp : "");
}

function turnTo(others) {
  pages = others;
  changed();
}

async function act(path, describe) {
  try {
    $("outbox-done").textContent = await describe(await send(path, { method: "POST" }));
    changed();
  } catch (error) {
    const isKeyNeeded = error instanceof KeyNeeded;
    $("outbox-done").textContent = isKeyNeeded ? "Nothing was done. Enter an operator's key, and try again." : error.message;
    if (isKeyNeeded) showTrouble(new KeyNeeded("That takes an operator's key."));
  }
}

const describeQueued = async (reply) => `Being sent: ${counted((await reply.json()).results, "result")}.`;

$("send-now").onclick = () => act("outbox/send", describeQueued);
$("earlier-deliveries").onclick = () => turnTo(pages.slice(0, -1));
$("outbox-locked").firstElementChild.onclick = () => showTrouble(new KeyNeeded("Enter an operator's key."));
$("send-case").onsubmit = (event) => {
  event.preventDefault();
  act(address(["outbox", "send"], { case: $("case-to-send").value.trim() }), describeQueued);
};
