// Small helpers for every page. Users' text only ever enters a page as text.

export const $ = (id) => document.getElementById(id);

export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function row(heading, ...cells) {
  return element("tr", element("th", heading), ...cells.map((cell) => element("td", ...[cell].flat())));
}

// Show a notice, or hide it.
export function notify(message) {
  $("notice").hidden = !message;
  $("notice").textContent = message ?? "";
}

export const classed = (className, made) => Object.assign(made, { className });

// A label or a file name, which may wrap between its words.
export const breakable = (text) => element("span", ...text.split(/(?<=[_/.])/).flatMap((part) => [part, element("wbr")]));
