// Work through the images that wait, of all cases or of one.

import { address, casePageOf } from "./api.js";
import { $, drawingChanges, element, link, say } from "./dom.js";
import { chooseModel, chosenModel, offerModels, refreshMenu } from "./menu.js";
import { claim, countGivenHere, resolveTheDoubt } from "./readings.js";
import { drawRecent, loadRecent } from "./recent.js";
import { startPage } from "./shell.js";
import { HELD, isDeskInUse, leave, refreshTheDesk } from "./sitting.js";
import { refreshUndo, sendUndoTo } from "./undo.js";
import { counted } from "./words.js";

const COUNTED_UP_TO = 1000;

const query = new URLSearchParams(location.search);
const onlyCase = query.get("case") || null;

// One case's page has no menu, so that a choice from another page cannot hide its images.
const wantedModel = () => (onlyCase ? query.get("model") : chosenModel());

async function refresh() {
  if (!onlyCase) await refreshMenu();
  const model = wantedModel();
  const [{ reviews, waiting }, recent] = await Promise.all([
    claim({ model, case: onlyCase, limit: HELD }),
    loadRecent(),
  ]);
  resolveTheDoubt(recent.readings);
  const backlog = `${waiting.toLocaleString("en")}${waiting < COUNTED_UP_TO ? "" : "+"}`;
  say("progress", `${backlog} waiting, ${counted(countGivenHere(), "reading")} given`);
  const casePage = onlyCase && pageOfTheCase([...reviews, ...recent.readings]);
  drawScope(casePage);
  drawEmpty({ waiting, model: chosenModel(), casePage });
  if (reviews.length) $("empty").hidden = true;
  $("queue").hidden = false;

  try {
    await refreshUndo(recent.readings);
    await refreshTheDesk(reviews);
  } finally {
    drawRecent(recent); // last, so that its pictures do not delay the one on the desk
  }
  $("empty").hidden = isDeskInUse();
}

// A case may have gone to several models, and its images tell which one is meant.
function pageOfTheCase(images) {
  const model = images.find((image) => image.case === onlyCase)?.model ?? wantedModel();
  return casePageOf({ case: onlyCase, model });
}

const drawScope = drawingChanges((casePage) => {
  if (casePage) $("scope").replaceChildren(link(`Case ${onlyCase}`, casePage));
});

const drawEmpty = drawingChanges(({ waiting, model, casePage }) => {
  const scope = (casePage ? " in this case" : "") + (model ? ` from ${model}` : "");
  const paragraphs = [];
  if (waiting) paragraphs.push(["Colleagues hold what is left. It comes back here if they stop."]);
  if (model) paragraphs.push(['For the other models, choose "All" in the menu above.']);
  paragraphs.push(
    casePage
      ? [link("See its result and counts", casePage), ", or ", link("review all images", "review"), "."]
      : ["New images appear here by themselves. Whole cases are on the ", link("worklist", "worklist"), "."],
  );
  const heading = element("h2", `Nothing waits for you${scope}.`);
  $("empty").replaceChildren(heading, ...paragraphs.map((parts) => element("p", ...parts)));
});

// To undo a reading goes to its case and its model.
function addressFor(image) {
  if (!onlyCase) {
    if (chosenModel()) chooseModel(image.model);
    return null;
  }
  return image.case === onlyCase ? null : address(["review"], { case: image.case });
}

offerModels({
  asFilter: true,
  onChange() {
    $("model").blur(); // or the label keys would steer the menu
    leave();
  },
});
sendUndoTo(addressFor);
// A refresh renews the holds. A tab that is out of sight lets them lapse, and its images return to the queue.
startPage({ needs: "review", refresh, restsOutOfSight: true });
