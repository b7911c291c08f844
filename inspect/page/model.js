// The report's data, what each stage shows of it, and helpers that put it on the page as text.

const { report, history: { nodes, views, stages }, steps: stepIndex, profiled } =
  JSON.parse(document.getElementById("data").textContent);
const NONE = -1;

// Stage 0 is the file, stage k follows pass k, and one more shows the last graph as it runs.
const RUNNING = stages.length;
const state = { stage: 0, selected: NONE };

const viewsAt = (stage) => stages[Math.min(stage, RUNNING - 1)].views.map((at) => views[at]);
const stepOf = (id) => report.placement[stepIndex[id]];
const nodeOfStep = [];
for (const [id, at] of Object.entries(stepIndex)) nodeOfStep[at] = Number(id);

const latestView = [];
for (const view of views) latestView[view.node] = view;

// A node with subgraphs is timed with them, so only the others add up to a run.
const ownTime = (id) => (latestView[id].yields ? 0 : stepOf(id)?.ms ?? 0);
const totalTime = nodeOfStep.reduce((sum, id) => sum + ownTime(id), 0);
const longestTime = nodeOfStep.reduce((most, id) => Math.max(most, ownTime(id)), 0);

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

const MARKS = {
  removed: { label: "removed", colour: "#d43b3b" },
  absorbed: { label: "replaced", colour: "#e0a21b" },
  fused: { label: "fused", colour: "#7a45d6" },
  added: { label: "added", colour: "#1f9a4b" },
  declined: { label: "declined", colour: "#0e8aa5" },
  fallback: { label: "on a fallback kernel", colour: "#d43b3b" },
  unsupported: { label: "unsupported", colour: "#d43b3b" },
};

function markOf(id, stage) {
  const node = nodes[id];
  if (node.unsupported) return "unsupported";
  if (stage === RUNNING) return stepOf(id)?.fallback ? "fallback" : "";
  const events = node.events?.filter((event) => event.stage === stage) ?? [];
  if (stage === 0 || node.port && node.died !== stage) return "";
  if (node.died === stage) return events.some((event) => event.into) ? "absorbed" : "removed";
  if (node.born === stage) return ancestors(id, stage).length > 1 ? "fused" : "added";
  return events.some((event) => event.declined) ? "declined" : "";
}

function heatColour(id) {
  const heat = Math.sqrt(Math.min(1, (stepOf(id)?.ms ?? 0) / (longestTime || 1)));
  return `hsl(${45 - 37 * heat} 100% ${97 - 33 * heat}%)`;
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
const shortOp = (op) => op.replace(/^ai\.kiln\./, "");

function scaled(x, step, units) {
  let unit = 0;
  for (; x >= step && unit < units.length - 1; unit++) x /= step;
  return `${Number(x.toPrecision(3))} ${units[unit]}`.trim();
}
const amount = (x) => scaled(x, 1000, ["", "k", "M", "G", "T", "P"]);
const byteSize = (x) => scaled(x, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const duration = (ms) => scaled(ms * 1000, 1000, ["µs", "ms", "s"]);
const share = (ms) => `${((100 * ms) / (totalTime || 1)).toFixed(1)}%`;

// canvasContext clears a canvas, and returns a context that draws in CSS pixels.
function canvasContext(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}
