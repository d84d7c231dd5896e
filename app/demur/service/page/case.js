// One case: look at its most suspicious images until it is settled, print its result, and move on to the next.

import { askForKey, may } from "./access.js";
import { Refusal, address, ask, casePageOf } from "./api.js";
import { drawSheet } from "./case-sheet.js";
import { hide as hideTheDesk } from "./desk.js";
import { $, button, drawingChanges, element } from "./dom.js";
import { onKeys } from "./keyboard.js";
import { rememberedFilter } from "./menu.js";
import { GLANCE_MS } from "./notice.js";
import { thumbnail } from "./pictures.js";
import { claim, loadOwnReadings, resolveTheDoubt } from "./readings.js";
import { act, startPage } from "./shell.js";
import { HELD, askWith, changeTheImage, goTo, isDeskInUse, open, refreshTheDesk } from "./sitting.js";
import { refreshUndo, sendUndoTo } from "./undo.js";

const IMAGES_LISTED = 40;
const IN_THE_GALLERY = 12;

const query = new URLSearchParams(location.search);
const [id, model] = [query.get("id") ?? "", query.get("model") ?? ""];
let report = null;

async function refresh() {
  report = await loadReport();
  $("case").hidden = !report;
  $("no-case").hidden = Boolean(report);
  if (!report) return hideTheDesk();

  setTimeout(() => ($("next").disabled = false), GLANCE_MS); // or a double press would skip this case
  draw({ report, mayReview: may("review") });
  if (!may("review")) return;
  const [looks, own] = await Promise.all([
    report.state === "waiting" ? claimLooks(report, HELD) : [],
    loadOwnReadings(),
  ]);
  resolveTheDoubt(own.readings);
  await refreshUndo(own.readings);
  await refreshTheDesk(looks);
  $("held").hidden = report.state !== "waiting" || isDeskInUse();
}

// Null if there is no such case, or no longer.
async function loadReport() {
  if (!id) return null;
  try {
    return await ask(address(["cases", id], { model, include: "images", limit: IMAGES_LISTED }));
  } catch (error) {
    if (!(error instanceof Refusal) || error.status >= 500) throw error;
    $("no-case").firstElementChild.textContent = error.message;
    return null;
  }
}

// A case with a certified call waits only for its looks. Any other waits for all that is queued.
async function claimLooks({ case: id, model, reasons }, limit) {
  const { reviews } = await claim({ case: id, model, limit });
  const isCertified = reasons.every((reason) => reason === "waiting");
  const looks = reviews.filter((review) => review.look || !isCertified);
  return looks.map((review) => ({ ...review, case: null })); // which needs no link here
}

const draw = drawingChanges(({ report, mayReview }) => {
  drawSheet(report);
  $("close").hidden = report.state !== "open";
  $("print").hidden = report.state !== "done";
  $("unlock").hidden = mayReview;
  $("undo-bar").hidden = !mayReview;

  // An image that waits for a blind reading is not shown beside the others.
  const isShown = (image) => mayReview && image.has_image && (image.look || image.reviewer || !image.waiting);
  const gallery = report.image_list.filter(isShown).slice(0, IN_THE_GALLERY);
  $("gallery").replaceChildren(...gallery.map(galleryFigure));
  $("pictures").hidden = !gallery.length;
  $("pictures").firstElementChild.textContent = report.call_label
    ? "The most suspicious images"
    : "The most doubtful images";
});

function galleryFigure({ decision_id: decision, reviewer, verdict, look }) {
  const choose = () => open({ decision_id: decision, task: report.task, look }, { isACorrection: reviewer !== null });
  const unread = look ? "To be seen" : "Not seen";
  const caption = reviewer ? `${verdict ?? "Cannot tell"} (${reviewer})` : unread;
  const figure = element(
    "figure",
    button(choose, thumbnail(decision, "Open this image")),
    element("figcaption", caption),
  );
  figure.classList.toggle("confirmed", verdict !== null && verdict === report.call_label);
  return figure;
}

async function close() {
  await act(() => ask(address(["cases", id, "close"], { model }), { method: "POST", patience: "much" }));
  scrollTo(0, 0); // where the first look appears
}

// The oldest that waits and that no one else is looking at. One that is skipped comes last.
async function goToTheNext() {
  const { cases } = await ask(address(["cases"], { state: "waiting", model: rememberedFilter() }));
  const place = cases.findIndex((each) => each.case === report.case && each.model === report.model);
  for (const other of [...cases.slice(place + 1), ...cases.slice(0, Math.max(place, 0))]) {
    const isFree = !may("review") || (await claimLooks(other, 1)).length > 0;
    if (isFree) return goTo(casePageOf(other));
  }
  goTo("worklist");
}

// To undo a reading goes to its case.
function addressFor(image) {
  if (!image.case) return "review";
  return image.case === id && image.model === report?.model ? null : casePageOf(image);
}

$("close").onclick = close;
$("next").onclick = () => changeTheImage(goToTheNext);
$("print").onclick = () => print();
$("unlock").onclick = () => askForKey("Enter a reviewer's key.");
onKeys((key) => key === " " && (() => $("next").click()));
sendUndoTo(addressFor);
askWith(() => ({ labels: Object.keys(report.shares), callLabel: report.call_label }));
startPage({ needs: "read_cases", refresh, restsOutOfSight: true });
