// The reader's own recent readings, with their pictures. To choose one puts it back on the desk.

import { $, button, classed, drawingChanges, element, link } from "./dom.js";
import { thumbnail } from "./pictures.js";
import { agree } from "./readings.js";
import { askForMoreReadings, casePageOf, open } from "./sitting.js";
import { describeReading, when } from "./words.js";

let entries = new Map(); // by what each shows, so that only new ones are drawn

export const drawRecent = drawingChanges(({ readings, next }) => {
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
  $("more").hidden = next === null;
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

$("more").onclick = askForMoreReadings;
