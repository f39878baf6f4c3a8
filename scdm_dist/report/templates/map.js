// Variables at their places, east and north of the middle.
function setUpMap(canvas, { east, north, unit }) {
  const placed = [...names.keys()].filter((variable) => east[variable] !== null);
  const drawn = (edge) => east[edges.source[edge]] !== null && east[edges.target[edge]] !== null;
  const isPlaced = (variable) => variable !== null && east[variable] !== null;
  const background = edgeIds.filter(drawn).slice(0, report.map_edges);
  const pen = canvas.getContext("2d");
  const bend = 0.3;
  const view = { x: 0, y: 0, scale: 1 };
  let [width, height, wholeScale, drag, pending] = [0, 0, 1, null, false];
  const at = (variable) => [
    width / 2 + (east[variable] - view.x) * view.scale,
    height / 2 - (north[variable] - view.y) * view.scale,
  ];

  function fit() {
    [width, height] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const [[left, right], [low, high]] = [east, north].map((values) =>
      [Math.min, Math.max].map((best) => placed.map((id) => values[id]).reduce((a, b) => best(a, b))),
    );
    view.scale = wholeScale = 0.9 * Math.min(width / (right - left || 1), height / (high - low || 1));
    [view.x, view.y] = [(left + right) / 2, (low + high) / 2];
    draw();
  }

  // Bent to the right, which tells the two directions apart and lifts edges off their road.
  function curve(edge) {
    const [[x0, y0], [x1, y1]] = [at(edges.source[edge]), at(edges.target[edge])];
    const [cx, cy] = [(x0 + x1) / 2 - bend * (y1 - y0), (y0 + y1) / 2 + bend * (x1 - x0)];
    return { x0, y0, cx, cy, x1, y1, length: Math.hypot(x1 - x0, y1 - y0) };
  }

  // One stroke an edge: a single path that crosses itself is far slower to paint.
  function lines(some, weight, opacity, fading = Infinity) {
    for (const edge of some) {
      const { x0, y0, cx, cy, x1, y1, length } = curve(edge);
      pen.strokeStyle = colourOf(signOf(edge));
      pen.lineWidth = weight * thicknessOf(edge);
      pen.setLineDash(isDirected(edge) ? [] : [5, 4]);
      // Edges longer than `fading` pixels grow faint, or a few of them would hide all the short ones.
      pen.globalAlpha = opacity * Math.max(0.1, Math.min(1, fading / length));
      pen.beginPath();
      pen.moveTo(x0, y0);
      pen.quadraticCurveTo(cx, cy, x1, y1);
      pen.stroke();
    }
    pen.globalAlpha = 1;
    pen.setLineDash([]);
  }

  // Halfway along, where the heads of edges into one variable do not cover each other.
  function arrowhead(edge) {
    const { x0, y0, cx, cy, x1, y1 } = curve(edge);
    const size = 4 + thicknessOf(edge) / 1.5;
    pen.save();
    pen.translate((x0 + 2 * cx + x1) / 4, (y0 + 2 * cy + y1) / 4);
    pen.rotate(Math.atan2(y1 - y0, x1 - x0));
    pen.fillStyle = colourOf(signOf(edge));
    pen.fill(new Path2D(`M${size},0 L${-size},${size} V${-size} z`));
    pen.restore();
  }

  function disc(variable, radius) {
    pen.beginPath();
    pen.arc(...at(variable), radius, 0, 2 * Math.PI);
    pen.fill();
  }

  function scaleBar() {
    const length = 10 ** Math.floor(Math.log10(width / 3 / view.scale));
    pen.fillRect(12, height - 12, length * view.scale, 2);
    pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
    pen.fillText(`${brief(length)} ${unit}`, 12, height - 18);
  }

  function draw() {
    pending = false;
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, height);
    const focus = isPlaced(chosen.variable) ? chosen.variable : null;
    lines(background, 0.6, focus !== null ? 0.2 : background.length > 3000 ? 0.5 : 0.85, 20 + 2e4 / background.length);
    pen.fillStyle = focus === null ? colours.ink : colours.faint;
    const radius = Math.min(3, (placed.length > 1000 ? 0.7 : 1.4) * Math.sqrt(view.scale / wholeScale));
    for (const variable of placed) disc(variable, radius);
    if (focus !== null) highlight(focus);
    pen.fillStyle = colours.ink;
    scaleBar();
    canvas.classList.toggle("zoomed", view.scale > wholeScale);
  }

  function highlight(variable) {
    const own = edgesOf(variable).filter(drawn);
    lines(own, 0.9, 1);
    own.filter(isDirected).forEach(arrowhead);
    pen.fillStyle = colours.ink;
    for (const edge of own) disc(otherEnd(edge, variable), 3.5);
    for (const [colour, radius] of [[colours.ink, 9], ["white", 7], [colours.ink, 4.5]]) {
      pen.fillStyle = colour;
      disc(variable, radius);
    }
  }

  function redraw() {
    if (!pending) requestAnimationFrame(draw);
    pending = true;
  }

  function zoom(factor) {
    if (isPlaced(chosen.variable)) [view.x, view.y] = [east[chosen.variable], north[chosen.variable]];
    view.scale *= factor;
    redraw();
  }

  function nearest({ offsetX, offsetY, pointerType }) {
    let [best, least] = [null, pointerType === "touch" ? 28 : 14];
    for (const variable of placed) {
      const [x, y] = at(variable);
      const distance = Math.hypot(x - offsetX, y - offsetY);
      if (distance < least) [best, least] = [variable, distance];
    }
    return best;
  }

  // The nearest point within 60 degrees of the way that an arrow key points.
  function step([dx, dy]) {
    if (!isPlaced(chosen.variable)) return isPlaced(report.first) ? report.first : placed[0];
    let [best, least] = [chosen.variable, Infinity];
    for (const variable of placed) {
      const [x, y] = [east[variable] - east[chosen.variable], north[variable] - north[chosen.variable]];
      const distance = Math.hypot(x, y);
      if (x * dx + y * dy > distance / 2 && distance < least) [best, least] = [variable, distance];
    }
    return best;
  }

  // Zooms in until the chosen variable's edges are long enough to show their arrows, while most still fit.
  function reveal() {
    byId("map-help").textContent = chosen.variable === null ? help : mapNote(chosen.variable);
    if (!isPlaced(chosen.variable)) return redraw();
    const lengths = edgesOf(chosen.variable).filter(drawn).map((edge) => curve(edge).length).filter(Boolean);
    lengths.sort((a, b) => a - b);
    const closer = Math.min(70 / lengths[0], (0.42 * Math.min(width, height)) / lengths[lengths.length >> 1]);
    const [x, y] = at(chosen.variable);
    if (closer > 1.5) zoom(closer);
    else if (x < 0 || x > width || y < 0 || y > height) zoom(1);
    redraw();
  }

  const help = byId("map-help").textContent;
  const mapNote = (variable) => `${names[variable]} ${isPlaced(variable) ? "is ringed" : "has no place on the map"}.`;
  const ways = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
  canvas.addEventListener("keydown", (event) => {
    if (!(event.key in ways) || event.altKey) return;
    event.preventDefault();
    choose(step(ways[event.key]), chosen.variable !== null);
  });
  canvas.addEventListener("pointerdown", (event) => {
    drag = { from: event, x: view.x, y: view.y, moved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag) return void (canvas.title = names[nearest(event)] ?? "");
    const [dx, dy] = [event.clientX - drag.from.clientX, event.clientY - drag.from.clientY];
    drag.moved ||= Math.hypot(dx, dy) > 6;
    if (!drag.moved) return;
    [view.x, view.y] = [drag.x - dx / view.scale, drag.y + dy / view.scale];
    redraw();
  });
  canvas.addEventListener("pointerup", (event) => {
    const variable = drag && !drag.moved ? nearest(event) : null;
    if (variable !== null) choose(variable);
  });
  canvas.addEventListener("lostpointercapture", () => (drag = null));
  byId("closer").addEventListener("click", () => zoom(2));
  byId("further").addEventListener("click", () => zoom(0.5));
  byId("whole").addEventListener("click", fit);
  chosen.watchers.push(reveal);
  whenSized(canvas, () => {
    fit();
    reveal();
  });
}

if (report.places) setUpMap(byId("map"), report.places);
