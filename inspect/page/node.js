// The side panel for one node.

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

function runRows(id) {
  const [step, at] = [stepOf(id), stepIndex[id]];
  const memory = (buffer) => ({
    arena: `${byteSize(buffer.bytes)} at ${whole(buffer.offset)}, to step ${buffer.last_step}`,
    own: `${byteSize(buffer.bytes)} of its own, to step ${buffer.last_step}`,
    alias: "a view of its operand",
  })[buffer.storage];
  return [
    ["Kernel", `${step.device} ${step.kernel}`],
    ["Layout", step.layout],
    ["Time", step.own_ms && timing(step.own_ms)],
    ["With subgraphs", latestView[id].yields && step.ms && duration(step.ms)],
    ["FLOPs", step.flops && amount(step.flops)],
    ...(step.buffers ?? []).map((buffer) => [buffer.value ? "Result" : "Scratch", memory(buffer)]),
    ["Alive", action(`${byteSize(report.memory.live_bytes[at])} at this step`, () => showStep(at))],
  ].filter(([, value]) => value);
}

// storyOf returns the events of a node, of its earlier forms, and of each heir from when it took over.
function storyOf(id) {
  const involved = new Set([id]);
  for (const each of involved) nodes[each].parents?.filter((p) => nodes[p].name === nodes[id].name).forEach((p) => involved.add(p));
  const line = new Set(involved);
  for (const each of line) nodes[each].events?.forEach((event) => event.into?.forEach((heir) => line.add(heir)));
  const first = Math.min(...involved);
  const events = [...line].flatMap((each) => (nodes[each].events ?? []).map((event) => ({ ...event, id: each })));
  return events.sort((a, b) => a.clock - b.clock).filter((event) => {
    if (!involved.has(event.id) || event.made && event.id !== first) return false;
    event.into?.forEach((heir) => involved.add(heir));
    return true;
  });
}

function nodePanel(id) {
  const node = nodes[id];
  const shown = shownViews(state.stage);
  const view = shown.find((each) => each.node === id);
  const readers = shown.filter((each) => each.in?.some(({ from }) => from === id)).map((each) => each.node);
  const step = stepOf(id);
  const origins = (node.origins ?? ancestors(id, 1).sort((a, b) => a - b)).filter((origin, _, all) => origin !== id || all.length > 1);
  const eventLine = (event) => paragraph(
    action(stages[event.stage].pass, () => go(event.stage, isShown(event.id, event.stage) ? event.id : NONE)),
    " ", faint(event.rule), html("br"), nodes[event.id].name !== node.name && `${nodes[event.id].name}: `, event.text);
  return [
    closeButton(),
    html("h2", {}, node.op),
    paragraph(node.name),
    view.owner !== NONE && paragraph(faint("in a subgraph of "), link(view.owner), faint(`, its ${view.branch}`)),
    node.unsupported && html("p", { className: "problem" }, "Kiln does not have this operator."),
    findingOf.has(id) && html("p", { className: "notice" }, html("b", {}, `${MARKS[findingOf.get(id).kind].title}. `), step.fallback),
    node.removed && section("Nothing runs for it", [paragraph(node.removed)]),
    section("Runs as", paged((node.runsAs ?? []).filter((end) => end !== id), (end) => nodeLine(end, "", RUNNING))),
    step && section(`Step ${stepIndex[id]}`, table("", runRows(id))),
    step?.note && paragraph(`Its kernel ${step.note}.`),
    step?.alone && section("Why it runs alone", [paragraph(step.alone)]),
    section(view.formulaFrom ? "Epilogue, on the result x0" : "Formula",
      view.formula && [html("pre", {}, view.formula.split("; ").map((line) => html("div", {}, line)))]),
    section("Made of the file's nodes", paged(origins, (origin) => nodeLine(origin, "", 0))),
    section("History", paged(storyOf(id), eventLine)),
    section("Inputs", table("operands", operandRows(view))),
    section("Outputs", paged((view.out ?? []).filter((out) => out.type), (out) => paragraph(out.name, html("br"), code(out.type)))),
    section("Attributes", table("", (view.attrs ?? []).map(([name, value]) => [name, code(clip(value, 300))]))),
    section("Read by", paged(readers, nodeLine)),
  ];
}
