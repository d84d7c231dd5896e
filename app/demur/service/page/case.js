// One case: look at its most suspicious images until it is settled, print its result, and move on to the next.

import { address, ask, onKey } from "./api.js";
import { drawSheet } from "./case-sheet.js";
import { asVerdict, asked, claim, giveVerdict, inTurn, keyedButton, keysFor, onKeys, pictureOf, poll, preload, putOnTheDesk, takeBack } from "./desk.js";
import { $, element } from "./dom.js";
import { formFor } from "./judging.js";
import { youSaid } from "./words.js";
import { makeZoomable } from "./zoom.js";

const HELD = 3;
const IMAGES_LISTED = 40;
const IN_THE_GALLERY = 12;

const query = new URLSearchParams(location.search);
const [id, model] = [query.get("id") ?? "", query.get("model") ?? ""];
const zoom = makeZoomable($("stage"));
const given = []; // on this page, to be undone
let report = null;
let drawn = ""; // the report that the gallery shows
let shown = null; // the decision on the desk
let chosen = null; // { decision, isJudged } from the gallery, in the place of the next look
let answers = new Map(); // key -> what it does

async function refresh() {
  const latest = await ask(address(["cases", id], { model, include: "images", limit: IMAGES_LISTED }));
  const hasChanged = JSON.stringify(latest) !== JSON.stringify(report);
  report = latest;
  if (hasChanged) drawSheet(report); // first, since a key that may not review can still read this
  $("close").hidden = report.state !== "open";
  $("print").hidden = report.state !== "done";
  $("case").hidden = false;

  const looks = report.state === "waiting" ? await claimLooks(report, HELD) : [];
  // An image that waits for a blind reading is not shown beside the others.
  const gallery = latest.image_list.filter((image) => image.has_image && (image.look || image.reviewer || !image.waiting)).slice(0, IN_THE_GALLERY);
  preload([...looks, ...gallery.map((image) => image.decision_id), ...(chosen ? [chosen.decision] : [])]);

  if (drawn !== JSON.stringify(report)) {
    drawn = JSON.stringify(report);
    drawGallery(gallery);
    if (report.task === "class") drawAnswers();
  }
  await show(chosen?.decision ?? looks[0] ?? null);
  $("held").hidden = report.state !== "waiting" || Boolean(shown);
  $("undo").hidden = !given.length;
  $("leave").hidden = !chosen;
}

// A case with a certified call waits only for its looks. Any other waits for all that is queued.
async function claimLooks({ case: id, model, reasons }, limit) {
  const { reviews } = await claim({ case: id, model, limit });
  const isCertified = reasons.every((reason) => reason === "waiting");
  return reviews.filter((review) => review.look || !isCertified).map((review) => review.decision_id);
}

async function show(decision) {
  if (decision === shown) return;
  shown = null; // no key counts until the new picture is on the screen
  try {
    if (decision) $("origin").textContent = await putOnTheDesk(decision);
    const form = decision && (await formFor({ task: report.task, labels: Object.keys(report.shares), decision }, give));
    if (form) [$("question").textContent, answers] = [form.question, form.keys];
    zoom.fit();
    shown = decision;
  } finally {
    $("desk").hidden = !shown;
  }
}

function drawGallery(images) {
  const figures = images.map(({ decision_id: decision, reviewer, verdict, look }) => {
    const picture = Object.assign(element("img"), { alt: "Open this image" });
    pictureOf(decision).then((url) => (picture.src = url), () => {});
    const button = keyedButton(null, picture, () => choose({ decision, isJudged: reviewer !== null }));
    const unjudged = look ? "To be seen" : "Not seen";
    const caption = reviewer ? `${verdict ?? "Cannot tell"} (${reviewer})` : unjudged;
    const figure = element("figure", button, element("figcaption", caption));
    figure.classList.toggle("confirmed", verdict !== null && verdict === report.call_label);
    return figure;
  });
  $("gallery").replaceChildren(...figures);
  $("pictures").hidden = !images.length;
  $("pictures").firstElementChild.textContent = report.call_label ? "The most suspicious images" : "The most doubtful images";
}

// A denial is a verdict like any other, so among several other labels the reader names one.
function drawAnswers() {
  const wanted = report.call_label;
  const others = Object.keys(report.shares).filter((label) => label !== wanted);
  const keys = wanted && others.length === 1 ? "n" : keysFor(others).replace(wanted ? "y" : "", "");
  const choices = others.map((label, place) => [keys[place], label, wanted ? `No: ${label}` : label]);
  if (wanted) choices.unshift(["y", wanted, `Yes: ${wanted}`]);

  answers = new Map(choices.map(([key, label]) => [key, () => give(label)]));
  $("labels").replaceChildren(...choices.map(([key, label, words]) => keyedButton(key, words, () => give(label))));
  $("question").textContent = wanted ? `Is it ${wanted}?` : "What is it?";
}

function give(said) {
  const decision = shown;
  if (!decision) return;
  asked(async () => {
    try {
      await giveVerdict(decision, said, { replace: chosen?.isJudged });
      given.push(decision);
      $("last").textContent = youSaid(asVerdict(said));
    } catch (error) {
      if (error.status !== 409) throw error;
      $("last").textContent = error.message;
    }
    chosen = null;
    await refresh();
  });
}

function undo() {
  asked(async () => {
    if (!given.length) return;
    const standing = await takeBack(given.at(-1));
    chosen = { decision: given.pop(), isJudged: Boolean(standing) };
    $("last").textContent = `Taken back. ${standing ? `${standing.reviewer}'s verdict stands.` : "The image has no verdict now."}`;
    await refresh();
  });
}

function choose(image) {
  chosen = image;
  inTurn(refresh).then(() => $("title").scrollIntoView());
}

function close() {
  asked(async () => {
    await ask(address(["cases", id, "close"], { model }), { method: "POST" });
    await refresh();
  });
}

// The oldest that waits and that no one else is looking at. One that is skipped comes last.
function next() {
  asked(async () => {
    const { cases } = await ask(address(["cases"], { state: "waiting", model: sessionStorage.worklistModel }));
    const place = cases.findIndex((each) => each.case === report.case && each.model === report.model);
    for (const other of [...cases.slice(place + 1), ...cases.slice(0, Math.max(place, 0))]) {
      const looks = await claimLooks(other, 1);
      if (looks.length) return location.assign(address(["case"], { id: other.case, model: other.model }));
    }
    location.assign("worklist");
  });
}

const COMMANDS = { " ": next, u: undo, x: () => give(null), escape: () => choose(null), "+": zoom.in, "=": zoom.in, "-": zoom.out };

onKeys((key) => report && (COMMANDS[key] ?? answers.get(key)));
$("cannot-tell").onclick = () => give(null);
$("leave").onclick = () => choose(null);
$("undo").onclick = undo;
$("close").onclick = close;
$("next").onclick = next;
$("print").onclick = () => print();
onKey(() => inTurn(refresh));
poll(refresh);
