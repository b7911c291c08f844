// Charts the live bytes over the schedule, with the peak and the size of the arena.

const showStep = (step) => go(RUNNING, nodeOfStep[step], step);
const showPeak = () => nodeOfStep.length > 0 && showStep(report.memory.peak_step);

const ownBytes = report.placement.map(() => 0); // the part of the live bytes that is outside the arena
for (const tensor of report.memory.tensors.filter(({ storage }) => storage === "own")) {
  for (let step = tensor.first_step; step <= tensor.last_step; step++) ownBytes[step] += tensor.bytes;
}

// drawMemory marks the step under the pointer, or else that of the selected node.
function drawMemory(marked = stepIndex[state.selected]) {
  if (nodeOfStep.length === 0) return;
  const { live_bytes: live, peak_bytes: peak, peak_step: peakStep } = report.memory;
  const arena = report.after.arena_bytes;
  const context = canvasContext(byId("memory-chart"));
  const { clientWidth: width, clientHeight: height } = byId("memory-chart");
  const x = (step) => (step * width) / live.length;
  const y = (bytes) => height - (bytes * (height - 17)) / (Math.max(peak, arena) || 1);
  const fillUnder = (bytesAt, colour) => {
    context.beginPath();
    context.moveTo(0, height);
    live.forEach((_, step) => [step, step + 1].forEach((at) => context.lineTo(x(at), y(bytesAt(step)))));
    context.lineTo(width, height);
    context.fillStyle = colour;
    context.fill();
  };
  const column = (step, top, colour, least = 2) => {
    context.fillStyle = colour;
    context.fillRect(Math.min(x(step), width - least), top, Math.max(least, x(1)), height);
  };
  const label = (text, at, baseline, colour) => {
    const half = context.measureText(text).width / 2;
    const left = clamp(at, half + 2, width - half - 2) - half;
    context.fillStyle = colour;
    context.fillText(text, left, baseline);
  };
  report.placement.forEach((step, at) => step.segment || column(at, 0, "#eceef2", 0));
  fillUnder((step) => live[step], "#6f97d8");
  fillUnder((step) => live[step] - ownBytes[step], "#b5ccf0");
  column(peakStep, y(peak), "#e8703ab0");
  if (marked !== undefined) column(marked, 0, "#1f243038");
  context.font = "11px system-ui, sans-serif";
  label(`▾ peak ${peakSize}`, x(peakStep + 0.5) + context.measureText(` peak ${peakSize}`).width / 2, 12, "#c2410c");
  if (arena > 0) {
    label(`┄ arena ${atLeast(byteSize(arena))}`, peakStep < live.length / 2 ? width : 0, 12, "#3c4455");
    context.strokeStyle = "#5a6275";
    context.setLineDash([4, 3]);
    context.stroke(new Path2D(`M0 ${Math.round(y(arena)) + 0.5}H${width}`));
  }
  const sizes = Object.entries(report.dims).map(([name, size]) => `${name}=${size}${report.assumed_dims.includes(name) ? " (assumed)" : ""}`);
  const hint = report.after.incomplete ? ["--profile shows more"] : [];
  fill(byId("memory-caption"), marked === undefined
    ? [html("b", {}, `Live memory peaks at ${peakSize}`), faint([` over ${plural(live.length, "step")}`, ...hint, ...sizes].join(" · "))]
    : [html("b", {}, `${byteSize(live[marked])} alive`), ` at step ${marked} · `, faint(report.placement[marked].node)]);
}

function connectMemory() {
  const chart = byId("memory-chart");
  const within = (step) => clamp(step, 0, nodeOfStep.length - 1);
  const stepUnder = (event) => within(Math.floor(((event.clientX - chart.getBoundingClientRect().left) / chart.clientWidth) * nodeOfStep.length));
  byId("memory").hidden = nodeOfStep.length === 0;
  byId("peak").onclick = showPeak;
  chart.onpointermove = (event) => drawMemory(stepUnder(event));
  chart.onpointerleave = () => drawMemory();
  chart.onclick = (event) => showStep(stepUnder(event));
  chart.onkeydown = onArrows((dx) => dx !== 0 && showStep(within((stepIndex[state.selected] ?? 0) + dx)));
}
