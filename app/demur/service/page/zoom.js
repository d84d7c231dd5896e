// Zoom a picture inside its stage, and drag it about.

const STEP = 1.4;
const MOST = 16;

export function makeZoomable(stage) {
  let zoom = 1;

  // The point at (x, y) in the stage stays where it is.
  function zoomTo(wanted, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
    const growth = Math.min(MOST, Math.max(1, wanted)) / zoom;
    const [left, top] = [(stage.scrollLeft + x) * growth - x, (stage.scrollTop + y) * growth - y];
    zoom *= growth;
    stage.style.setProperty("--zoom", zoom);
    stage.scrollTo(left, top);
  }

  stage.onwheel = (event) => {
    event.preventDefault();
    const box = stage.getBoundingClientRect();
    zoomTo(zoom * STEP ** (-event.deltaY / 200), event.clientX - box.left, event.clientY - box.top);
  };
  stage.onpointermove = (event) => {
    if (event.buttons && event.pointerType === "mouse") stage.scrollBy(-event.movementX, -event.movementY);
  };
  return { in: () => zoomTo(zoom * STEP), out: () => zoomTo(zoom / STEP), fit: () => zoomTo(1) };
}
