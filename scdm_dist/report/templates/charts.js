// Draws the figures that figures.py describes.
function axis(values, logarithmic, whole, [from, to]) {
  const warp = logarithmic ? Math.log10 : (value) => value;
  const known = values.filter((value) => value !== null).map(warp).filter(Number.isFinite);
  let [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 0];
  if (low === high) [low, high] = [low - (Math.abs(low) || 1), high + (Math.abs(high) || 1)];
  // The roundest step that gives at least three ticks.
  const power = 10 ** Math.floor(Math.log10(high - low));
  const steps = [1, 0.5, 0.2, 0.1].map((multiple) => multiple * power);
  const round = [2 * power, ...steps].find((each) => Math.floor(high / each) - Math.ceil(low / each) >= 2);
  let step = round ?? steps.at(-1);
  if (logarithmic || whole) step = Math.max(1, step);
  const ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high + 1e-9 * step; index++) {
    const value = logarithmic ? 10 ** (index * step) : index * step;
    ticks.push([value, exact(value)]);
  }
  return { ticks, at: (value) => from + ((warp(value) - low) / (high - low)) * (to - from) };
}

// The stretches of a series in which none of `columns` has a gap.
function unbroken(...columns) {
  const stretches = [[]];
  for (const point of columns[0].keys()) {
    if (columns.every((column) => column[point] !== null)) stretches.at(-1).push(point);
    else stretches.push([]);
  }
  return stretches.filter((stretch) => stretch.length);
}

const heights = (series) => [series.y, series.low ?? [], series.high ?? []].flat();
const widest = (ticks) => Math.max(0, ...ticks.map(([, text]) => textWidth(text)));

function lineChart(chart, holder) {
  const width = holder.clientWidth;
  const [height, top, bottom, half] = [260, 28, 220, chart.bar_width / 2];
  const y = axis(chart.series.flatMap(heights).concat(half ? [0] : []), chart.log_y, half > 0, [bottom, top]);
  const [left, right] = [widest(y.ticks) + 12, width - 8];
  const xs = chart.series.flatMap((series) => series.x.flatMap((value) => [value - half, value + half]));
  const x = axis(xs, chart.log_x, chart.series.every((series) => series.x.every(Number.isInteger)), [left, right]);
  const all = chart.ticks.length ? chart.ticks : x.ticks;
  const gap = (right - left) / Math.max(1, all.length - 1);
  const every = [1, 2, 3].find((step) => step * gap > (chart.ticks.length ? 1.5 : 1) * widest(all) + 10) ?? 6;
  const inside = (at, text) => Math.max(textWidth(text) / 2, Math.min(width - textWidth(text) / 2, at));

  const shapes = (series) => {
    const colour = colours[series.colour];
    if (half) {
      return series.x.map((value, i) => {
        const [start, end] = [x.at(value - 0.9 * half), x.at(value + 0.9 * half)];
        const shape = { x: start, width: end - start, y: y.at(series.y[i]), height: bottom - y.at(series.y[i]) };
        return svg("rect", { ...shape, fill: colour, rx: 1.5 }, svg("title", {}, count(series.y[i])));
      });
    }
    const along = (stretch, values) => stretch.map((i) => `${x.at(series.x[i])},${y.at(values[i])}`);
    const bands = (series.low ? unbroken(series.low, series.high) : []).map((stretch) => {
      const points = [...along(stretch, series.low), ...along(stretch, series.high).reverse()].join(" ");
      return svg("polygon", { points, fill: colour, stroke: colour, opacity: 0.16 });
    });
    // The first point comes twice, so that a single one shows as a dot.
    const lines = unbroken(series.y).map((stretch) => {
      const points = along([stretch[0], ...stretch], series.y).join(" ");
      return svg("polyline", { points, stroke: colour, "stroke-width": stretch.length > 1 ? 1.8 : 5 });
    });
    return [...bands, ...lines];
  };

  const picture = svg(
    "svg",
    { height, role: "img", "aria-label": chart.title },
    ...y.ticks.flatMap(([tick, text]) => [
      svg("line", { class: tick ? "grid" : "zero", x1: left, x2: right, y1: y.at(tick), y2: y.at(tick) }),
      label(left - 8, y.at(tick), text, "end"),
    ]),
    ...all.filter((_, i) => i % every === 0).map(([at, text]) => label(inside(x.at(at), text), bottom + 13, text)),
    label((left + right) / 2, height - 8, chart.x_label),
    ...chart.series.flatMap(shapes),
    ...chart.marks.flatMap(([at, text], i) => [
      svg("line", { class: "mark", x1: x.at(at), x2: x.at(at), y1: top - 8 + 13 * i, y2: bottom }),
      label(inside(x.at(at), text), top - 16 + 13 * i, text),
    ]),
  );
  const named = holder.previousElementSibling?.textContent.includes(chart.y_label) || !chart.y_label;
  return named ? [picture] : [html("div", { class: "unit" }, chart.y_label), picture];
}

// The names are text beside the bars, so that long ones wrap.
function barChart(chart, holder) {
  const x = axis([0, ...chart.series.flatMap(heights)], false, false, [0, 100]);
  const share = (value) => `${x.at(value)}%`;
  const bar = (series, row) => {
    const [value, low, high] = [series.y, series.low, series.high].map((values) => values?.[row] ?? null);
    const picture = svg("svg", { height: 14, "aria-hidden": true });
    picture.append(svg("line", { class: "zero", x1: share(0), x2: share(0), y2: 14 }));
    if (value !== null) {
      const shape = { x: share(Math.min(value, 0)), width: `${Math.abs(x.at(value) - x.at(0))}%`, y: 2, height: 10 };
      picture.append(svg("rect", { ...shape, fill: colours[series.colour] }));
    }
    if (low !== null && high !== null) {
      picture.append(svg("line", { class: "interval", x1: share(low), x2: share(high), y1: 7, y2: 7 }));
    }
    return html("div", { class: "measure" }, picture, value === null ? "" : brief(value));
  };
  const rows = chart.labels.flatMap((name, row) => [
    html("span", {}, ...breakable(name)),
    html("div", {}, ...chart.series.map((series) => bar(series, row))),
  ]);
  const crowded = holder.clientWidth < 520 && chart.labels.some((name) => textWidth(name) > holder.clientWidth / 2);
  return [html("div", { class: crowded ? "bars stacked" : "bars" }, ...rows)];
}

for (const holder of document.querySelectorAll(".chart")) {
  const chart = JSON.parse(holder.nextElementSibling.textContent);
  const key = chart.series.map(({ name, colour }) =>
    html("span", {}, html("i", { style: `background: ${colours[colour]}` }), name),
  );
  whenSized(holder, () => {
    const parts = chart.labels ? barChart(chart, holder) : lineChart(chart, holder);
    holder.replaceChildren(...parts, html("div", { class: "key" }, ...(key.length > 1 ? key : [])));
  });
}
