// Each task's answer on a result's card: in brief, what is always shown, and the rest that "The figures" opens.

import { breakable, classed, element, row, shape } from "./dom.js";
import { percent } from "./words.js";

const CLASSES_SHOWN = 3;
const DOTS = "Each dot is one sample, from 0 to 100%. The bar is their mean.";

export const ANSWERS = { class: ofAClass, findings: ofFindings, mask: ofAMask };

function ofAClass(prediction) {
  return {
    inBrief: prediction.label,
    howSure: percent(prediction.probability),
    shown: [classTable(prediction, 0, CLASSES_SHOWN)],
    rest: () => [classTable(prediction, CLASSES_SHOWN)],
  };
}

function ofFindings({ findings, draws }) {
  const rows = findings.map(({ label, present, probability, abstain, why_uncertified: why }, place) => {
    const answer = abstain ? "▲ Review" : present ? "Present" : "Absent";
    const evidence = why
      ? element("small", why)
      : dots(
          probability,
          draws.map((draw) => draw[place]),
        );
    const line = row(breakable(label), answer, evidence, why ? "" : percent(probability));
    return classed(abstain ? "open" : present ? "present" : "", line);
  });
  return {
    inBrief:
      findings
        .filter((each) => each.present)
        .map((each) => each.label)
        .join(", ") || "no finding",
    answersSome: findings.some((each) => !each.abstain),
    shown: [classed("classes findings", element("table", element("caption", DOTS), element("tbody", ...rows)))],
    rest: () => [],
  };
}

function ofAMask({ mask }, fileName) {
  const areas = Object.entries(mask.areas);
  const size = ({ pixels, mm2 }) =>
    (mm2 === null ? "" : `${Number(mm2.toPrecision(4)).toLocaleString("en")} mm², `) +
    `${pixels.toLocaleString("en")} pixels`;
  const rows = [
    ...areas.map(([label, area]) => row(breakable(label), size(area))),
    row("Expected Dice", `${mask.expected_dice.toFixed(2)}, by the model's own estimate`),
  ];
  const file = { href: `data:image/png;base64,${mask.png}`, download: `${fileName.split("/").at(-1)}.png` };
  const outlined = areas.filter(([, area]) => area.pixels).map(([label]) => label);
  return {
    inBrief: outlined.length ? `${outlined.join(", ")} outlined` : "nothing to outline",
    shown: [
      classed("legend", element("p")),
      element("table", element("tbody", ...rows)),
      element("p", Object.assign(element("a", "Download the mask"), file)),
    ],
    rest: () => [],
  };
}

function classTable({ classes, draws }, start, end) {
  const rows = classes.slice(start, end).map(({ label, probability }, place) => {
    const samples = draws.map((draw) => draw[start + place]);
    return row(breakable(label), dots(probability, samples), percent(probability));
  });
  const caption = start ? [] : [element("caption", DOTS)];
  return classed("classes", element("table", ...caption, element("tbody", ...rows)));
}

function dots(mean, samples) {
  const range = `Samples from ${percent(Math.min(...samples))} to ${percent(Math.max(...samples))}`;
  const strip = shape("svg", { role: "img", "aria-label": range });
  // The golden ratio spreads the dots evenly from top to bottom.
  samples.forEach((sample, t) =>
    strip.append(shape("circle", { cx: percent(sample), cy: 3 + 14 * ((t * 0.618) % 1), r: 2.5 })),
  );
  strip.append(shape("line", { x1: percent(mean), x2: percent(mean), y1: 0, y2: 20 }));
  return strip;
}
