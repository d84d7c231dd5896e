// Figures and promises in words, as the commands and the report say them.

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const stated = (rate) => `${Number((100 * rate).toPrecision(6))}%`;

export function percent(share) {
  const nearest = Math.min(share, 1 - share);
  return `${(100 * share).toFixed(nearest > 0 && nearest < 0.01 ? 2 : 1)}%`;
}

export function describeGuarantee(guarantee) {
  if (!guarantee) return "No guarantee: this model is not certified.";
  const byLabel = (rates, say) => Object.entries(rates ?? {}).map(([label, rate]) => say(label, stated(rate)));
  const promises = [
    `at most ${stated(guarantee.max_error)} of answers are wrong`,
    ...byLabel(guarantee.max_miss, (label, rate) => `at most ${rate} of ${label} images are answered as something else`),
    ...byLabel(guarantee.max_false, (label, rate) => `at most ${rate} of the answers ${label} are wrong`),
  ];
  const mix = byLabel(guarantee.prevalence, (label, share) => `${share} are ${label}`).join(" and ");
  return (
    `Certified with ${stated(guarantee.confidence)} confidence: ${promises.join(", and ")}, ` +
    `on images like its calibration set${mix ? `, where ${mix}` : ""}.` +
    (guarantee.per_group ? " Each patient counts equally." : "")
  );
}
