// The mouse, the finger and the keys. The keys are Perfetto's.
import { describe, hitAt } from "./hits.js";
import { RULER } from "./rows.js";

const STILL = 4; // a pointer that moves fewer pixels has clicked

function followPointer(scene) {
  const { canvas, tip } = scene;
  let drag = null;
  canvas.onpointerdown = (event) => {
    if (event.button > 1) return;
    const selects =
      scene.hooks.onRange && event.pointerType === "mouse" && !event.shiftKey && !event.button && event.offsetY > RULER;
    drag = {
      x: event.offsetX,
      hit: hitAt(scene, event.offsetX, event.offsetY),
      view: [scene.from, scene.to],
      selects,
      moved: false,
    };
    canvas.setPointerCapture(event.pointerId);
    scene.element.focus({ preventScroll: true });
  };
  canvas.onpointermove = (event) => {
    scene.pointerX = event.offsetX;
    if (drag) drag.moved ||= Math.abs(event.offsetX - drag.x) > STILL;
    tip.textContent = drag?.moved ? "" : describe(hitAt(scene, event.offsetX, event.offsetY));
    tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${event.clientY + 16}px`;
    if (!drag?.moved) return;
    const shift = ((drag.x - event.offsetX) * (drag.view[1] - drag.view[0])) / scene.width;
    if (!drag.selects) return scene.show(drag.view[0] + shift, drag.view[1] + shift);
    scene.selection = null;
    scene.range = [drag.hit.time, Math.round(scene.timeOf(event.offsetX))].sort((a, b) => a - b);
    scene.draw();
  };
  canvas.onpointerup = () => {
    if (drag && !drag.moved) scene.hooks.onClick(drag.hit);
    else if (drag?.selects) scene.hooks.onRange(drag.hit);
    drag = null;
  };
  canvas.onpointercancel = () => (drag = null);
  canvas.onpointerleave = () => {
    tip.textContent = "";
    scene.pointerX = null;
  };
  canvas.ondblclick = (event) => {
    const { bar } = hitAt(scene, event.offsetX, event.offsetY);
    if (bar) scene.fit(bar.start, bar.end);
  };
}

// Without Ctrl the wheel goes on scrolling, except over the ruler.
function followWheel(scene) {
  scene.canvas.addEventListener(
    "wheel",
    (event) => {
      const across = event.shiftKey
        ? event.deltaX || event.deltaY
        : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
      if (across) scene.pan(across / scene.width);
      else if (event.ctrlKey || event.metaKey || event.offsetY < RULER)
        scene.zoom(Math.exp(Math.min(Math.max(event.deltaY, -200), 200) / 200), event.offsetX);
      else return;
      event.preventDefault();
    },
    { passive: false },
  );
}

export function listen(scene) {
  const actions = {
    in: () => scene.zoom(0.6, scene.pointerX),
    out: () => scene.zoom(1 / 0.6, scene.pointerX),
    left: () => scene.pan(-0.2),
    right: () => scene.pan(0.2),
    all: () => scene.show(...scene.extent),
    fit: () => scene.chosenTime() && scene.fit(...scene.chosenTime()),
    mark: () => scene.toggleMark(),
  };
  const keys = {
    w: "in",
    "+": "in",
    "=": "in",
    s: "out",
    "-": "out",
    a: "left",
    arrowleft: "left",
    d: "right",
    arrowright: "right",
    0: "all",
    f: "fit",
    m: "mark",
  };
  for (const button of scene.element.querySelectorAll("[data-action]")) button.onclick = actions[button.dataset.action];
  (scene.hooks.keysFrom ?? scene.element).addEventListener("keydown", (event) => {
    const action = actions[keys[event.key.toLowerCase()]];
    if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select, textarea"))
      return;
    event.preventDefault();
    action();
  });
  followPointer(scene);
  followWheel(scene);
}
