// Charts the arena over the schedule. Each buffer spans the steps that need it, at its offset.

const arenaBuffers = report.placement.flatMap((step, first) =>
  (step.buffers ?? []).filter((buffer) => buffer.storage === "arena").map((buffer) => ({ ...buffer, first })));
const arenaTop = arenaBuffers.reduce((top, buffer) => Math.max(top, buffer.offset + buffer.bytes), 0);

const bytesInUse = report.placement.map(() => 0);
for (const buffer of arenaBuffers) {
  for (let step = buffer.first; step <= buffer.last_step; step++) bytesInUse[step] += buffer.bytes;
}

function stepUnder(event) {
  const steps = report.placement.length;
  return Math.max(0, Math.min(steps - 1, Math.floor((event.offsetX / event.target.clientWidth) * steps)));
}

// drawMemory marks the step under the pointer, or else that of the selected node.
function drawMemory(marked = stepIndex[state.selected]) {
  const context = canvasContext(byId("memory-chart"));
  const { clientWidth: width, clientHeight: height } = byId("memory-chart");
  const x = (step) => (step * width) / report.placement.length;
  const y = (bytes) => height - 1 - (bytes * (height - 3)) / (arenaTop || 1);
  if (marked !== undefined) {
    context.fillStyle = "#1f62d026";
    context.fillRect(x(marked), 0, Math.max(2, x(1)), height);
  }
  for (const buffer of arenaBuffers) {
    const [span, depth] = [x(buffer.last_step + 1 - buffer.first), y(0) - y(buffer.bytes)];
    context.fillStyle = buffer.first === marked ? "#1f62d0" : buffer.value ? "#a9c4ee" : "#d3d8e1";
    context.fillRect(x(buffer.first), y(buffer.offset + buffer.bytes), span > 3 ? span - 1 : span, depth > 3 ? depth - 1 : depth);
  }
  context.fillStyle = "#f1f2f5"; // the steps whose shapes only a run shows
  report.placement.forEach((step, at) => step.segment || context.fillRect(x(at), 0, Math.ceil(x(1)), height));
  context.strokeStyle = "#1f2430";
  context.lineWidth = Math.min(1, Math.max(0.4, x(1) / 4));
  context.beginPath();
  bytesInUse.forEach((bytes, step) => {
    context.lineTo(x(step), y(bytes));
    context.lineTo(x(step + 1), y(bytes));
  });
  context.stroke();

  const step = report.placement[marked];
  fill(byId("memory-caption"),
    html("b", {}, `Arena of ${report.after.incomplete ? "at least " : ""}${byteSize(report.after.arena_bytes)}`),
    ` over ${whole(report.placement.length)} steps · `,
    step ? [`${byteSize(bytesInUse[marked])} in use at step ${marked}, `, faint(step.node)]
      : faint("results in blue, scratch in grey, and their sum as a line"));
}
