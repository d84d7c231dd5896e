// The range in which the true error rate lies, narrowing as the audit's sample grows.

import { shape } from "./dom.js";
import { stated } from "./words.js";

const [WIDTH, HEIGHT] = [560, 230];
const [LEFT, RIGHT, TOP, BOTTOM] = [52, 548, 12, 188];
const SCALES = [0.002, 0.004, 0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 1];

export function boundsChart({ course, limit, low, high }, unit) {
  const most = Math.max(1, course.at(-1).drawn);
  const ceiling = SCALES.find((scale) => scale >= Math.max(3 * limit, 2 * low, Math.min(2 * high, 50 * limit))) ?? 1;
  const x = (drawn) => LEFT + ((RIGHT - LEFT) * drawn) / most;
  const y = (rate) => BOTTOM - ((BOTTOM - TOP) * Math.min(rate, ceiling)) / ceiling;
  const level = (rate, kind) => shape("line", { x1: LEFT, x2: RIGHT, y1: y(rate), y2: y(rate), class: kind });
  const text = (words, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, words);

  const edge = (side) => course.map((point) => `${x(point.drawn)},${y(point[side])}`);
  const ticks = [0, 0.5, 1].map((share) => share * ceiling);
  return shape(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "aria-label": "The range of the true error rate, beside the promise",
    },
    ...ticks.flatMap((rate) => [level(rate, "grid"), text(stated(rate), LEFT - 6, y(rate) + 4, "end")]),
    shape("polygon", { points: [...edge("high"), ...edge("low").reverse()].join(" "), class: "band" }),
    level(limit, "limit"),
    text(`promised: ${stated(limit)}`, LEFT + 6, y(limit) - 6, "start"),
    text("0", LEFT, BOTTOM + 16, "middle"),
    text(most.toLocaleString("en"), RIGHT, BOTTOM + 16, "end"),
    text(`${unit} drawn for checking. Shaded: where the true rate lies.`, (LEFT + RIGHT) / 2, BOTTOM + 34, "middle"),
  );
}
