// A layered layout whose time is about linear in the number of nodes.

const ROW_GAP = 24;
const GAP = 12;
// An edge over more rows is drawn as two stubs, or masks and shapes would bury a deep model in lines.
const LONGEST_EDGE = 40;

// layOut gives each box its middle as x and y, and returns the items, the edges and the height. A box
// has a width, a height, and the boxes that it reads as sources. An entry goes in the first row and an
// exit in the last. The items are the boxes, and the bends of the edges in the rows that they pass.
function layOut(boxes) {
  const sorted = sortBoxes(boxes);
  assignRows(sorted);
  const rows = [];
  const place = (item) => {
    Object.assign(item, { x: 0, above: [], below: [] });
    (rows[item.row] ??= []).push(item);
    return item;
  };
  sorted.forEach(place);
  const edges = sorted.flatMap((box) => route(box, place));
  for (let row = 0; row < rows.length; row++) rows[row] ??= [];
  orderRows(rows);
  alignRows(rows);
  straighten(rows);
  return { items: rows.flat(), edges, height: stackRows(rows) };
}

// stackRows makes each row as tall as its tallest item, tells the items that as their reach, and
// returns the height of all.
function stackRows(rows) {
  let top = 0;
  for (const row of rows) {
    const height = row.reduce((most, item) => Math.max(most, item.height), 0);
    for (const item of row) Object.assign(item, { y: top + height / 2, reach: height / 2 });
    top += height + ROW_GAP;
  }
  return Math.max(0, top - ROW_GAP);
}

// sortBoxes puts each box after its sources. Old and new nodes together may form a cycle, of which
// it drops one edge.
function sortBoxes(boxes) {
  const sorted = [];
  for (const root of boxes) {
    const path = root.readers ? [] : [{ box: root, next: 0 }];
    root.readers ??= [];
    while (path.length > 0) {
      const top = path.at(-1);
      const source = top.box.sources[top.next++];
      if (!source) {
        top.box.sources = top.box.sources.filter((each) => each.sorted);
        top.box.sources.forEach((each) => each.readers.push(top.box));
        top.box.sorted = true;
        sorted.push(path.pop().box);
      } else if (!source.readers) {
        source.readers = [];
        path.push({ box: source, next: 0 });
      }
    }
  }
  return sorted;
}

// assignRows puts each box just above its first reader, which keeps constants and shape arithmetic
// beside what they serve.
function assignRows(sorted) {
  const first = sorted.some((box) => box.gate === "entry") ? 1 : 0;
  for (const box of sorted) {
    box.row = box.gate === "entry" ? 0 : box.sources.reduce((row, source) => Math.max(row, source.row + 1), first);
  }
  const last = sorted.reduce((row, box) => (box.gate ? row : Math.max(row, box.row + 1)), 0);
  for (const box of sorted.toReversed()) {
    if (box.gate === "exit") box.row = last;
    else if (!box.gate && box.readers.length > 0) box.row = box.readers.reduce((row, reader) => Math.min(row, reader.row - 1), Infinity);
  }
}

// route returns the edges from a box. They share one trunk, with a bend in each row.
function route(from, place) {
  const trunk = [from];
  const link = (upper, lower) => {
    const weight = upper.width + lower.width === 0 ? 8 : upper.width && lower.width ? 2 : 0.5;
    upper.below.push({ item: lower, weight });
    lower.above.push({ item: upper, weight });
  };
  return from.readers.map((to) => {
    const span = to.row - from.row;
    if (span > LONGEST_EDGE) return { from, to, far: true, bends: [] };
    while (trunk.length < span) {
      trunk.push(place({ row: from.row + trunk.length, width: 0, height: 0 }));
      link(trunk.at(-2), trunk.at(-1));
    }
    link(trunk[span - 1], to);
    return { from, to, far: false, bends: trunk.slice(1, span) };
  });
}

function meanX(links, fallback) {
  let sum = 0;
  let weights = 0;
  for (const { item, weight } of links) {
    sum += item.x * weight;
    weights += weight;
  }
  return weights > 0 ? sum / weights : fallback;
}

// orderRows sorts each row by where its neighbours are, so that few edges cross.
function orderRows(rows) {
  const number = (row) => row.forEach((item, i) => (item.x = i - row.length / 2));
  rows.forEach(number);
  for (const side of ["below", "above", "below", "above", "below"]) {
    for (const row of side === "above" ? rows : rows.toReversed()) {
      for (const item of row) item.wish = meanX(item[side], item.x);
      number(row.sort((a, b) => a.wish - b.wish));
    }
  }
}

// alignRows moves each item towards its neighbours, and a little to the middle so that a long chain
// does not wander off.
function alignRows(rows) {
  const items = rows.flat();
  for (const item of items) {
    item.links = [...item.above, ...item.below];
    item.weight = item.links.reduce((sum, link) => sum + link.weight, 0.1);
  }
  const upwards = rows.toReversed();
  for (let sweep = 0; sweep < 24; sweep++) {
    for (const row of sweep % 2 ? rows : upwards) {
      for (const item of row) item.wish = meanX(item.links, item.x) * (item.width ? 0.97 : 1);
      spread(row);
    }
  }
}

// straighten makes upright the edges that nearly are, and the trunks.
function straighten(rows) {
  const NEARLY = 24;
  for (const row of rows) {
    for (const item of row) {
      const offset = (link) => Math.abs(link.item.x - item.x) / (item.width + link.item.width === 0 ? 4 : 1);
      const guide = item.above.filter((link) => offset(link) < NEARLY).sort((a, b) => b.weight - a.weight || offset(a) - offset(b))[0];
      item.wish = guide?.item.x ?? item.x;
      item.weight = guide ? guide.weight ** 2 * 20 : 1;
    }
    spread(row);
  }
}

// spread puts a row's items as near to their wishes as their order and widths allow: neighbours that
// would overlap join a block, which goes to the mean of their wishes.
function spread(row) {
  const blocks = [];
  let packed = 0;
  row.forEach((item, first) => {
    item.x = packed + item.width / 2;
    packed += item.width + GAP;
    let block = { first, weight: item.weight, shift: item.wish - item.x };
    while (blocks.length > 0 && blocks.at(-1).shift > block.shift) {
      const left = blocks.pop();
      const weight = left.weight + block.weight;
      block = { first: left.first, weight, shift: (left.shift * left.weight + block.shift * block.weight) / weight };
    }
    blocks.push(block);
  });
  blocks.forEach((block, i) => {
    for (let at = block.first; at < (blocks[i + 1]?.first ?? row.length); at++) row[at].x += block.shift;
  });
}
