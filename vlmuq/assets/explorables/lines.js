// The fan of lines. The maths mirrors vlmuq.bayes.lines, with the 2-by-2 algebra written out.

function fitLines(points, noise, priorPrecision) {
  const total = (term) => sum(points.map(term)) / noise ** 2;
  const [h00, h01, h11] = [priorPrecision + total(() => 1), total(([x]) => x), priorPrecision + total(([x]) => x * x)];
  const [b0, b1] = [total(([, y]) => y), total(([x, y]) => x * y)];
  const [s00, s01, s11] = [h11, -h01, h00].map((entry) => entry / (h00 * h11 - h01 ** 2));
  const [l00, l10, l11] = [Math.sqrt(s00), s01 / Math.sqrt(s00), Math.sqrt(s11 - s01 ** 2 / s00)];
  const [intercept, slope] = [s00 * b0 + s01 * b1, s01 * b0 + s11 * b1];
  return {
    line: ([z0, z1]) => (x) => intercept + l00 * z0 + (slope + l10 * z0 + l11 * z1) * x,
    spread: (x) => Math.sqrt(s00 + 2 * s01 * x + s11 * x * x),
  };
}

function build({ points: start, noise, prior_precision, draws, reach, probe: probeStart }) {
  let points = [...start];
  const { x, y, box, trace, locate, axes } = chart([-reach, reach], [-reach, reach]);
  const limits = { min: -reach, max: reach, step: 0.1, oninput: show };
  const [probeX, probeY] = [slider({ ...limits, value: probeStart }), slider({ ...limits, value: 0 })];
  const status = message();

  // A nested svg clips the lines, with no id that could clash with another copy on the page.
  const ink = svg("svg", { ...box, class: "ink", viewBox: Object.values(box).join(" ") });
  const marks = svg("g", { class: "ink" });
  const grip = svg("rect", { class: "grip", x: -13, y: box.y - 20, width: 26, height: 20, rx: 4 });
  const probe = svg("g", { class: "probe" }, grip, svg("rect", { ...box, class: "bar", x: -13, width: 26 }), marks);
  const paper = svg("rect", { ...box, class: "paper" });
  const plot = picture("Points, and lines that could explain them", ...axes("x", "y"), paper, ink, probe);

  // A sideways drag from anywhere moves the probe, and a press that stays put adds a point.
  let press = null;
  plot.classList.add("draggable");
  plot.onpointerdown = (event) => {
    if (event.button !== 0) return;
    press = { x: event.clientX, y: event.clientY, moved: false };
    plot.setPointerCapture(event.pointerId);
  };
  plot.onpointermove = (event) => {
    if (!press) return;
    const [across, down] = [event.clientX - press.x, event.clientY - press.y].map(Math.abs);
    press.moved ||= Math.max(across, down) > 5;
    press.dragging ||= press.moved && (event.pointerType !== "touch" || across > down);
    if (!press.dragging) return;
    probeX.value = locate(event, plot)[0];
    show();
  };
  plot.onpointerup = (event) => {
    const point = locate(event, plot);
    if (press && !press.moved && point.every((value) => Math.abs(value) <= reach)) add(point);
    press = null;
  };
  plot.onpointercancel = () => (press = null);

  function replace(next) {
    points = next;
    show();
  }

  function add(point) {
    replace([...points, point.map((value) => +value.toFixed(1))]);
  }

  function show() {
    const [fan, at] = [fitLines(points, noise, prior_precision), probeX.valueAsNumber];
    const [best, spread] = [fan.line([0, 0]), fan.spread(at)];
    const across = (line) => trace([-reach, reach].map((end) => [end, line(end)]));
    const level = (value) => y(Math.max(-reach, Math.min(reach, value)));
    // The draws stay the same, so that each line is seen to move and the fan does not flicker.
    ink.replaceChildren(
      ...draws.map((z) => svg("path", { class: "candidates", d: across(fan.line(z)) })),
      svg("path", { class: "solid", d: across(best) }),
      ...points.map(([a, b]) => svg("circle", { class: "point", cx: x(a), cy: y(b), r: 5 })),
    );
    probe.setAttribute("transform", `translate(${x(at)})`);
    marks.replaceChildren(
      svg("path", { d: `M0,${box.y}v${box.height}` }),
      svg("path", { class: "spread", d: `M0,${level(best(at) - 2 * spread)}V${level(best(at) + 2 * spread)}` }),
      svg("circle", { cy: y(probeY.valueAsNumber), r: 7, stroke: "#000" }),
      svg("text", { y: box.y - 6, "text-anchor": "middle", stroke: "none" }, "↔"),
    );
    status.replaceChildren(
      "Points: ", readout("points", points.length, `${points.length}`),
      ". At x = ", readout("probe", at, at.toFixed(1)),
      " the best line says ", readout("mean", best(at)),
      ", and the lines disagree with a standard deviation of ", readout("spread", spread),
      `. The green bar spans two of those each way; the ring is at y = ${probeY.valueAsNumber.toFixed(1)}.`,
    );
  }

  show();
  return [
    plot,
    row(html("label", {}, "Probe x", probeX), html("label", {}, "Ring y", probeY)),
    row(
      button("Add a point at the ring", () => add([probeX.valueAsNumber, probeY.valueAsNumber])),
      button("Remove the last", () => replace(points.slice(0, -1))),
      button("Remove all", () => replace([])),
      button("Start again", () => replace(start)),
    ),
    status,
  ];
}
