// The run's graph, and the variable that the reader has chosen.
const report = JSON.parse(byId("numbers").textContent);
const { names, edges } = report;
const edgeIds = Array.from(edges.source.keys());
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
