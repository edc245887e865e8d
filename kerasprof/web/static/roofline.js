// The Roofline page.

import { axis, chartBox, draw, NARROW, plain } from "./chart.js";
import { fill } from "./dom.js";
import { nameOf } from "./rows.js";
import { describe, tableCard } from "./table.js";
import { leadOn, plotArea } from "./taps.js";
import { BLUE, GREY, ink, ORANGE, PINK } from "./theme.js";
import { card, heading, legend, lines, notes, notice, shortened } from "./widgets.js";

// Shapes as well as colours, so that no reader depends on hue.
const STYLES = {
  compute: { name: "Compute-bound", colour: BLUE, symbol: "circle", mark: "●" },
  memory: { name: "Memory-bound", colour: ORANGE, symbol: "square", mark: "■" },
  overhead: { name: "Overhead-bound", colour: PINK, symbol: "diamond", mark: "◆" },
  unsized: { name: "Here or further left", colour: GREY, symbol: "triangle-left", mark: "◀" },
  unknown: { name: "Bound unknown", colour: GREY, symbol: "triangle-up", mark: "▲" },
};
const HOW =
  "The line is the most that the device can do. A layer far below it has room to gain; one near it needs less work or fewer bytes.";
const TIP = ["time_ms", "intensity", "compute_efficiency", "memory_efficiency", "bound"];
const MOST_POINTS = 1500;

function label(text, x, y, more) {
  const place = { x: Math.log10(x), y: Math.log10(y) };
  return { text: plain(text), ...place, showarrow: false, yanchor: "bottom", ...more };
}

/** The costliest layers, leaving out any whose name would lie on another's. */
function toName(points) {
  const named = [];
  const isNear = (a, b) =>
    Math.abs(Math.log10(a.x / b.x)) < 0.55 && Math.abs(Math.log10(a.y / b.y)) < 0.2;
  for (const point of points.filter((one) => !one.isBlock).slice(0, 12)) {
    if (!named.some((other) => isNear(point, other))) named.push(point);
  }
  return named.slice(0, NARROW.matches ? 1 : 5);
}

function nameLabel({ x, y }, name) {
  const arrow = { showarrow: true, arrowhead: 0, arrowwidth: 1, arrowcolor: ink("faint") };
  const place = { ax: 18, ay: 34, xanchor: NARROW.matches ? "right" : "left", yanchor: "top" };
  const style = { bgcolor: ink("card"), font: { size: 11 } };
  return label(shortened(name, 30), x, y, { ...arrow, ...place, ...style });
}

/**
 * The mark whose middle is nearest, for its size. Plotly would take the smallest within reach, which
 * in a crowd is never the large one that was aimed at.
 */
function markAt(box, points, { clientX, clientY, pointerType }) {
  const area = plotArea(box);
  const along = ({ range: [from, to] }, value) => (Math.log10(value) - from) / (to - from);
  const reach = pointerType === "touch" ? 12 : 3;
  let [best, least] = [null, Number.POSITIVE_INFINITY];
  for (const point of area ? points : []) {
    const x = area.left + area.width * along(box.layout.xaxis, point.x);
    const y = area.bottom - area.height * along(box.layout.yaxis, point.y);
    const distance = Math.hypot(x - clientX, y - clientY);
    // A hollow mark gives way to the layer that shows through it.
    const score = ((distance + 0.25) / point.size) * (point.isBlock ? 3 : 1);
    if (distance <= point.size / 2 + reach && score < least) [best, least] = [point, score];
  }
  return best;
}

/** The position among the chart's labels of the one under the pointer. */
function labelAt(box, { clientX: x, clientY: y }) {
  const isUnder = (text) => {
    const { left, right, top, bottom } = text.getBoundingClientRect();
    return left <= x && x <= right && top <= y && y <= bottom;
  };
  const text = [...box.querySelectorAll(".annotation-text")].find(isUnder);
  return text?.closest(".annotation").dataset.index;
}

function drawRoofline(box, { roofs, slope, table }, points, state, follow) {
  for (const point of points) point.size = 6 + 18 * Math.sqrt(point.time / points[0].time);
  const named = toName(points);
  const marks = {
    type: "scatter",
    mode: "markers",
    x: points.map((point) => point.x),
    y: points.map((point) => point.y),
    marker: {
      size: points.map((point) => point.size),
      color: points.map((point) => STYLES[point.bound].colour),
      symbol: points.map((point) => STYLES[point.bound].symbol + (point.isBlock ? "-open" : "")),
      opacity: 0.75,
      line: { color: ink("card"), width: points.map((point) => (point.isBlock ? 2 : 0.5)) },
    },
  };
  const line = { color: ink("text"), width: 2 };
  const limits = roofs.map(({ x, y }) => ({ x, y, mode: "lines", line, hoverinfo: "skip" }));
  const annotations = [
    ...named.map((point) => nameLabel(point, nameOf(table.rows[point.row]))),
    ...roofs.map((roof) => label(roof.label, roof.x.at(-1), roof.y.at(-1), { xanchor: "right" })),
    ...(slope ? [label(slope.label, slope.x, slope.y, { xanchor: "right" })] : []),
  ];
  const log = { type: "log", fixedrange: false, dtick: 1, exponentformat: "none" };
  const layout = {
    xaxis: axis("Arithmetic intensity (FLOPs per byte moved)", log),
    yaxis: axis("Rate of all arithmetic (GFLOP/s)", log),
    margin: { l: 8, r: 12, t: 20, b: 8 },
    annotations,
  };
  const under = (event) => {
    const point = named[labelAt(box, event)] ?? markAt(box, points, event);
    if (!point) return null;
    const row = table.rows[point.row];
    const tip = [nameOf(row), point.rate, ...describe(table, row, TIP), point.remark];
    return { tip, opens: row.opens };
  };
  leadOn(box, under, follow);
  return draw(box, [...limits, marks], layout, { state });
}

export async function roofline(root, data, state, follow) {
  const points = [...data.points].sort((a, b) => b.time - a.time).slice(0, MOST_POINTS);
  const box = chartBox("Each layer's rate against its arithmetic intensity", 440);
  const items = Object.entries(STYLES)
    .filter(([bound]) => points.some((point) => point.bound === bound))
    .map(([bound, style]) => ({ ...style, meaning: data.bounds[bound] }));
  if (points.some((point) => point.isBlock)) {
    const meaning = "Its figures include those of the layers in it";
    items.push({ name: "Hollow: has layers in it", meaning, colour: ink("faint"), mark: "○" });
  }
  const remarks = [
    "A larger mark took more time. Click one to open its layer, drag to zoom, and double-click to go back.",
    ...(points.length < data.points.length ? [`The ${MOST_POINTS} costliest are drawn.`] : []),
    ...data.notes,
  ];
  fill(
    root,
    card(
      heading("Roofline", HOW),
      lines(data.lines),
      points.length ? [legend(items), box, notes(remarks)] : notice(data.notes),
    ),
    data.table && tableCard(data.table, { bar: "time_ms", state, follow }),
  );
  if (points.length) await drawRoofline(box, data, points, state, follow);
}
