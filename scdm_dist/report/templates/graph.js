// The run's graph, and the variable that the reader has chosen.
const report = JSON.parse(byId("numbers").textContent);
const { names, edges } = report;
const edgeIds = Array.from(edges.source.keys());

const signOf = (edge) => edges.sign?.[edge] ?? 0;
const colourOf = (sign) => (sign > 0 ? colours.positive : sign < 0 ? colours.negative : colours.unsigned);
const isDirected = (edge) => edges.directed?.[edge] ?? true;
const otherEnd = (edge, variable) => (edges.source[edge] === variable ? edges.target : edges.source)[edge];
const largestEffect = (edges.effect ?? []).reduce((a, b) => Math.max(a, b), 0);
const thicknessOf = (edge) => (largestEffect ? 1 + (6 * edges.effect[edge]) / largestEffect : 2);

function delayOf(edge) {
  const lag = edges.lag?.[edge] ?? null;
  return lag === 0 ? "same step" : (edges.lag_time?.[edge] ?? (lag === null ? "" : `lag ${lag}`));
}

// Each variable's edges, surest first. A link has no known direction.
const [causesOf, effectsOf, linksOf] = [0, 1, 2].map(() => names.map(() => []));
for (const edge of edgeIds) {
  (isDirected(edge) ? causesOf : linksOf)[edges.target[edge]].push(edge);
  (isDirected(edge) ? effectsOf : linksOf)[edges.source[edge]].push(edge);
}
const edgesOf = (variable) => [...causesOf[variable], ...effectsOf[variable], ...linksOf[variable]];

// Case, and the width of Japanese letters and digits, make no difference to a search.
const folded = (text) => text.normalize("NFKC").toLowerCase().trim();
const foldedNames = names.map(folded);

// The variables whose names hold `text`. Any whose whole name it is come first.
function matching(text) {
  const wanted = folded(text);
  const likeness = (variable) => (names[variable] === text) + (foldedNames[variable] === wanted);
  const found = [...names.keys()].filter((variable) => foldedNames[variable].includes(wanted));
  return found.sort((a, b) => likeness(b) - likeness(a));
}
const noneNamed = (text) => `No variable's name contains “${text.trim()}”.`;

// Until the reader chooses, `variable` is null and the picture shows a well-connected one.
const chosen = { variable: null, watchers: [] };

function setChosen(variable) {
  chosen.variable = variable;
  for (const watcher of chosen.watchers) watcher();
}

// The choice goes into the address, for links and the Back button. `passing` ones add no step to the history.
function choose(variable, passing = false) {
  if (variable !== chosen.variable) {
    const address = location.href.split("#")[0];
    const fragment = variable === null ? "" : `#${new URLSearchParams({ variable: names[variable] })}`;
    try {
      history[passing ? "replaceState" : "pushState"](null, "", address + fragment);
    } catch {
      // A sandboxed frame may have no history of its own.
    }
  }
  setChosen(variable);
}

function followAddress() {
  const name = new URLSearchParams(location.hash.slice(1)).get("variable");
  setChosen(names.includes(name) ? names.indexOf(name) : null);
  if (name !== null && !names.includes(name)) byId("matches").textContent = `This run has no variable “${name}”.`;
}

addEventListener("hashchange", followAddress);
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault(); // the address keeps the chosen variable
    const section = byId(link.getAttribute("href").slice(1));
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  });
}
