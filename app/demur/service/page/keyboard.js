// Keys that stand for buttons.

import { button, element } from "./dom.js";

const TAKES_TEXT = "select, input:not([type=range])";

const listeners = [];

// `commandFor` takes a key in lower case, such as "u" or "shift+arrowup", and returns what it does, if anything.
export const onKeys = (commandFor) => listeners.push(commandFor);

export function keyedButton(key, words, act) {
  const hint = key ? [element("kbd", key[0].toUpperCase() + key.slice(1)), " "] : [];
  const made = button(act, ...hint, words);
  if (key) made.dataset.key = key;
  return made;
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches(TAKES_TEXT);
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const isAnArrow = event.key.startsWith("Arrow");
  const pressesAControl = event.target.matches("a, button, summary") && event.key === "Enter";
  // A key that is held down would answer one image after another.
  if (event.repeat && pressesAControl) event.preventDefault();
  if ((event.repeat && !isAnArrow) || pressesAControl || document.querySelector("#choice[open]")) return;

  const key = (event.shiftKey && isAnArrow ? "shift+" : "") + event.key.toLowerCase();
  const command = listeners.map((commandFor) => commandFor(key)).find(Boolean);
  if (!command) return;
  event.preventDefault();
  command();
});
