// The Laplace stand-in. The maths mirrors vlmuq.bayes.stand_in, for waits that average one second.

function densities(n) {
  const logScale = (n + 1) * Math.log(n) - sum(range(n).map((k) => Math.log(k + 1)));
  return {
    exact: (rate) => (rate > 0 ? Math.exp(logScale + n * (Math.log(rate) - rate)) : 0),
    standIn: (rate) => Math.sqrt(n / (2 * Math.PI)) * Math.exp((-n * (rate - 1) ** 2) / 2),
  };
}

// The midpoint rule.
function area(height, low, high, steps = 6000) {
  const width = (high - low) / steps;
  return width * sum(range(steps).map((i) => height(low + (i + 0.5) * width)));
}

function legend(entries) {
  return entries.flatMap(([style, text], i) => [
    svg("path", { class: style, d: `M440,${30 + 24 * i}` + (i < 2 ? "m0,5h24" : "h24v10h-24z") }),
    svg("text", { x: 472, y: 41 + 24 * i }, text),
  ]);
}

function build({ n: start, most }) {
  const count = slider({ min: 1, max: most, value: start, oninput: show });
  const plot = picture("The exact posterior and its Gaussian stand-in");
  const status = message();

  function show() {
    const n = count.valueAsNumber;
    const [{ exact, standIn }, spread] = [densities(n), 1 / Math.sqrt(n)];
    const [low, high] = [1 - 4 * spread, 1 + 6 * spread];
    const { trace, axes } = chart([low, high], [0, 1.05 * standIn(1)]);
    const curve = (density) => range(301).map((i) => low + ((high - low) * i) / 300).map((r) => [r, density(r)]);
    const region = (style, density) => svg("path", { class: style, d: trace([[low, 0], ...curve(density), [high, 0]]) });
    plot.replaceChildren(
      region("missed", exact),
      region("invented", standIn),
      region("shared", (rate) => Math.min(exact(rate), standIn(rate))),
      svg("path", { class: "solid", d: trace(curve(exact)) }),
      svg("path", { class: "dashed", d: trace(curve(standIn)) }),
      ...axes("Rate, in drips a second", "Density"),
      ...legend([["solid", "exact posterior"], ["dashed", "stand-in"], ["missed", "missed"], ["invented", "invented"]]),
    );
    // Wider than the picture: the long tail counts too.
    const excess = (p, q) => area((rate) => Math.max(p(rate) - q(rate), 0), 1 - 8 * spread, 1 + 22 * spread);
    const [missed, invented] = [excess(exact, standIn), excess(standIn, exact)];
    const impossible = area(standIn, -8 * spread, 0);
    status.replaceChildren(
      "With N = ", readout("n", n, `${n}`),
      " the stand-in misses ", readout("missed", missed, percent(missed)),
      " of the belief, and invents ", readout("invented", invented, percent(invented)),
      " elsewhere. It gives ", readout("impossible", impossible, percent(impossible)),
      " to rates below zero.",
    );
  }

  show();
  return [plot, row(html("label", {}, "Waits timed, N", count)), status];
}
