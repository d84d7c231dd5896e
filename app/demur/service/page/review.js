// Work through the images that wait, of all cases or of one.

import { address } from "./api.js";
import { $, drawingChanges, element, link, say } from "./dom.js";
import { chooseModel, chosenModel, offerModels, refreshMenu } from "./menu.js";
import { claim, countGivenHere } from "./readings.js";
import { drawRecent } from "./recent.js";
import { startPage } from "./shell.js";
import { HELD, casePageOf, isDeskInUse, leave, recentReadings, refreshSitting, startSitting } from "./sitting.js";
import { counted } from "./words.js";

const COUNTED_UP_TO = 1000;

const onlyCase = new URLSearchParams(location.search).get("case") || null;

async function refresh() {
  await refreshMenu();
  const { reviews, waiting } = await claim({ model: chosenModel(), case: onlyCase, limit: HELD });
  const backlog = `${waiting.toLocaleString("en")}${waiting < COUNTED_UP_TO ? "" : "+"}`;
  say("progress", `${backlog} waiting, ${counted(countGivenHere(), "reading")} given`);
  $("queue").hidden = false;
  if (reviews.length) $("empty").hidden = true;

  await refreshSitting(reviews);
  const ofTheCase = onlyCase && [...reviews, ...recentReadings().readings].find((image) => image.case === onlyCase);
  const casePage = onlyCase && casePageOf({ case: onlyCase, model: ofTheCase?.model ?? chosenModel() });
  drawScope(casePage);
  drawEmpty({ waiting, model: chosenModel(), casePage });
  $("empty").hidden = isDeskInUse();
  drawRecent(recentReadings());
}

const drawScope = drawingChanges(
  (casePage) => casePage && $("scope").replaceChildren(link(`Case ${onlyCase}`, casePage)),
);

const drawEmpty = drawingChanges(({ waiting, model, casePage }) => {
  const scope = (casePage ? " in this case" : "") + (model ? ` from ${model}` : "");
  const paragraphs = [element("h2", `Nothing waits for you${scope}.`)];
  if (waiting) paragraphs.push(element("p", "Colleagues hold what is left. It comes back here if they stop."));
  if (model) paragraphs.push(element("p", 'For the other models, choose "All" in the menu above.'));
  if (casePage) {
    paragraphs.push(
      element("p", link("See its result and counts", casePage), ", or ", link("review all images", "review"), "."),
    );
  } else {
    paragraphs.push(
      element("p", "New images appear here by themselves. Whole cases are on the ", link("worklist", "worklist"), "."),
    );
  }
  $("empty").replaceChildren(...paragraphs);
});

// To undo a reading goes to its case and its model.
function addressFor(image) {
  if (chosenModel() && chosenModel() !== image.model) chooseModel(image.model);
  return onlyCase && image.case !== onlyCase ? address(["review"], { case: image.case }) : null;
}

offerModels({
  asFilter: true,
  onChange() {
    $("model").blur(); // or the label keys would steer the menu
    leave();
  },
});
startSitting({ addressFor });
// A refresh renews the holds. A tab that is out of sight lets them lapse, and its images return to the queue.
startPage({ needs: "review", refresh, restsOutOfSight: true });
