// Ask an operator for a reason, and then reset a source, lift a suspension or reload the model.

import { KeyNeeded, address, ask, showTrouble } from "./api.js";
import { $ } from "./dom.js";

// [title, what it does]
const WORDS = {
  reset: (model, source) => [
    `Give ${source} its guarantee back`,
    "Do this once the cause is mended. If it is not, answers go out with a guarantee that is untrue, until that is found again.",
  ],
  resume: (model) => [
    `Lift the suspension of ${model}`,
    "Do this only if the audit was at fault, and not the model. It answers again at once, and the audit starts afresh.",
  ],
  reload: (model) => [
    `Load ${model} again from its folder`,
    "A certificate on new images lifts a suspension and clears drift. One on the same images does not.",
  ],
};

let awaitingAKey = null; // the ruling that was refused for want of one

export function askForRuling(action, model, source, afterwards, reason = "") {
  [$("ruling-title").textContent, $("ruling-effect").textContent] = WORDS[action](model, source);
  [$("reason").value, $("ruling-fault").textContent, awaitingAKey] = [reason, "", null];
  const form = $("ruling").firstElementChild;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const json = { reason: $("reason").value.trim() };
    form.inert = true;
    try {
      await ask(address(["models", model, action], { source }), { method: "POST", json });
      $("ruling").close();
      afterwards();
    } catch (error) {
      $("ruling-fault").textContent = error.message;
      if (error instanceof KeyNeeded) {
        awaitingAKey = [action, model, source, afterwards, json.reason];
        $("ruling").close();
        showTrouble(new KeyNeeded("That takes an operator's key."));
      }
    } finally {
      form.inert = false;
    }
  };
  $("ruling").showModal();
}

export function resumeRuling() {
  if (awaitingAKey) askForRuling(...awaitingAKey);
}

$("ruling-cancel").onclick = () => $("ruling").close();
