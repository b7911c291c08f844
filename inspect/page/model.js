// The report's data, what each stage shows of it, and helpers that put it on the page as text.

const { report, history: { nodes, views, stages }, steps: stepIndex, profiled } =
  JSON.parse(document.getElementById("data").textContent);
const NONE = -1;

// Stage 0 is the file, stage k follows pass k, and one more shows the last graph as it runs.
const RUNNING = stages.length;
const state = { stage: 0, selected: NONE, step: NONE }; // the step is one whose memory is listed

const viewsAt = (stage) => stages[Math.min(stage, RUNNING - 1)].views.map((at) => views[at]);
const stepOf = (id) => report.placement[stepIndex[id]];
const nodeOfStep = [];
for (const [id, at] of Object.entries(stepIndex)) nodeOfStep[at] = Number(id);

const latestView = [];
for (const view of views) latestView[view.node] = view;

const ownTime = (id) => stepOf(id)?.own_ms ?? 0;
const timeOf = (ids) => ids.reduce((sum, id) => sum + ownTime(id), 0);
const totalTime = timeOf(nodeOfStep);

const findingOf = new Map(report.findings.flatMap((finding) => finding.steps.map((step) => [nodeOfStep[step], finding])));

// A pass's stage also shows the nodes that it removed. One that lived only within a pass is in none.
const isShown = (id, stage) =>
  latestView[id] !== undefined && nodes[id].born <= stage && (nodes[id].died === NONE || nodes[id].died >= stage);

function shownViews(stage) {
  const gone = stage > 0 ? viewsAt(stage - 1).filter((view) => nodes[view.node].died === stage) : [];
  return [...viewsAt(stage), ...gone];
}

// ancestors returns the nodes from before a stage that went into a node.
function ancestors(id, stage) {
  const found = new Set([id]);
  for (const each of found) {
    if (nodes[each].born >= stage) nodes[each].parents?.forEach((parent) => found.add(parent));
  }
  return [...found].filter((each) => nodes[each].born < stage);
}

// A folded block takes the first of these that any of its nodes has.
const MARKS = {
  unsupported: { label: "unsupported", colour: "#d43b3b" },
  reference: { label: "on a reference kernel", title: "Reference kernel", colour: "#d43b3b" },
  fallback: { label: "on a fallback", title: "Fallback", colour: "#d43b3b" },
  "layout-copy": { label: "copying a layout", title: "Layout copy", colour: "#7a45d6" },
  "missed-fusion": { label: "missed a fusion", title: "Missed fusion", colour: "#0e8aa5" },
  fused: { label: "fused", title: "Fused", colour: "#7a45d6" },
  added: { label: "added", title: "Added", colour: "#1f9a4b" },
  declined: { label: "declined", title: "Declined", colour: "#0e8aa5" },
  removed: { label: "removed", title: "Removed", colour: "#d43b3b" },
  absorbed: { label: "replaced", title: "Replaced", colour: "#e0a21b" },
};

const eventsAt = (id, stage) => nodes[id].events?.filter((event) => event.stage === stage) ?? [];

function markOf(id, stage) {
  const node = nodes[id];
  if (node.unsupported) return "unsupported";
  if (stage === RUNNING) return findingOf.get(id)?.kind ?? "";
  if (stage === 0 || node.port && node.died !== stage) return "";
  if (node.died === stage) return eventsAt(id, stage).at(-1)?.into ? "absorbed" : "removed";
  if (node.born === stage) return ancestors(id, stage).length > 1 ? "fused" : "added";
  return eventsAt(id, stage).some((event) => event.declined) ? "declined" : "";
}

// remembered makes a function of one argument compute each result once.
function remembered(compute) {
  const results = new Map();
  return (key) => (results.has(key) ? results : results.set(key, compute(key))).get(key);
}

// marksAt returns the mark of each node that has one, in the order of the graph.
const marksAt = remembered((stage) =>
  new Map(shownViews(stage).map(({ node }) => [node, markOf(node, stage)]).filter(([, mark]) => mark)));

function heatColour(part) {
  const heat = Math.sqrt(Math.min(1, part));
  return `hsl(${45 - 37 * heat} 100% ${97 - 27 * heat}%)`;
}

// printable spells out the characters that would hide, or reorder the text around them.
const printable = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

// fill is the only way that anything enters the page: a string becomes a text node.
function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) fragment.append(child);
    else if (child || child === 0) fragment.append(printable(child));
  }
  element.replaceChildren(fragment);
  return element;
}

const html = (tag, properties, ...children) => fill(Object.assign(document.createElement(tag), properties), children);

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

const byId = (id) => document.getElementById(id);
const faint = (...text) => html("span", { className: "faint" }, text);
const whole = (n) => n.toLocaleString("en");
const plural = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const clamp = (x, least, most) => Math.max(least, Math.min(most, x));
const shortOp = (op) => op.replace(/^ai\.kiln\./, "");

function scaled(x, step, units) {
  let unit = 0;
  for (; x >= step && unit < units.length - 1; unit++) x /= step;
  return `${Number(x.toPrecision(x < 999.5 ? 3 : 4))} ${units[unit]}`.trim();
}
const amount = (x) => scaled(x, 1000, ["", "k", "M", "G", "T", "P"]);
const byteSize = (x) => scaled(x, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const duration = (ms) => scaled(ms * 1000, 1000, ["µs", "ms", "s"]);
const share = (ms) => `${((100 * ms) / (totalTime || 1)).toFixed(1)}%`;
const timing = (ms) => `${duration(ms)} · ${share(ms)}`;
const atLeast = (text, census = report.after) => (census.incomplete ? `≥ ${text}` : text);
const peakSize = atLeast(byteSize(report.memory.peak_bytes), report.memory);

// paged shows the first of some items, and buttons that show more.
function paged(items, show, first = 40, from = 0) {
  const next = from + first;
  const rest = items.length - next;
  const button = (text, count) => html("button", {
    onclick: () => {
      const added = paged(items, show, count, next).flat(Infinity).filter(Boolean);
      more.replaceWith(...added);
      (added[0].querySelector("button") ?? added[0]).focus();
    },
  }, text);
  const more = rest > 0 && html("p", { className: "more" },
    rest > 100 && [button("Show 100 more", 100), " · "], button(rest > 100 ? `Show all ${whole(items.length)}` : `Show ${rest} more`, rest));
  return [...items.slice(from, next).map((item) => show(item)), ...(more ? [more] : [])];
}

// canvasContext clears a canvas, and returns a context that draws in CSS pixels.
function canvasContext(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

// onArrows returns a handler of keys that gives the direction of an arrow to move, and keeps it from
// doing anything else.
function onArrows(move) {
  const directions = new Map([["ArrowLeft", [-1, 0]], ["ArrowRight", [1, 0]], ["ArrowUp", [0, -1]], ["ArrowDown", [0, 1]]]);
  return (event) => {
    if (!directions.has(event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    move(...directions.get(event.key));
  };
}
