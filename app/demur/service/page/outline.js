// Draw a mask over its image: each outline's edge, a faint fill, and perhaps where the model is unsure.

import { classed, element } from "./dom.js";

const LABELS_KEY = "demur.labels\0";
const UNSURE = [213, 0, 70];
const FILL_OPACITY = 0.1;
const LONGEST_SIDE = 2048;

export const fromBase64 = (text) =>
  new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))], { type: "image/png" });

// All are files. A small picture is enlarged to `side`, so that the edge stays a fine line.
export async function outlined(picture, mask, { variance, side }) {
  const image = await createImageBitmap(picture);
  const longest = Math.max(image.width, image.height);
  const scale = (variance ? side : Math.min(LONGEST_SIDE, Math.max(side, longest))) / longest;
  const size = [image.width, image.height].map((length) => Math.max(1, Math.round(length * scale)));

  const canvas = new OffscreenCanvas(...size);
  const result = pixelsOf(image, canvas);
  if (variance) tintWhereUnsure(result.data, pixelsOf(await createImageBitmap(variance), canvas).data);
  const isEmpty = !drawEdges(
    result,
    pixelsOf(await createImageBitmap(mask), canvas, false).data,
    Math.max(...size) / 400,
  );
  canvas.getContext("2d").putImageData(result, 0, 0);
  return { picture: await canvas.convertToBlob(), isEmpty, legend: await legendOf(mask) };
}

export const swatch = (colour, words) => {
  const patch = classed("swatch", element("span"));
  patch.style.background = `rgb(${colour})`;
  return element("span", patch, `${words} `);
};

export const unsureSwatch = () => swatch(UNSURE, "unsure");

function pixelsOf(image, canvas, isSmooth = true) {
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingEnabled = isSmooth;
  context.fillStyle = "white"; // behind a picture that is partly transparent
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return context.getImageData(0, 0, canvas.width, canvas.height);
}

function blend(pixels, place, colour, opacity) {
  for (const channel of [0, 1, 2]) pixels[place + channel] += opacity * (colour[channel] - pixels[place + channel]);
}

// By the standard deviation, which shows mild doubt better than the variance does.
function tintWhereUnsure(pixels, variance) {
  for (let place = 0; place < pixels.length; place += 4) {
    if (variance[place]) blend(pixels, place, UNSURE, Math.min(0.85, 1.5 * Math.sqrt(variance[place] / 255)));
  }
}

// Returns whether the mask outlines anything. Its background is black, and each label has a colour.
function drawEdges({ data: pixels, width, height }, mask, thickness) {
  const [colours, reach] = [new Uint32Array(mask.buffer), Math.max(1, Math.round(thickness))];
  const colourAt = (x, y) => (x < 0 || y < 0 || x >= width || y >= height ? null : colours[y * width + x]);
  let outlinesAny = false;
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const [place, own] = [4 * (y * width + x), colourAt(x, y)];
      if (!(mask[place] || mask[place + 1] || mask[place + 2])) continue;
      outlinesAny = true;
      const isInside =
        colourAt(x - reach, y) === own &&
        colourAt(x + reach, y) === own &&
        colourAt(x, y - reach) === own &&
        colourAt(x, y + reach) === own;
      blend(pixels, place, mask.subarray(place, place + 3), isInside ? FILL_OPACITY : 1);
    }
  }
  return outlinesAny;
}

// The PNG names its labels in its first text chunk, and has their colours in its palette.
async function legendOf(mask) {
  const bytes = new Uint8Array(await mask.arrayBuffer());
  const [chunks, text] = [{}, new TextDecoder()]; // the first of each type
  for (let start = 8; start < bytes.length;) {
    const end = start + 8 + new DataView(bytes.buffer).getUint32(start);
    chunks[text.decode(bytes.subarray(start + 4, start + 8))] ??= bytes.subarray(start + 8, end);
    start = end + 4; // past the checksum
  }
  const labels = JSON.parse(text.decode(chunks.tEXt).slice(LABELS_KEY.length));
  return labels
    .map((label, number) => ({ label, colour: [...chunks.PLTE.subarray(3 * number, 3 * number + 3)] }))
    .slice(1);
}
