// What the explorables share. Each one's own script adds `build(settings)`, which returns its nodes.

function fill(node, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const range = (length) => Array.from({ length }, (_, index) => index);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
// JupyterLab takes the up and down arrows for itself, unless the focused control itself says not to.
const ownKeys = { "data-lm-suppress-shortcuts": "true" };
const button = (text, onclick) => html("button", { type: "button", onclick, ...ownKeys }, text);
const slider = (attributes) => html("input", { type: "range", ...attributes, ...ownKeys });
const row = (...children) => html("div", { class: "controls" }, ...children);
const message = () => html("div", { class: "message", role: "status" });
const path = (points) => "M" + points.map((point) => point.map((v) => v.toFixed(1))).join("L");

// A number, rounded for the reader and whole in `data-value`. The message around it is what is spoken.
function readout(name, value, text = value.toFixed(2)) {
  return html("output", { name, "data-value": value, "aria-live": "off" }, text);
}

// Maps from data to the picture and back, and the axes that go with them.
function chart([x0, x1], [y0, y1]) {
  const [left, right, top, bottom] = [44, 628, 22, 280];
  const x = (value) => left + ((value - x0) / (x1 - x0)) * (right - left);
  const y = (value) => bottom - ((value - y0) / (y1 - y0)) * (bottom - top);
  const label = (text, x, y, anchor) => svg("text", { x, y, "text-anchor": anchor }, text);
  return {
    x,
    y,
    box: { x: left, y: top, width: right - left, height: bottom - top },
    trace: (points) => path(points.map(([a, b]) => [x(a), y(b)])),
    locate(event, picture) {
      const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
      return [x0 + ((at.x - left) / (right - left)) * (x1 - x0), y0 + ((bottom - at.y) / (bottom - top)) * (y1 - y0)];
    },
    axes: (xName, yName) => [
      svg("path", { class: "axes", d: `M${left},${top}V${bottom}H${right}` }),
      ...ticks(x0, x1).map((tick) => label(tick, x(tick), bottom + 20, "middle")),
      ...ticks(y0, y1).map((tick) => label(tick, left - 6, y(tick) + 4, "end")),
      label(xName, (left + right) / 2, bottom + 43, "middle"),
      label(yName, 0, top - 6, "start"),
    ],
  };
}

function ticks(low, high) {
  const rough = (high - low) / 7;
  const step = [1, 2, 5, 10].map((m) => m * 10 ** Math.floor(Math.log10(rough))).find((s) => s >= rough);
  const first = Math.ceil(low / step);
  return range(Math.floor(high / step) - first + 1).map((i) => +((first + i) * step).toPrecision(6));
}

function picture(description, ...children) {
  return svg("svg", { viewBox: "0 0 640 330", width: 640, role: "img", "aria-label": description }, ...children);
}

// The still goes last, so that it stays if anything above throws.
function mount(root) {
  root.querySelector(".stage").replaceChildren(...build(JSON.parse(root.dataset.settings)));
}
