// What all views share. Users' text enters the page only as text nodes.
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
const written = (value, digits) => {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e12)) return Number(value.toPrecision(digits)).toExponential();
  return (value || 0).toLocaleString("en", { maximumSignificantDigits: digits });
};
const brief = (value) => written(value, Math.abs(value) < 1e12 ? Math.max(3, Math.log10(Math.abs(value)) + 1) : 3);
const exact = (value) => written(value, 12);

// A long name wraps after its separators where it can.
const breakable = (name) => name.split(/(?<=[_/|]|[.:](?![\d:]))/).flatMap((part, i) => (i ? [html("wbr", {}), part] : [part]));
for (const element of document.querySelectorAll("td.long, figcaption, h2, .conclusion, li, dd, nav a")) {
  if (!element.childElementCount) element.replaceChildren(...breakable(element.textContent));
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `12px ${getComputedStyle(document.body).fontFamily}`;
const textWidth = (text) => ruler.measureText(text).width;

// Draws whenever the element's width changes, so that text keeps its size.
function whenSized(element, draw) {
  let width = 0;
  const redraw = () => {
    if (element.clientWidth !== width && (width = element.clientWidth)) draw();
  };
  redraw();
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(element);
}
