// Ask an operator for a reason, and then reset a source, lift a suspension, reload the model or promote its shadow.

import { askForKey, may } from "./access.js";
import { KeyNeeded, address, ask } from "./api.js";
import { $ } from "./dom.js";
import { describeFailure, refreshNow } from "./shell.js";
import { stated } from "./words.js";

const promised = ({ guarantee }) => (guarantee ? `at most ${stated(guarantee.max_error)} wrong` : "none");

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
  promote: (model, { live, shadow, labels_it_lacks: lacking }) => [
    `Make version ${shadow.model.version} of ${model} the live one`,
    "It answers at once, on every server. The present version becomes its shadow, so that you can go back." +
      ` The guarantee goes from ${promised(live)} to ${promised(shadow)}.` +
      (lacking.length
        ? ` It never answers ${lacking.join(", ")}, and readers can no longer choose those, so the audit cannot show it wrong on them.`
        : "") +
      (shadow.exceeds_its_promise ? " Beware: the audit shows it wrong more often than it promises." : "") +
      (shadow.status === "suspended" ? " It is suspended, so every image will go to a person." : "") +
      (shadow.status === "drifted" ? " A source that had lost its guarantee under it is without one again." : ""),
  ],
};

let awaitingAKey = null; // the ruling that was refused for want of one

// The `subject` is a source to reset, or the report on a shadow to promote.
export function askForRuling(action, model, subject, reason = "") {
  [$("ruling-title").textContent, $("ruling-effect").textContent] = WORDS[action](model, subject);
  [$("reason").value, $("ruling-fault").textContent, awaitingAKey] = [reason, "", null];
  const form = $("ruling").querySelector("form");
  form.onsubmit = async (event) => {
    event.preventDefault();
    const json = {
      reason: $("reason").value.trim(),
      version: action === "promote" ? subject.shadow.model.version : undefined,
    };
    const source = action === "reset" ? subject : undefined;
    form.inert = true;
    try {
      await ask(address(["models", model, action], { source }), { method: "POST", json, patience: "much" });
      $("ruling").close();
    } catch (error) {
      $("ruling-fault").textContent = describeFailure(error);
      if (error instanceof KeyNeeded) {
        awaitingAKey = [action, model, subject, json.reason];
        $("ruling").close();
        askForKey("That takes an operator's key.");
      }
    } finally {
      form.inert = false;
      refreshNow();
    }
  };
  $("ruling").showModal();
}

export function resumeRuling() {
  if (awaitingAKey && may("operate")) askForRuling(...awaitingAKey);
}

$("ruling-cancel").onclick = () => $("ruling").close();
