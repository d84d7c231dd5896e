// The stored images of decisions. They are patient data, so they are kept in memory only.

import { address, download } from "./api.js";
import { classed, element } from "./dom.js";

const KEPT = 60;

const pictures = new Map(); // decision id -> the promise of a file, the least lately used first
let thumbnailsLoaded = Promise.resolve();

export function pictureOf(id) {
  const picture = pictures.get(id) ?? download(address(["decisions", id, "image"]), { patience: "some" });
  picture.catch(() => pictures.delete(id)); // to be tried again
  pictures.delete(id);
  pictures.set(id, picture);
  if (pictures.size > KEPT) pictures.delete(pictures.keys().next().value);
  return picture;
}

// Resolves once the <img> is ready to be painted.
export function setPicture(image, file) {
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(file);
  return image.decode();
}

// They load one at a time, so that they do not hold up the image that is to be read.
export function thumbnail(id, alt) {
  const image = classed("thumbnail", Object.assign(element("img"), { alt }));
  const load = async () => {
    await setPicture(image, await pictureOf(id));
    URL.revokeObjectURL(image.src);
  };
  const markAsMissing = () => (image.alt = `${alt} (it could not be loaded)`);
  thumbnailsLoaded = thumbnailsLoaded.then(load).catch(markAsMissing);
  return image;
}
