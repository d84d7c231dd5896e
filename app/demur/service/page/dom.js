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

export const classed = (className, made) => Object.assign(made, { className });
export const link = (words, href) => Object.assign(element("a", words), { href });
export const button = (onclick, ...children) =>
  Object.assign(element("button", ...children), { type: "button", onclick });

// A label or a file name, which may wrap between its words.
export function breakable(text) {
  const parts = text.split(/(?<=[_/.])/);
  return element("span", ...parts.flatMap((part) => [part, element("wbr")]));
}

// Text that is the same is left alone, or a screen reader would say it again.
export function say(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

// Returns a function that draws only what has changed, so that a refresh takes the focus from no link.
export function drawingChanges(draw) {
  let drawn = null;
  return (data) => {
    if (drawn === JSON.stringify(data)) return;
    drawn = JSON.stringify(data);
    draw(data);
  };
}
