// The run's numbers, and what all views share. Users' text enters the page only as text nodes.
const report = JSON.parse(document.getElementById("numbers").textContent);
const { names, edges, colours } = report;
const edgeIds = Array.from(edges.source.keys());

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const label = (x, y, text, anchor = "middle") =>
  svg("text", { x, y, "text-anchor": anchor, "dominant-baseline": "central" }, text);
const byId = (id) => document.getElementById(id);

const count = (value) => value.toLocaleString("en");
const brief = (value) =>
  Math.abs(value) >= 1000 ? count(Math.round(value)) : String(Number(value.toPrecision(3)));
const signOf = (edge) => edges.sign?.[edge] ?? 0;
const colourOf = (sign) => (sign > 0 ? colours.positive : sign < 0 ? colours.negative : colours.unsigned);

// Each variable's edges, strongest first.
const causesOf = names.map(() => []);
const effectsOf = names.map(() => []);
for (const edge of edgeIds) {
  causesOf[edges.target[edge]].push(edge);
  effectsOf[edges.source[edge]].push(edge);
}

const chosen = { variable: report.first, watchers: [] };

function choose(variable) {
  chosen.variable = variable;
  for (const watcher of chosen.watchers) watcher();
}

// Draws whenever the element's width changes, so that text keeps its size.
function whenSized(element, draw) {
  let width = 0;
  const redraw = () => {
    if (element.clientWidth !== width && (width = element.clientWidth)) draw();
  };
  redraw();
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(element);
}
