// The reader's own recent readings, with their pictures. To choose one puts it back on the desk.

import { casePageOf } from "./api.js";
import { $, button, classed, drawingChanges, element, link } from "./dom.js";
import { thumbnail } from "./pictures.js";
import { ON_A_PAGE, agree, loadOwnReadings } from "./readings.js";
import { refreshNow } from "./shell.js";
import { open } from "./sitting.js";
import { describeReading, when } from "./words.js";

let wanted = ON_A_PAGE;
let entries = new Map(); // by what each shows, so that only new ones are drawn

export const loadRecent = () => loadOwnReadings(wanted);

export const drawRecent = drawingChanges(({ readings, hasMore }) => {
  const earlier = entries;
  entries = new Map();
  for (const own of readings) {
    const content = JSON.stringify(own);
    entries.set(content, earlier.get(content) ?? entryFor(own));
  }
  $("recent").replaceChildren(...entries.values());
  $("recent-note").textContent = readings.length
    ? "Newest first. Choose a picture to look again, and to correct your reading."
    : "None yet. Each image that you read is listed here, so that you can correct a slip.";
  if (readings[0]?.reading.reviewer === "anonymous") {
    $("recent-note").append(" This server has no keys, so it cannot tell your readings from anyone else's.");
  }
  $("more").hidden = !hasMore;
});

function entryFor(own) {
  const { reading, verdict } = own;
  const said = describeReading(reading);
  const correct = () => open(own, { isACorrection: true, earlier: reading });
  const picture = own.has_image
    ? button(correct, thumbnail(own.decision_id, `Correct your reading: ${said}`))
    : element("small", "Its image is deleted.");

  const entry = element("li", picture, element("b", said), element("small", when(reading.time)));
  if (!verdict || !agree(reading, verdict)) {
    const standing = verdict ? `The verdict is ${describeReading(verdict)}.` : "It has no verdict now.";
    entry.append(classed("differs", element("small", standing)));
  }
  if (own.case) entry.append(link(`Case ${own.case}`, casePageOf(own)));
  return entry;
}

$("more").onclick = () => {
  wanted += ON_A_PAGE;
  refreshNow();
};
