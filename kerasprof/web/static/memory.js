// The Memory page.

import { part } from "./address.js";
import { axis, chartBox, draw, nameAxis } from "./chart.js";
import { fill } from "./dom.js";
import { tableCard } from "./table.js";
import { leadOn, rowAt } from "./taps.js";
import { BLUE, GREEN, ink, ORANGE, SKY, tint } from "./theme.js";
import { card, columns, heading, legend, lines, notes, notice } from "./widgets.js";

const COLOURS = [BLUE, SKY, GREEN, ORANGE];

function colourOf(series, index) {
  return index === series.length - 1 ? COLOURS.at(-1) : COLOURS[index];
}

function drawByLayer(box, { names, series, unit }, follow) {
  const traces = series.map(({ values }, index) => ({
    type: "bar",
    orientation: "h",
    x: values,
    y: names.map((_, at) => at),
    width: Math.min(0.75, names.length / 10),
    marker: { color: colourOf(series, index) },
  }));
  const layout = { barmode: "stack", xaxis: axis(`Size (${unit})`), yaxis: nameAxis(box, names) };
  const under = (event) => {
    const at = rowAt(box, names.length, event);
    const sizes = series.map((one) => `${one.name}: ${one.texts[at]}`);
    return names[at] && { tip: [names[at], ...sizes], opens: { layer: names[at] } };
  };
  leadOn(box, under, follow);
  return draw(box, traces, layout);
}

function drawOverStep(box, { x, y, texts, peak, unit }, state) {
  const line = { color: BLUE, width: 1.5, shape: "hv" };
  const trace = { x, y, mode: "lines", line, fill: "tozeroy", fillcolor: tint(BLUE, 0.25) };
  const arrow = { ax: 0, ay: -18, arrowhead: 0, arrowwidth: 1, arrowcolor: ink("faint") };
  const layout = {
    xaxis: axis("Time into the step (ms)", { fixedrange: false, exponentformat: "none" }),
    yaxis: axis(`In use (${unit})`, { range: [0, peak.y * 1.15] }),
    annotations: [{ ...peak, ...arrow }],
    hovermode: "x",
  };
  return draw(box, [trace], layout, { tip: ({ pointNumber }) => [texts[pointNumber]], state });
}

export async function memory(root, data, state, follow) {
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
    data.table && tableCard(data.table, { state, follow }),
    data.atPeak && tableCard(data.atPeak, { state: part(state, "peak"), follow }),
  );
  await Promise.all([
    bars.isConnected && drawByLayer(bars, byLayer, follow),
    curve.isConnected && drawOverStep(curve, overStep, state),
  ]);
}
