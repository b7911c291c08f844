// Draws a stage. Only the part in sight is in the document, so a large graph costs no more to move.

const drawings = new Map();
const camera = { x: 0, y: 0, zoom: 1 }; // the point at the middle of the window
const LEAST_ZOOM = 0.15;
const LEAST_ZOOM_FOR_TEXT = 0.35;
const BOX_HEIGHT = 36;

const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function boxOf(view, stage) {
  const id = view.node;
  const node = nodes[id];
  const minor = node.op === "Constant";
  const result = (node.port === "output" ? view.in : view.out)?.[0];
  const type = result?.type.replace(/^float32(?=\[.+\])/, "") ?? "";
  const epilogue = view.formulaFrom ? " + f(x)" : "";
  const label = clip(printable(node.port ? node.name : minor ? result?.contents || type : shortOp(node.op) + epilogue), minor ? 14 : 26);
  const time = stage === RUNNING && stepOf(id)?.ms;
  const detail = minor ? "" : clip(printable(time ? `${duration(time)} · ${share(time)}` : type), 26);
  const width = minor ? label.length * 6.4 + 14 : Math.max(label.length * 8.2, detail.length * 6, 36) + 16;
  return { id, view, label, detail, width, height: minor ? 18 : BOX_HEIGHT, minor, mark: markOf(id, stage), sources: [] };
}

function drawingOf(stage) {
  if (drawings.has(stage)) return drawings.get(stage);
  const boxes = new Map(shownViews(stage).map((view) => [view.node, boxOf(view, stage)]));
  const makers = (view) => [...(view.in ?? []).map((operand) => operand.from), ...(view.yields ?? [])];
  for (const box of boxes.values()) box.sources = makers(box.view);
  // A node that stays also keeps its edges from those that went.
  for (const view of stage > 0 ? viewsAt(stage - 1) : []) {
    boxes.get(view.node)?.sources.push(...makers(view).filter((id) => id !== NONE && nodes[id].died === stage));
  }
  for (const box of boxes.values()) box.sources = [...new Set(box.sources)].map((id) => boxes.get(id)).filter(Boolean);
  const drawing = { boxes, ...layOut([...boxes.values()]) };
  drawing.marked = drawing.rows.flat().filter((item) => item.mark);
  drawing.height = Math.max(1, drawing.rows.length) * ROW_HEIGHT;
  drawings.set(stage, drawing);
  return drawing;
}

function sight() {
  const { clientWidth, clientHeight } = byId("graph");
  const [width, height] = [clientWidth / camera.zoom, clientHeight / camera.zoom];
  return { left: camera.x - width / 2, right: camera.x + width / 2, top: camera.y - height / 2, bottom: camera.y + height / 2 };
}

function edgePath({ from, to, bends, far }, inFull) {
  const start = from.y + from.height / 2;
  const end = to.y - to.height / 2;
  const ring = "a2.5 2.5 0 1 0 .01 0";
  if (far && !inFull) return `M${from.x + from.width / 2 - 9} ${start}v7${ring}M${to.x - to.width / 2 + 9} ${end}v-7m0 -5${ring}`;
  let [x, y] = [from.x, start];
  let path = `M${x} ${y}`;
  const curveTo = (nextX, nextY) => {
    path += `C${x} ${(y + nextY) / 2} ${nextX} ${(y + nextY) / 2} ${nextX} ${nextY}`;
    [x, y] = [nextX, nextY];
  };
  for (const bend of bends) {
    curveTo(bend.x, bend.y - BOX_HEIGHT / 3);
    path += `V${(y = bend.y + BOX_HEIGHT / 3)}`;
  }
  curveTo(to.x + Math.max(-to.width / 3, Math.min(to.width / 3, (x - to.x) / 4)), end);
  return path;
}

function edgeElements(drawing, { top, bottom }) {
  const paths = new Map(["edge gone", "edge", "edge far", "edge selected"].map((kind) => [kind, new Set()]));
  const inSight = (box) => box.y > top - ROW_HEIGHT && box.y < bottom + ROW_HEIGHT;
  for (const edge of drawing.edges) {
    const selected = edge.from.id === state.selected || edge.to.id === state.selected;
    if (edge.to.y < top || edge.from.y > bottom) continue;
    if (edge.far && !selected && !inSight(edge.from) && !inSight(edge.to)) continue;
    const gone = nodes[edge.from.id].died === state.stage || nodes[edge.to.id].died === state.stage;
    paths.get(selected ? "edge selected" : edge.far ? "edge far" : gone ? "edge gone" : "edge").add(edgePath(edge, selected));
  }
  return [...paths].map(([kind, parts]) => svg("path", { class: kind, d: [...parts].join("") }));
}

function boxElement(box) {
  const node = nodes[box.id];
  const kinds = ["node", box.mark, box.minor && "minor", node.port && "port", box.id === state.selected && "selected"];
  const rect = svg("rect", {
    x: -box.width / 2, y: -box.height / 2, width: box.width, height: box.height, rx: node.port || box.minor ? box.height / 2 : 6,
  });
  if (profiled && state.stage === RUNNING && stepOf(box.id)) rect.style.fill = heatColour(box.id);
  return svg("g", { class: kinds.filter(Boolean).join(" "), transform: `translate(${box.x} ${box.y})`, "data-node": box.id },
    svg("title", {}, node.name), rect,
    camera.zoom >= LEAST_ZOOM_FOR_TEXT && [
      svg("text", { class: "op", y: box.detail ? -2 : 3.5 }, box.label),
      svg("text", { class: "detail", y: 11.5 }, box.detail),
    ]);
}

function drawGraph() {
  const drawing = drawingOf(state.stage);
  camera.y = Math.max(0, Math.min(drawing.height - ROW_HEIGHT, camera.y));
  const area = sight();
  const visible = drawing.rows
    .slice(Math.max(0, Math.floor(area.top / ROW_HEIGHT)), Math.ceil(area.bottom / ROW_HEIGHT) + 1)
    .flat()
    .filter((item) => item.width > 0 && item.x + item.width > area.left && item.x - item.width < area.right);
  byId("scene").setAttribute("transform", `scale(${camera.zoom}) translate(${-area.left} ${-area.top})`);
  fill(byId("scene"), edgeElements(drawing, area), visible.map(boxElement));
  drawOverview(drawing, area);
}

// drawOverview shows the whole height of the graph, with a column for each kind of mark.
function drawOverview(drawing, area) {
  const context = canvasContext(byId("overview"));
  const { clientWidth: width, clientHeight: height } = byId("overview");
  const scale = height / drawing.height;
  const thickness = Math.max(1.5, Math.min(8, ROW_HEIGHT * scale * 0.6));
  const top = (y) => (y + ROW_HEIGHT / 2) * scale;
  context.fillStyle = "#1f62d026";
  context.fillRect(0, top(area.top), width, Math.max(4, (area.bottom - area.top) * scale));
  if (profiled && state.stage === RUNNING) {
    context.fillStyle = "#f0793c";
    for (const id of nodeOfStep) {
      context.fillRect(3, top(drawing.boxes.get(id).y) - thickness / 2, ((width - 6) * ownTime(id)) / (longestTime || 1), thickness);
    }
  }
  const columns = Object.keys(MARKS);
  for (const box of drawing.marked) {
    context.fillStyle = MARKS[box.mark].colour;
    context.fillRect(3 + Math.min(4, columns.indexOf(box.mark)) * 8, top(box.y) - thickness / 2, 6, thickness);
  }
}

let framePending = false;
function moveCamera(change) {
  Object.assign(camera, change);
  if (framePending) return;
  framePending = true;
  requestAnimationFrame(() => {
    framePending = false;
    drawGraph();
  });
}

// zoomBy keeps still the point that is dx and dy pixels from the middle.
function zoomBy(factor, dx = 0, dy = 0) {
  const zoom = Math.max(LEAST_ZOOM, Math.min(2.5, camera.zoom * factor));
  const shift = 1 / camera.zoom - 1 / zoom;
  moveCamera({ zoom, x: camera.x + dx * shift, y: camera.y + dy * shift });
}

// lookAt centres a box, but leaves no empty space above or below the graph.
function lookAt(box) {
  const { top, bottom } = sight();
  const margin = (bottom - top) / 2 - ROW_HEIGHT * 0.7;
  const last = drawingOf(state.stage).height - ROW_HEIGHT;
  camera.x = Math.abs(box.x) + box.width < byId("graph").clientWidth / camera.zoom / 3 ? 0 : box.x;
  camera.y = last < 2 * margin ? last / 2 : Math.max(margin, Math.min(last - margin, box.y));
}
