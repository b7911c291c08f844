// Turns a stage into boxes, frames and links with their places. Each frame is laid out by itself, and
// is then one large box in the frame around it. An edge passes a frame's border at a gate.

const BOX_HEIGHT = 36;
const FRAME = { side: 16, title: 26, foot: 14 };

const widthOf = (label, detail) => Math.max(label.length * 8.2, detail.length * 6, 36) + 16;

function nodeBox(view, stage) {
  const id = view.node;
  const node = nodes[id];
  const minor = node.op === "Constant";
  const result = (node.port === "output" ? view.in : view.out)?.[0];
  const type = result?.type.replace(/^float32(?=\[.+\])/, "") ?? "";
  const epilogue = view.formulaFrom ? " + f(x)" : "";
  const label = clip(printable(node.port ? node.name : minor ? result?.contents || type : shortOp(node.op) + epilogue), minor ? 14 : 26);
  const time = stage === RUNNING ? ownTime(id) : 0;
  const detail = minor ? "" : clip(printable(time ? timing(time) : type), 26);
  const [width, height] = minor ? [label.length * 6.4 + 14, 18] : [widthOf(label, detail), BOX_HEIGHT];
  return { id, title: node.name, label, detail, width, height, time, mark: marksAt(stage).get(id), shape: minor ? "minor" : node.port && "port" };
}

function foldedBox(group, stage) {
  const marks = group.members.map((id) => marksAt(stage).get(id));
  const mark = Object.keys(MARKS).find((each) => marks.includes(each));
  const time = stage === RUNNING ? timeOf(group.members) : 0;
  const label = `▸ ${clip(printable(group.label), 32)}`;
  const size = plural(group.members.filter((id) => nodes[id].died !== stage && !nodes[id].port).length, "node");
  const detail = `${size}${time ? ` · ${timing(time)}` : mark ? ` · ${marks.filter((each) => each === mark).length} ${MARKS[mark].label}` : ""}`;
  const width = Math.max(150, widthOf(label, detail));
  return { group, title: `${group.name}: click to unfold`, label, detail, width, height: BOX_HEIGHT + 4, time, mark, shape: "folded" };
}

// nest puts a box for each node or folded group into its frame, and returns the box of each node.
function nest(root, stage) {
  const [homes, ofGroup] = [new Map(), new Map()];
  for (const view of shownViews(stage)) {
    let place = root;
    for (const group of groupsAt(stage).get(view.node)) {
      if (!ofGroup.has(group)) ofGroup.set(group, adopt(place, isFolded(group) ? foldedBox(group, stage) : newFrame(group)));
      place = ofGroup.get(group);
      if (!place.children) break;
    }
    homes.set(view.node, place.children ? adopt(place, nodeBox(view, stage)) : place);
  }
  return homes;
}

const newFrame = (group) => ({ group, depth: 0, children: [], wires: new Map(), gates: new Map() });

let serials = 0;
function adopt(frame, box) {
  frame.children.push(Object.assign(box, { frame, depth: frame.depth + 1, serial: ++serials, sources: [] }));
  return box;
}

// connect draws an edge as a link in each frame on its way.
function connect(from, to, gone) {
  const gateOf = (frame, gate) => {
    if (!frame.gates.has(from)) frame.gates.set(from, adopt(frame, { gate, width: 2, height: 0 }));
    return frame.gates.get(from);
  };
  const link = (start, end) => {
    const links = start.box.frame.wires;
    const key = `${(start.gate ?? start.box).serial} ${(end.gate ?? end.box).serial}`;
    if (!links.has(key)) links.set(key, { start, end, gone, ends: new Set() });
    links.get(key).ends.add(from).add(to);
    end.box.sources.push(start.box);
  };
  let [start, end] = [{ box: from }, { box: to }];
  while (start.box.frame !== end.box.frame) {
    if (start.box.depth >= end.box.depth) {
      const gate = gateOf(start.box.frame, "exit");
      link(start, { box: gate });
      start = { box: gate.frame, gate };
    } else {
      const gate = gateOf(end.box.frame, "entry");
      link({ box: gate }, end);
      end = { box: gate.frame, gate };
    }
  }
  link(start, end);
}

// measure lays out a frame and those in it, each around its own origin.
function measure(frame) {
  for (const box of frame.children) {
    if (box.children) measure(box);
    box.sources = [...new Set(box.sources)];
  }
  const { items, edges, height } = layOut(frame.children);
  const routes = new Map(edges.map((edge) => [`${edge.from.serial} ${edge.to.serial}`, edge]));
  for (const link of frame.wires.values()) { // folding can close a cycle, of which one link has no route
    const { far, bends } = routes.get(`${link.start.box.serial} ${link.end.box.serial}`) ?? { far: true, bends: [] };
    Object.assign(link, { far, bends });
  }
  const left = items.reduce((x, item) => Math.min(x, item.x - item.width / 2), items[0]?.x ?? 0);
  const right = items.reduce((x, item) => Math.max(x, item.x + item.width / 2), left);
  const has = (gate) => frame.children.some((box) => box.gate === gate);
  const [above, below] = [has("entry") ? FRAME.title + 6 - ROW_GAP : FRAME.title, has("exit") ? 0 : FRAME.foot];
  frame.label = frame.group ? `▾ ${clip(printable(frame.group.label), 32)}` : "";
  frame.width = Math.max(right - left + 2 * FRAME.side, widthOf(frame.label, ""));
  frame.height = above + height + below;
  frame.contents = { items, x: -(left + right) / 2, y: above - frame.height / 2 };
}

// settle moves what is in a frame to where the frame is, and adds it to the drawing.
function settle(frame, drawing) {
  for (const item of frame.contents.items) {
    item.x += frame.x + frame.contents.x;
    item.y += frame.y + frame.contents.y;
    if (item.gate === "entry") item.y = frame.y - frame.height / 2;
  }
  for (const box of frame.children.filter((each) => !each.gate)) {
    (box.children ? drawing.frames : drawing.boxes).push(box);
    if (box.children) settle(box, drawing);
  }
  for (const link of frame.wires.values()) drawing.links.push(link);
}

function arrange(stage) {
  const root = newFrame();
  const homes = nest(root, stage);
  const join = (view, wanted) => {
    for (const maker of new Set([...(view.in ?? []).map((operand) => operand.from), ...(view.yields ?? [])])) {
      const [from, to] = [homes.get(maker), homes.get(view.node)];
      if (!from || !to || from === to || !wanted(maker)) continue;
      connect(from, to, [from, to].some((box) => nodes[box.id]?.died === stage));
    }
  };
  for (const view of shownViews(stage)) join(view, () => true);
  // A node that stays also keeps its edges from those that went.
  for (const view of stage > 0 ? viewsAt(stage - 1) : []) join(view, (maker) => nodes[maker].died === stage);
  measure(root);
  const drawing = { homes, boxes: [], frames: [], links: [], width: root.width, height: root.height };
  settle(Object.assign(root, { x: 0, y: root.height / 2 }), drawing);
  drawing.longestTime = drawing.boxes.reduce((most, box) => Math.max(most, box.time), 0);
  return drawing;
}

// drawingOf keeps each stage's drawing until the folding changes.
let drawingOf = remembered(arrange);

function setFolded(groups, folded) {
  for (const group of groups) folding.chosen.set(group.key, folded);
  drawingOf = remembered(arrange);
}
