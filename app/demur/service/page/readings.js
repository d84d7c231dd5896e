// Send a reading, or take one back. Each has an id, so it is sent until the server answers, and still counts once.

import { Outage, address, ask, pause } from "./api.js";
import { element } from "./dom.js";
import { confirmed, notify } from "./notice.js";
import { thumbnail } from "./pictures.js";
import { describeOpinion, describeReading, youSaid } from "./words.js";

export const ON_A_PAGE = 20;
const AGAIN_MS = 1000;
const DOUBT_MS = 60_000; // for which a busy server may still store what it has received
const KEEP_IT_OPEN = "Keep this page open: it asks again, and that counts once.";

// `crypto.randomUUID` would need HTTPS.
function newId() {
  const digits = [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0"));
  return digits.join("").replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

// These outlive a reload, as the holds on images do. They hold no patient data.
const holder = (sessionStorage.holder ??= newId());
const givenHere = new Map(JSON.parse(sessionStorage.givenHere ?? "[]")); // decision id -> reading id
const remember = () => (sessionStorage.givenHere = JSON.stringify([...givenHere]));
let unsent = 0;

export const countGivenHere = () => givenHere.size;
export const isAnyUnsent = () => unsent > 0;

// The last reading that was given in this tab, if it is among the reader's `own` that are in force.
export function lastGivenHere(own) {
  const lastId = [...givenHere.values()].at(-1);
  return own.find(({ reading }) => lastId && reading.reading_id === lastId) ?? null;
}

export function forgetTheLastGiven() {
  givenHere.delete([...givenHere.keys()].at(-1));
  remember();
}

function noteAsGiven(id, readingId) {
  givenHere.delete(id); // so that it becomes the last
  givenHere.set(id, readingId);
  remember();
}

// Hold images for this tab, or renew the hold.
export const claim = (wanted) => ask(address(["reviews", "claim"], { ...wanted, holder }), { method: "POST" });

// The reader's own, newest first: at least `count` of them, if there are so many.
export async function loadOwnReadings(count = ON_A_PAGE) {
  const readings = [];
  let after = 0;
  while (after !== null && readings.length < count) {
    const page = await ask(address(["readings"], { limit: ON_A_PAGE, after }));
    readings.push(...page.readings);
    after = page.next;
  }
  return { readings, hasMore: after !== null };
}

// From now until the step that this returns has run, the browser asks before it leaves the page.
export function keepingThePageOpen(step) {
  unsent++;
  return () => step().finally(() => unsent--);
}

// Returns what came of it, in words. Unless it is a correction, a verdict that a colleague has given stands.
export async function give(image, reading, { isACorrection }) {
  const [id, readingId] = [image.decision_id, newId()];
  const options = { replace: isACorrection, keep_late: true, as_look: image.look, reading_id: readingId };
  const path = address(["decisions", id, "verdict"], options);
  const what = `your reading (${describeReading(reading)})`;
  sessionStorage.inDoubt = readingId;
  const record = await untilAnswered(path, { method: "PUT", json: reading }, what).finally(forgetTheDoubt);
  noteAsGiven(id, readingId);
  sessionStorage.removeItem("takenBack"); // an undo that has not reached its page by now is out of date

  const own = record.verdicts.find((each) => each.reading_id === readingId);
  const isContradicted = own.late && record.verdict && !agree(own, record.verdict);
  if (isContradicted && (await wantsToReplace(id, own, record.verdict))) {
    return give(image, reading, { isACorrection: true });
  }
  return describeOutcome(own, record, isACorrection);
}

// If the page was left while a reading was on its way, say what came of it. `own` are the reader's recent readings.
export function resolveTheDoubt(own) {
  if (!sessionStorage.inDoubt) return;
  const what = "The reading that was on its way when you left the page";
  const stored = own.find(({ reading }) => reading.reading_id === sessionStorage.inDoubt);
  if (stored) {
    noteAsGiven(stored.decision_id, stored.reading.reading_id);
    notify("action", `${what} was stored: ${describeReading(stored.reading)}.`);
  } else {
    notify("doubt", `${what} has not been stored so far. Unless it still is, its image waits as before.`);
  }
  if (stored || performance.now() > DOUBT_MS) forgetTheDoubt();
}

function forgetTheDoubt() {
  sessionStorage.removeItem("inDoubt");
  notify("doubt", null);
}

// To take back a correction restores the reading that it replaced.
export async function takeBack({ decision_id: id, reading }) {
  const { verdicts } = await ask(address(["decisions", id]));
  const replaced = replacedBy(reading, verdicts);
  const at = (options) => address(["decisions", id, "verdict"], options);
  if (replaced) {
    const json = { label: replaced.label, findings: replaced.findings, comment: replaced.comment };
    await untilAnswered(at({ reading_id: newId() }), { method: "PUT", json }, "your undo");
  } else {
    await untilAnswered(at({ holder, reading_id: reading.reading_id }), { method: "DELETE" }, "your undo");
  }
  forgetTheLastGiven();
}

// Nothing, if anyone else has read the image in between or since: to restore it would overrule them.
function replacedBy(correction, history) {
  const [latest, before] = history.filter((reading) => !reading.late).toReversed();
  const isTheirOwn = before?.reviewer === correction.reviewer && !before.withdrawn;
  return latest?.reading_id === correction.reading_id && isTheirOwn ? before : null;
}

export const agree = (one, other) =>
  JSON.stringify(one.findings ?? one.label) === JSON.stringify(other.findings ?? other.label);

async function untilAnswered(path, request, what) {
  try {
    for (;;) {
      try {
        return await ask(path, request);
      } catch (error) {
        // A server can fail after it has stored something.
        const isInDoubt = error instanceof Outage || error.status >= 500;
        if (!isInDoubt) throw error;
        notify("reading", `It is not yet known whether ${what} was stored. ${error.message} ${KEEP_IT_OPEN}`);
        await pause(AGAIN_MS);
      }
    }
  } finally {
    notify("reading", null);
  }
}

function wantsToReplace(id, own, verdict) {
  const sentences = [
    `While it was on your screen, this image was settled as ${describeReading(verdict)} (${verdict.reviewer}). That verdict stands.`,
    `Your reading, ${describeReading(own)}, is kept beside it.`,
  ];
  return confirmed({
    title: "Another reading came first, and differs",
    text: [thumbnail(id, "The image that you have just read"), ...sentences.map((words) => element("p", words))],
    no: "Keep that verdict",
    yes: "Replace it with mine",
  });
}

function describeOutcome(own, { verdict, verdicts, prediction, waiting, has_image: hasImage }, isACorrection) {
  const sentences = [youSaid(own)];
  const colleagues = verdicts.findLast((each) => each.reviewer !== own.reviewer);
  const other = own.late ? verdict : colleagues;
  if (other && !other.withdrawn && !isACorrection) {
    sentences.push(
      `It had already been read as ${describeReading(other)} (${other.reviewer}). Both readings are kept.`,
    );
  }
  if (verdict && !agree(own, verdict)) {
    sentences.push(
      `The verdict stays ${describeReading(verdict)}${waiting ? " until a further reader has seen it" : ""}.`,
    );
  }
  if (prediction) sentences.push(`The model ${describeOpinion(prediction)}.`);
  if (!hasImage) sentences.push("The image has been deleted meanwhile.");
  return sentences.join(" ");
}

window.addEventListener("beforeunload", (event) => {
  if (unsent) event.preventDefault();
});
