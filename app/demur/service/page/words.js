// Figures and promises in words, as the commands and the report say them.

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const stated = (rate) => `${Number((100 * rate).toPrecision(6))}%`;
export const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const day = (time) => new Date(time).toLocaleDateString(undefined, { dateStyle: "long" });

export function duration(from, until) {
  const minutes = Math.max(1, Math.round((new Date(until) - new Date(from)) / 60_000));
  if (minutes < 120) return counted(minutes, "minute");
  return minutes < 48 * 60
    ? counted(Math.round(minutes / 60), "hour")
    : counted(Math.round(minutes / (24 * 60)), "day");
}

export function percent(share) {
  const nearest = Math.min(share, 1 - share);
  return `${(100 * share).toFixed(nearest > 0 && nearest < 0.01 ? 2 : 1)}%`;
}

// Why a source is "drifted", where its images have not changed.
export const CAUSES = {
  broken_promise: "An audit found too many wrong answers from its source.",
  unlisted_source: "Its source is not among those that the guarantee covers.",
};

export function describeGuarantee(guarantee) {
  if (!guarantee) return "No guarantee: this model is not certified.";
  const byLabel = (rates, say) => Object.entries(rates ?? {}).map(([label, rate]) => say(label, stated(rate)));
  const ofClasses = [
    `at most ${stated(guarantee.max_error)} of answers are wrong`,
    ...byLabel(
      guarantee.max_miss,
      (label, rate) => `at most ${rate} of ${label} images are answered as something else`,
    ),
    ...byLabel(guarantee.max_false, (label, rate) => `at most ${rate} of the answers ${label} are wrong`),
  ];
  const ofOutlines = guarantee.min_dice && [
    `at most ${stated(guarantee.max_error)} of answered outlines have a Dice below ${guarantee.min_dice}`,
  ];
  const promises = ofOutlines ?? (guarantee.findings ? promisedOfFindings(guarantee) : ofClasses);
  const mix = byLabel(guarantee.prevalence, (label, share) => `${share} are ${label}`).join(" and ");
  return (
    `Certified with ${stated(guarantee.confidence)} confidence: ${promises.join(", and ")}, ` +
    `on images like its calibration set${mix ? `, where ${mix}` : ""}.` +
    (guarantee.per_group ? " Each patient counts equally." : "")
  );
}

function promisedOfFindings({ findings, max_error: error, max_miss: misses = {}, max_false: falses = {} }) {
  const byWords = new Map([[`at most ${stated(error)} of the answers are wrong`, findings]]);
  const note = (rates, say) => {
    for (const finding of findings.filter((each) => Object.hasOwn(rates, each))) {
      const words = say(stated(rates[finding]));
      byWords.set(words, [...(byWords.get(words) ?? []), finding]);
    }
  };
  note(misses, (rate) => `at most ${rate} of the images with it are answered as without`);
  note(falses, (rate) => `at most ${rate} of the answers that it is present are wrong`);
  return [...byWords].map(([words, some]) => `for ${some.length > 1 ? "each of " : ""}${some.join(", ")}, ${words}`);
}

// A reading, or a verdict.
export function describeReading({ label, findings }) {
  if (!findings) return label ?? "cannot tell";
  const those = (state) =>
    Object.keys(findings)
      .filter((finding) => findings[finding] === state)
      .join(", ");
  return (
    (those(true) || (those(null) ? "none present" : "no finding")) + (those(null) ? ` (undecided: ${those(null)})` : "")
  );
}

export function describeOpinion({ abstain, label, findings, mask }) {
  if (mask) return abstain ? "was unsure of that outline" : "was sure of that outline";
  if (!findings) return abstain ? `abstained, leaning to ${label}` : `answered ${label}`;
  if (findings.every((each) => each.abstain)) return "abstained on every finding";
  const answers = findings.map((each) => [each.label, each.abstain ? null : each.present]);
  return `said ${describeReading({ findings: Object.fromEntries(answers) })}`;
}

export const youSaid = (reading) =>
  `You said ${reading.findings || reading.label ? describeReading(reading) : "that you cannot tell"}.`;

export function describeCaseGuarantee(guarantee) {
  const {
    confidence,
    case_call: label,
    max_missed_cases: missed,
    max_false_cases: wrong,
    certified_cases: cases,
  } = guarantee;
  const from = cases.fewest_images < cases.most_images ? `${cases.fewest_images.toLocaleString("en")} to ` : "";
  const ofNegative = wrong
    ? `At most ${stated(wrong)} of the cases with none are called positive.`
    : "No case is positive until a reader confirms it.";
  return (
    `Certified with ${stated(confidence)} confidence: at most ${stated(missed)} of the cases with any ${label} image are called negative. ${ofNegative} ` +
    `This assumes a reader who is right, and cases like the ${(cases.positive + cases.negative).toLocaleString("en")} that certified it. ` +
    `Those had ${from}${counted(cases.most_images, "image")}, and each positive one had at least ${counted(cases.fewest_positive_images, `${label} image`)}.`
  );
}

export function outcomeOf({ state, call, reasons }) {
  if (call) return call === "positive" ? "Positive" : "Negative";
  if (state !== "done") return state === "open" ? "Open" : "Waiting for a reader";
  return reasons.includes("no_certified_call") ? "Counted" : "No result";
}

const FOR_OPERATORS = /(^|\s)--\w|DEMUR_|pip install|\?frame/;

// The server's advice may name settings that no one can change from a page.
export function forPeople(message) {
  const sentences = message.replace(/, or raise DEMUR_\w+/, "").split(/(?<=\.) /);
  const plain = sentences.filter((sentence) => !FOR_OPERATORS.test(sentence));
  if (plain.length < sentences.length) plain.push("Export it as an 8-bit PNG, or ask whoever runs this server.");
  return plain.join(" ");
}
