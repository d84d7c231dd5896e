// Get files from a drop, and tell whether two are the same.

const LITTER = /^(\.|thumbs\.db$|desktop\.ini$)/i;
// As on the command line, what people leave beside the images of a case is not part of it.
const NO_IMAGE = /^(__macosx|@eadir|dicomdir|license|readme)$|\.(txt|md|csv|tsv|jsonl?|xml|xmp|ya?ml|py)$/i;

export const named = (files) => [...files].map((file) => ({ file, name: file.name }));

export function inChosenFolder(files) {
  const found = [...files].map((file) => ({ file, name: file.webkitRelativePath }));
  return found.filter(
    ({ name }) =>
      !name
        .split("/")
        .slice(1)
        .some((part) => LITTER.test(part) || NO_IMAGE.test(part)),
  );
}

// With all that is inside any folder. A drop can be read only while its event runs, so entries are taken first.
export async function dropped({ items, files }) {
  const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.some((entry) => entry.isDirectory)) return named(files);
  const found = (await Promise.all(entries.map(filesIn))).flat();
  return found.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
}

async function filesIn(entry) {
  if (LITTER.test(entry.name)) return [];
  if (entry.isFile)
    return [{ file: await new Promise((...settle) => entry.file(...settle)), name: entry.fullPath.slice(1) }];
  const [reader, inside] = [entry.createReader(), []];
  for (;;) {
    const some = await new Promise((...settle) => reader.readEntries(...settle)); // a hundred at a time
    if (!some.length) return (await Promise.all(inside.map(filesIn))).flat();
    inside.push(...some);
  }
}

export async function haveSameBytes(one, other) {
  try {
    const [first, second] = await Promise.all(
      [one, other].map(async (file) => new Uint8Array(await file.arrayBuffer())),
    );
    return first.length === second.length && first.every((byte, place) => byte === second[place]);
  } catch {
    return false; // one has changed on disk since it was added
  }
}
