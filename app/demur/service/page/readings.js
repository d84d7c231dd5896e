// Send a reading, or take one back. Each has an id, so it is sent until the server answers, and still counts once.

import { Outage, address, ask, pause } from "./api.js";
import { element } from "./dom.js";
import { confirmed, notify } from "./notice.js";
import { thumbnail } from "./pictures.js";
import { describeOpinion, describeReading, youSaid } from "./words.js";

const AGAIN_MS = 1000;

// `crypto.randomUUID` would need HTTPS.
function newId() {
  const digits = [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0"));
  return digits.join("").replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

// These outlive a reload, as the holds on images do. They hold no patient data.
const holder = (sessionStorage.holder ??= newId());
const givenHere = new Map(JSON.parse(sessionStorage.givenHere ?? "[]")); // decision id -> reading id
const remember = () => (sessionStorage.givenHere = JSON.stringify([...givenHere]));

export const countGivenHere = () => givenHere.size;
export const wasGivenHere = ({ decision_id: id, reading }) =>
  givenHere.has(id) && givenHere.get(id) === reading.reading_id;

// Hold images for this tab, or renew the hold.
export const claim = (wanted) => ask(address(["reviews", "claim"], { ...wanted, holder }), { method: "POST" });

// Returns what came of it, in words. Unless it is a correction, a verdict that a colleague has given stands.
export async function give(id, reading, { isACorrection }) {
  const readingId = newId();
  const path = address(["decisions", id, "verdict"], {
    replace: isACorrection,
    keep_late: true,
    reading_id: readingId,
  });
  const record = await untilAnswered(
    path,
    { method: "PUT", json: reading },
    `your reading (${describeReading(reading)})`,
  );
  givenHere.set(id, readingId);
  remember();

  const own = record.verdicts.find((each) => each.reading_id === readingId);
  const isOverruled = own.late && record.verdict && !agree(own, record.verdict);
  if (isOverruled && (await wantsToReplace(id, own, record.verdict))) return give(id, reading, { isACorrection: true });
  return describeOutcome(own, record, isACorrection);
}

// Returns the decision as it stands afterwards.
export async function takeBack({ decision_id: id, reading }) {
  const path = address(["decisions", id, "verdict"], { holder, reading_id: reading.reading_id });
  const record = await untilAnswered(path, { method: "DELETE" }, "your undo");
  givenHere.delete(id);
  remember();
  return record;
}

export const agree = (one, other) =>
  JSON.stringify(one.findings ?? one.label) === JSON.stringify(other.findings ?? other.label);

async function untilAnswered(path, request, what) {
  try {
    for (;;) {
      try {
        return await ask(path, request);
      } catch (error) {
        if (!(error instanceof Outage)) throw error;
        notify(
          "reading",
          `It is not yet known whether ${what} was stored. Keep this page open: it asks again, and that counts once.`,
        );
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

function describeOutcome(own, { verdict, verdicts, prediction, waiting }, isACorrection) {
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
  return sentences.join(" ");
}
