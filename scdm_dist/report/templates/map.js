// Variables at their places, east and north of the middle.
function setUpMap(canvas, { east, north, unit }) {
  const placed = [...names.keys()].filter((variable) => east[variable] !== null);
  const drawn = (edge) => east[edges.source[edge]] !== null && east[edges.target[edge]] !== null;
  const background = edgeIds.filter(drawn).slice(0, report.map_edges);
  const pen = canvas.getContext("2d");
  const bend = 0.3;
  const view = { x: 0, y: 0, scale: 1 };
  let [width, height, drag, pending] = [0, 0, null, false];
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
    view.scale = 0.9 * Math.min(width / (right - left || 1), height / (high - low || 1));
    [view.x, view.y] = [(left + right) / 2, (low + high) / 2];
    draw();
  }

  // One stroke an edge: a single path that crosses itself is far slower to paint.
  function lines(some, thickness, opacity, fading = Infinity) {
    pen.lineWidth = thickness;
    for (const edge of some) {
      pen.strokeStyle = colourOf(signOf(edge));
      pen.beginPath();
      // Bent to the right, which tells the two directions apart and lifts edges off their road.
      const [[x0, y0], [x1, y1]] = [at(edges.source[edge]), at(edges.target[edge])];
      // Edges longer than `fading` pixels grow faint, or a few of them would hide all the short ones.
      pen.globalAlpha = opacity * Math.max(0.1, Math.min(1, fading / Math.hypot(x1 - x0, y1 - y0)));
      pen.moveTo(x0, y0);
      pen.quadraticCurveTo((x0 + x1) / 2 - bend * (y1 - y0), (y0 + y1) / 2 + bend * (x1 - x0), x1, y1);
      pen.stroke();
    }
    pen.globalAlpha = 1;
  }

  function disc(variable, radius) {
    pen.beginPath();
    pen.arc(...at(variable), radius, 0, 2 * Math.PI);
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
    lines(background, 1.5, background.length > 3000 ? 0.5 : 0.85, 20 + 2e4 / background.length);
    pen.fillStyle = pen.strokeStyle = colours.ink;
    for (const variable of placed) {
      disc(variable, placed.length > 1000 ? 0.7 : 1.4);
      pen.fill();
    }
    scaleBar();
    if (east[chosen.variable] === null) return;
    [pen.lineWidth, pen.strokeStyle] = [2, colours.ink];
    disc(chosen.variable, 8);
    pen.stroke();
    lines([...causesOf[chosen.variable], ...effectsOf[chosen.variable]].filter(drawn), 2.5, 1);
  }

  function redraw() {
    if (!pending) requestAnimationFrame(draw);
    pending = true;
  }

  function zoom(factor) {
    if (east[chosen.variable] !== null) [view.x, view.y] = [east[chosen.variable], north[chosen.variable]];
    view.scale *= factor;
    redraw();
  }

  function nearest({ offsetX, offsetY }) {
    let [best, least] = [null, 14];
    for (const variable of placed) {
      const [x, y] = at(variable);
      const distance = Math.hypot(x - offsetX, y - offsetY);
      if (distance < least) [best, least] = [variable, distance];
    }
    return best;
  }

  canvas.addEventListener("pointerdown", (event) => {
    drag = { from: event, x: view.x, y: view.y, moved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag) return void (canvas.title = names[nearest(event)] ?? "");
    const [dx, dy] = [event.clientX - drag.from.clientX, event.clientY - drag.from.clientY];
    drag.moved ||= Math.hypot(dx, dy) > 3;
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
  chosen.watchers.push(() => {
    const [x, y] = at(chosen.variable);
    if (x < 0 || x > width || y < 0 || y > height) zoom(1);
    redraw();
  });
  whenSized(canvas, fit);
}

if (report.places) setUpMap(byId("map"), report.places);
