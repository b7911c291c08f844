// Moves between stages and nodes, and connects the controls.

// go shows a stage with a node selected, or none. The address keeps the place, for links and Back.
function go(stage, selected) {
  show(stage, selected);
  location.hash = selected === NONE ? `stage=${stage}` : `stage=${stage}&node=${selected}`;
}

function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const wanted = Number(address.get("stage") ?? NONE);
  const stage = Number.isInteger(wanted) && wanted >= 0 && wanted <= RUNNING ? wanted : report.placement.length > 0 ? RUNNING : 0;
  const id = Number(address.get("node") ?? NONE);
  const selected = isShown(id, stage) ? id : NONE;
  if (!drawings.has(state.stage) || stage !== state.stage || selected !== state.selected) show(stage, selected);
}

function show(stage, selected) {
  const moved = stage !== state.stage || !drawings.has(stage);
  Object.assign(state, { stage, selected });
  const drawing = drawingOf(stage);
  drawControls(drawing);
  const box = drawing.boxes.get(selected);
  const { left, right, top, bottom } = sight();
  if (box && (moved || box.x < left || box.x > right || box.y < top || box.y > bottom)) {
    lookAt(box);
  } else if (moved && drawing.boxes.size > 0) {
    const first = stage < RUNNING && (drawing.marked.find((each) => each.mark === "fused") ?? drawing.marked[0]);
    lookAt(first || drawing.rows[0][0]);
  }
  drawGraph();
  drawPanel();
  drawMemory();
}

// goToStage keeps the selection on the node, or on the one that it came from or went into.
function goToStage(stage) {
  if (stage < 0 || stage > RUNNING) return;
  let id = state.selected;
  while (id !== NONE && !isShown(id, stage)) {
    const { name, parents = [], events = [] } = nodes[id];
    const earlier = parents.find((parent) => nodes[parent].name === name) ?? parents[0];
    id = (stage < state.stage ? earlier : events.at(-1)?.into?.[0]) ?? NONE;
  }
  go(stage, id);
}

function drawControls(drawing) {
  [...byId("stages").children].forEach((button, stage) => button.setAttribute("aria-current", stage === state.stage));
  const entries = Object.entries(MARKS).flatMap(([mark, { label }]) => {
    const count = drawing.marked.filter((box) => box.mark === mark).length;
    return count > 0 ? html("span", {}, html("i", { className: mark }), `${whole(count)} ${label}`) : [];
  });
  if (profiled && state.stage === RUNNING) entries.push(html("span", {}, html("i", { className: "heat" }), `up to ${duration(longestTime)}`));
  fill(byId("legend"), entries.length > 0 ? entries : faint("Scroll or drag to move, Ctrl and scroll to zoom, [ and ] to step"));
  byId("next").hidden = drawing.marked.length === 0;
}

function listStages() {
  const button = (stage, name, count, className = "") =>
    html("button", { className, onclick: () => goToStage(stage) }, html("span", {}, name), html("span", {}, count));
  fill(byId("stages"),
    button(0, "The file", whole(report.before.nodes)),
    report.passes.map((pass, i) => {
      const change = pass.nodes_after - pass.nodes_before;
      const changed = nodes.some((node) => node.born === i + 1 || node.died === i + 1);
      return changed ? button(i + 1, pass.name, change < 0 ? `−${whole(-change)}` : `+${whole(change)}`) : button(i + 1, pass.name, "", "idle");
    }),
    report.passes.length + report.placement.length > 0 && button(RUNNING, "As it runs", whole(report.after.nodes)));
}

function nextChange() {
  const { marked } = drawingOf(state.stage);
  const next = marked[(marked.findIndex((box) => box.id === state.selected) + 1) % marked.length];
  if (next) go(state.stage, next.id);
}

// find returns one node for each name that matches: exact names first, and the present stage's form.
function find(text) {
  const wanted = text.toLowerCase();
  const found = new Map();
  nodes.forEach((node, id) => {
    const words = latestView[id] ? [node.name, node.op, ...(latestView[id].out ?? []).map((out) => out.name)] : [];
    const key = `${node.port} ${node.name}`;
    if (words.some((word) => word.toLowerCase().includes(wanted)) && (!found.has(key) || isShown(id, state.stage))) found.set(key, id);
  });
  const rank = (id) => (nodes[id].name.toLowerCase() === wanted ? 0 : isShown(id, state.stage) ? 1 : 2);
  return [...found.values()].sort((a, b) => rank(a) - rank(b));
}

function connectSearch() {
  const [search, matches] = [byId("search"), byId("matches")];
  const choose = (id) => {
    matches.hidden = true;
    document.activeElement.blur();
    go(stageFor(id, state.stage), id);
  };
  search.oninput = search.onfocus = () => {
    const found = search.value ? find(search.value) : [];
    matches.hidden = !search.value;
    fill(matches, found.length === 0 && paragraph(faint("No node matches")), limited(found, (id) =>
      html("button", { onclick: () => choose(id) }, html("b", {}, shortOp(nodes[id].op)), " ", nodes[id].name,
        nodes[id].died !== NONE && !isShown(id, state.stage) && faint(` · until ${stages[nodes[id].died].pass}`))));
  };
  byId("finder").onkeydown = (event) => {
    const first = matches.querySelector("button");
    const inSearch = event.target === search;
    if (event.key === "Enter" && inSearch) first?.click();
    if (event.key === "ArrowDown") (inSearch ? first : event.target.nextElementSibling)?.focus();
    if (event.key === "ArrowUp" && !inSearch) (event.target.previousElementSibling ?? search).focus();
    if (event.key === "Escape") matches.hidden = true;
    event.stopPropagation();
  };
  addEventListener("pointerdown", (event) => (matches.hidden ||= !event.target.closest("#finder")));
}

function connectGraph() {
  const graph = byId("graph");
  let press = null;
  graph.onpointerdown = (event) => {
    const id = Number(event.target.closest(".node")?.dataset.node ?? NONE);
    press = { x: event.clientX, y: event.clientY, camera: { ...camera }, id, dragged: false };
  };
  graph.onpointermove = (event) => {
    if (!press) return;
    const [dx, dy] = [event.clientX - press.x, event.clientY - press.y];
    press.dragged ||= Math.hypot(dx, dy) > 4;
    if (!press.dragged) return;
    graph.setPointerCapture(event.pointerId);
    moveCamera({ x: press.camera.x - dx / camera.zoom, y: press.camera.y - dy / camera.zoom });
  };
  graph.onpointerup = graph.onpointercancel = () => {
    if (press && !press.dragged) go(state.stage, press.id);
    press = null;
  };
  graph.addEventListener("wheel", (event) => {
    event.preventDefault();
    const { left, top, width, height } = graph.getBoundingClientRect();
    if (event.ctrlKey || event.metaKey) {
      zoomBy(Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 100), event.clientX - left - width / 2, event.clientY - top - height / 2);
    } else {
      moveCamera({ x: camera.x + event.deltaX / camera.zoom, y: camera.y + event.deltaY / camera.zoom });
    }
  }, { passive: false });

  const overview = byId("overview");
  overview.onpointerdown = overview.onpointermove = (event) => {
    if (event.buttons === 0) return;
    overview.setPointerCapture(event.pointerId);
    moveCamera({ x: 0, y: (event.offsetY / overview.clientHeight) * drawingOf(state.stage).height - ROW_HEIGHT / 2 });
  };
}

function connectControls() {
  const chart = byId("memory-chart");
  byId("memory").hidden = report.placement.length === 0;
  chart.onpointermove = (event) => drawMemory(stepUnder(event));
  chart.onpointerleave = () => drawMemory();
  chart.onclick = (event) => go(RUNNING, nodeOfStep[stepUnder(event)]);
  const scrollBy = (pixels) => () => moveCamera({ y: camera.y + pixels / camera.zoom });
  const keys = {
    "[": () => goToStage(state.stage - 1),
    "]": () => goToStage(state.stage + 1),
    "/": () => byId("search").focus(),
    n: (byId("next").onclick = nextChange),
    "-": (byId("smaller").onclick = () => zoomBy(0.75)),
    "+": (byId("larger").onclick = () => zoomBy(1 / 0.75)),
    ArrowUp: scrollBy(-120),
    ArrowDown: scrollBy(120),
    Escape: () => go(state.stage, NONE),
  };
  addEventListener("keydown", (event) => {
    if (!Object.hasOwn(keys, event.key) || event.metaKey || (event.ctrlKey && !event.altKey)) return;
    event.preventDefault();
    keys[event.key]();
  });
  addEventListener("hashchange", followAddress);
  addEventListener("resize", () => show(state.stage, state.selected));
}

listStages();
connectSearch();
connectGraph();
connectControls();
followAddress();
