// Draws the line and bar charts that charts.py describes.
function axis(values, logarithmic, whole, [from, to]) {
  const warp = logarithmic ? Math.log10 : (value) => value;
  let low = warp(values.reduce((a, b) => Math.min(a, b)));
  let high = warp(values.reduce((a, b) => Math.max(a, b)));
  if (low === high) [low, high] = [low - 1, high + 1];
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  let step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  if (logarithmic || whole) step = Math.max(1, step);
  const ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high + 1e-9 * step; index++) {
    ticks.push(logarithmic ? 10 ** (index * step) : index * step);
  }
  return { ticks, at: (value) => from + ((warp(value) - low) / (high - low)) * (to - from) };
}

function drawChart(holder, chart) {
  const [width, height] = [holder.clientWidth, 260];
  const [left, right, top, bottom] = [50, width - 16, 26, height - 40];
  const half = chart.bar_width / 2;
  const xs = chart.series.flatMap((series) => series.x.flatMap((value) => [value - half, value + half]));
  const ys = chart.series.flatMap((series) => series.y).concat(half ? [0] : []);
  const x = axis(xs, chart.log_x, chart.series[0].x.every(Number.isInteger), [left, right]);
  const y = axis(ys, chart.log_y, half > 0, [bottom, top]);
  const marks = ({ x: along, y: up, colour }) => {
    if (half) {
      return along.map((value, i) => {
        const [start, end] = [x.at(value - 0.9 * half), x.at(value + 0.9 * half)];
        const shape = { x: start, width: end - start, y: y.at(up[i]), height: bottom - y.at(up[i]) };
        return svg("rect", { ...shape, fill: colour, rx: 1.5 }, svg("title", {}, count(up[i])));
      });
    }
    // The first point comes twice, so that a single one shows as a dot.
    const points = [0, ...along.keys()].map((i) => `${x.at(along[i])},${y.at(up[i])}`).join(" ");
    const pen = { stroke: colour, "stroke-width": 2, "stroke-linejoin": "round", "stroke-linecap": "round" };
    return [svg("polyline", { points, fill: "none", ...pen })];
  };
  const picture = svg(
    "svg",
    { height, role: "img", "aria-label": `${chart.y_label} by ${chart.x_label}` },
    ...y.ticks.flatMap((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y.at(tick), y2: y.at(tick) }),
      label(left - 8, y.at(tick), brief(tick), "end"),
    ]),
    ...x.ticks.map((tick) => label(x.at(tick), bottom + 13, brief(tick))),
    label(0, 8, chart.y_label, "start"),
    label((left + right) / 2, height - 8, chart.x_label),
    ...chart.series.flatMap(marks),
  );
  const key = chart.series
    .filter((series) => series.name)
    .map(({ name, colour }) => html("span", {}, html("i", { style: `background: ${colour}` }), name));
  holder.replaceChildren(picture, html("div", { class: "key" }, ...key));
}

for (const [name, chart] of Object.entries(report.charts)) {
  const holder = byId(`chart-${name}`);
  whenSized(holder, () => drawChart(holder, chart));
}
