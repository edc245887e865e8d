// The Memory page.

import { axis, chartBox, draw, nameAxis } from "./chart.js";
import { fill } from "./dom.js";
import { tableCard } from "./table.js";
import { BLUE, GREEN, ink, ORANGE, SKY, tint } from "./theme.js";
import { card, columns, heading, legend, lines, notes, notice } from "./widgets.js";

const COLOURS = [BLUE, SKY, GREEN, ORANGE];

function colourOf(series, index) {
  return index === series.length - 1 ? COLOURS.at(-1) : COLOURS[index];
}

function drawByLayer(box, { names, series, unit }, openLayer) {
  const traces = series.map(({ values }, index) => ({
    type: "bar",
    orientation: "h",
    x: values,
    y: names.map((_, at) => at),
    width: Math.min(0.75, names.length / 10),
    marker: { color: colourOf(series, index) },
  }));
  const layout = { barmode: "stack", xaxis: axis(`Size (${unit})`), yaxis: nameAxis(names) };
  const tip = ({ pointNumber: at }) => [
    names[at],
    ...series.map((one) => `${one.name}: ${one.texts[at]}`),
  ];
  const on = { click: ({ points }) => openLayer(names[points[0].pointNumber]) };
  return draw(box, traces, layout, { tip, on });
}

function drawOverStep(box, { x, y, texts, peak, unit }) {
  const line = { color: BLUE, width: 1.5, shape: "hv" };
  const trace = { x, y, mode: "lines", line, fill: "tozeroy", fillcolor: tint(BLUE, 0.25) };
  const arrow = { ax: 0, ay: -18, arrowhead: 0, arrowwidth: 1, arrowcolor: ink("faint") };
  const layout = {
    xaxis: axis("Time into the step (ms)", { fixedrange: false, exponentformat: "none" }),
    yaxis: axis(`In use (${unit})`, { range: [0, peak.y * 1.15] }),
    annotations: [{ ...peak, ...arrow }],
    hovermode: "x",
  };
  return draw(box, [trace], layout, { tip: ({ pointNumber }) => [texts[pointNumber]] });
}

export async function memory(root, data, state, openLayer) {
  const { byLayer, overStep } = data;
  const bars = chartBox("The estimated memory of the largest layers", 340);
  const curve = chartBox("The memory in use over one step", 365);
  const items = byLayer.series?.map((one, i, all) => ({ ...one, colour: colourOf(all, i) }));
  fill(
    root,
    card("Peak", lines(data.lines)),
    columns(
      card(
        heading("By layer, estimated", "Worked out from the shapes of weights and tensors"),
        items ? [legend(items), bars, notes(byLayer.notes)] : notice(byLayer.notes),
      ),
      card(
        heading("Over the step, measured", "The tracer's record of the step with the highest peak"),
        overStep.x.length ? curve : notice(overStep.notes),
      ),
    ),
    data.table && tableCard(data.table, { state }),
    data.atPeak && tableCard(data.atPeak),
  );
  await Promise.all([
    bars.isConnected && drawByLayer(bars, byLayer, openLayer),
    curve.isConnected && drawOverStep(curve, overStep),
  ]);
}
