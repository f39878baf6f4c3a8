// The edge table. Only one page of it is ever in the document.
function setUpTable() {
  const pageRows = 15;
  const columns = report.columns;
  const heading = (column) => column.replace("_", " ");
  const isName = (column) => column === "source" || column === "target";
  let [order, rows, start, sortedBy, descending, whyEmpty] = [edgeIds, edgeIds, 0, "score", true, ""];

  function wording(column, edge) {
    const value = edges[column][edge];
    if (value === null) return "";
    if (column === "directed") return value ? "yes" : "unknown";
    if (column === "sign") return value > 0 ? "raises" : value < 0 ? "lowers" : "varies";
    if (column === "lag_time") return delayOf(edge);
    if (column === "probability" || column === "stability") return value.toFixed(2);
    return brief(value);
  }

  function cell(column, edge) {
    const value = edges[column][edge];
    if (isName(column)) {
      const kind = column === "source" ? "source" : isDirected(edge) ? "target" : "target unknown";
      return html("td", { class: kind }, html("button", { click: () => goTo(value) }, ...breakable(names[value])));
    }
    const colour = column === "sign" ? { style: `color: ${colourOf(value)}` } : {};
    return html("td", { class: "number", "data-label": heading(column), ...colour }, wording(column, edge));
  }

  // Made once, so that a heading keeps the focus when it sorts.
  const heads = columns.map((column) =>
    html("th", { class: isName(column) ? "" : "number" }, html("button", { click: () => sort(column) }, heading(column))),
  );
  const body = html("tbody", {});
  byId("edges").append(html("thead", {}, html("tr", {}, ...heads)), body);

  function show(from) {
    start = from;
    const page = rows.slice(start, start + pageRows);
    heads.forEach((head, i) => (head.ariaSort = columns[i] !== sortedBy ? null : descending ? "descending" : "ascending"));
    body.replaceChildren(...page.map((edge) => html("tr", {}, ...columns.map((name) => cell(name, edge)))));
    byId("range").textContent = rows.length
      ? `${count(start + 1)} to ${count(start + page.length)} of ${count(rows.length)}`
      : whyEmpty;
    byId("earlier").disabled = start === 0;
    byId("later").disabled = start + pageRows >= rows.length;
  }

  // A whole name means that variable alone, so that x1 does not also find x10.
  function meant(text) {
    const found = matching(text);
    const whole = text.trim() ? found.filter((variable) => foldedNames[variable] === folded(text)) : [];
    return new Set(whole.length ? whole : found);
  }

  // A search looks through all edges. Without one, the chosen variable's are shown.
  function filter() {
    const text = byId("search").value;
    const parts = meant(text).size ? [text] : text.split(/->|→/, 2);
    const narrowed = chosen.variable !== null && !text.trim();
    const [from, to] = narrowed ? [new Set([chosen.variable])] : parts.map(meant);
    const runs = (source, target) => (to ? from.has(source) && to.has(target) : from.has(source) || from.has(target));
    rows = order.filter((edge) => {
      const [source, target] = [edges.source[edge], edges.target[edge]];
      return runs(source, target) || (!isDirected(edge) && runs(target, source));
    });
    const missing = parts.find((part) => !meant(part).size);
    whyEmpty = missing ? noneNamed(missing) : text.trim() ? "No edge matches" : "No edges";
    byId("filter").hidden = !narrowed;
    byId("filter").firstChild.textContent = narrowed ? `Only the edges of ${names[chosen.variable]}.` : "";
    show(0);
  }

  function sort(column) {
    descending = column === sortedBy ? !descending : !isName(column);
    sortedBy = column;
    let keys = edges[column === "lag_time" ? "lag" : column];
    if (isName(column)) {
      const { compare } = new Intl.Collator("en", { numeric: true });
      const rank = [];
      [...names.keys()].sort((a, b) => compare(names[a], names[b])).forEach((id, place) => (rank[id] = place));
      keys = keys.map((variable) => rank[variable]);
    }
    order = edgeIds.toSorted((a, b) => (descending ? keys[b] - keys[a] : keys[a] - keys[b]));
    filter();
  }

  byId("search").addEventListener("input", filter);
  byId("earlier").addEventListener("click", () => show(start - pageRows));
  byId("later").addEventListener("click", () => show(start + pageRows));
  byId("unfilter").addEventListener("click", () => {
    choose(null);
    byId("variable").value = "";
    heads[0].firstChild.focus();
  });
  chosen.watchers.push(() => {
    byId("search").value = "";
    filter();
  });
}

setUpTable();
