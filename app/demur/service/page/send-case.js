// Send a folder as one case, close it, and go to its page.

import { askForKey } from "./access.js";
import { KeyNeeded, Refusal, address, ask, casePageOf } from "./api.js";
import { $ } from "./dom.js";
import { inChosenFolder } from "./files.js";
import { chosenModel } from "./menu.js";
import { counted } from "./words.js";

const AT_ONCE = 4;
const UNREADABLE = [415, 422]; // the case counts these itself

let files = [];
let mayAddTo = null; // the id of a case that exists, once the user has been told so
let isSending = false;

const showProgress = (words) => ($("case-progress").textContent = words);

function choose({ target }) {
  files = inChosenFolder(target.files);
  target.value = "";
  mayAddTo = null;
  $("case-form").hidden = false;
  $("case-send").disabled = !files.length;
  $("case-id").value = files[0]?.name.split("/")[0] ?? "";
  $("case-id").select();
  const folders = new Set(files.map(({ name }) => name.split("/").slice(0, -1).join("/")));
  const several = folders.size > 1 ? ` They lie in ${folders.size} folders, and will all be one case.` : "";
  showProgress(files.length ? `${counted(files.length, "file")}.${several}` : "That folder holds no images.");
}

async function exists(id, model) {
  await ask(address(["cases"], { limit: 1 })); // fails where the server keeps no cases
  return ask(address(["cases", id], { model })).then(Boolean, (error) => {
    if (error.status !== 404) throw error;
    return false;
  });
}

// Returns what went wrong with each file that the case may not know of.
async function sendAll(path) {
  const [left, lost] = [[...files], []];
  async function sendSome() {
    for (let each; (each = left.shift());) {
      try {
        await ask(path, { method: "POST", body: each.file, patience: "much" });
      } catch (error) {
        if (!(error instanceof Refusal)) {
          left.length = 0; // so that the other senders stop too
          throw error;
        }
        if (!UNREADABLE.includes(error.status)) lost.push(`${each.name}: ${error.message}`);
      }
      showProgress(`Sent ${(files.length - left.length).toLocaleString("en")} of ${counted(files.length, "file")}.`);
    }
  }
  const outcomes = await Promise.allSettled(Array.from({ length: AT_ONCE }, sendSome));
  const failure = outcomes.find(({ status }) => status === "rejected");
  if (failure) throw failure.reason;
  return lost;
}

async function send(id, model) {
  if (id !== mayAddTo && (await exists(id, model))) {
    mayAddTo = id;
    return showProgress(
      "A case with this id exists already. Choose another id, or send again to add these files to it.",
    );
  }
  mayAddTo = id;
  const lost = await sendAll(
    address(["models", model, "predict"], { case: id, source: $("case-source").value.trim() }),
  );
  if (lost.length)
    return showProgress(`The case is still open, since ${counted(lost.length, "file")} did not arrive. ${lost[0]}`);
  await ask(address(["cases", id, "close"], { model }), { method: "POST", patience: "much" });
  location.assign(casePageOf({ case: id, model }));
}

export function offerToSendCases() {
  $("choose-folder").onclick = () => isSending || $("folder").click();
  $("folder").onchange = choose;
  $("case-form").onsubmit = async (event) => {
    event.preventDefault();
    $("case-send").disabled = isSending = true;
    try {
      await send($("case-id").value.trim(), chosenModel());
    } catch (error) {
      if (error instanceof KeyNeeded) askForKey(error.message);
      showProgress(`${error.message} The case may not be complete. Send it again: each file counts once.`);
    }
    $("case-send").disabled = isSending = false;
  };
}
