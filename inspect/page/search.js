// Finds nodes by their names and operators, and by the values and weights that they make or read.

// searchable returns each word that leads to a node. A weight leads to its readers.
const searchable = remembered(() => {
  const entries = new Map();
  const add = (id, kind, word, note) => {
    const key = `${id} ${kind} ${word}`;
    if (word && !entries.has(key)) entries.set(key, { id, kind, word, note, lower: word.toLowerCase() });
  };
  for (const { node: id, in: operands = [], out: results = [] } of views) {
    add(id, "name", nodes[id].name);
    for (const op of nodes[id].port ? [] : [nodes[id].op, shortOp(nodes[id].op)]) add(id, "operator", op);
    for (const result of results) add(id, "value", result.name, result.type);
    for (const operand of operands) if (operand.from === NONE) add(id, "weight", operand.name, operand.type);
  }
  return [...entries.values()];
});

// find returns the best match for each node name: whole words first, then the ends of names, then any part.
function find(text) {
  const wanted = text.toLowerCase();
  const rankOf = ({ id, kind, word, lower }) => {
    const fit = word === text ? 0 : lower === wanted ? 1 : lower.endsWith(wanted) ? 2 : lower.startsWith(wanted) ? 3 : 4;
    return fit * 8 + ["name", "value", "weight", "operator"].indexOf(kind) * 2 + (isShown(id, state.stage) ? 0 : 1);
  };
  const best = new Map();
  for (const entry of searchable().filter(({ lower }) => lower.includes(wanted))) {
    const [key, rank] = [`${nodes[entry.id].port} ${nodes[entry.id].name}`, rankOf(entry)];
    if (!(best.get(key)?.rank <= rank)) best.set(key, { ...entry, rank });
  }
  return [...best.values()].sort((a, b) => a.rank - b.rank);
}

function connectSearch() {
  const [search, matches] = [byId("search"), byId("matches")];
  const choose = ({ id, kind, word }) => {
    matches.hidden = true;
    byId("graph").focus({ preventScroll: true });
    // A pass may have replaced the weight since.
    const reads = (stage) => shownViews(stage).some((view) => view.node === id && view.in?.some(({ name }) => name === word));
    const nearest = stageFor(id, state.stage);
    go(kind !== "weight" || reads(nearest) ? nearest : Math.max(stages.findIndex((_, stage) => reads(stage)), nodes[id].born), id);
  };
  const option = (match) => {
    const node = nodes[match.id];
    return html("button", { onclick: () => choose(match) },
      match.note === undefined ? [html("b", {}, shortOp(node.op)), " ", node.name]
        : [html("b", {}, match.kind), " ", match.word, faint(` ${match.note}, ${match.kind === "weight" ? "read" : "made"} by ${node.name}`)],
      node.died !== NONE && !isShown(match.id, state.stage) && faint(` · until ${stages[node.died].pass}`));
  };
  search.oninput = search.onfocus = () => {
    const text = search.value.trim().replace(/^%(?=.)/, ""); // as the reports spell a value
    const found = text ? find(text) : [];
    matches.hidden = !text;
    fill(matches, found.length === 0 && paragraph(faint("Nothing matches")), paged(found, option));
    matches.scrollTop = 0;
  };
  const moveFocus = onArrows((_, dy) => {
    const choices = [search, ...matches.querySelectorAll("button")];
    choices[clamp(choices.indexOf(document.activeElement) + dy, 0, choices.length - 1)].focus();
  });
  byId("finder").onkeydown = (event) => {
    event.stopPropagation();
    if (event.key === "Enter" && event.target === search) matches.querySelector("button")?.click();
    if (event.key === "ArrowDown" || event.key === "ArrowUp") moveFocus(event);
    if (event.key === "Escape") {
      matches.hidden = true;
      byId("graph").focus({ preventScroll: true });
    }
  };
  addEventListener("pointerdown", (event) => (matches.hidden ||= !event.target.closest("#finder")));
}
