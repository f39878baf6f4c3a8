// The best score from each group of sources (rows) to each group of targets (columns).
function drawMatrix(canvas, { shades, group }) {
  const size = (canvas.width = canvas.height = shades.length);
  const pen = canvas.getContext("2d");
  pen.fillStyle = colours.positive;
  shades.forEach((row, y) =>
    row.forEach((shade, x) => {
      pen.globalAlpha = shade / 100;
      if (shade) pen.fillRect(x, y, 1, 1);
    }),
  );
  const firstAt = (offset, length) => group * Math.max(0, Math.min(size - 1, Math.floor((offset / length) * size)));
  const span = (first) =>
    group === 1 ? names[first] : `${names[first]} … ${names[Math.min(first + group, names.length) - 1]}`;
  const name = ({ offsetX, offsetY }) => {
    const [source, target] = [firstAt(offsetY, canvas.clientHeight), firstAt(offsetX, canvas.clientWidth)];
    byId("matrix-readout").textContent = `${span(source)} → ${span(target)}`;
  };
  for (const kind of ["pointermove", "pointerdown"]) canvas.addEventListener(kind, name);
}

drawMatrix(byId("matrix"), report.matrix);
