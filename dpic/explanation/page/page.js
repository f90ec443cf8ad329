// `page` holds the policy's data. Its names reach the document only as text nodes.
const { act } = await import(URL.createObjectURL(new Blob([page.code], { type: "text/javascript" })));

const MOST_ROWS = 3000;
const DEEPEST_INDENT = 24;
const state = [...page.start];
const byId = (id) => document.getElementById(id);
const brief = (value) => String(Number(value.toPrecision(4)));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function fillSelect(id, values, labelOf, onChange) {
  for (const value of values) byId(id).add(new Option(labelOf(value), value));
  byId(id).addEventListener("change", onChange);
}

/** For each head the index of its action, or for each output its value. */
function decide(obs) {
  const action = [act(obs)].flat();
  return page.heads.length ? page.heads.map((head, place) => head.values.indexOf(action[place])) : action;
}

/** The nodes that the state passes, from the root to its leaf. */
function pathIn(tree) {
  const known = readings();
  const path = [tree.root];
  while (path.at(-1) >= 0) {
    const [term, threshold, nanLeft, left, right] = tree.splits[path.at(-1)];
    const value = term >= 0 ? known.input[term] : valueOf(tree.sums[~term], known);
    path.push(value <= threshold || (nanLeft && Number.isNaN(value)) ? left : right);
  }
  return path;
}

/** What the policy reads in the state: its inputs, and the features that it computes from them. */
function readings() {
  const known = { input: page.float32 ? state.map(Math.fround) : state, feature: [] };
  for (const feature of page.features) known.feature.push(valueOf(feature, known));
  return known;
}

// A file writes an infinity as text.
const numberIn = (given) => (typeof given === "string" ? (given[0] === "-" ? -Infinity : Infinity) : given);

/** By the tags of the policy's file. Each takes the entries after the tag, with expressions computed. */
const OPERATORS = {
  quotient: (divisor, a) => a / divisor,
  power: (exponent, a) => Array(exponent).fill(a).reduce((product, factor) => product * factor),
  product: (a, b) => a * b,
  ratio: (a, b) => a / b,
  sqrt: Math.sqrt,
  abs: Math.abs,
  least: (...parts) => parts.reduce((best, part) => (part < best ? part : best)),
  greatest: (...parts) => parts.reduce((best, part) => (part > best ? part : best)),
  if: (test, then, otherwise) => (test ? then : otherwise),
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  "==": (a, b) => a === b,
  isnan: Number.isNaN,
  not: (test) => !test,
  all: (...tests) => tests.every(Boolean),
  any: (...tests) => tests.some(Boolean),
};

function valueOf([tag, ...entries], known) {
  const [given, ...parts] = entries;
  if (tag === "number") return numberIn(given);
  if (tag === "input" || tag === "feature") return known[tag][given];
  if (tag === "sum") return parts.reduce((sum, part, place) => sum + given[place] * valueOf(part, known), -0);
  if (tag === "among") return given.map(numberIn).includes(valueOf(parts[0], known));
  return OPERATORS[tag](...entries.map((entry) => (Array.isArray(entry) ? valueOf(entry, known) : entry)));
}

function showFeatures() {
  const values = readings().feature;
  document.querySelectorAll("#features output").forEach((cell, place) => (cell.value = brief(values[place])));
}

const colourOf = (index) => page.colours[index % page.colours.length];

function showAction() {
  const chips = decide(state).map((value, place) => {
    const head = page.heads[place];
    const chip = element("span", {}, `${page.actions[place]} = ${head ? head.labels[value] : brief(value)}`);
    if (head) chip.style.background = colourOf(value);
    return chip;
  });
  byId("action").replaceChildren(...chips);
}

function lightPicture() {
  const path = pathIn(page.trees[0]);
  for (const shape of byId("picture").querySelectorAll("[data-path]")) {
    const isLit = JSON.parse(shape.dataset.path).every((node, depth) => path[depth] === node);
    shape.classList.toggle("lit", isLit);
  }
}

// The sliders

const controls = page.names.map((name, input) => {
  const [min, max] = page.ranges[input];
  const slider = element("input", { type: "range", min, max, step: page.whole.includes(input) ? 1 : "any", ariaLabel: name });
  const box = element("input", { type: "text", ariaLabel: name, id: `input-${input}` });
  slider.addEventListener("input", () => setInputs([[input, onGrid(input, slider.valueAsNumber)]]));
  box.addEventListener("change", () => {
    const text = box.value.trim().replace(/inf(inity)?$/i, "Infinity");
    const isValid = text !== "" && (/^nan$/i.test(text) || !Number.isNaN(Number(text)));
    box.setCustomValidity(isValid ? "" : "not a number");
    if (isValid) setInputs([[input, Number(text)]]);
  });
  return { slider, box, row: element("div", {}, element("span", { className: "name", title: name }, name), box, slider) };
});

/** Rounded to about a thousandth of the input's range, so that it prints short; or to a whole number. */
function onGrid(input, value) {
  if (page.whole.includes(input)) return Math.round(value) + 0;
  const [min, max] = page.ranges[input];
  return Number(value.toFixed(Math.min(Math.max(3 - Math.floor(Math.log10(max - min)), 0), 100)));
}

function setInputs(changes) {
  for (const [input, value] of changes) {
    const { slider, box } = controls[input];
    state[input] = slider.value = box.value = value;
    box.setCustomValidity("");
  }
  showAction();
  showFeatures();
  lightPicture();
  followPath();
  if (changes.every(([input]) => mapInputs().includes(input))) placeMarker();
  else drawMap();
}

// The decision map

const mapInputs = () => [Number(byId("across").value), Number(byId("up").value)];

function valueAt(input, part) {
  const value = page.ranges[input][0] * (1 - part) + page.ranges[input][1] * part;
  return page.whole.includes(input) ? onGrid(input, value) : value;
}

function drawMap() {
  const canvas = byId("map");
  const { width, height } = canvas;
  const [across, up] = mapInputs();
  const shown = Number(byId("shown").value);
  const obs = [...state];
  const cells = Array.from({ length: width * height }, (_, cell) => {
    obs[up] = valueAt(up, 1 - (Math.floor(cell / width) + 0.5) / height);
    obs[across] = valueAt(across, ((cell % width) + 0.5) / width);
    return decide(obs)[shown];
  });
  const { colour, legend } = page.heads.length ? headColours(cells, shown) : outputColours(cells);
  const context = canvas.getContext("2d");
  cells.forEach((value, cell) => {
    context.fillStyle = colour(value);
    context.fillRect(cell % width, Math.floor(cell / width), 1, 1);
  });
  const swatch = (value) => element("i", { style: `background: ${colour(value)}` });
  byId("legend").replaceChildren(...legend.map(([value, label]) => element("div", {}, swatch(value), label)));
  [byId("left").textContent, byId("right").textContent] = page.ranges[across].map(brief);
  [byId("bottom").textContent, byId("top").textContent] = across === up ? ["", ""] : page.ranges[up].map(brief);
  [byId("acrossName").textContent, byId("upName").textContent] = [page.names[across], across === up ? "" : page.names[up]];
  placeMarker();
}

function headColours(cells, place) {
  const present = [...new Set(cells)].sort((a, b) => a - b);
  return { colour: colourOf, legend: present.map((index) => [index, page.heads[place].labels[index]]) };
}

function outputColours(cells) {
  const [low, high] = [Math.min(...cells), Math.max(...cells)];
  const colour = (value) => `hsl(213 68% ${Math.round(92 - (56 * (value - low)) / (high - low || 1))}%)`;
  return { colour, legend: [...new Set([high, (low + high) / 2, low])].map((value) => [value, brief(value)]) };
}

function placeMarker() {
  const [x, y] = mapInputs().map((i) => (state[i] - page.ranges[i][0]) / (page.ranges[i][1] - page.ranges[i][0]));
  byId("marker").hidden = !Number.isFinite(x + y);
  Object.assign(byId("marker").style, { left: `${100 * x}%`, top: `${100 * (1 - y)}%` });
}

function moveOnMap({ offsetX, offsetY, target }) {
  const [across, up] = mapInputs();
  const parts = [[up, 1 - offsetY / target.clientHeight], [across, offsetX / target.clientWidth]];
  setInputs(parts.map(([input, part]) => [input, onGrid(input, valueAt(input, part))]));
}

// The foldable tree. Only unfolded rows exist, so its size and depth do not matter.

const outlined = () => page.trees[byId("member").value];
let unfolded = new Set(); // the splits that were opened by hand
let followed = new Set(); // and those opened to show the path

function followPath() {
  followed = new Set(pathIn(outlined()));
  drawOutline();
}

function drawOutline() {
  const tree = outlined();
  const path = pathIn(tree);
  const rows = [];
  const pending = [{ node: tree.root, depth: 0, answer: "", isLit: true }];
  let unlit = 0;
  while (pending.length) {
    const place = pending.pop();
    const { node, depth, isLit } = place;
    const isOpen = node >= 0 && ((isLit && followed.has(node)) || (unfolded.has(node) && unlit < MOST_ROWS));
    unlit += !isLit;
    rows.push(outlineRow(tree, place, isOpen));
    if (!isOpen) continue;
    const [, , nanLeft, left, right] = tree.splits[node];
    for (const [child, answer] of [[nanLeft ? left : right, "no"], [nanLeft ? right : left, "yes"]]) {
      pending.push({ node: child, depth: depth + 1, answer, isLit: isLit && path[depth + 1] === child });
    }
  }
  byId("outline").replaceChildren(...rows);
}

function outlineRow(tree, { node, depth, answer, isLit }, isOpen) {
  const text = (className, content, style = "") => element("span", { className, style }, content);
  const middle =
    node < 0
      ? [text("leaf", tree.leaves[~node], `background: ${tree.colours[~node]}`), text("note", tree.costs[~node])]
      : [text("test", tree.tests[node]), text("note", isOpen ? "" : `(${tree.sizes[node]} leaves)`)];
  const percent = 100 * tree.shares.at(node);
  const share = text("number", percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`);
  const row = element(node < 0 ? "div" : "button", { className: "row" }, text("answer", answer), ...middle, share);
  row.classList.toggle("lit", isLit);
  row.dataset.node = node;
  row.style.paddingLeft = `${8 + 18 * Math.min(depth, DEEPEST_INDENT)}px`;
  if (node < 0) return row;
  row.ariaExpanded = isOpen;
  row.addEventListener("click", () => {
    followed.delete(node);
    if (isOpen) unfolded.delete(node);
    else unfolded.add(node);
    drawOutline();
    byId("outline").querySelector(`[data-node="${node}"]`).focus({ preventScroll: true });
  });
  return row;
}

function unfold(splits) {
  unfolded = new Set(splits);
  followed.clear();
  drawOutline();
}

function chooseTree() {
  const { splits } = outlined();
  unfolded = new Set(splits.length < 16 ? splits.keys() : []);
  followPath();
}

// The start

for (const input of page.order) byId("sliders").append(controls[input].row);
for (const id of ["across", "up"]) fillSelect(id, page.order, (input) => page.names[input], drawMap);
fillSelect("shown", page.actions.keys(), (place) => page.actions[place], drawMap);
fillSelect("member", page.trees.keys(), (member) => member + 1, chooseTree);
byId("up").selectedIndex = Math.min(1, page.order.length - 1);
byId("map").addEventListener("click", moveOnMap);
byId("unfold").addEventListener("click", () => unfold(outlined().splits.keys()));
byId("fold").addEventListener("click", () => unfold([]));
for (const button of document.querySelectorAll("[data-state]")) {
  button.addEventListener("click", () => {
    setInputs([...button.dataset.state.slice(1, -1).split(",").map(Number).entries()]);
    byId("controls").scrollIntoView();
  });
}
chooseTree();
setInputs(state.map((value, input) => [input, onGrid(input, value)]));
drawMap();
document.body.dataset.ready = "yes";
