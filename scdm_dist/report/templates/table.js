// The edge table. Only one page of it is ever in the document.
function setUpTable() {
  const pageRows = 15;
  const columns = report.columns;
  const lowered = names.map((name) => name.toLowerCase());
  const isName = (column) => column === "source" || column === "target";
  let [order, rows, start, sortedBy, descending] = [edgeIds, edgeIds, 0, "score", true];

  function cell(column, edge) {
    const value = edges[column][edge];
    if (isName(column)) {
      const click = () => {
        choose(value);
        byId("neighbours").scrollIntoView({ block: "center" });
      };
      return html("td", {}, html("button", { click }, names[value]));
    }
    if (column === "sign") {
      const word = value > 0 ? "raises" : value < 0 ? "lowers" : "none";
      return html("td", { class: "number", style: `color: ${colourOf(value)}` }, word);
    }
    const share = column === "probability" || column === "stability";
    const asItIs = value === null || column === "lag" || column === "lag_time";
    const text = asItIs ? value : share ? value.toFixed(2) : value < 100 ? value.toPrecision(3) : brief(value);
    return html("td", { class: "number" }, text ?? "");
  }

  function show(from) {
    start = from;
    const page = rows.slice(start, start + pageRows);
    const heads = columns.map((column) => {
      const sorted = column === sortedBy ? { "aria-sort": descending ? "descending" : "ascending" } : {};
      const button = html("button", { click: () => sort(column) }, column.replace("_", " "));
      return html("th", { class: isName(column) ? "" : "number", ...sorted }, button);
    });
    byId("edges").replaceChildren(
      html("thead", {}, html("tr", {}, ...heads)),
      html("tbody", {}, ...page.map((edge) => html("tr", {}, ...columns.map((name) => cell(name, edge))))),
    );
    byId("range").textContent = rows.length
      ? `${count(start + 1)} to ${count(start + page.length)} of ${count(rows.length)}`
      : "No edge matches";
    byId("earlier").disabled = start === 0;
    byId("later").disabled = start + pageRows >= rows.length;
  }

  function search() {
    const parts = byId("search").value.toLowerCase().split("->");
    const [source, target] = parts.map((part) => {
      const wanted = part.trim();
      // A whole name means that variable alone, so that x1 does not also find x10.
      const whole = lowered.includes(wanted);
      return lowered.map((name) => (whole ? name === wanted : name.includes(wanted)));
    });
    rows = order.filter((edge) =>
      target
        ? source[edges.source[edge]] && target[edges.target[edge]]
        : source[edges.source[edge]] || source[edges.target[edge]],
    );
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
    order = edgeIds.slice().sort((a, b) => (descending ? keys[b] - keys[a] : keys[a] - keys[b]));
    search();
  }

  byId("search").addEventListener("input", search);
  byId("earlier").addEventListener("click", () => show(start - pageRows));
  byId("later").addEventListener("click", () => show(start + pageRows));
  show(0);
}

setUpTable();
