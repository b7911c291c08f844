// Moves between stages and nodes, and connects the controls.

// go shows a stage with a node selected, or none, and perhaps the memory of its step. The address
// keeps the place, for links and Back.
function go(stage, selected, step = NONE) {
  show(stage, selected, step);
  location.hash = `stage=${stage}${selected === NONE ? "" : `&node=${selected}`}${step === NONE ? "" : "&memory"}`;
}

function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const [wanted, last] = [Number(address.get("stage") ?? NONE), report.error ? 0 : RUNNING];
  const stage = Number.isInteger(wanted) && wanted >= 0 && wanted <= last ? wanted : last;
  const id = Number(address.get("node") ?? NONE);
  const selected = isShown(id, stage) ? id : NONE;
  const step = address.has("memory") ? stepIndex[selected] ?? NONE : NONE;
  if (!painted || stage !== state.stage || selected !== state.selected || step !== state.step) show(stage, selected, step);
}

let openedWith = ""; // the first camera

function show(stage, selected, step) {
  const closed = groupsAt(stage).get(selected)?.filter(isFolded) ?? [];
  if (closed.length > 0) setFolded(closed, false);
  Object.assign(state, { stage, selected, step });
  const drawing = drawingOf(stage);
  const moved = drawing !== painted?.drawing;
  fill(byId("panel"), panelContents()).scrollTop = 0;
  drawControls(drawing);
  drawMemory();
  const opening = !painted;
  if (opening) camera.zoom = fittingZoom() > 0.7 ? fittingZoom() : clamp(byId("graph").clientWidth / drawing.width, 0.7, 1);
  const box = drawing.homes.get(selected);
  if (box && (moved || isDistant() || !encloses(sight(), boundsOf(box)))) lookAt(box);
  else if (moved && drawing.boxes.length > 0) lookAt(startingBox(drawing));
  // Between the frames of wide branches there is little to see.
  if (opening && !box && drawing.width * camera.zoom > 2 * byId("graph").clientWidth &&
    drawing.boxes.filter((each) => encloses(sight(), boundsOf(each))).length < 8) fit();
  drawGraph();
  if (opening) openedWith = JSON.stringify(camera);
}

// resize frames the graph anew, unless the user has moved it.
function resize() {
  if (openedWith === JSON.stringify(camera)) {
    painted = null;
    show(state.stage, state.selected, state.step);
    return;
  }
  drawControls(drawingOf(state.stage));
  drawMemory();
  drawGraph();
}

// startingBox returns a pass's first fusion, or its first change, or else the top of the graph.
function startingBox({ boxes }) {
  const marked = state.stage < RUNNING ? boxes.filter((box) => box.mark) : [];
  return topmost(marked.filter((box) => box.mark === "fused")) || topmost(marked) || topmost(boxes);
}

function panelContents() {
  if (state.step !== NONE) return memoryPanel(state.step);
  if (state.selected !== NONE) return nodePanel(state.selected);
  return state.stage > 0 && state.stage < RUNNING ? passPanel() : modelPanel();
}

// goToStage keeps the selection on the node, or on the one that it came from or went into.
function goToStage(stage) {
  if (stage < 0 || stage >= byId("stages").children.length) return;
  let id = state.selected;
  for (const seen = new Set(); id !== NONE && !isShown(id, stage);) {
    const { name, parents = [], events = [] } = nodes[id];
    const earlier = parents.find((parent) => nodes[parent].name === name) ?? parents[0];
    const next = (stage < state.stage ? earlier : events.at(-1)?.into?.[0]) ?? NONE;
    id = seen.add(id).has(next) ? NONE : next;
  }
  go(stage, id);
}

// refold changes the folding. The selection goes if that hides it.
function refold(change) {
  change();
  if (groupsAt(state.stage).get(state.selected)?.some(isFolded)) go(state.stage, NONE);
  drawControls(drawingOf(state.stage));
}

// toggle folds or unfolds a group, and keeps its top where it is in the window, or brings it into sight.
function toggle(box) {
  const [area, { x, y }] = [sight(), camera];
  const top = Math.max(boundsOf(box).top, area.top + 20);
  refold(() => setFolded([box.group], !isFolded(box.group)));
  const { boxes, frames } = drawingOf(state.stage);
  const now = [...boxes, ...frames].find(({ group }) => group === box.group);
  Object.assign(camera, { x: now.x + clamp(x - box.x, (area.left - area.right) / 4, (area.right - area.left) / 4), y: y + boundsOf(now).top - top });
  drawGraph();
}

const hasFolds = (drawing) => drawing.boxes.some((box) => box.group);

function toggleAll() {
  refold(() => {
    Object.assign(folding, { blocks: !hasFolds(drawingOf(state.stage)), chosen: new Map() });
    setFolded([]);
  });
  show(state.stage, state.selected, state.step);
}

function drawControls(drawing) {
  const buttons = [...byId("stages").children];
  buttons.forEach((button, stage) => button.setAttribute("aria-current", stage === state.stage));
  const [list, current] = [byId("stages"), buttons[state.stage]].map((element) => element.getBoundingClientRect());
  const beyond = (start, end) => Math.min(0, current[start] - list[start] - 30) + Math.max(0, current[end] - list[end] + 30);
  byId("stages").scrollBy(beyond("left", "right"), beyond("top", "bottom")); // scrollIntoView would move a narrow page too
  if (buttons.includes(document.activeElement)) buttons[state.stage].focus({ preventScroll: true });

  const counts = Map.groupBy(marksAt(state.stage).values(), (mark) => mark);
  const entries = Object.entries(MARKS).filter(([mark]) => counts.has(mark))
    .map(([mark, { label }]) => html("span", {}, html("i", { className: mark }), `${whole(counts.get(mark).length)} ${label}`));
  if (drawing.longestTime > 0) entries.push(html("span", {}, html("i", { className: "heat" }), `up to ${duration(drawing.longestTime)}`));
  fill(byId("legend"), entries.length > 0 ? entries : faint("Drag to move · Ctrl and scroll to zoom"));
  byId("next").hidden = counts.size === 0;
  fill(byId("fold"), hasFolds(drawing) ? "Unfold all" : "Fold all").hidden = repeated.size === 0;
}

function listStages() {
  const button = (stage, name, note, className = "") =>
    html("button", { className, title: printable(name), onclick: () => goToStage(stage) }, html("span", {}, name), html("span", {}, note));
  fill(byId("stages"),
    button(0, "The file", whole(report.before.nodes)),
    report.passes.map((pass, i) => {
      const change = pass.nodes_after - pass.nodes_before;
      const { changed, refusals } = activity[i + 1];
      if (changed) return button(i + 1, pass.name, change < 0 ? `−${whole(-change)}` : `+${whole(change)}`);
      return refusals.length > 0 ? button(i + 1, pass.name, `${whole(refusals.length)} declined`, "declining") : button(i + 1, pass.name, "", "idle");
    }),
    !report.error && button(RUNNING, "As it runs", whole(report.after.nodes)));
  byId("stages").onkeydown = onArrows((dx, dy) => goToStage(state.stage + dx + dy));
}

function nextMarked() {
  const marked = [...marksAt(state.stage).keys()];
  if (marked.length > 0) go(state.stage, marked[(marked.indexOf(state.selected) + 1) % marked.length]);
}

function connectGraph() {
  const graph = byId("graph");
  const fromMiddle = (event) => {
    const { left, top, width, height } = graph.getBoundingClientRect();
    return [event.clientX - left - width / 2, event.clientY - top - height / 2];
  };
  let press = null;
  graph.onpointerdown = (event) => {
    if (event.button !== 0) return;
    press = { x: event.clientX, y: event.clientY, camera: { ...camera }, box: event.target.closest(".node, .frame-title")?.box, dragged: false };
  };
  graph.onpointermove = (event) => {
    if (!press || event.buttons === 0) return;
    const [dx, dy] = [event.clientX - press.x, event.clientY - press.y];
    press.dragged ||= Math.hypot(dx, dy) > 4;
    if (!press.dragged) return;
    graph.setPointerCapture(event.pointerId);
    moveCamera({ x: press.camera.x - dx / camera.zoom, y: press.camera.y - dy / camera.zoom });
  };
  graph.onpointercancel = () => (press = null);
  graph.onpointerup = (event) => {
    const clicked = press?.dragged === false && press;
    press = null;
    if (!clicked) return;
    if (isDistant()) zoomBy(1 / camera.zoom, ...fromMiddle(event));
    else if (clicked.box?.group) toggle(clicked.box);
    else go(state.stage, clicked.box?.id ?? NONE);
  };
  graph.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (event.ctrlKey || event.metaKey) zoomBy(Math.exp(-clamp(event.deltaY, -25, 25) / 100), ...fromMiddle(event));
    else moveCamera({ x: camera.x + event.deltaX / camera.zoom, y: camera.y + event.deltaY / camera.zoom });
  }, { passive: false });

  const overview = byId("overview");
  overview.onpointerdown = overview.onpointermove = (event) => {
    if (event.buttons === 0) return;
    overview.setPointerCapture(event.pointerId);
    moveCamera({ x: 0, y: (event.offsetY / overview.clientHeight) * drawingOf(state.stage).height });
  };
}

function connectKeys() {
  const keys = new Map([
    ["[", () => goToStage(state.stage - 1)],
    ["]", () => goToStage(state.stage + 1)],
    ["/", () => byId("search").focus()],
    ["n", (byId("next").onclick = nextMarked)],
    ["b", (byId("fold").onclick = toggleAll)],
    ["f", (byId("fit").onclick = fit)],
    ["0", (byId("reset").onclick = reset)],
    ["-", (byId("smaller").onclick = () => zoomBy(0.75))],
    ["+", (byId("larger").onclick = () => zoomBy(1 / 0.75))],
    ["p", showPeak],
    ["Escape", () => go(state.stage, NONE)],
  ]);
  keys.set("=", keys.get("+"));
  // The arrows act on what has the focus. The panel scrolls by itself.
  const pan = onArrows((dx, dy) => moveCamera({ x: camera.x + (80 * dx) / camera.zoom, y: camera.y + (80 * dy) / camera.zoom }));
  addEventListener("keydown", (event) => {
    if (!byId("panel").contains(event.target)) pan(event);
    if (!keys.has(event.key) || event.metaKey || (event.ctrlKey && !event.altKey)) return;
    event.preventDefault();
    keys.get(event.key)();
  });
}

fill(byId("failure"), html("b", {}, "This model does not load. "), report.error).hidden = !report.error;
listStages();
connectSearch();
connectGraph();
connectMemory();
connectKeys();
addEventListener("hashchange", followAddress);
addEventListener("resize", resize);
followAddress();
