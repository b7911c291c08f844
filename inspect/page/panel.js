// The side panel: the model, a pass, or the selected node.

const MOST_LISTED = 40;

const paragraph = (...text) => html("p", {}, text);
const code = (text) => html("code", {}, text);
const section = (title, content) => content?.length > 0 && [html("h3", {}, title), content];
const table = (className, rows) =>
  rows.length > 0 ? [html("table", { className }, rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell)))))] : [];

function limited(items, show) {
  const rest = items.length - MOST_LISTED;
  return [...items.slice(0, MOST_LISTED).map((item) => show(item)), ...(rest > 0 ? [paragraph(faint(`and ${whole(rest)} more`))] : [])];
}

// stageFor returns the stage nearest to the wanted one that shows a node.
function stageFor(id, wanted) {
  const node = nodes[id];
  return Math.max(node.born, Math.min(node.died === NONE ? RUNNING : node.died, wanted));
}

function link(id, text = nodes[id].name, stage = state.stage) {
  if (!latestView[id]) return text;
  return html("button", { onclick: () => go(stageFor(id, stage), id) }, text);
}

const nodeLine = (id, note) =>
  html("p", { className: "brief", title: printable(nodes[id].name) }, clip(shortOp(nodes[id].op), 26),
    link(id, html("bdi", { dir: "ltr" }, nodes[id].name)), note && html("span", {}, note));

function costRows() {
  const bound = (census, text) => (census.incomplete ? `≥ ${text}` : text);
  const rows = [
    ["Nodes", (census) => whole(census.nodes)],
    ["Parameters", (census) => amount(census.parameters)],
    ["FLOPs", (census) => bound(census, amount(census.flops))],
    ["Arena", (census) => bound(census, byteSize(census.arena_bytes))],
  ].map(([title, cell]) => [title, cell(report.before), cell(report.after)]);
  return [["", faint("before"), faint("after")], ...rows];
}

function modelPanel() {
  const ports = (list) => limited(list, (port) => paragraph(port.name, " ", code(port.type)));
  const count = (census, op) => (Object.hasOwn(census.ops, op) ? whole(census.ops[op]) : "");
  const kinds = [...new Set([...Object.keys(report.before.ops), ...Object.keys(report.after.ops)])].sort();
  const dims = Object.entries(report.dims).map(([name, size]) => `${name}=${size}`).join(", ");
  const slowest = profiled && state.stage === RUNNING ? nodeOfStep.toSorted((a, b) => ownTime(b) - ownTime(a)).slice(0, 8) : [];
  return [
    html("h2", {}, state.stage === 0 ? "The file" : "As it runs"),
    paragraph(faint([report.producer, ...Object.entries(report.opsets).map((opset) => opset.join(" "))].filter(Boolean).join(" · "))),
    section("Unsupported operators", report.unsupported.map((op) => html("p", { className: "problem" }, op))),
    section(dims ? `With ${dims}` : "Size", table("numbers", costRows())),
    report.after.incomplete && paragraph(faint(`Lower bounds: ${report.after.incomplete}.`)),
    section(`Slowest nodes, of ${duration(totalTime)}`, slowest.map((id) => nodeLine(id, share(ownTime(id))))),
    section("Inputs", ports(report.inputs)),
    section("Outputs", ports(report.outputs)),
    section("Metadata", limited(Object.entries(report.metadata), ([key, value]) => paragraph(faint(key), " ", clip(value, 300)))),
    section("Copies between devices", limited(report.copies, (copy) => paragraph(copy.value, faint(` ${copy.from} → ${copy.to}`)))),
    section("Operators", table("numbers", kinds.map((op) => [op, count(report.before, op), count(report.after, op)]))),
  ];
}

function passPanel() {
  const pass = report.passes[state.stage - 1];
  const { marked } = drawingOf(state.stage);
  return [
    html("h2", {}, pass.name),
    paragraph(`It ${pass.summary}.`),
    paragraph(faint(`${whole(pass.nodes_before)} → ${whole(pass.nodes_after)} nodes in ${duration(pass.ms)}`)),
    ["fused", "added", "declined", "removed", "absorbed"].map((mark) =>
      section(MARKS[mark].label.replace(/^./, (c) => c.toUpperCase()), limited(marked.filter((box) => box.mark === mark), (box) => nodeLine(box.id)))),
  ];
}

function operandRows(view) {
  const variable = (i) => {
    if (!view.formula) return i;
    if (!view.formulaFrom) return `x${i}`;
    return i < view.formulaFrom ? i : `x${i - view.formulaFrom + 1}`;
  };
  return (view.in ?? []).map((operand, i) => [
    faint(variable(i)),
    operand.type
      ? [operand.from === NONE ? operand.name : link(operand.from, operand.name), html("br"), code(`${operand.type} ${operand.contents ?? ""}`),
        operand.from === NONE && faint(" constant")]
      : faint("omitted"),
  ]);
}

function runRows(step) {
  const memory = (buffer) => ({
    arena: `${byteSize(buffer.bytes)} at ${whole(buffer.offset)}, to step ${buffer.last_step}`,
    own: `${byteSize(buffer.bytes)} of its own`,
    alias: "a view of its operand",
  })[buffer.storage];
  return [
    ["Kernel", `${step.device} ${step.kernel}`],
    ["Layout", step.layout],
    ["Time", step.ms && `${duration(step.ms)} · ${share(step.ms)}`],
    ["FLOPs", step.flops && amount(step.flops)],
    ...(step.buffers ?? []).map((buffer) => [buffer.value ? "Result" : "Scratch", memory(buffer)]),
  ].filter(([, value]) => value);
}

// storyOf returns the events of a node, of its earlier forms, and of the nodes that took over its work.
function storyOf(id) {
  const earlier = new Set([id]);
  for (const each of earlier) nodes[each].parents?.filter((p) => nodes[p].name === nodes[id].name).forEach((p) => earlier.add(p));
  const later = new Set([id]);
  for (const each of later) nodes[each].events?.forEach((event) => event.into?.forEach((heir) => later.add(heir)));
  const line = new Set([...earlier, ...later]);
  const events = [...line].flatMap((each) => {
    const continues = nodes[each].parents?.some((parent) => line.has(parent));
    return (nodes[each].events ?? []).slice(continues ? 1 : 0).map((event) => ({ ...event, id: each }));
  });
  return { events: events.sort((a, b) => a.clock - b.clock), ends: [...later].filter((each) => nodes[each].died === NONE) };
}

function nodePanel(id) {
  const node = nodes[id];
  const { view, readers } = drawingOf(state.stage).boxes.get(id);
  const step = stepOf(id);
  const { events, ends } = storyOf(id);
  const origins = node.born > 0 ? ancestors(id, 1).sort((a, b) => a - b) : [];
  return [
    html("h2", {}, node.op),
    paragraph(node.name),
    view.owner !== NONE && paragraph(faint("in a subgraph of "), link(view.owner)),
    node.unsupported && html("p", { className: "problem" }, "Kiln does not have this operator."),
    section(view.formulaFrom ? "Epilogue, on the result x0" : "Formula",
      view.formula && [html("pre", {}, view.formula.split("; ").map((line) => html("div", {}, line)))]),
    section("History", limited(events, (event) => paragraph(
      html("button", { onclick: () => go(event.stage, isShown(event.id, event.stage) ? event.id : NONE) }, stages[event.stage].pass),
      " ", faint(event.rule), html("br"), nodes[event.id].name !== node.name && `${nodes[event.id].name}: `, event.text))),
    section("Ends as", limited(ends.filter((end) => end !== id), nodeLine)),
    step && section(`Step ${stepIndex[id]}`, [table("", runRows(step)), step.fallback && html("p", { className: "problem" }, step.fallback)]),
    section("Inputs", table("operands", operandRows(view))),
    section("Outputs", limited((view.out ?? []).filter((out) => out.type), (out) => paragraph(out.name, html("br"), code(out.type)))),
    section("Attributes", table("", (view.attrs ?? []).map(([name, value]) => [name, code(clip(value, 300))]))),
    section("Read by", limited(readers, (reader) => nodeLine(reader.id))),
    section("Made of the file's nodes", limited(origins, nodeLine)),
  ];
}

function drawPanel() {
  const isPass = state.stage > 0 && state.stage < RUNNING;
  fill(byId("panel"), state.selected !== NONE ? nodePanel(state.selected) : isPass ? passPanel() : modelPanel());
  byId("panel").scrollTop = 0;
}
