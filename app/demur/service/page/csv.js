// The triage list as a file that is safe to open in a spreadsheet.

const COLUMNS = {
  file: ({ file }) => file.name,
  abstain: ({ prediction }) => prediction?.abstain ?? true,
  reasons: ({ prediction }) => prediction?.reasons.join(" "),
  label: ({ prediction }) => prediction?.label,
  probability: ({ prediction }) => prediction?.probability,
  variance: ({ prediction }) => prediction?.variance,
  score: ({ prediction }) => prediction?.uncertainty.score,
  value: ({ prediction }) => prediction?.uncertainty.value,
  threshold: ({ prediction }) => prediction?.uncertainty.threshold,
  model: ({ model }) => model,
  model_version: ({ prediction }) => prediction?.model.version,
  request_id: ({ prediction }) => prediction?.request_id,
  error: ({ prediction, error }) => (prediction ? "" : (error ?? "Not yet classified.")),
};

function cell(value = "") {
  if (typeof value !== "string") return String(value);
  const inert = /^\s*[=+\-@]/.test(value) ? `'${value}` : value; // or it would run as a formula
  return `"${inert.replaceAll('"', '""')}"`;
}

export function downloadCsv(cases) {
  const rows = cases.map((each) => Object.values(COLUMNS).map((read) => cell(read(each))));
  const text = [Object.keys(COLUMNS), ...rows].map((cells) => `${cells.join(",")}\r\n`).join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  link.download = "triage.csv";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
