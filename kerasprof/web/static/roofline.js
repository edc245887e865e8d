// The Roofline page.

import { axis, chartBox, draw, plain, shortened } from "./chart.js";
import { fill } from "./dom.js";
import { nameOf } from "./rows.js";
import { describe, tableCard } from "./table.js";
import { BLUE, GREY, ink, ORANGE, PINK } from "./theme.js";
import { card, heading, legend, lines, notes, notice } from "./widgets.js";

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

/** Names for the costliest layers, leaving out any that would lie on another. */
function names(points, rows) {
  const named = [];
  const isNear = (a, b) =>
    Math.abs(Math.log10(a.x / b.x)) < 0.55 && Math.abs(Math.log10(a.y / b.y)) < 0.2;
  for (const point of points.filter((one) => !one.isBlock).slice(0, 12)) {
    if (named.length < 5 && !named.some((other) => isNear(point, other))) named.push(point);
  }
  const style = { showarrow: true, arrowhead: 0, arrowwidth: 1, arrowcolor: ink("faint") };
  return named.map(({ row, x, y }) =>
    label(shortened(nameOf(rows[row]), 30), x, y, {
      ...style,
      ax: 18,
      ay: 34,
      xanchor: "left",
      yanchor: "top",
      bgcolor: ink("card"),
      font: { size: 11 },
    }),
  );
}

function drawRoofline(box, { roofs, slope, table }, points, openLayer) {
  const longest = points[0].time;
  const marks = {
    type: "scatter",
    mode: "markers",
    x: points.map((point) => point.x),
    y: points.map((point) => point.y),
    cliponaxis: false,
    marker: {
      size: points.map((point) => 6 + 18 * Math.sqrt(point.time / longest)),
      color: points.map((point) => STYLES[point.bound].colour),
      symbol: points.map((point) => STYLES[point.bound].symbol + (point.isBlock ? "-open" : "")),
      opacity: 0.75,
      line: { color: ink("card"), width: points.map((point) => (point.isBlock ? 2 : 0.5)) },
    },
  };
  const line = { color: ink("text"), width: 2 };
  const limits = roofs.map(({ x, y }) => ({ x, y, mode: "lines", line, hoverinfo: "skip" }));
  const annotations = [
    ...roofs.map((roof) => label(roof.label, roof.x.at(-1), roof.y.at(-1), { xanchor: "right" })),
    ...(slope ? [label(slope.label, slope.x, slope.y, { xanchor: "right" })] : []),
    ...names(points, table.rows),
  ];
  const log = { type: "log", fixedrange: false, dtick: 1, exponentformat: "none" };
  const layout = {
    xaxis: axis("Arithmetic intensity (FLOPs per byte moved)", log),
    yaxis: axis("Rate of all arithmetic (GFLOP/s)", log),
    margin: { l: 8, r: 12, t: 20, b: 8 },
    annotations,
  };
  const rowOf = ({ pointNumber }) => table.rows[points[pointNumber].row];
  const tip = (at) => [
    nameOf(rowOf(at)),
    points[at.pointNumber].rate,
    ...describe(table, rowOf(at), TIP),
    points[at.pointNumber].remark,
  ];
  const on = { click: (event) => openLayer(nameOf(rowOf(event.points[0]))) };
  return draw(box, [...limits, marks], layout, { tip, on });
}

export async function roofline(root, data, state, openLayer) {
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
    data.table && tableCard(data.table, { bar: "time_ms", state }),
  );
  if (points.length) await drawRoofline(box, data, points, openLayer);
}
