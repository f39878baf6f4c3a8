// One variable between its causes and its effects. The names are buttons that wrap, and the arrows follow them.
const shownVariable = () => chosen.variable ?? report.first;
const several = (number, noun) => `${number ? count(number) : "no"} ${noun}${number === 1 ? "" : "s"}`;
const largestFirst = (some) => some.toSorted((a, b) => (edges.effect?.[b] ?? 0) - (edges.effect?.[a] ?? 0));

function describe(variable) {
  const [causes, effects, links] = [causesOf, effectsOf, linksOf].map((of) => largestFirst(of[variable]));
  const name = names[variable];
  if (!edgesOf(variable).length) return `${name} has no edges.`;
  const unknown = links.length ? `, and ${several(links.length, "link")} of unknown direction` : "";
  const tally = `${name} has ${several(causes.length, "cause")} and ${several(effects.length, "effect")}${unknown}.`;
  if (causes.length) return `${tally} It is moved most by ${names[edges.source[causes[0]]]}.`;
  return effects.length ? `${tally} It acts most on ${names[edges.target[effects[0]]]}.` : tally;
}

// The button that was pressed is gone after the choice, so the focus moves to the picture.
function goTo(variable) {
  choose(variable);
  byId("neighbours").querySelector(".centre").focus();
}

function nodeGroup(kind, all, heading) {
  const shown = largestFirst(all).slice(0, report.neighbours);
  const nodes = shown.map((edge) => {
    const variable = otherEnd(edge, shownVariable());
    const click = () => goTo(variable);
    const name = html("span", { class: "name" }, ...breakable(names[variable]));
    return html("button", { class: `node ${kind}`, "data-edge": edge, click }, name, html("small", {}, delayOf(edge)));
  });
  return [html("h3", {}, shown.length < all.length ? `The ${shown.length} largest of ${heading}` : heading), ...nodes];
}

function drawNeighbours() {
  const [holder, variable] = [byId("neighbours"), shownVariable()];
  const [causes, effects, links] = [causesOf, effectsOf, linksOf].map((of) => of[variable]);
  const sides = [
    nodeGroup("cause", causes, several(causes.length, "cause")),
    nodeGroup("effect", effects, several(effects.length, "effect")),
  ];
  if (links.length) {
    const emptier = sides[Number(effects.length <= causes.length)];
    emptier.push(...nodeGroup("link", links, `${several(links.length, "link")}, direction unknown`));
  }
  const name = html("span", { class: "name" }, ...breakable(names[variable]));
  const centre = html("button", { class: "node centre", click: () => goTo(variable) }, name);
  const [before, after] = sides.map((nodes) => html("div", { class: "side" }, ...nodes));
  holder.className = holder.clientWidth < 520 ? "stacked" : "";
  holder.replaceChildren(before, centre, after, svg("svg", { "aria-hidden": true }));
  byId("about-variable").replaceChildren(...breakable(describe(variable)));
  drawArrows();
}

function drawArrows() {
  const holder = byId("neighbours");
  const [before, centre, after, overlay] = holder.children;
  const stacked = holder.className === "stacked";
  overlay?.replaceChildren(...[before, after].flatMap((side) => arrows(holder, side, centre, side === before, stacked)));
}

// Side by side, arrows curve between the boxes. Stacked, each has a lane of its own beside the names.
function arrows(holder, side, centre, before, stacked) {
  const origin = holder.getBoundingClientRect();
  const boxOf = (element) => {
    const { x, y, width, height } = element.getBoundingClientRect();
    return new DOMRect(x - origin.x, y - origin.y, width, height);
  };
  const [middle, nodes] = [boxOf(centre), [...side.querySelectorAll(".node")]];
  return nodes.flatMap((node, place) => {
    const [edge, box] = [Number(node.dataset.edge), boxOf(node)];
    const share = (place + 0.5) / nodes.length;
    const outer = [before ? box.right : box.left, box.y + box.height / 2];
    const lane = before ? middle.right - 6 - share * (middle.right - box.right - 22) : box.left - 18 - share * (box.left - 24);
    const inner = stacked
      ? [lane, before ? middle.top : middle.bottom]
      : [before ? middle.left : middle.right, middle.top + share * middle.height];
    const [[x0, y0], [x1, y1]] = before ? [outer, inner] : [inner, outer];
    const thickness = thicknessOf(edge);
    const head = isDirected(edge) ? 6 + thickness : 0;
    const down = stacked && before;
    const bend = (x0 + x1 - head) / 2;
    const d = !stacked
      ? `M${x0},${y0} C${bend},${y0} ${bend},${y1} ${x1 - head},${y1}`
      : down
        ? `M${x0},${y0} H${x1 - 8} q8,0 8,8 V${y1 - head}`
        : `M${x0},${y0} V${y1 - 6} q0,6 6,6 H${Math.max(x0 + 6, x1 - head)}`;
    const colour = colourOf(signOf(edge));
    const line = svg("path", { class: head ? "arrow" : "arrow dashed", d, stroke: colour, "stroke-width": thickness });
    const tip = { d: `M0,0 l${-head},${-head / 2} v${head} z`, transform: `translate(${x1},${y1}) rotate(${down ? 90 : 0})` };
    return head ? [line, svg("path", { class: "head", ...tip, fill: colour })] : [line];
  });
}

function findVariable() {
  const text = byId("variable").value;
  const found = text.trim() ? matching(text) : [];
  if (found.length) choose(found[0], chosen.variable !== null);
  const offers = found
    .slice(0, 8)
    .map((variable) => html("button", { click: () => goTo(variable) }, ...breakable(names[variable])));
  if (found.length > 1) byId("matches").replaceChildren(`${count(found.length)} names match:`, ...offers);
  else byId("matches").textContent = found.length || !text.trim() ? "" : noneNamed(text);
}

byId("variable").addEventListener("input", findVariable);
chosen.watchers.push(drawNeighbours, () => byId("matches").replaceChildren());
whenSized(byId("neighbours"), drawNeighbours);
new ResizeObserver(drawArrows).observe(byId("neighbours"));
