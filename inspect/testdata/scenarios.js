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

function click(element) {
  for (const kind of ["pointerdown", "pointerup"]) element.dispatchEvent(new PointerEvent(kind, { bubbles: true }));
}

function searchFor(text) {
  const [box] = all("#search");
  box.value = text;
  box.dispatchEvent(new Event("input"));
  press("Enter", box);
}

function wantNoOverlap() {
  const boxes = all(".node rect").map((rect) => rect.getBoundingClientRect());
  want(boxes.length > 0, "nothing is drawn");
  boxes.forEach((a, i) => boxes.slice(0, i).forEach((b) =>
    want(a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top, "two nodes overlap")));
}

function eachStage(check) {
  for (const button of all("nav button")) {
    button.click();
    check();
  }
}

function demo() {
  wantText("#panel", "As it runs", "Slowest nodes", "batch=64");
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
  wantText("#matches", "No node matches");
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
  const [box, frame] = all(".node.selected rect, #graph").map((element) => element.getBoundingClientRect()).reverse();
  want(box.top > frame.top && box.bottom < frame.bottom && box.left > frame.left && box.right < frame.right, "the match is out of sight");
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
