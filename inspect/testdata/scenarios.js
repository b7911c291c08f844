// Uses the page as a person would, and leaves the verdict on its root for html_test.go.

const all = (selector) => [...document.querySelectorAll(selector)];
const textOf = (selector) => all(selector).map((element) => element.textContent).join("\n");

function want(holds, message) {
  if (!holds) throw new Error(message);
}

function wantText(selector, ...phrases) {
  for (const phrase of phrases) want(textOf(selector).includes(phrase), `want ${phrase} in ${selector}: ${textOf(selector)}`);
}

const wantCount = (selector, count) => want(all(selector).length === count, `got ${all(selector).length} of ${selector}, want ${count}`);
const openStage = (name) => all("nav button").find((button) => button.firstChild.textContent === name).click();
const press = (key, on = document.body) => on.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));

const boxOf = (selector) => all(selector)[0].getBoundingClientRect();
const isInside = (a, b) => a.top >= b.top - 1 && a.bottom <= b.bottom + 1 && a.left >= b.left - 1 && a.right <= b.right + 1;
const wantInside = (inner, outer) => want(isInside(boxOf(inner), boxOf(outer)), `${inner} is not inside ${outer}`);
const withText = (selector, text) => all(selector).find((element) => element.textContent.includes(text));

function click(element) {
  for (const kind of ["pointerdown", "pointerup"]) element.dispatchEvent(new PointerEvent(kind, { bubbles: true }));
}

function type(text) {
  const [box] = all("#search");
  box.value = text;
  box.dispatchEvent(new Event("input"));
  return box;
}

const searchFor = (text) => press("Enter", type(text));

function wantNoOverlap() {
  const boxes = all(".node rect:last-of-type").map((rect) => rect.getBoundingClientRect());
  want(boxes.length > 0, "nothing is drawn");
  boxes.forEach((a, i) => boxes.slice(0, i).forEach((b) =>
    want(a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top, "two nodes overlap")));
}

function eachStage(check) {
  for (const button of all("nav button:not(.idle)")) {
    button.click();
    wantInside('nav [aria-current="true"]', "nav");
    check();
  }
}

function demo() {
  wantText("#panel", "As it runs", "Findings, by time", "Layout copy", "Slowest nodes", "batch=64");
  want(all(".slow").every((row) => /s · [\d.]+%/.test(row.textContent)), "a slow node has no time");
  wantCount("#failure:not([hidden]), .assumed", 0);
  want(new Set(all(".node rect").map((rect) => rect.style.fill)).size > 2, "nodes are not coloured by time");
  const [chart] = all("#memory-chart");
  want(chart.getContext("2d").getImageData(0, 0, chart.width, chart.height).data.some((byte) => byte > 0), "the chart is empty");
  eachStage(wantNoOverlap);

  openStage("dropout");
  wantText("#legend", "2 removed");
  wantText(".node.removed", "Dropout");
  openStage("elementwise-fusion");
  wantText("#legend", "9 replaced", "1 fused");
  click(all(".node.fused rect")[0]);
  wantText("#panel", "Formula", "tanh(", "float32[batch,48]", "join-region", "gelu_tanh", "fused into hidden");
  openStage("As it runs");
  wantText(".node.selected", "Gemm");
  wantText("#panel", "Epilogue", "transB", "Kernel", "Time");
  press("[");
  want(textOf('nav [aria-current="true"]') === textOf("nav button:nth-last-child(2)"), "[ does not step back");

  searchFor("DROP1");
  wantText('nav [aria-current="true"]', "dropout");
  wantText(".node.selected", "drop1");
  wantText("#panel", "its readers read %pooled instead");
  searchFor("nonesuch");
  wantText("#matches", "Nothing matches");
  searchFor("  conv2_weight ");
  wantText(".node.selected", "conv2");
  wantText("#panel", "conv2_weight");
  type("Relu");
  wantText("#matches button:first-child", "relu1");
  searchFor("softmax");
  openStage("As it runs");
  wantText("#panel", "Why it runs alone", "not elementwise");

  press("p");
  wantText("#panel", "alive at step", "This is the peak");
  want(report.memory.live_bytes[state.step] === report.memory.peak_bytes && all(".tensor").length > 1, "the peak's tensors are not listed");
  const maker = all(".tensor .brief")[0].title;
  all(".tensor .brief button")[0].click();
  wantText(".node.selected", maker);
  const step = stepIndex[state.selected];
  press("ArrowRight", chart);
  wantText("#panel", `alive at step ${step + 1}`);
}

// contrast returns the ratio by which WCAG compares an element's text with white.
function contrast(element) {
  const [r, g, b] = getComputedStyle(element).color.match(/\d+/g).map((byte) => ((byte / 255 + 0.055) / 1.055) ** 2.4);
  return 1.05 / (0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05);
}

function controls() {
  wantText(".assumed", "batch=1", "--dim batch=N");
  want(all("nav .idle").length > 0 && all("nav .idle").every((button) => contrast(button) >= 4.5), "idle passes are hard to read");
  for (const key of ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"]) {
    for (let i = 0; i < 100; i++) press(key);
    drawGraph();
    want(all(".node").some((node) => overlap(node.getBoundingClientRect(), boxOf("#graph"))), `${key} loses the graph`);
  }
  const [{ y }, { stage }] = [camera, state];
  press("ArrowUp", byId("panel"));
  want(camera.y === y && state.stage === stage, "an arrow in the panel moves the graph");
  press("ArrowUp", all("nav button").at(-1));
  want(state.stage === stage - 1, "an arrow in the passes does not step");
  openStage("The file");
  press("f");
  wantInside("#scene", "#graph");
  press("0");
  want(camera.zoom === 1 && isInside(withText(".node", "pixels").getBoundingClientRect(), boxOf("#graph")), "reset does not show the input");

  eachStage(() => {
    want(document.documentElement.scrollWidth <= document.documentElement.clientWidth, "the page scrolls sideways");
    const parts = all("header, nav, main, aside").map((part) => part.getBoundingClientRect());
    want(parts.every((a, i) => parts.slice(0, i).every((b) => !overlap(a, b))), "parts of the page overlap");
    want(boxOf("#graph").width >= 300 && boxOf("#graph").height >= 150, "the graph has no room");
    wantInside("#tools", "main");
  });
}

function layers() {
  const folded = () => all(".node.folded .op").map((label) => label.textContent);
  press("f");
  want(folded().length === 13 && folded().includes("▸ layer.11") && folded().includes("▸ embeddings"), `got blocks ${folded()}`);
  click(withText(".node.folded", "layer.3"));
  wantText(".frame-title", "layer.3");
  wantText(".node", "FusedAttention");
  wantNoOverlap();
  click(all(".frame-title")[0]);
  wantCount(".frame", 0);

  openStage("The file");
  searchFor("/encoder/layer.7/Softmax");
  wantInside(".node.selected", ".frame");
  wantText("#panel", "Runs as", "FusedAttention");
  withText("#panel .brief", "FusedAttention").querySelector("button").click();
  wantText('nav [aria-current="true"]', "As it runs");
  const listed = all("#panel .brief").map((line) => line.title);
  want(stepOf(state.selected).origins.every((name) => listed.includes(name)) && listed.includes("/encoder/layer.7/Softmax"), "origins are missing");
  press("b");
  wantCount(".node.folded", 0);
  eachStage(wantNoOverlap);

  type("layer");
  wantCount("#matches > button", 40);
  withText("#matches .more button", "Show all").click();
  want(all("#matches > button").length > 200 && all("#matches .more").length === 0, "the list does not go on");
}

function subgraphs() {
  press("f");
  wantText(".frame-title", "then_branch", "else_branch", "body");
  wantCount(".frame.branch", 3);
  for (const node of all(".node")) {
    const frames = all(".frame rect").filter((frame) => overlap(frame.getBoundingClientRect(), node.getBoundingClientRect()));
    want(frames.length === Number(latestView[node.dataset.node].owner !== NONE), `${node.textContent} is in ${frames.length} frames`);
  }
  all("#panel .more button").forEach((button) => button.click());
  const sum = all(".slow").reduce((total, row) => total + Number(row.textContent.match(/([\d.]+)%$/)[1]), 0);
  want(Math.abs(sum - 100) < 1, `the shares add up to ${sum}`);
  wantText("nav button.declining", "epilogues", "declined");
  openStage("epilogues");
  wantText("#panel", "Declined", "is also read elsewhere");
  eachStage(wantNoOverlap);
}

function invalid() {
  wantText("#failure:not([hidden])", "does not load", "conv2");
  wantCount("nav button", 1);
  wantCount("#memory:not([hidden])", 0);
}

function hostile() {
  const check = () => {
    wantCount("img", 0);
    wantCount("script", 3);
    want(!/[\p{Cc}\p{Cf}]/u.test(textOf("h1, #panel, #scene, #matches, #memory").replaceAll("\n", "")), "a control character shows");
  };
  eachStage(() => {
    wantNoOverlap();
    for (const id of all(".node").map((node) => node.dataset.node)) {
      all(`[data-node="${id}"]`).forEach(click);
      check();
    }
    press("Escape");
    check();
  });
  searchFor("sin<\/script>");
  check();
  wantText("#panel", "Sin<\/script><img src=x", "\\u{202e}", "in a subgraph of");
  wantText("title", "<\/script><img");
}

function unsupported() {
  wantCount("nav button", 1);
  wantText("#failure:not([hidden])", "does not load", "constructor");
  wantText("#panel", "Unsupported operators", "constructor");
  click(all(".node.unsupported")[0]);
  wantText("#panel", "Kiln does not have this operator");
}

function deep() {
  wantText("nav", "6,000");
  eachStage(() => {
    wantNoOverlap();
    want(all("*").length < 2000, "the document grows with the graph");
  });
  openStage("The file");
  searchFor("softmax777");
  wantText(".node.selected", "softmax777");
  wantInside(".node.selected", "#graph");
  press("f");
  wantInside("#scene", "#graph");
  want(all("*").length < 2000, "the document grows when all is in sight");
}

function play(scenario) {
  const errors = [];
  addEventListener("error", (event) => errors.push(event.error.stack));
  try {
    scenario();
  } catch (error) {
    errors.push(error.stack);
  }
  document.documentElement.dataset.verdict = errors.join("\n") || "passed";
}
