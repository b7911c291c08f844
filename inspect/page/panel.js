// The side panel for the model, a pass, or the memory of a step.

const paragraph = (...text) => html("p", {}, text);
const code = (text) => html("code", {}, text);
const section = (title, content) => content?.length > 0 && [html("h3", {}, title), content];
const table = (className, rows) =>
  rows.length > 0 ? [html("table", { className }, rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell)))))] : [];
const action = (text, onclick) => html("button", { onclick }, text);
const closeButton = () => html("button", { className: "close", title: "Close (Escape)", onclick: () => go(state.stage, NONE) }, "✕");

function bar(part) {
  const element = html("div", { className: "bar" });
  element.style.width = `${100 * (part || 0)}%`;
  return element;
}

// stageFor returns the stage nearest to the wanted one that shows a node.
function stageFor(id, wanted) {
  const node = nodes[id];
  return clamp(wanted, node.born, node.died === NONE ? RUNNING : node.died);
}

function link(id, text = nodes[id].name, stage = state.stage) {
  return latestView[id] ? action(text, () => go(stageFor(id, stage), id)) : text;
}

// briefName leaves out the scopes around a node's block, and what a pass added to make the name unique.
function briefName(id) {
  const { name, born } = nodes[id];
  const [block] = blocksOf(id);
  const own = born > 0 ? name.replace(/(.)\/\w+\.\d+$/, "$1") : name;
  return block ? html("span", { className: "scoped" }, own.slice(block.lastIndexOf("/") + 1)) : html("bdi", { dir: "ltr" }, own);
}

const nodeLine = (id, note, stage) =>
  html("p", { className: "brief", title: printable(nodes[id].name) }, clip(shortOp(nodes[id].op), 26),
    link(id, briefName(id), stage), note && html("span", {}, note));

function costRows() {
  const rows = [
    ["Nodes", (census) => whole(census.nodes)],
    ["Parameters", (census) => amount(census.parameters)],
    ["FLOPs", (census) => atLeast(amount(census.flops), census)],
    ["Arena", (census) => atLeast(byteSize(census.arena_bytes), census)],
  ].map(([title, cell]) => [title, cell(report.before), cell(report.after)]);
  if (report.error) return rows.slice(0, 2).map((row) => row.slice(0, 2));
  const peak = action(peakSize, showPeak);
  return [["", faint("the file"), faint("as it runs")], ...rows, ...(nodeOfStep.length > 0 ? [["Peak of live bytes", "", peak]] : [])];
}

function assumptions() {
  const names = report.assumed_dims;
  return names.length > 0 && !report.error && html("p", { className: "notice assumed" },
    `Sizes assume ${names.map((name) => `${name}=1`).join(", ")}. Give real ones with `, code(`--dim ${names.map((name) => `${name}=N`).join(",")}`));
}

function findingCard(finding) {
  const ids = finding.steps.map((step) => nodeOfStep[step]);
  const line = (id) => nodeLine(id, profiled && ids.length > 1 && duration(ownTime(id)), RUNNING);
  const cost = [finding.flops && `${amount(finding.flops)} FLOPs`, finding.bytes && `${byteSize(finding.bytes)} written`].filter(Boolean).join(" · ");
  const card = html("div", { className: "finding" },
    html("p", { className: "brief" }, html("b", {}, MARKS[finding.kind].title), html("span", {}, profiled ? timing(finding.ms ?? 0) : cost)),
    line(ids[0]),
    ids.length > 1 && html("details", {}, html("summary", {}, `and ${whole(ids.length - 1)} more like it`), paged(ids.slice(1), line)),
    paragraph(faint(finding.reason)));
  card.style.setProperty("--tint", MARKS[finding.kind].colour);
  return card;
}

function slowestNodes() {
  const slowest = nodeOfStep.filter(ownTime).sort((a, b) => ownTime(b) - ownTime(a));
  return section(`Slowest nodes, of ${duration(totalTime)} a run`,
    paged(slowest, (id) => html("div", { className: "slow" }, nodeLine(id, timing(ownTime(id))), bar(ownTime(id) / ownTime(slowest[0]))), 8));
}

function modelPanel() {
  const ports = (list) => paged(list, (port) => paragraph(port.name, " ", code(port.type)));
  const count = (census, op) => (Object.hasOwn(census.ops, op) ? whole(census.ops[op]) : "");
  const kinds = [...new Set([...Object.keys(report.before.ops), ...Object.keys(report.after.ops)])].sort();
  const dims = Object.entries(report.dims).map(([name, size]) => `${name}=${size}`).join(", ");
  const lacking = [...marksAt(0).keys()];
  return [
    html("h2", {}, state.stage === 0 ? "The file" : "As it runs"),
    paragraph(faint([report.producer, ...Object.entries(report.opsets).map((opset) => opset.join(" "))].filter(Boolean).join(" · "))),
    assumptions(),
    section("Unsupported operators", [...report.unsupported.map((op) => html("p", { className: "problem" }, op)), ...paged(lacking, nodeLine)]),
    state.stage === RUNNING && [
      report.findings.length > 0 ? section(`Findings, by ${profiled ? "time" : "estimated cost"}`, paged(report.findings, findingCard, 4))
        : section("Findings", [paragraph("No reference kernel, fallback, layout copy or missed fusion.")]),
      profiled ? slowestNodes() : paragraph(faint("Add ", code("--profile"), " for the time of each node.")),
    ],
    section(dims && !report.error ? `With ${dims}` : "Size", table("numbers", costRows())),
    report.after.incomplete && !report.error && paragraph(faint(`Lower bounds: ${report.after.incomplete}. Add `, code("--profile"), " to measure a run.")),
    section("Inputs", ports(report.inputs)),
    section("Outputs", ports(report.outputs)),
    section("Metadata", paged(Object.entries(report.metadata), ([key, value]) => paragraph(faint(key), " ", clip(value, 300)))),
    section("Copies between devices", paged(report.copies, (copy) => paragraph(copy.value, faint(` ${copy.from} → ${copy.to}`)))),
    section("Operators", table("numbers", kinds.map((op) => [op, count(report.before, op), !report.error && count(report.after, op)]))),
  ];
}

function passPanel() {
  const pass = report.passes[state.stage - 1];
  const marked = Map.groupBy(marksAt(state.stage).keys(), (id) => marksAt(state.stage).get(id));
  const refusal = ({ id, text }) => html("div", {}, nodeLine(id), paragraph(faint(text.replace(/^declined: /, ""))));
  return [
    html("h2", {}, pass.name),
    pass.summary && paragraph(pass.summary.replace(/^./, (c) => c.toUpperCase()), "."),
    paragraph(faint(`${whole(pass.nodes_before)} → ${whole(pass.nodes_after)} nodes in ${duration(pass.ms)}`)),
    marked.size === 0 && paragraph("It found nothing to do."),
    Object.entries(MARKS).map(([mark, { title }]) =>
      section(title, mark === "declined" ? paged(activity[state.stage].refusals, refusal) : paged(marked.get(mark) ?? [], nodeLine))),
  ];
}

// activity has what each stage did: whether it changed the graph, and what it declined.
const activity = stages.map(() => ({ changed: false, refusals: [] }));
nodes.forEach((node, id) => node.events?.forEach(({ stage, declined, text }) => {
  if (declined) activity[stage].refusals.push({ id, text });
  else activity[stage].changed = true;
}));

function memoryPanel(step) {
  const { memory } = report;
  const alive = memory.tensors.filter((each) => each.first_step <= step && step <= each.last_step).sort((a, b) => b.bytes - a.bytes);
  const stepLink = (at, text) => action(text, () => showStep(at));
  const entry = (tensor) => html("div", { className: "tensor" },
    nodeLine(nodeOfStep[tensor.step], html("b", {}, byteSize(tensor.bytes))),
    paragraph(code(tensor.value ? tensor.type : "scratch"), faint(` · steps ${tensor.first_step} to `), stepLink(tensor.last_step, `${tensor.last_step}`),
      tensor.storage === "own" && faint(" · outside the arena")),
    bar(tensor.bytes / alive[0].bytes));
  return [
    closeButton(),
    html("h2", {}, `${byteSize(memory.live_bytes[step])} alive at step ${step}`),
    nodeLine(nodeOfStep[step]),
    paragraph(step === memory.peak_step ? html("b", {}, "This is the peak.") : stepLink(memory.peak_step, `The peak is ${peakSize}.`),
      faint(" Weights and inputs are not counted.")),
    memory.incomplete && paragraph(faint(`A lower bound: ${memory.incomplete}.`)),
    assumptions(),
    section(plural(alive.length, "tensor"), paged(alive, entry)),
  ];
}
