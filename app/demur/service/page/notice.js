// Tell the user something, or ask them, wherever on the page they are.

import { $, drawingChanges, element } from "./dom.js";

// As long as the slowest double click. What appears under a finger takes no press until then.
export const GLANCE_MS = 500;

// By subject, so that the end of one trouble does not hide another. Only that of an "action" waits to be dismissed.
const notices = new Map();

// A dialog covers the page, so it may have a place for them too.
const draw = drawingChanges((messages) => {
  for (const place of document.querySelectorAll("#notice, dialog .notices")) {
    place.replaceChildren(...messages.map((message) => element("p", message)));
  }
});

// A null message ends the notice on that subject.
export function notify(subject, message) {
  if (message) notices.set(subject, message);
  else notices.delete(subject);
  $("notice-banner").hidden = !notices.size;
  $("dismiss").hidden = !notices.has("action");
  draw([...new Set(notices.values())]);
}

// Resolves to whether the user chose `yes`. Escape, like Enter, chooses `no`.
export function confirmed({ title, text, yes, no }) {
  const dialog = $("choice");
  $("choice-title").textContent = title;
  $("choice-text").replaceChildren(...text);
  dialog.returnValue = "";
  dialog.showModal();

  const answers = Object.entries({ yes, no }).map(([answer, words]) =>
    Object.assign($(`choice-${answer}`), { textContent: words, value: answer, ariaDisabled: "true", onclick: null }),
  );
  setTimeout(() => {
    for (const each of answers) Object.assign(each, { ariaDisabled: null, onclick: () => dialog.close(each.value) });
  }, GLANCE_MS);
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

$("dismiss").onclick = () => notify("action", null);
