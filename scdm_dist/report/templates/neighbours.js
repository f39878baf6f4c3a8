// One variable, with its causes to the left and its effects to the right.
function drawNeighbours() {
  const holder = byId("neighbours");
  const [width, height] = [holder.clientWidth, 376];
  const boxWidth = Math.min(220, width * 0.25);
  const middle = height / 2 + 4;

  const box = (variable, x, y, kind, delay = "") => {
    const name = Array.from(names[variable]);
    // In a narrow window the name matters more than the delay.
    if (boxWidth < 22 + 6 * delay.length + 7.2 * Math.min(name.length, 8)) delay = "";
    const room = Math.max(3, Math.floor((boxWidth - 22 - 6 * delay.length) / 7.2));
    // The ends of a long name usually tell it from its neighbours.
    if (name.length > room) name.splice(room >> 1, name.length - room + 1, "…");
    return svg(
      "g",
      { class: `node ${kind}`, click: () => choose(variable) },
      svg("title", {}, names[variable]),
      svg("rect", { x: x - boxWidth / 2, y: y - 13, width: boxWidth, height: 26, rx: 13 }),
      delay ? label(x - boxWidth / 2 + 10, y, name.join(""), "start") : label(x, y, name.join("")),
      svg("g", { class: "delay" }, label(x + boxWidth / 2 - 9, y, delay, "end")),
    );
  };

  const arrow = (edge, [x0, y0], [x1, y1]) => {
    const bend = (x0 + x1) / 2;
    const colour = colourOf(signOf(edge));
    const thickness = 1.2 + 2.3 * (1 - edge / edgeIds.length);
    const d = `M${x0},${y0} C${bend},${y0} ${bend},${y1} ${x1 - 8},${y1}`;
    return [
      svg("path", { d, fill: "none", stroke: colour, "stroke-width": thickness, opacity: 0.85 }),
      svg("path", { d: `M${x1},${y1} l-9,-5 v10 z`, fill: colour }),
    ];
  };

  const side = (all, incoming) => {
    const shown = all.slice(0, report.neighbours);
    const x = incoming ? boxWidth / 2 + 1 : width - boxWidth / 2 - 1;
    const outward = incoming ? -1 : 1;
    const gap = Math.min(58, (height - 36) / shown.length);
    const noun = (incoming ? "cause" : "effect") + (all.length === 1 ? "" : "s");
    const tally = shown.length < all.length ? `${shown.length} of ${count(all.length)}` : all.length || "no";
    const parts = shown.flatMap((edge, place) => {
      const offset = place - (shown.length - 1) / 2;
      const outer = [x - (outward * boxWidth) / 2, middle + 8 + offset * gap];
      const inner = [(width + outward * boxWidth) / 2, middle + 8 + (offset * 22) / shown.length];
      const delay = edges.lag_time?.[edge] ?? (edges.lag?.[edge] ? `lag ${edges.lag[edge]}` : "");
      return [
        ...(incoming ? arrow(edge, outer, inner) : arrow(edge, inner, outer)),
        box((incoming ? edges.source : edges.target)[edge], x, outer[1], incoming ? "cause" : "effect", delay),
      ];
    });
    return [label(x, 10, `${tally} ${noun}`), ...parts];
  };

  holder.replaceChildren(
    svg(
      "svg",
      { height, role: "img", "aria-label": `Causes and effects of ${names[chosen.variable]}` },
      ...side(causesOf[chosen.variable], true),
      ...side(effectsOf[chosen.variable], false),
      box(chosen.variable, width / 2, middle + 8, "centre"),
    ),
  );
}

// Offers a few matches at a time: a list of thousands of names would make typing slow.
function findVariable({ target: { value } }) {
  const wanted = value.toLowerCase();
  const matches = names.filter((name) => name.toLowerCase().includes(wanted));
  byId("matches").replaceChildren(...matches.slice(0, 20).map((name) => html("option", { value: name })));
  const found = names.includes(value) ? value : matches[0];
  if (value && found !== undefined) choose(names.indexOf(found));
}

byId("variable").addEventListener("input", findVariable);
chosen.watchers.push(drawNeighbours);
whenSized(byId("neighbours"), drawNeighbours);
