// Draws a stage. Only what is in sight or near it is in the document, and a small move only shifts
// that, so a large graph costs no more to move than a small one.

const camera = { x: 0, y: 0, zoom: 1 }; // the point at the middle of the window
const LEAST_ZOOM_FOR_TEXT = 0.3;
const LEAST_ZOOM_FOR_EDGES = 0.03;
const MOST_ZOOM = 2.5;

const isDistant = () => camera.zoom < LEAST_ZOOM_FOR_TEXT;

// sight returns what the window shows, or as many times that.
function sight(times = 1) {
  const { clientWidth, clientHeight } = byId("graph");
  const [width, height] = [(times * clientWidth) / camera.zoom, (times * clientHeight) / camera.zoom];
  return { left: camera.x - width / 2, right: camera.x + width / 2, top: camera.y - height / 2, bottom: camera.y + height / 2 };
}

const boundsOf = (box) => ({ left: box.x - box.width / 2, right: box.x + box.width / 2, top: box.y - box.height / 2, bottom: box.y + box.height / 2 });
const topmost = (boxes) => boxes.length > 0 && boxes.reduce((first, box) => (box.y < first.y ? box : first));
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const encloses = (a, b) => a.left <= b.left && a.right >= b.right && a.top <= b.top && a.bottom >= b.bottom;

function linkPath({ start, end, bends, far }, inFull) {
  const [from, to] = [start.box, end.box];
  const [top, bottom] = [from.y + from.height / 2, to.y - to.height / 2];
  if (far && !inFull) {
    const ring = "a2.5 2.5 0 1 0 .01 0";
    const [out, into] = [start.gate?.x ?? from.x + Math.max(0, from.width / 2 - 9), end.gate?.x ?? to.x - Math.max(0, to.width / 2 - 9)];
    return `M${out} ${top}v7${ring}M${into} ${bottom}v-7m0 -5${ring}`;
  }
  let [x, y] = [(start.gate ?? from).x, from.y + from.reach];
  let path = `M${x} ${top}V${y}`;
  const curveTo = (nextX, nextY, onTo) => {
    path += `C${x} ${(y + nextY) / 2} ${nextX} ${(y + nextY) / 2} ${nextX} ${nextY}V${onTo}`;
    [x, y] = [nextX, onTo];
  };
  for (const bend of bends) curveTo(bend.x, bend.y - bend.reach, bend.y + bend.reach);
  curveTo(end.gate?.x ?? to.x + clamp((x - to.x) / 4, -to.width / 3, to.width / 3), to.y - to.reach, bottom);
  return path;
}

// merged returns one path for each class of the items, which are a class and a piece of path.
const merged = (items) => [...Map.groupBy(items, ([kind]) => kind)].sort(([a], [b]) => a.includes("selected") - b.includes("selected"))
  .map(([kind, same]) => svg("path", { class: kind, d: [...new Set(same.map(([, path]) => path))].join("") }));

function linkElements(drawing, area) {
  const chosen = drawing.homes.get(state.selected);
  const pieces = [];
  for (const link of camera.zoom < LEAST_ZOOM_FOR_EDGES ? [] : drawing.links) {
    const [from, to, selected] = [link.start.box, link.end.box, link.ends.has(chosen)];
    const spans = Math.min(from.y, to.y) < area.bottom && Math.max(from.y, to.y) > area.top;
    if (link.far && !selected ? overlap(boundsOf(from), area) || overlap(boundsOf(to), area) : spans) {
      pieces.push([`edge ${selected ? "selected" : link.far ? "far" : link.gone ? "gone" : ""}`, linkPath(link, selected)]);
    }
  }
  return merged(pieces);
}

const classOf = (box) => ["node", box.mark, box.shape, box.id === state.selected && "selected"].filter(Boolean).join(" ");

function boxElement(box, drawing) {
  const rect = (shift) => {
    const element = svg("rect", {
      x: shift - box.width / 2, y: shift - box.height / 2, width: box.width, height: box.height, rx: box.shape && !box.group ? box.height / 2 : 6,
    });
    if (box.time) element.style.fill = heatColour(box.time / drawing.longestTime);
    return element;
  };
  const element = svg("g", { class: classOf(box), transform: `translate(${box.x} ${box.y})` },
    svg("title", {}, box.title), box.group && rect(4), rect(0),
    svg("text", { class: "op", y: box.detail ? -2 : 3.5 }, box.label),
    svg("text", { class: "detail", y: 11.5 }, box.detail));
  if (!box.group) element.dataset.node = box.id;
  return Object.assign(element, { box });
}

function frameElement(frame) {
  const { left, top } = boundsOf(frame);
  return svg("g", { class: `frame ${frame.group.kind}` }, svg("rect", { x: left, y: top, width: frame.width, height: frame.height, rx: 10 }));
}

const titleElement = (frame) => Object.assign(
  svg("text", { class: `frame-title ${frame.group.kind}`, x: boundsOf(frame).left + 9 }, svg("title", {}, `${frame.group.name}: click to fold`), frame.label),
  { box: frame });

let painted = null; // what the document holds

function paint(drawing) {
  const area = sight(2);
  const [frames, boxes] = [drawing.frames, drawing.boxes].map((list) => list.filter((box) => overlap(boundsOf(box), area)));
  const outline = (box) => `M${box.x - box.width / 2} ${box.y - box.height / 2}h${box.width}v${box.height}h${-box.width}z`;
  const titles = isDistant() ? [] : frames.map(titleElement);
  byId("scene").classList.toggle("distant", isDistant());
  fill(byId("scene"), frames.map(frameElement), linkElements(drawing, area),
    isDistant() ? merged(boxes.map((box) => [classOf(box), outline(box)])) : boxes.map((box) => boxElement(box, drawing)), titles);
  painted = { drawing, area, titles, zoom: camera.zoom, selected: state.selected };
}

// keepInSight lets the middle of the window go no further than the graph's border.
function keepInSight(drawing) {
  camera.x = clamp(camera.x, -drawing.width / 2, drawing.width / 2);
  camera.y = clamp(camera.y, 0, drawing.height);
}

function drawGraph() {
  const drawing = drawingOf(state.stage);
  keepInSight(drawing);
  const area = sight();
  if (painted?.drawing !== drawing || painted.zoom !== camera.zoom || painted.selected !== state.selected || !encloses(painted.area, area)) {
    paint(drawing);
  }
  for (const title of painted.titles) { // it stays in sight while its frame is, below those of the frames around it
    const { top, bottom } = boundsOf(title.box);
    title.setAttribute("y", Math.max(top + 17, Math.min(area.top + 17 * title.box.depth, bottom - 8)));
  }
  byId("scene").setAttribute("transform", `scale(${camera.zoom}) translate(${-area.left} ${-area.top})`);
  drawOverview(drawing, area);
}

// drawOverview shows the whole height of the graph: times as bars, and a column for each kind of mark.
function drawOverview(drawing, area) {
  const context = canvasContext(byId("overview"));
  const { clientWidth: width, clientHeight: height } = byId("overview");
  const scale = height / drawing.height;
  const thickness = clamp(BOX_HEIGHT * scale, 1.5, 8);
  context.fillStyle = "#1f62d020";
  context.fillRect(0, area.top * scale, width, Math.max(4, (area.bottom - area.top) * scale));
  drawing.strip ??= drawing.boxes.filter((box) => box.time || box.mark);
  const columns = [...new Set(drawing.strip.map((box) => box.mark))].filter(Boolean);
  for (const box of drawing.strip) {
    const y = box.y * scale - thickness / 2;
    if (box.time) {
      context.fillStyle = "#f0793c";
      context.fillRect(width - 2, y, (-(width - 4) * box.time) / drawing.longestTime, thickness);
    }
    if (box.mark) {
      context.fillStyle = MARKS[box.mark].colour;
      context.fillRect(2 + columns.indexOf(box.mark) * 6, y, 5, thickness);
    }
  }
}

let framePending = false;
function moveCamera(change) {
  Object.assign(camera, change);
  keepInSight(drawingOf(state.stage));
  if (framePending) return;
  framePending = true;
  requestAnimationFrame(() => {
    framePending = false;
    drawGraph();
  });
}

function fittingZoom() {
  const [{ width, height }, graph] = [drawingOf(state.stage), byId("graph")];
  return clamp(Math.min(graph.clientWidth / width, graph.clientHeight / height) * 0.98, 1e-6, 1);
}

// zoomBy keeps still the point that is dx and dy pixels from the middle.
function zoomBy(factor, dx = 0, dy = 0) {
  const zoom = clamp(camera.zoom * factor, Math.min(0.2, fittingZoom()), MOST_ZOOM);
  const shift = 1 / camera.zoom - 1 / zoom;
  moveCamera({ zoom, x: camera.x + dx * shift, y: camera.y + dy * shift });
}

function fit() {
  Object.assign(camera, { x: 0, y: drawingOf(state.stage).height / 2, zoom: fittingZoom() });
  drawGraph();
}

function reset() {
  const { boxes } = drawingOf(state.stage);
  camera.zoom = 1;
  if (boxes.length > 0) lookAt(topmost(boxes));
  drawGraph();
}

// lookAt centres a box at a size that can be read, but leaves no more space beside the graph than it must.
function lookAt(box) {
  if (isDistant()) camera.zoom = 1;
  const [{ width, height }, area] = [drawingOf(state.stage), sight()];
  const [spareX, spareY] = [width - area.right + area.left, height - area.bottom + area.top].map((spare) => Math.max(0, spare / 2));
  camera.x = clamp(box.x, -spareX, spareX);
  camera.y = clamp(box.y, height / 2 - spareY, height / 2 + spareY);
}
