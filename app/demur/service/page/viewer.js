// Zoom the picture on the desk, drag it about, and change its brightness and contrast.

import { $ } from "./dom.js";

const ZOOM_STEP = 1.4;
const MOST_ZOOM = 16;
const SLIDER_STEP = 10;
const DOUBLES_AT = 50; // on a slider, which runs from -100 to 100

const stage = $("stage");
const [brightness, contrast] = [$("brightness"), $("contrast")];
let zoom = 1;

export const VIEWER_KEYS = {
  "+": () => zoomTo(zoom * ZOOM_STEP),
  "=": () => zoomTo(zoom * ZOOM_STEP),
  "-": () => zoomTo(zoom / ZOOM_STEP),
  "shift+arrowup": () => slide(brightness, SLIDER_STEP),
  "shift+arrowdown": () => slide(brightness, -SLIDER_STEP),
  "shift+arrowright": () => slide(contrast, SLIDER_STEP),
  "shift+arrowleft": () => slide(contrast, -SLIDER_STEP),
  backspace: resetView,
};

// Each image starts from here, since a setting that suited the last one could hide a finding in this one.
export function resetView() {
  brightness.value = contrast.value = 0;
  applyTone();
  zoomTo(1);
}

function slide(slider, by) {
  slider.valueAsNumber += by;
  applyTone();
}

function applyTone() {
  const factor = (slider) => 2 ** (slider.valueAsNumber / DOUBLES_AT);
  $("picture").style.filter = `brightness(${factor(brightness)}) contrast(${factor(contrast)})`;
}

// The point at (x, y) in the stage stays where it is.
function zoomTo(wanted, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
  const growth = Math.min(MOST_ZOOM, Math.max(1, wanted)) / zoom;
  const [left, top] = [(stage.scrollLeft + x) * growth - x, (stage.scrollTop + y) * growth - y];
  zoom *= growth;
  stage.style.setProperty("--zoom", zoom);
  stage.scrollTo(left, top);
}

stage.onwheel = (event) => {
  event.preventDefault();
  const box = stage.getBoundingClientRect();
  zoomTo(zoom * ZOOM_STEP ** (-event.deltaY / 200), event.clientX - box.left, event.clientY - box.top);
};
stage.onpointermove = (event) => {
  if (event.buttons && event.pointerType === "mouse") stage.scrollBy(-event.movementX, -event.movementY);
};
brightness.oninput = contrast.oninput = applyTone;
$("zoom-in").onclick = VIEWER_KEYS["+"];
$("zoom-out").onclick = VIEWER_KEYS["-"];
$("reset-view").onclick = resetView;
