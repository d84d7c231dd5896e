// The triage list as a file that is safe to open in a spreadsheet.

// For an unfamiliar image, the likeliest class means nothing.
const ifFamiliar =
  (field) =>
  ({ prediction }) =>
    prediction?.reasons.includes("unfamiliar") ? "" : prediction?.[field];

const COLUMNS = {
  file: ({ name }) => name,
  abstain: ({ prediction }) => prediction?.abstain ?? true,
  reasons: ({ prediction }) => prediction?.reasons.join(" "),
  label: ifFamiliar("label"),
  probability: ifFamiliar("probability"),
  variance: ifFamiliar("variance"),
  score: ({ prediction }) => prediction?.uncertainty.score,
  value: ({ prediction }) => prediction?.uncertainty.value,
  threshold: ({ prediction }) => prediction?.uncertainty.threshold,
  model: ({ model }) => model,
  model_version: ({ prediction }) => prediction?.model.version,
  request_id: ({ prediction }) => prediction?.request_id,
  error: ({ prediction, error }) => (prediction ? "" : (error ?? "Not yet classified.")),
  frame: ({ frame }) => frame,
  certified: ({ prediction }) => prediction?.abstain === false && prediction.guarantee !== null,
};

// The columns of the other tasks are there only if some image has them.
function ownCells({ prediction }) {
  const { findings, mask, reasons } = prediction ?? {};
  if (findings) {
    const named = (holds) =>
      findings
        .filter(holds)
        .map(({ label }) => label)
        .join("|");
    return [
      ["present", named((each) => each.present && !each.abstain)],
      ["undecided", named((each) => each.abstain)],
    ];
  }
  if (!mask || reasons.includes("unfamiliar")) return [];
  const areas = Object.entries(mask.areas).flatMap(([label, { pixels, mm2 }]) => [
    [`pixels_${label}`, pixels],
    [`mm2_${label}`, mm2 ?? ""],
  ]);
  return [["expected_dice", mask.expected_dice], ...areas];
}

function cell(value = "") {
  if (typeof value !== "string") return String(value);
  const inert = /^\s*[=+\-@]/.test(value) ? `'${value}` : value; // or it would run as a formula
  return `"${inert.replaceAll('"', '""')}"`;
}

export function downloadCsv(images) {
  const own = images.map((each) => new Map(ownCells(each)));
  const more = [...new Set(own.flatMap((cells) => [...cells.keys()]))];
  const rows = images.map((each, place) =>
    [...Object.values(COLUMNS).map((read) => read(each)), ...more.map((name) => own[place].get(name))].map((value) =>
      cell(value),
    ),
  );
  const text = [[...Object.keys(COLUMNS), ...more.map((name) => cell(name))], ...rows]
    .map((cells) => `${cells.join(",")}\r\n`)
    .join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  link.download = "triage.csv";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
