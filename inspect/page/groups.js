// Groups of nodes that can be folded into one box: repeated blocks, and subgraphs.

const LEAST_IN_BLOCK = 3;
const MOST_NODES_UNFOLDED = 60; // a file with no more opens with its blocks unfolded
const DEEPEST_SCOPE = 8;

// numberedScopes returns the beginnings of a name that end in a number, as "/encoder/layer.3" and
// "model.layers.3" do.
const numberedScopes = (name) =>
  [...name.matchAll(/\d(?=[/.].)/g)].slice(0, DEEPEST_SCOPE).map((match) => name.slice(0, match.index + 1));

// namedScopes returns every beginning of a name up to a slash.
const namedScopes = (name) => [...name.matchAll(/(?<=.)\//g)].slice(0, DEEPEST_SCOPE).map((match) => name.slice(0, match.index));

// largeScopes returns the scopes that several of the file's nodes are in.
function largeScopes(scopesOf) {
  const sizes = new Map();
  for (const node of nodes.filter(({ born, port }) => born === 0 && !port)) {
    for (const scope of scopesOf(node.name)) sizes.set(scope, (sizes.get(scope) ?? 0) + 1);
  }
  return [...sizes.keys()].filter((scope) => sizes.get(scope) >= LEAST_IN_BLOCK);
}

// A repeated block has a sibling that differs only in its number.
const families = Map.groupBy(largeScopes(numberedScopes), (scope) => scope.slice(0, scope.search(/(?<!\d)\d+$/)));
const repeated = new Set([...families.values()].filter((family) => family.length > 1).flat());

// The parts beside them, such as the embeddings, are blocks too. The scopes around them are not.
const around = new Set([...repeated].flatMap(namedScopes));
const beside = new Set(repeated.size > 0 ? largeScopes(namedScopes).filter((scope) => !around.has(scope)) : []);

const blocksOf = remembered((id) => {
  const { name, port } = nodes[id];
  if (port) return [];
  const scopes = numberedScopes(name).filter((scope) => repeated.has(scope));
  return scopes.length > 0 ? scopes : namedScopes(name).filter((scope) => beside.has(scope)).slice(0, 1);
});

const folding = { blocks: report.before.nodes > MOST_NODES_UNFOLDED, chosen: new Map() };
const isFolded = (group) => folding.chosen.get(group.key) ?? (group.kind === "block" && folding.blocks);

// groupsAt returns for each node of a stage the groups that it is in, the outermost first.
const groupsAt = remembered((stage) => {
  const shown = new Map(shownViews(stage).map((view) => [view.node, view]));
  const readers = Map.groupBy([...shown.values()].flatMap((view) => (view.in ?? []).map(({ from }) => ({ from, id: view.node }))), ({ from }) => from);
  const groups = new Map();
  const within = (path, kind, name, label) => {
    const key = `${path.at(-1)?.key ?? ""}\n${kind} ${name}`;
    if (!groups.has(key)) groups.set(key, { key, kind, name, label, members: [] });
    return [...path, groups.get(key)];
  };
  // Exporters leave constants outside the scopes, so one goes with its readers if they are together.
  const scopesOf = (view) => {
    const own = blocksOf(view.node);
    if (own.length > 0 || nodes[view.node].port || view.in?.some(({ from }) => from !== NONE)) return own;
    const theirs = (readers.get(view.node) ?? []).map(({ id }) => blocksOf(id));
    return theirs[0]?.filter((scope) => theirs.every((scopes) => scopes.includes(scope))) ?? [];
  };
  const pathOf = remembered((id) => {
    const view = shown.get(id);
    let path = [];
    if (shown.has(view.owner)) path = within(pathOf(view.owner), "branch", `${view.branch} of ${nodes[view.owner].name}`, view.branch);
    for (const scope of scopesOf(view)) {
      if (!path.some((group) => group.name === scope)) path = within(path, "block", scope, scope.split("/").at(-1));
    }
    return path;
  });
  for (const id of shown.keys()) pathOf(id).forEach((group) => group.members.push(id));
  return new Map([...shown.keys()].map((id) => [id, pathOf(id).filter((group) => group.kind === "branch" || group.members.length > 1)]));
});
